//! Rewrites of all the expressions of a query.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, Projection};

use super::{float_aggregates, frames};
use crate::expr::annotations;
use crate::expr::floats::{key, keys_of, needs_key, with_keys_compared};

/// Applies `rewrite` to one node's expressions. The plan above refers to them by their text, so that is kept.
fn rewrite_node(
    node: LogicalPlan,
    rewrite: &impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    let named = |expr: Expr| {
        let name = names.save(&expr);
        Ok(rewrite(expr, &schema)?.update_data(|expr| name.restore(expr)))
    };
    node.map_expressions(|expr| if let Expr::GroupingSet(_) = expr { expr.map_children(named) } else { named(expr) })
}

pub(super) fn with_each_expr(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    with_each_node(plan, rewrite, |node| Ok(Transformed::no(node)))
}

/// Applies `rewrite` to each node's expressions, and then `finish` to the node.
fn with_each_node(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
    finish: fn(LogicalPlan) -> Result<Transformed<LogicalPlan>>,
) -> Result<LogicalPlan> {
    let mut changed = false;
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let node = rewrite_node(node, &rewrite)?;
        let node = if changed || node.transformed { node.map_data(LogicalPlan::recompute_schema)? } else { node };
        node.transform_data(finish).inspect(|node| changed |= node.transformed)
    });
    Ok(rewritten?.data)
}

/// Keeps the shapes of tensors, and the like, and refuses a union that would mix them up.
pub(super) fn with_annotations(plan: LogicalPlan) -> Result<LogicalPlan> {
    with_each_node(plan, annotations::keep, |node| {
        let aggregates = match &node {
            LogicalPlan::Aggregate(aggregate) => &aggregate.aggr_expr,
            LogicalPlan::Window(window) => &window.window_expr,
            LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
                for column in 0..node.schema().fields().len() {
                    let branch = |input: &LogicalPlan| input.schema().field(column).clone();
                    annotations::check_union(node.inputs().into_iter().map(branch).collect())?;
                }
                return Ok(Transformed::no(node));
            }
            _ => return Ok(Transformed::no(node)),
        };
        let (input, columns) = (merge_schema(&node.inputs()), node.schema().columns());
        let (mut outputs, mut is_changed) = (Vec::from_iter(columns.iter().cloned().map(Expr::Column)), false);
        // The aggregates are the node's last columns.
        for (place, aggregate) in (columns.len() - aggregates.len()..).zip(aggregates) {
            if let Some(kept) = annotations::keep_in_aggregate(aggregate, &input, outputs[place].clone()) {
                outputs[place] = kept.alias_qualified(columns[place].relation.clone(), &columns[place].name);
                is_changed = true;
            }
        }
        Ok(match is_changed {
            true => Transformed::yes(LogicalPlan::Projection(Projection::try_new(outputs, node.into())?)),
            false => Transformed::no(node),
        })
    })
}

/// Has floats compared, sorted, grouped and joined by their keys. The types in `plan` are already coerced.
pub(super) fn with_float_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let whole_key = |expr: Expr, schema: &DFSchema| {
        let is_key = !matches!(expr.clone().unalias(), Expr::AggregateFunction(_)) && needs_key(&expr, schema);
        Ok(if is_key { Transformed::yes(key(expr.unalias(), schema)) } else { Transformed::no(expr) })
    };
    let keyed = with_each_expr(plan, with_keys_compared)?.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Sort(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Join(_) => rewrite_node(node, &whole_key),
        LogicalPlan::Distinct(Distinct::All(input)) => {
            Ok(Transformed::yes(LogicalPlan::Distinct(Distinct::All(keys_of(&input)?))))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(keyed?.data)
}

/// Puts our aggregates in the place of those that round by the order of their rows, or that slide wrongly.
pub(super) fn with_exact_aggregates(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let of_floats = |name: &str, arguments: &[Expr]| {
        let is_float =
            matches!(arguments, [only] if only.get_type(schema).is_ok_and(|argument_type| argument_type.is_floating()));
        float_aggregates::named(name).filter(|_| is_float)
    };
    expr.transform_up(|mut node| {
        let replaced = match &mut node {
            Expr::AggregateFunction(call) => {
                of_floats(call.func.name(), &call.params.args).map(|ours| call.func = ours)
            }
            Expr::WindowFunction(call) => match &mut call.fun {
                WindowFunctionDefinition::AggregateUDF(function) => of_floats(function.name(), &call.params.args)
                    .or_else(|| frames::recomputed(function, call.params.distinct))
                    .map(|ours| *function = ours),
                WindowFunctionDefinition::WindowUDF(_) => None,
            },
            _ => None,
        };
        Ok(Transformed::new_transformed(node, replaced.is_some()))
    })
}
