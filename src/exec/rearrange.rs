//! The node that only decides which rows come where.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::SchemaRef;

use super::node::{Cost, Node, Staged, Times, Visit};
use crate::base::error::Result;
use crate::base::hash::keyed;
use crate::order::{Buckets, Sampler, Selection, Shuffle, Slot};

pub(super) enum Mapping {
    Shuffle {
        order: Shuffle,
        after_first: bool,
    },
    Skip(u64),
    Gather(ScalarBuffer<u64>),
    Selection(Arc<Selection>),
    Sample(Arc<Sampler>),
    Repeat(u64),
    Shard {
        index: u64,
        count: u64,
    },
    Buckets(Arc<Buckets>),
    /// Moves no row, and starts the variation of each.
    Seed(u64),
}

pub(super) struct Rearranged {
    pub(super) input: Arc<dyn Node>,
    pub(super) mapping: Mapping,
    pub(super) len: u64,
}

impl Rearranged {
    fn below(&self, slots: &[Slot]) -> Vec<Slot> {
        fn each(slots: &[Slot], moved: impl Fn(Slot) -> Slot) -> Vec<Slot> {
            slots.iter().copied().map(moved).collect()
        }
        // These may take one row many times, and each time has its own draws.
        let own_draws = |slot: Slot| Slot { variation: slot.key(), ..slot };
        match &self.mapping {
            Mapping::Shuffle { order, after_first } => {
                let mut moved = slots.to_vec();
                order.apply(&mut moved);
                if *after_first {
                    moved
                        .iter_mut()
                        .zip(slots)
                        .filter(|(_, slot)| slot.epoch == 0)
                        .for_each(|(moved, slot)| *moved = *slot);
                }
                moved
            }
            Mapping::Sample(sampler) => {
                let mut drawn = each(slots, own_draws);
                sampler.apply(&mut drawn);
                drawn
            }
            Mapping::Buckets(buckets) => {
                let mut sorted = slots.to_vec();
                buckets.apply(&mut sorted);
                sorted
            }
            Mapping::Skip(skip) => each(slots, |slot| Slot { position: slot.position + skip, epoch: 0, ..slot }),
            Mapping::Gather(indices) => {
                each(slots, |slot| Slot { position: indices[slot.position as usize], epoch: 0, ..own_draws(slot) })
            }
            Mapping::Selection(selection) => {
                each(slots, |slot| Slot { position: selection.get(slot.position), epoch: 0, ..slot })
            }
            Mapping::Shard { index, count } => {
                each(slots, |slot| Slot { position: index + slot.position * count, ..slot })
            }
            Mapping::Seed(seed) => each(slots, |slot| Slot { variation: keyed(*seed, slot.epoch), ..slot }),
            Mapping::Repeat(copies) => {
                let len = self.input.len();
                each(slots, |Slot { position, epoch, variation }| Slot {
                    position: position % len,
                    epoch: epoch.wrapping_mul(*copies).wrapping_add(position / len),
                    variation: keyed(variation, position / len),
                })
            }
        }
    }
}

impl Node for Rearranged {
    fn schema(&self) -> &SchemaRef {
        self.input.schema()
    }

    fn len(&self) -> u64 {
        self.len
    }

    fn cost(&self) -> Cost {
        let below = self.input.cost();
        let window = match self.mapping {
            Mapping::Shuffle { order, .. } => order.window_rows().filter(|_| below.is_remote).map(|rows| rows as f64),
            Mapping::Shard { count, .. } => below.window.map(|rows| rows / count as f64),
            _ => below.window,
        };
        Cost { window, ..below }
    }

    fn fetch(&self, slots: &[Slot], staged: &Staged) -> Result<RecordBatch> {
        self.input.fetch(&self.below(slots), staged)
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        self.input.trace(&self.below(slots), visit)
    }

    fn keys(&self, slots: &[Slot]) -> Result<Vec<u64>> {
        self.input.keys(&self.below(slots))
    }

    fn times(&self, report: Times) {
        self.input.times(report);
    }
}
