//! From a plan to nodes. Whatever index or cache the rows depend on is built on the way.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::collate::Collate;
use super::leaf::Leaf;
use super::map::Map;
use super::needs::{columns_below, demand_below, window_rows};
use super::node::{Node, blame};
use super::pack::{Pack, PackIndex};
use super::rearrange::{Concat, Mapping, Rearranged};
use super::{passes, subsets};
use crate::base::error::{Error, ErrorKind, Result};
use crate::format::Demand;
use crate::order::{Sampler, Shuffle, Slot};
use crate::plan::expr::columns_read;
use crate::plan::pack::label_source;
use crate::plan::{Operation, Verb, fingerprint, rules, schema_of, view};

/// A node that gives `columns` of `plan`, and reads and computes nothing else.
pub(crate) fn lower(plan: &LogicalPlan, columns: &[usize], demand: Demand) -> Result<Arc<dyn Node>> {
    let schema = Arc::new(schema_of(plan).project(columns)?);
    let step = match view(plan)? {
        Operation::Scan(source) => return Ok(Arc::new(Leaf::new(Arc::clone(source), columns, schema, demand)?)),
        Operation::Project(projection) => {
            let exprs = columns.iter().map(|&column| &projection.expr[column]);
            let input = lower(&projection.input, &columns_read(exprs.clone(), &schema_of(&projection.input))?, demand)?;
            return Ok(Arc::new(Map::new(input, exprs, schema)?));
        }
        Operation::Step(step) => step,
    };
    let below = columns_below(plan, step, columns)?;
    let lower_input = |input: &LogicalPlan| lower(input, &below, demand_below(step, demand));
    let rearranged = |input, mapping, len| Arc::new(Rearranged { input, mapping, len });
    Ok(match &step.verb {
        Verb::Filter(_) => {
            let selection = step.built(|| passes::select(plan))?;
            let (len, unfiltered) = (selection.len(), rules::chain(plan)?.unfiltered);
            rearranged(lower(&unfiltered, columns, demand.at_most(len))?, Mapping::Selection(selection), len)
        }
        &Verb::Shuffle { seed, window, after_first } => {
            let input = lower_input(step.input())?;
            let len = input.len();
            let order = Shuffle::new(len, seed, window.map(|bytes| window_rows(step.input(), bytes)));
            rearranged(input, Mapping::Shuffle { order, after_first }, len)
        }
        &Verb::Slice { skip, limit } => {
            let input = lower_input(step.input())?;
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
            let source = step.built(|| passes::cache(plan, step.input(), Some(function)))?;
            Arc::new(Leaf::new(Arc::clone(&*source), columns, schema, demand)?)
        }
        &Verb::Repeat(copies) => {
            let input = lower_input(step.input())?;
            let len = input.len().checked_mul(copies).filter(|&len| len < 1 << 62);
            rearranged(input, Mapping::Repeat(copies), len.ok_or_else(|| Error::invalid("repeat gives too many rows"))?)
        }
        Verb::Concat => Arc::new(Concat::new(step.inputs.iter().map(lower_input).collect::<Result<_>>()?)),
        Verb::Query(query) => {
            let source = step.built(|| super::query::run(plan, step, query))?;
            Arc::new(Leaf::new(Arc::clone(&*source), columns, schema, demand)?)
        }
        Verb::Cache { .. } | Verb::Lengths => {
            let build = || match step.verb {
                Verb::Lengths => passes::count(plan, step.input()),
                _ => passes::cache(plan, step.input(), None),
            };
            let (source, input) = (step.built(build)?, step.input().clone());
            let upstream = move |row, error: Error| match lower(&input, &[], Demand::ALL) {
                Ok(node) => blame(&*node, &Slot::in_epoch(0, [row]), error.at_element(0, 1)),
                Err(_) => error,
            };
            Arc::new(Leaf::new(Arc::clone(&*source), columns, schema, demand)?.made_from(Box::new(upstream)))
        }
        &Verb::Pack { length, shift } => {
            let (lengths, lists) = (&step.inputs[1], schema_of(step.input()));
            let index = step.built(|| {
                let varies = rules::last_shuffle(lengths).is_some();
                Ok(PackIndex::new(lower(lengths, &[0], Demand::ALL)?, fingerprint(lengths)?, varies))
            })?;
            let labels = label_source(&lists).map(|column| lists.field(column).name().clone());
            Arc::new(Pack::new(lower_input(step.input())?, index, labels, (length, shift), schema)?)
        }
        Verb::Batch(batching) => {
            Arc::new(Collate { input: lower_input(step.input())?, batching: batching.clone(), schema })
        }
    })
}

pub(crate) fn check_indices(indices: &[u64], len: u64) -> Result<()> {
    match indices.iter().find(|&&index| index >= len) {
        Some(index) => {
            Err(Error::new(ErrorKind::Index, format!("index {index} is out of range for a length of {len}")))
        }
        None => Ok(()),
    }
}
