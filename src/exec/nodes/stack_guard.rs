//! The node that makes room on the stack for the nodes beneath it, so that a chain may be of any length.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::{Cost, Node, Staged, Times, Visit};
use crate::base::error::Result;
use crate::order::Slot;

/// So many levels of a plan or of nodes may recurse between two checks of the stack.
pub(crate) const LEVELS_PER_CHECK: usize = 32;
/// Unoptimised, those levels take up to 20 kB each. The rest is for the readers and kernels that they call.
const MIN_FREE_STACK: usize = 2 << 20;
const NEW_STACK: usize = 16 << 20;

/// Runs `work` on a new stack if this one is nearly full.
pub(crate) fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(MIN_FREE_STACK, NEW_STACK, work)
}

/// It holds its input as a list of one, which `drop` can take.
pub(crate) struct StackGuard {
    input: Vec<Arc<dyn Node>>,
    schema: SchemaRef,
    len: u64,
    cost: Cost,
}

impl StackGuard {
    pub(crate) fn over(input: Arc<dyn Node>) -> Arc<dyn Node> {
        Arc::new(Self { schema: Arc::clone(input.schema()), len: input.len(), cost: input.cost(), input: vec![input] })
    }
}

impl Drop for StackGuard {
    fn drop(&mut self) {
        with_stack(|| self.input.clear());
    }
}

impl Node for StackGuard {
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
        with_stack(|| self.input[0].fetch(slots, staged))
    }

    fn scan(&self, rows: Range<u64>) -> Option<Vec<RecordBatch>> {
        with_stack(|| self.input[0].scan(rows))
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        with_stack(|| self.input[0].trace(slots, visit))
    }

    fn keys(&self, slots: &[Slot]) -> Result<Vec<u64>> {
        with_stack(|| self.input[0].keys(slots))
    }

    fn times(&self, report: Times) {
        with_stack(|| self.input[0].times(report));
    }
}
