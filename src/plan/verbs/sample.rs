//! `sample`: rows drawn anew in each epoch.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::{Expr, cast};
use serde::{Deserialize, Serialize};

use super::project::{pass_through, project};
use crate::base::error::{Error, Result};
use crate::base::size::counted;
use crate::cache::Fingerprinter;
use crate::exec::Node;
use crate::exec::nodes::reorder::Reordered;
use crate::exec::passes::subsets;
use crate::expr::bind;
use crate::format::Demand;
use crate::order::{Sampler, Slot};
use crate::plan::call::{Arguments, Call};
use crate::plan::explain::{Explainer, Explanation};
use crate::plan::lower::{all_rows, lower_input};
use crate::plan::order::Draw;
use crate::plan::{Dataset, Effect, Order, Plan, Rows, Verb, randomness};

/// The options of [`Dataset::sample`]. A plain number of rows converts to it.
#[derive(Clone, Debug)]
pub struct Sampling {
    count: u64,
    weights: Option<Expr>,
    replace: bool,
    seed: u64,
}

impl Sampling {
    /// `count` different rows, each as likely as any other.
    pub fn new(count: u64) -> Self {
        Self { count, weights: None, replace: false, seed: 0 }
    }

    /// Draws rows in proportion to a number, which must be finite and not negative.
    pub fn weights(self, weights: Expr) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// Lets a row be drawn more than once.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }
}

impl From<u64> for Sampling {
    fn from(count: u64) -> Self {
        Self::new(count)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SampleCall {
    count: u64,
    replace: bool,
    seed: u64,
}

#[derive(Debug)]
pub(crate) struct Sample {
    options: SampleCall,
    /// Whether the input has a last column of weights, which the step does not.
    is_weighted: bool,
}

impl Dataset {
    /// Rows drawn at random, anew in each epoch. Asking for more different rows than there are fails on first use.
    pub fn sample(&self, sampling: impl Into<Sampling>) -> Result<Self> {
        let Sampling { count, weights, replace, seed } = sampling.into();
        Self::call(SampleCall { count, replace, seed }, Arguments::new([self], weights.into_iter().collect()))
    }
}

impl Call for SampleCall {
    const NAME: &str = "sample";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let input = arguments.rows("sample")?;
        let verb = Sample { options: *self, is_weighted: !arguments.exprs.is_empty() };
        let Some(weights) = arguments.exprs.last() else { return Plan::new(verb, vec![input.clone()]) };
        randomness::refuse("sample", weights, input)?;
        let (weights, field) = bind(weights.clone(), &input.schema())?;
        if !(field.data_type().is_numeric() || field.data_type() == &DataType::Boolean) {
            return Err(Error::invalid(format!("weights must be numbers, not {}", field.data_type())));
        }
        // The weights of nested samples can meet in one step, so their names differ.
        let field = Field::new(format!("(weight {})", input.depth), DataType::Float64, true);
        let mut outputs = pass_through(input);
        outputs.push((Arc::new(field), cast(weights, DataType::Float64)));
        Plan::new(verb, vec![project(input, outputs)?])
    }
}

impl Verb for Sample {
    fn effect(&self) -> Effect {
        Effect { has_pass: self.is_weighted, ..Effect::streaming(Rows::Chosen) }
    }

    fn schema(&self, inputs: &[Plan]) -> Result<SchemaRef> {
        match inputs[0].fields() {
            [columns @ .., _weights] if self.is_weighted => Ok(Arc::new(Schema::new(columns))),
            _ => Ok(inputs[0].schema()),
        }
    }

    fn order(&self, input: Order) -> Order {
        let has_copies = input.has_copies || self.options.replace;
        Order { draw: Some(Draw::Sample), has_copies, ..input.shuffled(self.options.seed, None) }
    }

    fn columns_needed(&self, step: &Plan, columns: &[usize]) -> Result<Vec<Vec<usize>>> {
        step.namesakes_in_input(columns)
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let SampleCall { count, replace, seed } = self.options;
        let input = lower_input(step, 0, demand.at_most(count).scattered())?;
        let sampler = step.result(|step| {
            let column = || all_rows(step.input(), &[step.fields().len()]);
            let weights = || {
                subsets::weights(step.cache_key()?, step.input().fingerprint()?, input.len(), count, replace, column)
            };
            Sampler::new(input.len(), count, seed, replace, self.is_weighted.then(weights).transpose()?)
        })?;
        Ok(Arc::new(Reordered::new(input, count, move |slots| {
            // A row may be drawn many times, and each time has its own draws.
            let mut drawn: Vec<_> = slots.iter().map(|slot| Slot { variation: slot.key(), ..*slot }).collect();
            sampler.apply(&mut drawn).map(|()| drawn)
        })))
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, _: bool) -> Result<()> {
        hasher.debug(self);
        Ok(())
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        let SampleCall { count, replace, seed } = self.options;
        Ok(Some(format!("sample({count}, seed={seed}, replace={replace}, weighted={})", self.is_weighted)))
    }

    fn explain(&self, step: &Plan, demand: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        let SampleCall { count, replace, seed } = self.options;
        let how = if replace { "with" } else { "without" };
        let by = if self.is_weighted { ", by weight" } else { "" };
        let line = format!("sample {} {how} replacement{by}, with seed {seed}", counted(count, "row"));
        Ok(explainer.step(step.input(), demand.at_most(count).scattered())?.then(line))
    }
}
