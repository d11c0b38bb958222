//! Gives a query one row order at any number of threads, which DataFusion does not promise.
//!
//! Hidden key columns are carried from the scans to a final sort: rows go by their address, groups by
//! their first row, joins by the left row and then the right, and ties of `ORDER BY` to the earlier row.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::greatest;
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::functions_nested::expr_fn::{array_length, range};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, ExprFunctionExt, JoinType, LogicalPlan, LogicalPlanBuilder as Builder,
    SortExpr, Union, Unnest, WindowFrameUnits, cast, lit,
};
use datafusion::prelude::ident;

use super::order_key::order_key;
use super::table::DatasetTable;
use crate::expr::opaque::opaque;

const ORDER_SENSITIVE_AGGREGATES: [&str; 5] = ["array_agg", "string_agg", "first_value", "last_value", "nth_value"];
const FRAMELESS_WINDOWS: [&str; 4] = ["row_number", "lag", "lead", "ntile"];

pub(super) fn in_defined_order(plan: &LogicalPlan) -> Result<LogicalPlan> {
    Rewriter::default().ordered(plan)?.sorted()?.project(columns(plan))?.build()
}

fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn ascending(expr: Expr) -> SortExpr {
    expr.sort(true, false)
}

/// A plan with the columns of the original and hidden ones, and the keys that order its rows.
struct Ordered {
    plan: LogicalPlan,
    keys: Vec<SortExpr>,
}

impl Ordered {
    fn sorted(&self) -> Result<Builder> {
        let builder = Builder::from(self.plan.clone());
        if self.keys.is_empty() { Ok(builder) } else { builder.sort(self.keys.clone()) }
    }

    fn project(self, exprs: impl IntoIterator<Item = Expr>) -> Result<Self> {
        let exprs = exprs.into_iter().chain(self.keys.iter().map(|key| key.expr.clone()));
        Ok(Self { plan: Builder::from(self.plan).project(exprs.collect::<Vec<_>>())?.build()?, keys: self.keys })
    }
}

#[derive(Default)]
struct Rewriter {
    hidden: usize,
}

impl Rewriter {
    fn name(&mut self) -> String {
        self.hidden += 1;
        format!("(order {})", self.hidden)
    }

    /// Adds `leading` as hidden columns, and puts them before the keys that `input` has.
    fn prefer(&mut self, input: Ordered, leading: &[SortExpr]) -> Result<Ordered> {
        let (mut exprs, mut keys) = (columns(&input.plan), Vec::new());
        for key in leading {
            let name = self.name();
            exprs.push(key.expr.clone().alias(&name));
            keys.push(key.with_expr(ident(name)));
        }
        keys.extend(input.keys);
        Ok(Ordered { plan: Builder::from(input.plan).project(exprs)?.build()?, keys })
    }

