//! The node that reads a source.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::node::{Cost, Node, Staged, Visit};
use crate::base::error::{Error, Result};
use crate::format::{Demand, Reader, Source, arrays};
use crate::order::Slot;

/// Names the place of a cached row in the data that it was made from.
pub(super) type Upstream = Box<dyn Fn(u64, Error) -> Error + Send + Sync>;

pub(crate) struct Leaf {
    source: Arc<dyn Source>,
    schema: SchemaRef,
    readers: Vec<Arc<dyn Reader>>,
    len: u64,
    cost: Cost,
    upstream: Option<Upstream>,
}

impl Leaf {
    pub(super) fn new(source: Arc<dyn Source>, columns: &[usize], schema: SchemaRef, demand: Demand) -> Result<Self> {
        let (len, readers) = (source.len(), Arc::clone(&source).readers(columns, demand)?);
        let bytes: u64 = columns.iter().map(|&column| source.column_bytes(column)).sum();
        let plain = Cost { row_bytes: (bytes as f64 / len.max(1) as f64).max(1.0), ..Cost::LEAST };
        let cost = readers.iter().filter_map(|reader| reader.lookahead()).fold(plain, |cost, ahead| {
            cost.either(Cost {
                stage_rows: Some((ahead.share * len as f64) as u64),
                stage_decodes: ahead.decodes,
                ..plain
            })
        });
        Ok(Self { source, schema, readers, len, cost, upstream: None })
    }

    pub(super) fn made_from(self, upstream: Upstream) -> Self {
        Self { upstream: Some(upstream), ..self }
    }

    pub(super) fn stage(&self, mut rows: Vec<u64>, pieces: usize) -> Result<Vec<Arc<dyn Reader>>> {
        rows.sort_unstable();
        rows.dedup();
        let rows: Arc<[u64]> = rows.into();
        let stage = |reader: &Arc<dyn Reader>| {
            let wanted = !rows.is_empty() && reader.lookahead().is_some();
            let staged = if wanted { Arc::clone(reader).stage(&rows, pieces)? } else { None };
            Ok(staged.unwrap_or_else(|| Arc::clone(reader)))
        };
        self.readers.iter().map(stage).collect()
    }

    pub(super) fn blame(&self, row: u64, error: Error) -> Error {
        match &self.upstream {
            Some(upstream) => upstream(row, error),
            None => self.source.origin(row).blame(error),
        }
    }
}

fn positions(slots: &[Slot]) -> Vec<u64> {
    slots.iter().map(|slot| slot.position).collect()
}

impl Node for Leaf {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn len(&self) -> u64 {
        self.len
    }

    fn cost(&self) -> Cost {
        self.cost
    }

    fn fetch(&self, slots: &[Slot], staged: &Staged) -> Result<RecordBatch> {
        let (rows, readers) = (positions(slots), staged.readers_of(self).unwrap_or(&self.readers));
        let columns = readers.iter().map(|reader| reader.gather(&rows)).collect::<Result<_>>()?;
        arrays::batch(&self.schema, columns, rows.len()).map_err(|error| match self.source.origin(rows[0]).file {
            Some(file) => error.blame_data().in_file(file),
            None => error,
        })
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        visit(self, positions(slots))
    }
}
