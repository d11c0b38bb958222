//! `mix`: interleaves datasets by weight.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::concat::{explain_parts, lower_inputs, with_all_columns};
use crate::base::error::{Error, Result};
use crate::cache::Fingerprinter;
use crate::exec::Node;
use crate::exec::nodes::route::{Routed, Routing};
use crate::format::Demand;
use crate::order;
use crate::plan::call::{Arguments, Call};
use crate::plan::explain::{Explainer, Explanation};
use crate::plan::order::Draw;
use crate::plan::{Dataset, Effect, Order, Plan, Rows, Verb};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MixCall {
    weights: Vec<f64>,
    rows: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Mix {
    /// They add up to 1.
    pub(crate) weights: Vec<f64>,
    rows: Option<u64>,
}

impl Dataset {
    /// Interleaves datasets so that every prefix keeps their weights, which count rows.
    ///
    /// An epoch has `rows` rows, or as many as all datasets together. Each one goes on where it stopped, into its own
    /// next epoch. Fails if a weight is negative, or none is above 0.
    pub fn mix<'a>(weighted: impl IntoIterator<Item = (&'a Self, f64)>, rows: Option<u64>) -> Result<Self> {
        let (datasets, weights): (Vec<_>, Vec<_>) = weighted.into_iter().unzip();
        Self::call(MixCall { weights, rows }, Arguments::new(datasets, Vec::new()))
    }
}

impl Call for MixCall {
    const NAME: &str = "mix";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let Self { weights, rows } = self;
        let inputs = arguments.all_rows("mix", weights.len())?;
        let total: f64 = weights.iter().sum();
        if !(weights.iter().all(|&weight| weight >= 0.0) && total.is_normal()) {
            return Err(Error::invalid(format!(
                "the weights of mix must be finite and 0 or more, and one above 0, not {weights:?}"
            )));
        }
        Plan::new(
            Mix { weights: weights.iter().map(|weight| weight / total).collect(), rows: *rows },
            with_all_columns(inputs)?,
        )
    }
}

impl Verb for Mix {
    fn effect(&self) -> Effect {
        Effect::streaming(Rows::Combined)
    }

    fn schema(&self, inputs: &[Plan]) -> Result<SchemaRef> {
        Ok(inputs[0].schema())
    }

    fn order(&self, input: Order) -> Order {
        Order { is_mixed: true, has_mix: true, draw: Some(Draw::Mix), has_copies: true, ..input }.moved()
    }

    fn columns_needed(&self, step: &Plan, columns: &[usize]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![columns.to_vec(); step.inputs.len()])
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let inputs = lower_inputs(step, demand)?;
        let lens: Vec<_> = inputs.iter().map(|input| input.len()).collect();
        if let Some(empty) = (0..lens.len()).find(|&input| lens[input] == 0 && self.weights[input] > 0.0) {
            return Err(Error::invalid(format!(
                "the dataset at index {empty} of the mix is empty, or a filter empties it; leave it out, or give it the weight 0"
            )));
        }
        let rows = self.rows.unwrap_or_else(|| lens.iter().sum());
        Ok(Arc::new(Routed::new(inputs, Routing::Mix(order::Mix::new(&self.weights, lens, rows)))))
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, _: bool) -> Result<()> {
        hasher.debug(self);
        Ok(())
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        let weights: Vec<_> = self.weights.iter().map(|weight| format!("{weight:.9}")).collect();
        Ok(Some(format!("mix({})", weights.join(", "))))
    }

    fn explain(&self, step: &Plan, demand: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        let title =
            |number: usize| format!("mix, part {number}, for {:.2}% of the rows:", 100.0 * self.weights[number - 1]);
        explain_parts(step, demand, explainer, title)
    }
}
