//! The nodes that only decide which rows come where.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::SchemaRef;

use super::node::{Cost, Node, Staged, Visit};
use crate::base::error::Result;
use crate::format::arrays;
use crate::order::{Sampler, Selection, Shuffle, Slot, Starts};

pub(super) enum Mapping {
    Shuffle { order: Shuffle, after_first: bool },
    Skip(u64),
    Gather(ScalarBuffer<u64>),
    Selection(Arc<Selection>),
    Sample(Arc<Sampler>),
    Repeat(u64),
}

pub(super) struct Rearranged {
    pub(super) input: Arc<dyn Node>,
    pub(super) mapping: Mapping,
    pub(super) len: u64,
}

impl Rearranged {
    fn below(&self, slots: &[Slot]) -> Vec<Slot> {
        let fixed = |position: &dyn Fn(u64) -> u64| Slot::in_epoch(0, slots.iter().map(|slot| position(slot.position)));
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
                let mut drawn = slots.to_vec();
                sampler.apply(&mut drawn);
                drawn
            }
            Mapping::Skip(skip) => fixed(&|position| position + skip),
            Mapping::Gather(indices) => fixed(&|position| indices[position as usize]),
            Mapping::Selection(selection) => fixed(&|position| selection.get(position)),
            Mapping::Repeat(copies) => {
                let len = self.input.len();
                let epoch = |slot: &Slot| slot.epoch.wrapping_mul(*copies).wrapping_add(slot.position / len);
                slots.iter().map(|slot| Slot { position: slot.position % len, epoch: epoch(slot) }).collect()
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
        self.input.cost()
    }

    fn fetch(&self, slots: &[Slot], staged: &Staged) -> Result<RecordBatch> {
        self.input.fetch(&self.below(slots), staged)
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        self.input.trace(&self.below(slots), visit)
    }
}

type Route<'a> = (&'a dyn Node, Vec<Slot>);

pub(super) struct Concat {
    inputs: Vec<Arc<dyn Node>>,
    starts: Starts,
}

impl Concat {
    pub(super) fn new(inputs: Vec<Arc<dyn Node>>) -> Self {
        Self { starts: Starts::from_lengths(inputs.iter().map(|input| input.len())), inputs }
    }

    /// The slots of each input that has any, and for each slot its place among those.
    fn route(&self, slots: &[Slot]) -> (Vec<Route<'_>>, Vec<(usize, usize)>) {
        let (mut routes, mut route_of) = (Vec::<Route>::new(), vec![None; self.inputs.len()]);
        let pick = |slot: &Slot| {
            let (input, position) = self.starts.find(slot.position);
            let route = *route_of[input].get_or_insert_with(|| {
                routes.push((&*self.inputs[input], Vec::new()));
                routes.len() - 1
            });
            routes[route].1.push(Slot { position, ..*slot });
            (route, routes[route].1.len() - 1)
        };
        let picks = slots.iter().map(pick).collect();
        (routes, picks)
    }
}

impl Node for Concat {
    fn schema(&self) -> &SchemaRef {
        self.inputs[0].schema()
    }

    fn len(&self) -> u64 {
        self.starts.total()
    }

    fn cost(&self) -> Cost {
        self.inputs.iter().map(|input| input.cost()).fold(self.inputs[0].cost(), Cost::either)
    }

    fn fetch(&self, slots: &[Slot], staged: &Staged) -> Result<RecordBatch> {
        let (routes, picks) = self.route(slots);
        let parts = routes.iter().map(|(input, slots)| input.fetch(slots, staged)).collect::<Result<Vec<_>>>()?;
        if let [only] = &parts[..] {
            return Ok(only.clone());
        }
        let column = |index| arrays::pick(&parts.iter().map(|part| &**part.column(index)).collect::<Vec<_>>(), &picks);
        arrays::batch(self.schema(), (0..self.schema().fields().len()).map(column).collect::<Result<_>>()?, slots.len())
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        self.route(slots).0.iter().try_for_each(|(input, slots)| input.trace(slots, visit))
    }
}
