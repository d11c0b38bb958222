//! Random operators in a plan: their places, and the verbs that must not see their results.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::{Operation, schema_of, view};
use crate::base::error::{Error, Result};
use crate::ops::call;
use crate::ops::draws::{Key, key_of};

pub(crate) fn draws(expr: &Expr) -> bool {
    expr.exists(|part| Ok(key_of(part).is_some())).unwrap_or(false)
}

/// How many random operators lie on the longest way from a source to the top of `plan`.
pub(crate) fn places_taken(plan: &LogicalPlan) -> u64 {
    let mut taken = plan.inputs().into_iter().map(places_taken).max().unwrap_or(0);
    if let LogicalPlan::Projection(projection) = plan {
        for expr in &projection.expr {
            // The visitor cannot fail.
            let _ = expr.apply(|part| {
                if let Some(Key::Placed(place)) = key_of(part) {
                    taken = taken.max(place + 1);
                }
                Ok(TreeNodeRecursion::Continue)
            });
        }
    }
    taken
}

/// Gives the random operators in `expr` their places after `input`. `seen` has those of the same `map`.
pub(super) fn place(expr: Expr, input: &LogicalPlan, seen: &mut Vec<Key>) -> Result<Expr> {
    let placed = expr.transform_up(|part| {
        let Some(key) = key_of(&part) else { return Ok(Transformed::no(part)) };
        let number = seen.iter().position(|&known| known == key).unwrap_or(seen.len());
        seen.extend((number == seen.len()).then_some(key));
        Ok(Transformed::yes(call(Key::Placed(places_taken(input) + number as u64), Vec::new())))
    })?;
    Ok(placed.data)
}

fn is_random(plan: &LogicalPlan, name: &str) -> bool {
    match (view(plan), schema_of(plan).index_of(name)) {
        (Ok(Operation::Project(projection)), Ok(index)) => varies(&projection.expr[index], &projection.input),
        (Ok(Operation::Step(step)), _) => {
            !step.verb.computes_rows() && step.inputs.iter().any(|input| is_random(input, name))
        }
        _ => false,
    }
}

/// Whether `expr`, over `plan`, is drawn anew in each epoch.
pub(crate) fn varies(expr: &Expr, plan: &LogicalPlan) -> bool {
    draws(expr) || expr.column_refs().iter().any(|column| is_random(plan, &column.name))
}

/// Fails if `expr`, over `plan`, is random.
pub(crate) fn refuse(verb: &str, expr: &Expr, plan: &LogicalPlan) -> Result<()> {
    let why = || {
        Error::invalid(format!(
            "{verb} runs once, but random values are drawn anew in each epoch; {verb} first, and draw afterwards"
        ))
    };
    match expr.column_refs().into_iter().find(|column| is_random(plan, &column.name)) {
        Some(column) => Err(why().in_column(&column.name)),
        None if draws(expr) => Err(why()),
        None => Ok(()),
    }
}

pub(crate) fn first_random(plan: &LogicalPlan) -> Option<String> {
    plan.schema().fields().iter().map(|field| field.name()).find(|name| is_random(plan, name)).cloned()
}

/// Fails if any column of `plan` is random.
pub(crate) fn refuse_any(verb: &str, plan: &LogicalPlan) -> Result<()> {
    if places_taken(plan) == 0 {
        return Ok(());
    }
    first_random(plan).map_or(Ok(()), |name| refuse(verb, &datafusion::prelude::ident(name), plan))
}
