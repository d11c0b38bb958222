//! The rows that a query reads from a dataset, a morsel at a time.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, MutableArrayData, RecordBatch, UInt32Array, UInt64Array, make_array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;

use super::codes::Codes;
use super::conditions::Conditions;
use crate::base::error::{Error, Result, catching};
use crate::exec::Watched;
use crate::exec::nodes::steps::steps;
use crate::exec::nodes::{Node, read_all};
use crate::exec::passes::filter::{RowFilter, cut_by_output};
use crate::format::arrays;
use crate::order::Slot;

/// Where a column of the scan comes from.
pub(super) enum Output {
    /// Its place in `data`.
    Stored(usize),
    Dictionary(Codes),
    Address,
}

pub(super) struct TableRead {
    pub(super) filter: RowFilter,
    pub(super) data: Arc<dyn Node>,
    pub(super) watched: Watched,
    /// The query's own simple conditions, over `data`.
    pub(super) conditions: Conditions,
    pub(super) outputs: Vec<Output>,
    pub(super) schema: SchemaRef,
}

impl TableRead {
    /// `morsel`, cut further if its rows are far larger than the mean.
    fn steps_of(&self, morsel: Range<u64>) -> Vec<Range<u64>> {
        let position = |nth: usize| morsel.start + nth as u64;
        let steps =
            steps(&*self.data, (morsel.end - morsel.start) as usize, |nth| Slot::in_epoch(0, [position(nth)])[0]);
        steps.into_iter().map(|step| position(step.start)..position(step.end)).collect()
    }

    fn read(&self, morsel: Range<u64>) -> Result<Vec<RecordBatch>> {
        // The positions are left out where they are all of the morsel.
        let (batches, positions) = match self.filter.keeps_all().then(|| self.data.scan(morsel.clone())).flatten() {
            Some(batches) => (batches, None),
            None => {
                let slots = self.filter.survivors(morsel.clone())?;
                if slots.is_empty() && self.filter.skipped.count() == self.filter.candidates() {
                    self.filter.skipped.finish(0)?;
                }
                let positions = UInt64Array::from_iter_values(slots.iter().map(|slot| slot.position - morsel.start));
                (read_all(&*self.data, &slots)?, Some(positions))
            }
        };
        let mut dictionary = None;
        for output in self.outputs.iter().filter(|_| !batches.is_empty()) {
            if let Output::Dictionary(codes) = output {
                let all = codes.read(morsel.clone())?;
                dictionary = Some(positions.as_ref().map_or(Ok(Arc::clone(&all)), |kept| take(&all, kept, None))?);
            }
        }
        let mut done = 0;
        let finish = |batch: RecordBatch| {
            let (first, rows) = (done, batch.num_rows());
            done += rows;
            let batch_positions = positions.as_ref().map(|all| &all.values()[first..first + rows]);
            let start = morsel.start + if batch_positions.is_some() { 0 } else { first as u64 };
            self.finish(&batch, dictionary.as_ref().map(|all| all.slice(first, rows)), start, batch_positions)
        };
        batches
            .into_iter()
            .map(finish)
            .filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0))
            .collect()
    }

    /// The rows' addresses count from `start`: one by one, or by their `positions`.
    fn finish(
        &self,
        batch: &RecordBatch,
        dictionary: Option<ArrayRef>,
        start: u64,
        positions: Option<&[u64]>,
    ) -> Result<RecordBatch> {
        let kept = self.conditions.kept(batch)?.map(UInt32Array::from);
        let count = kept.as_ref().map_or(batch.num_rows(), UInt32Array::len);
        let column = |output: &Output| {
            let all = match (output, &dictionary) {
                (Output::Stored(place), _) => batch.column(*place),
                (Output::Dictionary(_), Some(dictionary)) => dictionary,
                _ => {
                    let rows = kept.as_ref().map_or_else(|| (0..count as u32).collect(), |kept| kept.values().clone());
                    let addresses: Vec<_> = match positions {
                        Some(positions) => rows.iter().map(|&row| start + positions[row as usize]).collect(),
                        None => rows.iter().map(|&row| start + u64::from(row)).collect(),
                    };
                    return Ok(Arc::new(UInt64Array::from(addresses)) as _);
                }
            };
            tight(kept.as_ref().map_or(Ok(Arc::clone(all)), |kept| take(all, kept, None))?)
        };
        arrays::batch(&self.schema, self.outputs.iter().map(column).collect::<Result<_>>()?, count)
    }
}

/// DataFusion charges a slice with the whole buffer under it, which may be a mapped file.
fn tight(column: ArrayRef) -> Result<ArrayRef> {
    if column.get_buffer_memory_size() <= 4 * arrays::logical_bytes(&column) + 4096 {
        return Ok(column);
    }
    let data = column.to_data();
    let mut copy = MutableArrayData::new(vec![&data], false, data.len());
    copy.try_extend(0, 0, data.len())?;
    Ok(make_array(copy.freeze()))
}

impl Drop for TableRead {
    fn drop(&mut self) {
        self.filter.skipped.report();
    }
}

pub(super) struct Partition {
    pub(super) scan: Arc<TableRead>,
    pub(super) morsels: Vec<Range<u64>>,
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.morsels.fmt(f)
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.scan.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let scan = Arc::clone(&self.scan);
        let sized = Arc::clone(&scan);
        let steps = self.morsels.clone().into_iter().flat_map(move |morsel| sized.steps_of(morsel));
        let batches = cut_by_output(steps, &scan.data).flat_map(move |morsel| {
            let batches = scan.watched.vouch_for(catching(Error::internal, || scan.read(morsel)));
            batches.map_or_else(|error| vec![Err(error.into())], |all| all.into_iter().map(Ok).collect())
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.scan.schema), futures::stream::iter(batches)))
    }
}
