//! `cache`: computes the rows once, and maps the result.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::filter::{Filter, explain_filters};
use super::project::Project;
use crate::base::error::{Error, Result};
use crate::base::on_error::OnError;
use crate::cache::Fingerprinter;
use crate::exec::Node;
use crate::exec::passes::ranged::{Ranged, store};
use crate::format::{Demand, Source};
use crate::plan::call::{Arguments, Call};
use crate::plan::explain::{Explainer, Explanation, Readiness, indented, is_remote};
use crate::plan::filter_chain::{FilterChain, run_of};
use crate::plan::lower::{leaf, rows_of, stored_columns};
use crate::plan::{Dataset, Effect, Order, Plan, Rows, Verb, hazards, randomness};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CacheCall {
    key: Option<String>,
    on_error: OnError,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Cache {
    key: Option<String>,
    /// Whether it leaves out the rows that it fails on.
    skips: bool,
    /// Which of the parts of a `concat` or a `mix` it has moved into. One key must not stand for two.
    branch: u64,
    /// Whether it is left out where all columns are stored already.
    only_if_computed: bool,
}

impl Dataset {
    /// Computes the rows once, on first use, and maps the result. After a shuffle, it acts as if written before it.
    ///
    /// Other processes reuse the result, unless it comes from a UDF of your own, or a
    /// [`Function`](crate::Function) with no key.
    pub fn cache(&self) -> Result<Self> {
        self.cache_on_error(None, OnError::Raise)
    }

    /// Like [`cache`](Self::cache), and other runs reuse the results of your functions. Change `key` when they change.
    pub fn cache_as(&self, key: &str) -> Result<Self> {
        self.cache_on_error(Some(key), OnError::Raise)
    }

    /// Like [`cache`](Self::cache) or [`cache_as`](Self::cache_as). With [`OnError::Skip`], bad rows are left out.
    pub fn cache_on_error(&self, key: Option<&str>, on_error: OnError) -> Result<Self> {
        self.then(CacheCall { key: key.map(str::to_owned), on_error })
    }
}

impl Call for CacheCall {
    const NAME: &str = "cache";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let (input, skips) = (arguments.rows("cache")?, self.on_error.skips()?);
        if skips && !arguments.is_loaded {
            hazards::refuse_filtered_shard(input, "cache")?;
        }
        randomness::refuse_any("cache", input)?;
        input.order.refuse_shuffled_pack("cache")?;
        Plan::new(Cache { key: self.key.clone(), skips, ..Cache::default() }, vec![input.clone()])
    }
}

/// Whether `step` is a cache whose key stands in for those that the functions beneath it lack.
pub(crate) fn has_key(step: &Plan) -> bool {
    step.downcast::<Cache>().is_some_and(|cache| cache.key.is_some())
}

/// `input`, cached unless its columns are all stored.
pub(super) fn cached_if_computed(input: Plan) -> Result<Plan> {
    match (Cache { only_if_computed: true, ..Cache::default() }).for_branch(&input, 0) {
        Some(cache) => Plan::new(cache, vec![input]),
        None => Ok(input),
    }
}

impl Cache {
    /// What it becomes over `input`, which is one of the branches that it moves into.
    pub(crate) fn for_branch(&self, input: &Plan, branch: u64) -> Option<Self> {
        let is_needed = !self.only_if_computed || input.names().any(|name| input.provenance(name).is_computed);
        is_needed.then(|| Self { branch: if self.key.is_some() { branch } else { 0 }, ..self.clone() })
    }

    /// The pass of `step`. The filters and maps beneath it run within that.
    pub(crate) fn work(&self, step: &Plan) -> Result<Ranged> {
        Ok(Ranged::cached(
            FilterChain::of(step.input())?.rows(&step.all_columns(), &[])?,
            step.schema(),
            None,
            self.skips,
        ))
    }
}

impl Verb for Cache {
    fn effect(&self) -> Effect {
        Effect::pass_beneath_shuffles(Rows::Stored)
    }

    fn schema(&self, inputs: &[Plan]) -> Result<SchemaRef> {
        Ok(inputs[0].schema())
    }

    fn order(&self, input: Order) -> Order {
        input
    }

    fn columns_needed(&self, _: &Plan, _: &[usize]) -> Result<Vec<Vec<usize>>> {
        Ok(Vec::new())
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let table = step.result(|step| step.cached_pass(|key| store(key, || self.work(step))))?;
        // If rows may have been left out, the table has a further column with their positions.
        let last = step.origin().fields().len();
        let positions = (table.schema().fields().len() > last).then(|| Arc::clone(&*table).readers(&[last], demand));
        let positions = positions.transpose()?.and_then(|mut readers| readers.pop());
        let (_, base) = run_of(step.origin().input(), |step| step.is::<Project>() || step.is::<Filter>());
        leaf(step, &table, rows_of(base.clone(), positions), demand)
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, _: bool) -> Result<()> {
        hasher.bytes("cache").debug((&self.key, self.skips, self.branch));
        Ok(())
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(None)
    }

    fn explain(&self, step: &Plan, demand: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        let (whole, mut told) = (step.origin(), Explanation::default());
        if !explainer.skips_passes {
            let chain = FilterChain::of(whole.input())?;
            let maps = explainer.plan(&chain.maps_over_pruned()?, &whole.all_columns(), Demand::ALL)?;
            let over = if is_remote(whole) { " that fetches all the rows first" } else { "" };
            told = explain_filters(maps, &chain, Readiness::Included)?
                .then(format!("cache, in one pass{over} ({}):", Readiness::of(step)?));
            told.order.extend(indented(std::mem::take(&mut told.work)));
        }
        let mut told = told.reading(step, "mapped from the cache");
        // How a shuffle reads the table depends on its size, which is known once it is there.
        if step.has_result() {
            let table: Arc<Arc<dyn Source>> = step.result(|_| Err(Error::internal("a result was lost")))?;
            let ways = told.work.iter_mut().zip(table.explain(&stored_columns(step)?, demand)?);
            ways.filter(|(_, how)| !how.starts_with("mapped"))
                .for_each(|(line, how)| *line += &format!(", then {how}"));
        }
        Ok(told)
    }
}
