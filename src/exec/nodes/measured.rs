//! The node that learns how large computed rows are, so that a pass can size its steps by them.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::{Cost, Node, Staged, Times, Visit};
use crate::base::error::Result;
use crate::format::arrays;
use crate::order::Slot;

/// The size of a row before one has been seen. The first slice then has 4 rows, and the first tasks have 32.
const ASSUMED_ROW_BYTES: usize = 250_000;

thread_local! {
    /// The bytes of the largest batch so far in the fetch that this thread is measuring, if there is one.
    static PEAK_BYTES: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Tells of a batch that was computed on the way to the result, which may be much smaller.
pub(super) fn note_intermediate(batch: &RecordBatch) {
    if let Some(peak) = PEAK_BYTES.get() {
        PEAK_BYTES.set(Some(peak.max(arrays::batch_bytes(batch))));
    }
}

/// The same rows as `node`, with a [`Cost::computed_bytes`] that follows the latest fetch.
pub(crate) fn measured(node: Arc<dyn Node>) -> Arc<dyn Node> {
    if !node.cost().may_enlarge {
        return node;
    }
    Arc::new(Measured { input: node, row_bytes: AtomicUsize::new(ASSUMED_ROW_BYTES) })
}

struct Measured {
    input: Arc<dyn Node>,
    row_bytes: AtomicUsize,
}

impl Node for Measured {
    fn schema(&self) -> &SchemaRef {
        self.input.schema()
    }

    fn len(&self) -> u64 {
        self.input.len()
    }

    fn cost(&self) -> Cost {
        Cost { computed_bytes: self.row_bytes.load(Ordering::Relaxed) as f64, ..self.input.cost() }
    }

    fn fetch(&self, slots: &[Slot], staged: &Staged) -> Result<RecordBatch> {
        let outer = PEAK_BYTES.replace(Some(0));
        let fetched = self.input.fetch(slots, staged).inspect(note_intermediate);
        if let (Some(peak), Ok(_)) = (PEAK_BYTES.replace(outer), &fetched) {
            self.row_bytes.store(peak / slots.len(), Ordering::Relaxed);
        }
        fetched
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        self.input.trace(slots, visit)
    }

    fn keys(&self, slots: &[Slot]) -> Result<Vec<u64>> {
        self.input.keys(slots)
    }

    fn times(&self, report: Times) {
        self.input.times(report);
    }
}