    fn ordered(&mut self, plan: &LogicalPlan) -> Result<Ordered> {
        let plan = &plan
            .clone()
            .map_subqueries(|subquery| match subquery {
                LogicalPlan::Subquery(mut inner) if depends_on_order(&inner.subquery)? => {
                    // The order of a subquery's own rows cannot be seen, and a sort would stop its decorrelation.
                    let ordered = Builder::from(self.ordered(&inner.subquery)?.plan);
                    inner.subquery = Arc::new(ordered.project(columns(&inner.subquery))?.build()?);
                    Ok(Transformed::yes(LogicalPlan::Subquery(inner)))
                }
                other => Ok(Transformed::no(other)),
            })?
            .data;
        let over = |inputs| plan.with_new_exprs(plan.expressions(), inputs);
        match plan {
            LogicalPlan::TableScan(scan) => {
                let name = self.name();
                let Some(table) = DatasetTable::behind(scan, |table| table.with_address(&name)) else {
                    return self.by_values(plan);
                };
                let source = provider_as_source(Arc::new(table));
                Ok(Ordered {
                    plan: Builder::scan(scan.table_name.clone(), source, None)?.build()?,
                    keys: vec![ascending(ident(name))],
                })
            }
            LogicalPlan::EmptyRelation(_) => Ok(Ordered { plan: plan.clone(), keys: Vec::new() }),
            LogicalPlan::Values(_) => {
                let name = self.name();
                let plan = Builder::from(plan.clone()).window([row_number().alias(&name)])?.build()?;
                Ok(Ordered { plan, keys: vec![ascending(ident(name))] })
            }
            LogicalPlan::Projection(projection) => self.ordered(&projection.input)?.project(projection.expr.clone()),
            LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
                let input = self.ordered(plan.inputs()[0])?;
                Ok(Ordered { plan: over(vec![input.plan])?, ..input })
            }
            LogicalPlan::Sort(sort) => {
                let input = self.ordered(&sort.input)?;
                let input = self.prefer(input, &sort.expr)?;
                match sort.fetch {
                    Some(_) => Ok(Ordered { plan: input.sorted()?.limit(0, sort.fetch)?.build()?, ..input }),
                    None => Ok(input),
                }
            }
            LogicalPlan::Limit(limit) => {
                let input = self.ordered(&limit.input)?;
                Ok(Ordered { plan: over(vec![input.sorted()?.build()?])?, ..input })
            }
            LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, .. }) => {
                self.aggregate(input, group_expr, aggr_expr)
            }
            LogicalPlan::Distinct(Distinct::All(input)) => self.aggregate(input, &columns(input), &[]),
            LogicalPlan::Distinct(Distinct::On(on)) => self.distinct_on(on),
            LogicalPlan::Window(window) => {
                let Ordered { mut plan, keys } = self.ordered(&window.input)?;
                for expr in &window.window_expr {
                    plan = self.window(plan, expr, &keys)?;
                }
                Ok(Ordered { plan, keys })
            }
            LogicalPlan::Join(join) if !is_lateral(&join.right) => {
                let (left, right) = (self.ordered(&join.left)?, self.ordered(&join.right)?);
                let keys = match join.join_type {
                    JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => left.keys,
                    JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => right.keys,
                    _ => [left.keys, right.keys].concat(),
                };
                Ok(Ordered { plan: over(vec![left.plan, right.plan])?, keys })
            }
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Unnest(unnest) if unnest.list_type_columns.iter().any(|(_, list)| list.depth > 1) => {
                plan_err!("unnest within unnest would lose the order of the items; put the inner one in a subquery")
            }
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            _ => self.by_values(plan),
        }
    }

    /// Where more keys would change a frame, a window beneath puts the tied rows in order, and the sort is not repeated.
    fn window(&mut self, input: LogicalPlan, expr: &Expr, keys: &[SortExpr]) -> Result<LogicalPlan> {
        let mut call = match expr.clone().unalias_nested().data {
            Expr::WindowFunction(call) if !keys.is_empty() && !takes_more_keys(&call) && sees_ties(&call) => call,
            _ => return Builder::from(input).window([with_ties_broken(expr, keys)?])?.build(),
        };
        let (name, params) = (self.name(), &mut call.params);
        let place = row_number().partition_by(params.partition_by.clone()).order_by([&params.order_by, keys].concat());
        params.args[0] = opaque(params.args[0].clone(), [ident(&name)]);
        let (table, own_name) = expr.qualified_name();
        let sorted = Builder::from(input).window([place.build()?.alias(name)])?;
        sorted.window([Expr::WindowFunction(call).alias_qualified(table, own_name)])?.build()
    }

    /// For rows that have no address: only equal rows tie, and their order cannot be seen.
    fn by_values(&mut self, plan: &LogicalPlan) -> Result<Ordered> {
        let keys: Vec<_> = columns(plan).into_iter().map(ascending).collect();
        self.prefer(Ordered { plan: plan.clone(), keys: Vec::new() }, &keys)
    }

    fn aggregate(&mut self, input: &LogicalPlan, groups: &[Expr], aggregates: &[Expr]) -> Result<Ordered> {
        let (input, name) = (self.ordered(input)?, self.name());
        let mut aggregates =
            aggregates.iter().map(|expr| with_ties_broken(expr, &input.keys)).collect::<Result<Vec<_>>>()?;
        let first_row = match &input.keys[..] {
            [only] if only.asc && !only.nulls_first => only.expr.clone(),
            keys => order_key(keys),
        };
        let keys = Vec::from_iter((!groups.is_empty()).then(|| ascending(ident(&name))));
        aggregates.extend((!groups.is_empty()).then(|| min(first_row).alias(name)));
        let aggregate = Aggregate::try_new(Arc::new(input.plan), groups.to_vec(), aggregates)?;
        let group_columns = aggregate.group_expr_len()?;
        let plan = LogicalPlan::Aggregate(aggregate);
        if !matches!(groups, [Expr::GroupingSet(_)]) {
            return Ok(Ordered { plan, keys });
        }
        // Groups of different sets can share their first row.
        let keys = [keys, columns(&plan).into_iter().take(group_columns).map(ascending).collect()].concat();
        self.prefer(Ordered { plan, keys: Vec::new() }, &keys)
    }

    fn distinct_on(&mut self, on: &DistinctOn) -> Result<Ordered> {
        let (input, rank) = (self.ordered(&on.input)?, self.name());
        let input = self.prefer(input, on.sort_expr.as_deref().unwrap_or_default())?;
        let place = row_number().partition_by(on.on_expr.clone()).order_by(input.keys.clone()).build()?;
        let firsts = Builder::from(input.plan).window([place.alias(&rank)])?.filter(ident(rank).eq(lit(1_u64)))?;
        Ordered { plan: firsts.build()?, keys: input.keys }.project(on.select_expr.clone())
    }

    fn union(&mut self, union: &Union) -> Result<Ordered> {
        let (branch, within) = (self.name(), self.name());
        let inputs = (0_u64..).zip(&union.inputs).map(|(number, input)| {
            let Ordered { plan, keys } = self.ordered(input)?;
            let exprs = columns(input).into_iter().chain([lit(number).alias(&branch), order_key(&keys).alias(&within)]);
            Builder::from(plan).project(exprs.collect::<Vec<_>>())?.build().map(Arc::new)
        });
        let plan = LogicalPlan::Union(Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?)?);
        Ok(Ordered { plan, keys: vec![ascending(ident(branch)), ascending(ident(within))] })
    }

    /// A list of the places 0, 1, 2... is unnested alongside the others.
    fn unnest(&mut self, unnest: &Unnest) -> Result<Ordered> {
        let (Ordered { mut plan, mut keys }, mut unnested) =
            (self.ordered(&unnest.input)?, unnest.exec_columns.clone());
        let original = columns(&unnest.input);
        let lengths: Vec<_> =
            unnest.list_type_columns.iter().map(|(index, _)| array_length(original[*index].clone())).collect();
        if !lengths.is_empty() {
            let (name, longest) = (self.name(), cast(greatest(lengths), arrow::datatypes::DataType::Int64));
            let exprs = [columns(&plan), vec![range(lit(0_i64), longest, lit(1_i64)).alias(&name)]].concat();
            plan = Builder::from(plan).project(exprs)?.build()?;
            unnested.push(datafusion::common::Column::from_name(&name));
            keys.push(ascending(ident(name)));
        }
        Ok(Ordered {
            plan: Builder::from(plan).unnest_columns_with_options(unnested, unnest.options.clone())?.build()?,
            keys,
        })
    }
}

