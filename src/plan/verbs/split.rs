//! `split`: disjoint random parts.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::prelude::ident;
use serde::{Deserialize, Serialize};

use super::shuffle::reshuffled;
use crate::base::error::{Error, Result};
use crate::cache::Fingerprinter;
use crate::exec::Node;
use crate::exec::nodes::reorder::Reordered;
use crate::exec::passes::subsets;
use crate::format::Demand;
use crate::plan::call::{Arguments, Call};
use crate::plan::explain::{Explainer, Explanation};
use crate::plan::lower::{all_rows, count_rows, lower_input};
use crate::plan::{Dataset, Effect, Order, Plan, Rows, Verb, hazards, randomness};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SplitCall {
    fractions: Vec<f64>,
    seed: u64,
    stratify: Option<String>,
    part: usize,
}

/// The part that covers `share` of 0 to 1, within each value of the column `stratify`.
#[derive(Debug)]
struct Split {
    share: Range<f64>,
    seed: u64,
    stratify: Option<String>,
    /// If the epochs have different rows, it divides those of epoch 0, and stays where it was written.
    fixes_rows: bool,
}

impl Dataset {
    /// Disjoint random parts, which keep the order of the rows and are the same in every epoch.
    ///
    /// Fails unless `fractions` add up to 1. After a shuffle, it acts as if written before it.
    ///
    /// ```
    /// let numbers = arrowfeed::Dataset::sql("select * from range(100)", [])?;
    /// let parts = numbers.split(&[0.9, 0.1], 0)?;
    /// assert_eq!((parts[0].len()?, parts[1].len()?), (90, 10));
    /// # Ok::<(), arrowfeed::Error>(())
    /// ```
    pub fn split(&self, fractions: &[f64], seed: u64) -> Result<Vec<Self>> {
        self.parts(fractions, seed, None)
    }

    /// Like [`split`](Self::split), but each value of `column` is divided by the fractions, to within one row.
    pub fn split_stratified(&self, fractions: &[f64], seed: u64, column: &str) -> Result<Vec<Self>> {
        self.parts(fractions, seed, Some(column))
    }

    fn parts(&self, fractions: &[f64], seed: u64, stratify: Option<&str>) -> Result<Vec<Self>> {
        hazards::refuse_oversampled(self.plan())?;
        let stratify = stratify.map(str::to_owned);
        let call =
            |part| self.then(SplitCall { fractions: fractions.to_vec(), seed, stratify: stratify.clone(), part });
        // Even no fractions make one call, which refuses them.
        (0..fractions.len().max(1)).map(call).collect()
    }
}

impl Call for SplitCall {
    const NAME: &str = "split";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let (input, Self { fractions, seed, stratify, part }) = (arguments.rows("split")?, self);
        let total: f64 = fractions.iter().sum();
        if !(fractions.iter().all(|&fraction| fraction >= 0.0) && (total - 1.0).abs() <= 1e-6) {
            return Err(Error::invalid(format!(
                "the fractions {fractions:?} must be 0 or more and add up to 1, as [0.9, 0.1] do"
            )));
        }
        if *part >= fractions.len() {
            return Err(Error::data(format!("a split into {} parts has no part {part}", fractions.len())));
        }
        if let Some(name) = stratify {
            randomness::refuse("split", &ident(name), input)?;
            input.field(name)?;
        }
        let fixes_rows = input.order.draw.is_some();
        if !fixes_rows {
            input.order.refuse_shuffled_pack("split")?;
        }
        if input.order.has_copies_beneath || (fixes_rows && input.order.has_copies) {
            return Err(Error::invalid(
                "a mix, a repeat or a sample with replacement can repeat rows, which would leak between the parts; \
         split first",
            ));
        }
        let border =
            |part: usize| if part == fractions.len() { 1.0 } else { fractions[..part].iter().sum::<f64>() / total };
        let verb =
            Split { share: border(*part)..border(part + 1), seed: *seed, stratify: stratify.clone(), fixes_rows };
        let split = Plan::new(verb, vec![input.clone()])?;
        if fixes_rows { reshuffled(split) } else { Ok(split) }
    }
}

impl Verb for Split {
    fn effect(&self) -> Effect {
        Effect { moves_beneath_shuffles: !self.fixes_rows, ..Effect::pass(Rows::Chosen) }
    }

    fn schema(&self, inputs: &[Plan]) -> Result<SchemaRef> {
        Ok(inputs[0].schema())
    }

    fn order(&self, input: Order) -> Order {
        if self.fixes_rows { input.fixed() } else { input }
    }

    fn columns_needed(&self, step: &Plan, columns: &[usize]) -> Result<Vec<Vec<usize>>> {
        step.namesakes_in_input(columns)
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let selection = step.result(|step| {
            let input = step.input();
            let strata =
                || self.stratify.as_ref().map(|name| all_rows(input, &[input.columns.index_of(name)?])).transpose();
            subsets::split(step.cache_key()?, count_rows(input)?, &self.share, self.seed, strata)
        })?;
        Ok(Arc::new(Reordered::selected(lower_input(step, 0, demand.at_most(selection.len()))?, selection)))
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, _: bool) -> Result<()> {
        hasher.debug(self);
        Ok(())
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        let Self { share, seed, stratify, .. } = self;
        Ok(Some(format!(
            "split({:.9} to {:.9}, seed={seed}, stratified={})",
            share.start,
            share.end,
            stratify.is_some()
        )))
    }

    fn explain(&self, step: &Plan, demand: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        let within = self.stratify.as_ref().map(|name| format!(" of each {name}")).unwrap_or_default();
        let line = format!("split off {:.4}{within}, with seed {}", self.share.end - self.share.start, self.seed);
        Ok(explainer.step(step.input(), demand)?.then(line))
    }
}
