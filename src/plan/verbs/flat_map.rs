//! `flat_map`: any number of rows for each row.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::prelude::ident;

use super::shuffle::reshuffled;
use crate::base::error::Result;
use crate::cache::Fingerprinter;
use crate::exec::Node;
use crate::exec::nodes::leaf::Upstream;
use crate::exec::passes::ranged::{Ranged, store};
use crate::format::Demand;
use crate::format::schema::check_names;
use crate::ops::Function;
use crate::plan::call::SavedAs;
use crate::plan::explain::{Explainer, Explanation, Readiness};
use crate::plan::filter_chain::FilterChain;
use crate::plan::lower::leaf;
use crate::plan::order::Draw;
use crate::plan::{Dataset, Effect, Order, Plan, Rows, Verb, randomness};

#[derive(Debug)]
pub(crate) struct FlatMap(pub(crate) Function);

impl Dataset {
    /// Any number of rows for each row of epoch 0. They have only the columns that `function` gives.
    pub fn flat_map(&self, function: Function) -> Result<Self> {
        let input = self.plan();
        for place in function.inputs_in(&input.schema())? {
            randomness::refuse("flat_map", &ident(input.fields()[place].name()), input)?;
        }
        check_names(function.output())?;
        refuse_mix(input.rows("flat_map")?, "flat_map")?;
        let saved_as = SavedAs::Code(format!("the function {function:?}"));
        Self::written(&reshuffled(Plan::new(FlatMap(function), vec![input.clone()])?)?, saved_as, vec![input.clone()])
    }
}

/// For a verb that expands the rows of epoch 0. One epoch of a mix may leave out most of a source for good.
pub(super) fn refuse_mix(input: &Plan, verb: &str) -> Result<()> {
    match input.order.draw {
        Some(Draw::Mix) => input.order.refuse_drawn_rows(verb, &format!("{verb} each dataset first")),
        _ => Ok(()),
    }
}

impl FlatMap {
    /// The pass of `step`. The filters and maps beneath it run within that.
    pub(crate) fn work(&self, step: &Plan) -> Result<Ranged> {
        let mut columns = self.0.inputs_in(&step.input().schema())?;
        columns.sort_unstable();
        columns.dedup();
        Ok(Ranged::cached(FilterChain::of(step.input())?.rows(&columns, &[])?, step.schema(), Some(&self.0), false))
    }
}

impl Verb for FlatMap {
    fn effect(&self) -> Effect {
        Effect::pass(Rows::Computed)
    }

    fn schema(&self, _: &[Plan]) -> Result<SchemaRef> {
        Ok(Arc::clone(self.0.output()))
    }

    fn order(&self, input: Order) -> Order {
        input.new_rows()
    }

    fn columns_needed(&self, _: &Plan, _: &[usize]) -> Result<Vec<Vec<usize>>> {
        Ok(Vec::new())
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let table = step.result(|step| step.cached_pass(|key| store(key, || self.work(step))))?;
        leaf(step, &table, Upstream::Computed, demand)
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, is_keyed: bool) -> Result<()> {
        let has_key = self.0.fingerprint().is_lasting();
        hasher.bytes("flat_map").part(if is_keyed && !has_key {
            self.0.clone().with_key("").fingerprint()
        } else {
            self.0.fingerprint()
        });
        Ok(())
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(None)
    }

    fn explain(&self, step: &Plan, _: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        let mut told = Explanation::default();
        if !explainer.skips_passes {
            let line = format!("flat_map {:?}, once ({})", self.0, Readiness::of(step)?);
            told = explainer.plan(step.origin().input(), &[], Demand::ALL)?.then(line);
        }
        Ok(told.reading(step, "mapped from the cache"))
    }
}
