//! Random operators in a plan: their places, and the verbs that must not see their results.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;

use super::Plan;
use crate::base::error::{Error, Result};
use crate::exec::nodes::map::draws;
use crate::ops::call;
use crate::ops::draws::{Key, key_of};

/// One more than the last place of a random operator in `exprs`.
pub(super) fn places_taken(exprs: &[Expr]) -> u64 {
    let mut taken = 0;
    for expr in exprs.iter().filter(|expr| !matches!(expr, Expr::Column(_))) {
        // The visitor cannot fail.
        let _ = expr.apply(|part| {
            if let Some(Key::Placed(place)) = key_of(part) {
                taken = taken.max(place + 1);
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }
    taken
}

/// Gives the random operators in `expr` their places after `input`. `seen` has those of the same `map`.
pub(super) fn place(expr: Expr, input: &Plan, seen: &mut Vec<Key>) -> Result<Expr> {
    let placed = expr.transform_up(|part| {
        let Some(key) = key_of(&part) else { return Ok(Transformed::no(part)) };
        let number = seen.iter().position(|&known| known == key).unwrap_or(seen.len());
        seen.extend((number == seen.len()).then_some(key));
        Ok(Transformed::yes(call(Key::Placed(input.random_places + number as u64), Vec::new())))
    })?;
    Ok(placed.data)
}

/// Whether `expr`, over `plan`, is drawn anew in each epoch.
pub(crate) fn varies(expr: &Expr, plan: &Plan) -> bool {
    plan.columns.provenance_of(expr).is_random
}

fn runs_once(verb: &str) -> Error {
    Error::invalid(format!(
        "{verb} runs once, but random values are drawn anew in each epoch; {verb} first, and draw afterwards"
    ))
}

/// Fails if `expr`, over `plan`, is random.
pub(crate) fn refuse(verb: &str, expr: &Expr, plan: &Plan) -> Result<()> {
    match expr.column_refs().into_iter().find(|column| plan.provenance(&column.name).is_random) {
        Some(column) => Err(runs_once(verb).in_column(&column.name)),
        None if draws(expr) => Err(runs_once(verb)),
        None => Ok(()),
    }
}

pub(crate) fn first_random(plan: &Plan) -> Option<&String> {
    plan.names().find(|name| plan.random_places > 0 && plan.provenance(name).is_random)
}

/// Fails if any column of `plan` is random.
pub(crate) fn refuse_any(verb: &str, plan: &Plan) -> Result<()> {
    first_random(plan).map_or(Ok(()), |name| Err(runs_once(verb).in_column(name)))
}
