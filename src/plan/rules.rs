//! Where a verb goes in the plan, so that `len` and the set of rows are the same in every epoch.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use super::batch::Batching;
use super::{Operation, Verb, randomness, schema_of, step, view};
use crate::base::error::{Error, Result};
use crate::expr::{bind, index_of, pass_through};

/// The seed and window of the last shuffle that makes the epochs of `plan` differ, if any does. A mix makes them
/// differ even without one.
pub(crate) fn last_shuffle(plan: &LogicalPlan) -> Option<(u64, Option<u64>)> {
    find_shuffle(plan, None).or_else(|| find_shuffle(plan, Some((0, None))))
}

pub(super) fn find_shuffle(plan: &LogicalPlan, of_a_mix: Option<(u64, Option<u64>)>) -> Option<(u64, Option<u64>)> {
    match view(plan).ok()? {
        Operation::Scan(_) => None,
        Operation::Project(projection) => find_shuffle(&projection.input, of_a_mix),
        Operation::Step(step) => match step.verb {
            Verb::Shuffle { seed, window, .. } => Some((seed, window)),
            Verb::Sample { seed, .. } => Some((seed, None)),
            Verb::Mix { .. } if of_a_mix.is_some() => of_a_mix,
            Verb::Pack(packing) if packing.fit.is_some() => None,
            Verb::Slice { .. } | Verb::Gather(_) | Verb::Split { .. } | Verb::Query(_) | Verb::FlatMap(_) => None,
            _ => step.inputs.iter().rev().find_map(|input| find_shuffle(input, of_a_mix)),
        },
    }
}

/// The seed of the last `shuffle` that was written, whatever came after it.
pub(crate) fn default_seed(plan: &LogicalPlan) -> u64 {
    fn find(plan: &LogicalPlan) -> Option<u64> {
        match view(plan).ok()? {
            Operation::Step(&super::Step { verb: Verb::Shuffle { seed, after_first: false, .. }, .. }) => Some(seed),
            _ => plan.inputs().into_iter().rev().find_map(find),
        }
    }
    find(plan).unwrap_or(0)
}

pub(crate) fn is_sharded(plan: &LogicalPlan) -> bool {
    matches!(view(plan), Ok(Operation::Step(super::Step { verb: Verb::Shard { .. }, .. })))
        || plan.inputs().into_iter().any(is_sharded)
}

/// The verb that makes the epochs of `plan` hold different rows, if one does.
pub(crate) fn draws_rows(plan: &LogicalPlan) -> Option<&Verb> {
    last_shuffle(plan)?;
    match view(plan).ok()? {
        Operation::Step(step) if matches!(step.verb, Verb::Sample { .. } | Verb::Mix { .. } | Verb::Shard { .. }) => {
            Some(&step.verb)
        }
        _ => plan.inputs().into_iter().find_map(draws_rows),
    }
}

/// For the verbs that need the same rows in every epoch.
pub(crate) fn refuse_drawn_rows(plan: &LogicalPlan, verb: &str, remedy: &str) -> Result<()> {
    let other = match draws_rows(plan) {
        None => return Ok(()),
        Some(Verb::Sample { .. }) => "sample",
        Some(Verb::Mix { .. }) => "mix",
        Some(_) => "a shuffled shard",
    };
    Err(Error::invalid(format!("{other} gives other rows in every epoch, so {verb} cannot follow it; {remedy}")))
}

/// Whether a verb should go beneath the top of `plan`: to escape a shuffle, or to do its work once for all repeats.
pub(super) fn is_rearranged(plan: &LogicalPlan) -> bool {
    match view(plan) {
        Ok(Operation::Project(projection)) => is_rearranged(&projection.input),
        Ok(Operation::Step(step)) => matches!(step.verb, Verb::Repeat(_)) || last_shuffle(plan).is_some(),
        _ => false,
    }
}

/// `projection` over `input`, which may have further columns at its end: the weights of samples. They pass through.
fn with_weights(projection: &Projection, input: &LogicalPlan) -> Result<LogicalPlan> {
    let weights = pass_through(&schema_of(input)).split_off(projection.input.schema().fields().len());
    if weights.is_empty() {
        return with_input(projection, input.clone());
    }
    let own = projection.schema.fields().iter().cloned().zip(projection.expr.iter().cloned());
    super::columns::project(input, own.chain(weights).collect())
}

pub(crate) fn with_input(projection: &Projection, input: LogicalPlan) -> Result<LogicalPlan> {
    let (exprs, schema) = (projection.expr.clone(), Arc::clone(&projection.schema));
    Ok(LogicalPlan::Projection(Projection::try_new_with_schema(exprs, Arc::new(input), schema)?))
}

type Apply<'a> = &'a mut dyn FnMut(&LogicalPlan) -> Result<LogicalPlan>;