fn is_lateral(side: &LogicalPlan) -> bool {
    match side {
        LogicalPlan::Subquery(_) => true,
        LogicalPlan::SubqueryAlias(alias) => is_lateral(&alias.input),
        other => other.contains_outer_reference(),
    }
}

/// These aggregates round or approximate by the order of their rows.
fn rounds_by_order(name: &str) -> bool {
    ["corr", "covar", "regr_", "approx_median", "approx_percentile"].iter().any(|start| name.starts_with(start))
}

fn sees_ties(call: &WindowFunction) -> bool {
    ORDER_SENSITIVE_AGGREGATES.contains(&call.fun.name()) || rounds_by_order(call.fun.name())
}

/// Whether the query gives one result only on one thread, since a part of it has no keys to order its rows.
pub(super) fn needs_one_thread(plan: &LogicalPlan) -> Result<bool> {
    let rounds = |part: &Expr| Ok(matches!(part, Expr::AggregateFunction(call) if rounds_by_order(call.func.name())));
    let found = plan.apply_with_subqueries(|node| {
        let needs = match node {
            LogicalPlan::Aggregate(aggregate) => {
                aggregate.aggr_expr.iter().any(|expr| expr.exists(rounds).unwrap_or(true))
            }
            LogicalPlan::Join(join) => is_lateral(&join.right) && depends_on_order(node)?,
            LogicalPlan::RecursiveQuery(_) => depends_on_order(node)?,
            _ => false,
        };
        Ok(if needs { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(found == TreeNodeRecursion::Stop)
}

/// Whether the order of the rows within `plan` could change which rows or values it gives.
fn depends_on_order(plan: &LogicalPlan) -> Result<bool> {
    let is_sensitive = |part: &Expr| {
        Ok(matches!(part, Expr::AggregateFunction(call) if ORDER_SENSITIVE_AGGREGATES.contains(&call.func.name())))
    };
    let found = plan.apply_with_subqueries(|node| {
        let depends = match node {
            LogicalPlan::Limit(_) | LogicalPlan::Window(_) | LogicalPlan::Distinct(Distinct::On(_)) => true,
            LogicalPlan::Aggregate(aggregate) => {
                aggregate.aggr_expr.iter().any(|expr| expr.exists(is_sensitive).unwrap_or(true))
            }
            _ => false,
        };
        Ok(if depends { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(found == TreeNodeRecursion::Stop)
}

/// Whether more keys only settle ties. Where tied rows share a frame or a rank, they would change the result.
fn takes_more_keys(call: &WindowFunction) -> bool {
    let (name, frame) = (call.fun.name(), &call.params.window_frame);
    if frame.units == WindowFrameUnits::Rows {
        return !name.contains("rank") && name != "cume_dist";
    }
    let is_first_of_all = name == "first_value"
        && frame.units == WindowFrameUnits::Range
        && frame.start_bound.is_unbounded()
        && call.params.null_treatment != Some(NullTreatment::IgnoreNulls);
    frame.can_accept_multi_orderby() && (is_first_of_all || FRAMELESS_WINDOWS.contains(&name))
}

/// An aggregate or window call that sees its rows in the order of `keys` where its own order leaves a choice.
fn with_ties_broken(expr: &Expr, keys: &[SortExpr]) -> Result<Expr> {
    let rewritten = expr.clone().transform_down(|mut node| {
        let order_by = match &mut node {
            Expr::AggregateFunction(call) if ORDER_SENSITIVE_AGGREGATES.contains(&call.func.name()) => {
                let distinct_argument = call.params.args.first().filter(|_| call.params.distinct).cloned();
                // With `DISTINCT`, only the value itself may order the values.
                if let Some(value) = distinct_argument {
                    let unordered = call.params.order_by.is_empty();
                    call.params.order_by.extend(unordered.then(|| ascending(value)));
                    return Ok(Transformed::yes(node));
                }
                &mut call.params.order_by
            }
            Expr::WindowFunction(call) if takes_more_keys(call) => &mut call.params.order_by,
            _ => return Ok(Transformed::no(node)),
        };
        order_by.extend_from_slice(keys);
        Ok(Transformed::yes(node))
    })?;
    // The plan above refers to the call by its text.
    let is_renamed = rewritten.transformed && !matches!(expr, Expr::Alias(_));
    Ok(if is_renamed { rewritten.data.alias(expr.schema_name().to_string()) } else { rewritten.data })
}
