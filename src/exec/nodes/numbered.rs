//! The node that adds each row's position, by which the GPU finds a preloaded row.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::SchemaRef;

use super::{Cost, Node, Staged, Times, Visit};
use crate::base::error::Result;
use crate::format::arrays;
use crate::order::Slot;

pub(crate) struct Numbered {
    pub(crate) input: Arc<dyn Node>,
    pub(crate) schema: SchemaRef,
}

impl Node for Numbered {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn len(&self) -> u64 {
        self.input.len()
    }

    fn cost(&self) -> Cost {
        self.input.cost()
    }

    fn fetch(&self, slots: &[Slot], staged: &Staged) -> Result<RecordBatch> {
        let is_alone = self.input.schema().fields().is_empty();
        let mut columns = if is_alone { Vec::new() } else { self.input.fetch(slots, staged)?.into_parts().1 };
        columns.push(Arc::new(UInt64Array::from_iter_values(slots.iter().map(|slot| slot.position))));
        arrays::batch(&self.schema, columns, slots.len())
    }

    fn keys(&self, slots: &[Slot]) -> Result<Vec<u64>> {
        self.input.keys(slots)
    }

    fn times(&self, report: Times) {
        self.input.times(report);
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        self.input.trace(slots, visit)
    }
}
