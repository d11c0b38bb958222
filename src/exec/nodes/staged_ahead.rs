//! The node whose stored rows have been decoded already, so that many tasks can share one decode.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::{Cost, Node, Staged, Times, Visit, stage};
use crate::base::error::Result;
use crate::order::Slot;

/// `node` for fetches of `slots` only. A failure is left for those to report, each for its own rows.
pub(crate) fn staged_ahead(node: &Arc<dyn Node>, slots: &[Slot]) -> Arc<dyn Node> {
    match stage(&**node, slots, 1) {
        Ok(staged) => Arc::new(StagedAhead { input: Arc::clone(node), staged }),
        Err(_) => Arc::clone(node),
    }
}

struct StagedAhead {
    input: Arc<dyn Node>,
    staged: Staged,
}

impl Node for StagedAhead {
    fn schema(&self) -> &SchemaRef {
        self.input.schema()
    }

    fn len(&self) -> u64 {
        self.input.len()
    }

    fn cost(&self) -> Cost {
        Cost { stage_rows: None, stage_decodes: false, ..self.input.cost() }
    }

    fn fetch(&self, slots: &[Slot], _: &Staged) -> Result<RecordBatch> {
        self.input.fetch(slots, &self.staged)
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        self.input.trace(slots, visit)
    }

    fn times(&self, report: Times) {
        self.input.times(report);
    }
}
