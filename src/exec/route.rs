//! The node that takes each row from one of several inputs.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::node::{Cost, Node, Staged, Times, Visit};
use crate::base::error::Result;
use crate::base::hash::keyed;
use crate::format::arrays;
use crate::order::{Mix, Slot, Starts};

pub(super) enum Routing {
    Concat(Starts),
    Mix(Mix),
}

pub(super) struct Routed {
    pub(super) inputs: Vec<Arc<dyn Node>>,
    pub(super) routing: Routing,
}

type Route<'a> = (&'a dyn Node, Vec<Slot>);

impl Routed {
    /// The slots of each input that has any, and for each slot its place among those.
    fn route(&self, slots: &[Slot]) -> (Vec<Route<'_>>, Vec<(usize, usize)>) {
        let (mut routes, mut route_of) = (Vec::<Route>::new(), vec![None; self.inputs.len()]);
        let pick = |&slot: &Slot| {
            let (input, slot) = match &self.routing {
                Routing::Mix(mix) => mix.find(slot),
                Routing::Concat(starts) => {
                    let (input, position) = starts.find(slot.position);
                    (input, Slot { position, ..slot })
                }
            };
            let route = *route_of[input].get_or_insert_with(|| {
                routes.push((&*self.inputs[input], Vec::new()));
                routes.len() - 1
            });
            routes[route].1.push(Slot { variation: keyed(slot.variation, input as u64), ..slot });
            (route, routes[route].1.len() - 1)
        };
        let picks = slots.iter().map(pick).collect();
        (routes, picks)
    }
}

impl Node for Routed {
    fn schema(&self) -> &SchemaRef {
        self.inputs[0].schema()
    }

    fn len(&self) -> u64 {
        match &self.routing {
            Routing::Concat(starts) => starts.total(),
            Routing::Mix(mix) => mix.rows(),
        }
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

    fn keys(&self, slots: &[Slot]) -> Result<Vec<u64>> {
        let (routes, picks) = self.route(slots);
        let keys: Vec<_> = routes.iter().map(|(input, slots)| input.keys(slots)).collect::<Result<_>>()?;
        Ok(picks.into_iter().map(|(route, place)| keys[route][place]).collect())
    }

    fn times(&self, report: Times) {
        self.inputs.iter().for_each(|input| input.times(report));
    }
}