/// Applies a verb that keeps the order of rows as if it had been written before every shuffle and repeat.
pub(crate) fn beneath_order(plan: &LogicalPlan, name: &str, apply: Apply) -> Result<LogicalPlan> {
    match view(plan)? {
        Operation::Project(projection) if is_rearranged(plan) => {
            beneath_order(&projection.input, name, &mut |input| apply(&with_weights(projection, input)?))
        }
        Operation::Step(own) if is_rearranged(plan) => {
            if matches!(own.verb, Verb::Pack(_)) {
                let message = format!("the rows of a shuffled pack differ in every epoch, so {name} cannot follow it");
                return Err(Error::invalid(format!("{message}; {name} first, or pack before you shuffle")));
            }
            if matches!(own.verb, Verb::Sample { weighted: true, .. }) {
                return super::subsets::over_weights(own.verb.clone(), beneath_order(own.input(), name, apply)?);
            }
            let inputs = own.inputs.iter().map(|input| beneath_order(input, name, apply));
            step(own.verb.clone(), inputs.collect::<Result<_>>()?, None)
        }
        _ => apply(plan),
    }
}

pub(crate) fn filter(plan: &LogicalPlan, condition: Expr, skips: bool) -> Result<LogicalPlan> {
    randomness::refuse("filter", &condition, plan)?;
    let (condition, field) = bind(condition, &schema_of(plan))?;
    if field.data_type() != &DataType::Boolean {
        return Err(Error::invalid(format!("a filter must be true or false, not {}; compare it", field.data_type())));
    }
    beneath_order(plan, "filter", &mut |input| step(Verb::Filter(condition.clone(), skips), vec![input.clone()], None))
}

pub(crate) fn cache(plan: &LogicalPlan, key: Option<&str>, skips: bool) -> Result<LogicalPlan> {
    randomness::refuse_any("cache", plan)?;
    let mut branches = 0..;
    beneath_order(plan, "cache", &mut |input| {
        // One key must not stand for two branches of a `concat`.
        let key = key.zip(branches.next()).map(|(key, branch)| format!("{branch} {key}"));
        step(Verb::Cache { key, skips }, vec![input.clone()], None)
    })
}

/// Keeps the rows that `verb` picks in epoch 0. If a shuffle came before, later epochs reorder them.
pub(crate) fn pick(plan: &LogicalPlan, verb: Verb) -> Result<LogicalPlan> {
    reshuffled(step(verb, vec![plan.clone()], None)?, plan)
}

/// `picked`, which is made from epoch 0 of `plan`. If that was shuffled, later epochs reorder its rows.
pub(crate) fn reshuffled(picked: LogicalPlan, plan: &LogicalPlan) -> Result<LogicalPlan> {
    match find_shuffle(plan, None) {
        Some((seed, window)) => step(Verb::Shuffle { seed, window, after_first: true }, vec![picked], None),
        None => Ok(picked),
    }
}

pub(crate) fn batching(plan: &LogicalPlan) -> Option<&Batching> {
    match view(plan).ok()? {
        Operation::Project(projection) => batching(&projection.input),
        Operation::Step(super::Step { verb: Verb::Batch(batching), .. }) => Some(batching),
        Operation::Step(step @ super::Step { verb: Verb::Upload(_), .. }) => batching(step.input()),
        _ => None,
    }
}

/// Applies a verb to the rows under a plan's `batch`.
pub(crate) fn beneath_batch(plan: &LogicalPlan, apply: Apply) -> Result<LogicalPlan> {
    match view(plan)? {
        Operation::Project(projection) => with_input(projection, beneath_batch(&projection.input, apply)?),
        Operation::Step(own @ super::Step { verb: Verb::Upload(_), .. }) => {
            step(own.verb.clone(), vec![beneath_batch(own.input(), apply)?], None)
        }
        Operation::Step(own) => step(own.verb.clone(), vec![apply(own.input())?], Some(schema_of(plan))),
        Operation::Scan(_) => Err(Error::internal("there is no batch")),
    }
}

/// A run of maps and filters, taken apart so that all of it addresses the rows of one base.
pub(crate) struct Chain {
    pub(crate) base: LogicalPlan,
    /// The maps alone.
    pub(crate) unfiltered: LogicalPlan,
    /// Each condition, with the maps that came before it and whether it skips bad rows, first to last.
    pub(crate) conditions: Vec<(Expr, LogicalPlan, bool)>,
}

pub(crate) fn chain(plan: &LogicalPlan) -> Result<Chain> {
    match view(plan)? {
        Operation::Project(projection) => {
            let below = chain(&projection.input)?;
            Ok(Chain { unfiltered: with_input(projection, below.unfiltered)?, ..below })
        }
        Operation::Step(own @ super::Step { verb: Verb::Filter(condition, skips), .. }) => {
            let mut below = chain(own.input())?;
            below.conditions.push((condition.clone(), below.unfiltered.clone(), *skips));
            Ok(Chain { unfiltered: super::recheck::rechecked(below.unfiltered, condition)?, ..below })
        }
        _ => Ok(Chain { base: plan.clone(), unfiltered: plan.clone(), conditions: Vec::new() }),
    }
}

/// `expr` in terms of the stored columns under `plan`, if it reads only such columns, renamed or not.
pub(crate) fn in_stored_terms(expr: &Expr, plan: &LogicalPlan) -> Option<Expr> {
    let Ok(Operation::Project(projection)) = view(plan) else { return Some(expr.clone()) };
    let renamed = expr.clone().transform_up(|node| match &node {
        Expr::Column(column) => match &projection.expr[index_of(&schema_of(plan), &column.name)?] {
            stored @ Expr::Column(_) => Ok(Transformed::yes(stored.clone())),
            _ => Err(Error::invalid("computed").into()),
        },
        _ => Ok(Transformed::no(node)),
    });
    in_stored_terms(&renamed.ok()?.data, &projection.input)
}
