//! The node that only decides which rows come where.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::{Cost, Node, Staged, Times, Visit};
use crate::base::error::Result;
use crate::base::hash::keyed;
use crate::order::{Selection, Slot};

type ToInput = dyn Fn(&[Slot]) -> Result<Vec<Slot>> + Send + Sync;

pub(crate) struct Reordered {
    input: Arc<dyn Node>,
    to_input: Box<ToInput>,
    schema: SchemaRef,
    len: u64,
    pub(crate) cost: Cost,
}

impl Reordered {
    /// `len` rows. `to_input` turns their slots into those of the input.
    pub(crate) fn new(
        input: Arc<dyn Node>,
        len: u64,
        to_input: impl Fn(&[Slot]) -> Result<Vec<Slot>> + Send + Sync + 'static,
    ) -> Self {
        Self { schema: Arc::clone(input.schema()), cost: input.cost(), input, to_input: Box::new(to_input), len }
    }

    /// Like [`new`](Self::new), one slot at a time.
    pub(crate) fn each(
        input: Arc<dyn Node>,
        len: u64,
        to_input: impl Fn(Slot) -> Slot + Send + Sync + 'static,
    ) -> Self {
        Self::new(input, len, move |slots| Ok(slots.iter().copied().map(&to_input).collect()))
    }

    /// The rows of epoch 0 that `selection` names.
    pub(crate) fn selected(input: Arc<dyn Node>, selection: Arc<Selection>) -> Self {
        Self::each(input, selection.len(), move |slot| Slot {
            position: selection.get(slot.position),
            epoch: 0,
            ..slot
        })
    }

    /// The same rows, whose random operators draw from `seed` and the epoch.
    pub(crate) fn seeded(input: Arc<dyn Node>, seed: u64) -> Self {
        let len = input.len();
        Self::each(input, len, move |slot| Slot { variation: keyed(seed, slot.epoch), ..slot })
    }
}

impl Node for Reordered {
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
        self.input.fetch(&(self.to_input)(slots)?, staged)
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        self.input.trace(&(self.to_input)(slots)?, visit)
    }

    fn keys(&self, slots: &[Slot]) -> Result<Vec<u64>> {
        self.input.keys(&(self.to_input)(slots)?)
    }

    fn times(&self, report: Times) {
        self.input.times(report);
    }
}
