//! The node that takes each row from one of several inputs.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::{Cost, Node, Staged, Times, Visit};
use crate::base::error::Result;
use crate::base::hash::keyed;
use crate::format::arrays;
use crate::order::{Mix, Slot, Starts};

pub(crate) enum Routing {
    Concat(Starts),
    Mix(Mix),
}

pub(crate) struct Routed {
    inputs: Vec<Arc<dyn Node>>,
    routing: Routing,
    schema: SchemaRef,
    cost: Cost,
}

type Route<'a> = (&'a dyn Node, Vec<Slot>);

impl Routed {
    pub(crate) fn new(inputs: Vec<Arc<dyn Node>>, routing: Routing) -> Self {
        let cost = inputs.iter().map(|input| input.cost()).fold(Cost::LEAST, Cost::either);
        Self { schema: Arc::clone(inputs[0].schema()), inputs, routing, cost }
    }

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
        &self.schema
    }

    fn len(&self) -> u64 {
        match &self.routing {
            Routing::Concat(starts) => starts.total(),
            Routing::Mix(mix) => mix.rows(),
        }
    }

    fn cost(&self) -> Cost {
        self.cost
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
