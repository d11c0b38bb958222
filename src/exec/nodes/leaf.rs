//! The node that reads a source.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{SchemaRef, UInt64Type};

use super::{Cost, LeafId, Node, Staged, Times, Visit};
use crate::base::error::{Error, Result};
use crate::base::stopwatch::Stopwatch;
use crate::exec::piles::SweptTable;
use crate::format::{Demand, Origin, Reader, Source, arrays, distinct, gather_all, scan_all};
use crate::order::Slot;

/// Where the rows of a source that we made came from.
pub(crate) enum Upstream {
    /// The source is the user's own.
    None,
    /// They have no source rows, as the rows of a query.
    Computed,
    /// They are rows of another node: those that `positions` names, or all. It is lowered on first use.
    Rows { lower: Box<Lower>, positions: Option<Arc<dyn Reader>>, node: OnceLock<Arc<dyn Node>> },
}

type Lower = dyn Fn() -> Result<Arc<dyn Node>> + Send + Sync;

pub(crate) struct Leaf {
    source: Arc<dyn Source>,
    schema: SchemaRef,
    readers: Vec<Arc<dyn Reader>>,
    swept: Option<Arc<SweptTable>>,
    len: u64,
    cost: Cost,
    upstream: Upstream,
    reading: Stopwatch,
}

impl Leaf {
    pub(crate) fn new(source: Arc<dyn Source>, columns: &[usize], schema: SchemaRef, demand: Demand) -> Result<Self> {
        crate::format::Watch::check_if_due(source.watch().map_or(&[], std::slice::from_ref))?;
        let (len, readers) = (source.len(), Arc::clone(&source).readers(columns, demand)?);
        let bytes: u64 = columns.iter().map(|&column| source.column_bytes(column)).sum();
        let swept = SweptTable::new(&schema, &readers).map(Arc::new);
        let plain =
            Cost { row_bytes: (bytes as f64 / len.max(1) as f64).max(1.0), is_swept: swept.is_some(), ..Cost::LEAST };
        let cost = readers.iter().filter_map(|reader| reader.lookahead()).fold(plain, |cost, ahead| {
            cost.either(Cost {
                stage_rows: Some((ahead.share * len as f64) as u64),
                stage_decodes: ahead.decodes,
                is_remote: ahead.is_remote,
                ..plain
            })
        });
        Ok(Self { source, schema, readers, swept, len, cost, upstream: Upstream::None, reading: Stopwatch::default() })
    }

    pub(crate) fn id(&self) -> LeafId {
        LeafId(std::ptr::from_ref(self) as usize)
    }

    pub(crate) fn swept(&self) -> Option<&Arc<SweptTable>> {
        self.swept.as_ref()
    }

    pub(crate) fn made_from(self, upstream: Upstream) -> Self {
        Self { upstream, ..self }
    }

    /// Whether any column of `rows` decodes to more than about `max_bytes`, and could be read in smaller steps.
    pub(crate) fn exceeds(&self, rows: Range<u64>, max_bytes: u64) -> bool {
        self.readers.iter().any(|reader| reader.step_end(rows.clone(), max_bytes) < rows.end)
    }

    pub(crate) fn prefetch(&self, rows: Vec<u64>) -> Result<()> {
        let rows = distinct(rows);
        self.readers.iter().try_for_each(|reader| reader.prefetch(&rows))
    }

    pub(crate) fn stage(&self, rows: Vec<u64>, pieces: usize) -> Result<Vec<Arc<dyn Reader>>> {
        let rows: Arc<[u64]> = distinct(rows).into();
        let stage = |reader: &Arc<dyn Reader>| {
            let wanted = !rows.is_empty() && reader.lookahead().is_some();
            let staged = if wanted { Arc::clone(reader).stage(&rows, pieces)? } else { None };
            Ok(staged.unwrap_or_else(|| Arc::clone(reader)))
        };
        self.reading.time(|| self.readers.iter().map(stage).collect())
    }

    /// What this leaf was made from, and `rows` as rows of that.
    fn below(&self, rows: &[u64]) -> Result<Option<(&dyn Node, Vec<u64>)>> {
        let (Upstream::Rows { lower, positions, node }, [_, ..]) = (&self.upstream, rows) else { return Ok(None) };
        let rows = match positions {
            Some(positions) => positions.gather(rows)?.as_primitive::<UInt64Type>().values().to_vec(),
            None => rows.to_vec(),
        };
        let lowered = node.get().cloned().map_or_else(lower, Ok)?;
        Ok(Some((&**node.get_or_init(|| lowered), rows)))
    }

    /// Shows `visit` each of `rows` as a row of a leaf that was not made from another.
    pub(crate) fn source_rows(&self, rows: Vec<u64>, visit: &mut dyn FnMut(&Self, u64)) -> Result<()> {
        let Some((node, rows)) = self.below(&rows)? else {
            rows.into_iter().for_each(|row| visit(self, row));
            return Ok(());
        };
        node.trace(&Slot::in_epoch(0, rows), &mut |leaf, rows| leaf.source_rows(rows, visit))
    }

    pub(crate) fn origin(&self, row: u64) -> Origin<'_> {
        if matches!(self.upstream, Upstream::Computed) { Origin { file: None, row } } else { self.source.origin(row) }
    }

    /// Fails if the file of one of `rows` has changed.
    pub(crate) fn check_files_of(&self, rows: &[u64]) -> Result<()> {
        let Some(watch) = self.source.watch() else { return Ok(()) };
        let files: BTreeSet<_> = rows.iter().filter_map(|&row| self.source.origin(row).file).collect();
        files.into_iter().try_for_each(|file| watch.check_file(file))
    }

    pub(crate) fn blame(&self, row: u64, error: Error) -> Error {
        let mut blamed = None;
        // A failure to trace only leaves the place unnamed.
        let _ = self.source_rows(vec![row], &mut |leaf, row| {
            _ = blamed.get_or_insert_with(|| leaf.origin(row).blame(error.clone()))
        });
        blamed.unwrap_or(error)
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
        let (rows, readers) = (positions(slots), staged.readers_of(self.id(), &self.readers));
        let columns = self.reading.time(|| gather_all(readers, &rows))?;
        arrays::batch(&self.schema, columns, rows.len()).map_err(|error| match self.source.origin(rows[0]).file {
            Some(file) => error.blame_data().in_file(file),
            None => error,
        })
    }

    fn scan(&self, rows: Range<u64>) -> Option<Vec<RecordBatch>> {
        scan_all(&self.schema, &self.readers, rows).ok()
    }

    /// A cache changes no draw.
    fn keys(&self, slots: &[Slot]) -> Result<Vec<u64>> {
        let Some((node, rows)) = self.below(&positions(slots))? else {
            return Ok(slots.iter().map(Slot::key).collect());
        };
        node.keys(
            &slots.iter().zip(rows).map(|(&slot, position)| Slot { position, epoch: 0, ..slot }).collect::<Vec<_>>(),
        )
    }

    fn times(&self, report: Times) {
        report("read", self.reading.total());
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        visit(self, positions(slots))
    }
}
