//! From a plan to nodes. Whatever index or cache the rows depend on is built on the way.

use std::sync::{Arc, OnceLock};

use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::ident;

use super::collate::Collate;
use super::leaf::{Leaf, Upstream};
use super::lengths::{bins, buckets};
use super::map::Map;
use super::needs::{columns_below, demand_below, window_rows};
use super::node::Node;
use super::numbered::Numbered;
use super::pack::{Pack, Placing};
use super::pack_index::PackIndex;
use super::rearrange::{Mapping, Rearranged};
use super::route::{Routed, Routing};
use super::{passes, subsets};
use crate::base::error::{Error, ErrorKind, Result};
use crate::expr::columns_read;
use crate::format::{Demand, Source};
use crate::order::{Mix, Sampler, Shuffle, Starts};
use crate::plan::{Operation, Verb, fingerprint, randomness, rules, scan, schema_of, view};

/// More rows than these are seldom in the little text that is parsed for a start.
const MAX_FIRST_ROWS: u64 = 100_000;

/// A node that gives `columns` of `plan`, and reads and computes nothing else.
pub(crate) fn lower(plan: &LogicalPlan, columns: &[usize], demand: Demand) -> Result<Arc<dyn Node>> {
    let schema = Arc::new(schema_of(plan).project(columns)?);
    let step = match view(plan)? {
        Operation::Scan(source) => {
            let source = source.load(None)?.unwrap_or_else(|| Arc::clone(source));
            return Ok(Arc::new(Leaf::new(source, columns, schema, demand)?));
        }
        Operation::Project(projection) => {
            let exprs = columns.iter().map(|&column| &projection.expr[column]);
            let input = lower(&projection.input, &columns_read(exprs.clone(), &schema_of(&projection.input))?, demand)?;
            return Ok(Arc::new(Map::new(input, exprs, schema)?));
        }
        Operation::Step(step) => step,
    };
    let below = columns_below(plan, step, columns)?;
    let lower_input = |input: &LogicalPlan| lower(input, &below, demand_below(step, demand)?);
    let rearranged = |input, mapping, len| Arc::new(Rearranged { input, mapping, len });
    let leaf = |source: &Arc<dyn Source>, upstream| {
        Ok::<_, Error>(Arc::new(
            Leaf::new(Arc::clone(source), columns, Arc::clone(&schema), demand)?.made_from(upstream),
        ))
    };
    let computed = |source: Arc<Arc<dyn Source>>| leaf(&source, Upstream::Computed);
    let rows_of = |plan, positions| Upstream::Rows { plan: Box::new(plan), positions, node: OnceLock::new() };
    Ok(match &step.verb {
        Verb::Filter(..) => {
            let selection = step.built(|| passes::timed(plan, || passes::select(plan)))?;
            let (len, unfiltered) = (selection.len(), super::stream::maps_over_pruned(&rules::chain(plan)?)?);
            rearranged(lower(&unfiltered, columns, demand.at_most(len))?, Mapping::Selection(selection), len)
        }
        &Verb::Shuffle { seed, window, after_first } => {
            let input = lower_input(step.input())?;
            let len = input.len();
            let order = Shuffle::new(len, seed, window.map(|bytes| window_rows(step.input(), bytes)).transpose()?);
            rearranged(input, Mapping::Shuffle { order, after_first }, len)
        }
        &Verb::Slice { skip, limit } => {
            let start = over_first_rows(step.input(), skip.saturating_add(limit))?;
            let input = lower_input(start.as_ref().unwrap_or(step.input()))?;
            let len = input.len().saturating_sub(skip).min(limit);
            rearranged(input, Mapping::Skip(skip), len)
        }
        Verb::Gather(indices) => {
            let input = lower_input(step.input())?;
            check_indices(indices, input.len())?;
            rearranged(input, Mapping::Gather(indices.clone()), indices.len() as u64)
        }
        Verb::Split { share, seed, stratify } => {
            let selection = step.built(|| subsets::split(plan, step.input(), share, *seed, *stratify))?;
            let len = selection.len();
            rearranged(lower(step.input(), &below, demand.at_most(len))?, Mapping::Selection(selection), len)
        }
        &Verb::Sample { count, seed, replace, weighted } => {
            let input = lower_input(step.input())?;
            let weights = || weighted.then(|| subsets::weights(step.input())).transpose();
            let sampler = step.built(|| Sampler::new(input.len(), count, seed, replace, weights()?))?;
            rearranged(input, Mapping::Sample(sampler), count)
        }
        Verb::FlatMap(function) => {
            let pass = || passes::cache(plan, step.input(), Some(function), false);
            computed(step.built(|| passes::timed(plan, pass))?)?
        }
        &Verb::Shard { index, count } => {
            let input = lower_input(step.input())?;
            let len = input.len().saturating_sub(index).div_ceil(count);
            rearranged(input, Mapping::Shard { index, count }, len)
        }
        &Verb::Repeat(copies) => {
            let input = lower_input(step.input())?;
            let len = input.len().checked_mul(copies).filter(|&len| len < 1 << 62);
            rearranged(input, Mapping::Repeat(copies), len.ok_or_else(|| Error::invalid("repeat gives too many rows"))?)
        }
        Verb::Concat => {
            let inputs: Vec<_> = step.inputs.iter().map(lower_input).collect::<Result<_>>()?;
            Arc::new(Routed {
                routing: Routing::Concat(Starts::from_lengths(inputs.iter().map(|input| input.len()))),
                inputs,
            })
        }
        Verb::Mix { weights, rows } => {
            let inputs: Vec<_> = step.inputs.iter().map(lower_input).collect::<Result<_>>()?;
            let lens: Vec<_> = inputs.iter().map(|input| input.len()).collect();
            if let Some(empty) = (0..lens.len()).find(|&input| lens[input] == 0 && weights[input] > 0.0) {
                return Err(Error::invalid(format!(
                    "the dataset at index {empty} of the mix is empty, or a filter empties it; leave it out, or give it the weight 0"
                )));
            }
            let rows = rows.unwrap_or_else(|| lens.iter().sum());
            Arc::new(Routed { routing: Routing::Mix(Mix::new(weights, lens, rows)), inputs })
        }
        Verb::Query(query) => computed(step.built(|| passes::timed(plan, || super::query::run(plan, step, query)))?)?,
        Verb::Lengths => leaf(
            &*step.built(|| passes::timed(plan, || passes::count(plan, step.input())))?,
            rows_of(step.input().clone(), None),
        )?,
        &Verb::Cache { skips, .. } => {
            let source = step.built(|| passes::timed(plan, || passes::cache(plan, step.input(), None, skips)))?;
            let last = plan.schema().fields().len();
            let has_positions = source.schema().fields().len() > last;
            let positions = has_positions.then(|| Arc::clone(&*source).readers(&[last], demand)).transpose()?;
            leaf(&source, rows_of(rules::chain(step.input())?.base, positions.and_then(|mut readers| readers.pop())))?
        }
        &Verb::Pack(packing) => {
            let (lengths, lists) = (&step.inputs[1], schema_of(step.input()));
            let index = || {
                let varies = rules::last_shuffle(lengths).is_some();
                Ok(PackIndex::new(lower(lengths, &[0], Demand::ALL)?, fingerprint(lengths)?, varies))
            };
            let placing = match packing.fit {
                Some(overflow) => Placing::Fit(step.built(|| bins(plan, step, packing.length as u32, overflow))?),
                None => Placing::Split(
                    step.built(index)?,
                    passes::stored_lists(step.input()).is_some_and(|source| source.is_one_stream()),
                ),
            };
            Arc::new(Pack::new(lower_input(step.input())?, &lists, placing, packing, Arc::clone(&schema))?)
        }
        Verb::Upload(_) => lower_input(step.input())?,
        Verb::Number if below.len() == columns.len() => lower_input(step.input())?,
        Verb::Number => Arc::new(Numbered { input: lower_input(step.input())?, schema: Arc::clone(&schema) }),
        Verb::Batch(batching) => {
            let mut input = lower_input(step.input())?;
            if let Some(buckets) = buckets(plan)? {
                input = rearranged(Arc::clone(&input), Mapping::Buckets(buckets), input.len());
            }
            Arc::new(Collate {
                input,
                budget: (batching.by_tokens.clone())
                    .filter(|(column, _)| randomness::varies(&ident(column), step.input())),
                batching: batching.clone(),
                schema: Arc::clone(&schema),
                collating: Default::default(),
            })
        }
    })
}

