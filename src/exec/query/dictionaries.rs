//! Groups by codes for the strings of Parquet dictionaries, so that those are neither decoded nor hashed for each row.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, Projection};

use super::codes::Codes;
use super::table::DatasetTable;
use crate::ops::call;

pub(super) fn with_dictionary_groups(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(plan.transform_up(|node| Ok(regrouped(&node).map_or(Transformed::no(node), Transformed::yes)))?.data)
}

fn regrouped(plan: &LogicalPlan) -> Option<LogicalPlan> {
    let LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, schema, .. }) = plan else { return None };
    // With more keys, or with `DISTINCT`, there may be so many groups that they spill.
    let is_distinct = |part: &Expr| Ok(matches!(part, Expr::AggregateFunction(call) if call.params.distinct));
    let [Expr::Column(key)] = &group_expr[..] else { return None };
    if aggr_expr.iter().any(|expr| reads(expr, key) || expr.exists(is_distinct).unwrap_or(true)) {
        return None;
    }
    let (input, codes) = coded(input, key)?;
    let grouped = Aggregate::try_new(Arc::new(input), group_expr.clone(), aggr_expr.clone()).ok()?;
    let mut outputs: Vec<_> = schema.columns().into_iter().map(Expr::Column).collect();
    let (table, field) = schema.qualified_field(0);
    outputs[0] = call(codes, vec![outputs[0].clone()]).alias_qualified(table.cloned(), field.name());
    Projection::try_new(outputs, Arc::new(LogicalPlan::Aggregate(grouped))).ok().map(LogicalPlan::Projection)
}

fn reads(expr: &Expr, column: &Column) -> bool {
    let has_subquery = |part: &Expr| {
        Ok(matches!(part, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) | Expr::SetComparison(_)))
    };
    expr.column_refs().iter().any(|used| used.name == column.name) || expr.exists(has_subquery).unwrap_or(true)
}

/// `plan` with `column` as codes, if it is stored as dictionaries and nothing on its way looks at it.
fn coded(plan: &LogicalPlan, column: &Column) -> Option<(LogicalPlan, Codes)> {
    let below = match plan {
        LogicalPlan::TableScan(scan) => {
            let (table, codes) = DatasetTable::behind(scan, |table| table.with_dictionary(&column.name))??;
            let scan = LogicalPlanBuilder::scan(scan.table_name.clone(), provider_as_source(Arc::new(table)), None);
            return Some((scan.and_then(LogicalPlanBuilder::build).ok()?, codes));
        }
        LogicalPlan::Filter(filter) if !reads(&filter.predicate, column) => &filter.input,
        LogicalPlan::SubqueryAlias(alias) => &alias.input,
        LogicalPlan::Projection(projection) => {
            let mut users = projection.expr.iter().filter(|expr| reads(expr, column));
            let passes = matches!((users.next(), users.next()), (Some(Expr::Column(_)), None));
            let namesakes = projection.schema.fields().iter().filter(|field| *field.name() == column.name).count();
            (passes && namesakes == 1).then_some(&projection.input)?
        }
        _ => return None,
    };
    let (below, codes) = coded(below, column)?;
    Some((plan.with_new_exprs(plan.expressions(), vec![below]).ok()?, codes))
}