/// `plan` over only the start of its source, if it is maps and slices of a deferred one, and just `rows` are wanted.
fn over_first_rows(plan: &LogicalPlan, rows: u64) -> Result<Option<LogicalPlan>> {
    match view(plan)? {
        Operation::Scan(source) if source.is_deferred() && rows <= MAX_FIRST_ROWS => {
            source.load(Some(rows))?.map(scan).transpose()
        }
        Operation::Project(projection) => {
            over_first_rows(&projection.input, rows)?.map(|input| rules::with_input(projection, input)).transpose()
        }
        Operation::Step(slice) if let Verb::Slice { skip, limit } = slice.verb => {
            let input = over_first_rows(slice.input(), skip.saturating_add(rows.min(limit)))?;
            input.map(|input| crate::plan::step(slice.verb.clone(), vec![input], None)).transpose()
        }
        _ => Ok(None),
    }
}

/// `node`, which gives rows of `plan`, with its random operators drawing from `seed` and the epoch.
pub(crate) fn seeded(plan: &LogicalPlan, node: Arc<dyn Node>, seed: u64) -> Arc<dyn Node> {
    match randomness::places_taken(plan) {
        0 => node,
        _ => Arc::new(Rearranged { len: node.len(), input: node, mapping: Mapping::Seed(seed) }),
    }
}

pub(crate) fn check_indices(indices: &[u64], len: u64) -> Result<()> {
    match indices.iter().find(|&&index| index >= len) {
        Some(index) => {
            Err(Error::new(ErrorKind::Index, format!("index {index} is out of range for a length of {len}")))
        }
        None => Ok(()),
    }
}
