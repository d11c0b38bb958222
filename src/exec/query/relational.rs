//! The dataframe verbs whose rows DataFusion computes.

use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, NullEquality, UnnestOptions};
use datafusion::datasource::provider_as_source;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder as Builder, SortExpr};
use datafusion::prelude::ident;
use serde::{Deserialize, Serialize};

use super::{DatasetTable, as_step, is_repeatable};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::expr::index_of;
use crate::expr::traps::defuse;
use crate::ops::tensor::item_of;
use crate::plan::{add_expr, randomness, schema_of};

/// Which rows a join keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Join {
    /// Each pair of rows that match.
    Inner,
    /// Those, and the left rows that match nothing.
    Left,
    /// Those, and the right rows that match nothing.
    Right,
    /// Those, and the rows of either side that match nothing.
    Full,
    /// The left rows that match something, once each.
    Semi,
    /// The left rows that match nothing.
    Anti,
}

impl FromStr for Join {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "inner" => Self::Inner,
            "left" => Self::Left,
            "right" => Self::Right,
            "full" => Self::Full,
            "semi" => Self::Semi,
            "anti" => Self::Anti,
            _ => return Err(Error::invalid(format!("{name:?} is not one of inner, left, right, full, semi and anti"))),
        })
    }
}

fn table(name: &str, plan: &LogicalPlan) -> Result<Builder> {
    Ok(Builder::scan(name, provider_as_source(Arc::new(DatasetTable::new(plan.clone()))), None)?)
}

/// The columns of these names, or the error that names the missing one.
fn columns<'a>(plan: &LogicalPlan, names: impl IntoIterator<Item = &'a String>) -> Result<Vec<Expr>> {
    names.into_iter().map(|name| index_of(&schema_of(plan), name).map(|_| ident(name))).collect()
}

fn finish(builder: Builder, text: &str, tables: &[&LogicalPlan]) -> Result<LogicalPlan> {
    let (plan, mut identity) = (builder.build()?, Fingerprinter::new("verb"));
    identity.bytes(text).bytes(plan.display_indent().to_string());
    plan.apply(|node| {
        node.apply_expressions(|expr| {
            add_expr(&mut identity, expr, None)?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    let identity = if is_repeatable(&plan)? { identity.finish() } else { Fingerprint::unique() };
    as_step(plan, text, identity, tables.iter().copied().cloned().collect())
}

pub(crate) fn sort(input: &LogicalPlan, keys: Vec<SortExpr>) -> Result<LogicalPlan> {
    if keys.is_empty() {
        return Err(Error::invalid("sort needs at least one key"));
    }
    columns(input, keys.iter().flat_map(|key| key.expr.column_refs()).map(|column| &column.name))?;
    keys.iter().try_for_each(|key| randomness::refuse("sort", &key.expr, input))?;
    randomness::refuse_any("sort", input)?;
    let text = format!("sort by {}", keys.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
    let defused = |key: &SortExpr| Ok(key.with_expr(defuse(key.expr.clone(), input.schema())?));
    let keys = keys.iter().map(defused).collect::<Result<Vec<_>>>()?;
    finish(table("rows", input)?.sort(keys)?, &text, &[input])
}

pub(crate) fn distinct(input: &LogicalPlan, on: Option<&[String]>) -> Result<LogicalPlan> {
    randomness::refuse_any("distinct", input)?;
    let (rows, schema) = (table("rows", input)?, schema_of(input));
    let all = columns(input, schema.fields().iter().map(|field| field.name()))?;
    match on {
        None => finish(rows.distinct()?, "distinct rows", &[input]),
        Some([]) => Err(Error::invalid("distinct needs at least one column to compare")),
        Some(on) => finish(rows.distinct_on(columns(input, on)?, all, None)?, &format!("distinct {on:?}"), &[input]),
    }
}

pub(crate) fn aggregate(input: &LogicalPlan, keys: &[String], outputs: Vec<(String, Expr)>) -> Result<LogicalPlan> {
    let (groups, rows) = (columns(input, keys)?, table("rows", input)?);
    let (mut named, mut aggregates) = (Vec::new(), Vec::new());
    for (name, expr) in outputs {
        columns(input, expr.column_refs().into_iter().map(|column| &column.name))?;
        if find_aggregate_exprs([&expr]).is_empty() {
            return Err(Error::invalid("this is not an aggregate; use one such as sum or count").in_column(&name));
        }
        // DataFusion would find an aggregate again by its text, which leaves out casts.
        let over_aggregates = defuse(expr.unalias_nested().data, rows.schema())?.transform_down(|node| {
            if !matches!(node, Expr::AggregateFunction(_)) {
                return Ok(Transformed::no(node));
            }
            let own = format!("(aggregate {})", aggregates.len());
            aggregates.push(node.alias(&own));
            Ok(Transformed::yes(ident(own)))
        })?;
        named.push(over_aggregates.data.alias(name));
    }
    let grouped = rows.aggregate(groups.clone(), aggregates)?;
    finish(grouped.project([groups, named].concat())?, &format!("group by {keys:?}"), &[input])
}

pub(crate) fn explode(input: &LogicalPlan, name: &str) -> Result<LogicalPlan> {
    let schema = schema_of(input);
    let field = schema.field(index_of(&schema, name)?);
    if item_of(field.data_type()).is_none() {
        return Err(Error::invalid(format!("explode needs lists, not {}", field.data_type())).in_column(name));
    }
    randomness::refuse_any("explode", input)?;
    let options = UnnestOptions::new().with_preserve_nulls(false);
    let exploded = table("rows", input)?.unnest_column_with_options(Column::new(Some("rows"), name), options)?;
    finish(exploded, &format!("explode {name:?}"), &[input])
}

/// Keys of two sorts would be coerced, and then `"01"` would match 1. Nulls are of any sort.
fn are_of_one_sort(one: &DataType, other: &DataType) -> bool {
    let sort = |key: &DataType| [key.is_string(), key.is_floating(), key.is_temporal()];
    match (one, other) {
        (DataType::Null, _) | (_, DataType::Null) => true,
        (DataType::Dictionary(_, values), rest) | (rest, DataType::Dictionary(_, values)) => {
            are_of_one_sort(values, rest)
        }
        (DataType::Struct(own), DataType::Struct(theirs)) => own.iter().all(|field| {
            theirs.find(field.name()).is_some_and(|(_, same)| are_of_one_sort(field.data_type(), same.data_type()))
        }),
        _ => match item_of(one).zip(item_of(other)) {
            Some((own, theirs)) => are_of_one_sort(own.data_type(), theirs.data_type()),
            None => sort(one) == sort(other),
        },
    }
}

/// `on` pairs a left column with a right one. The result has the left one of each pair.
pub(crate) fn join(left: &LogicalPlan, right: &LogicalPlan, on: &[(String, String)], how: Join) -> Result<LogicalPlan> {
    if on.is_empty() {
        return Err(Error::invalid("join needs at least one column to match"));
    }
    columns(left, on.iter().map(|pair| &pair.0))?;
    columns(right, on.iter().map(|pair| &pair.1))?;
    [left, right].into_iter().try_for_each(|side| randomness::refuse_any("join", side))?;
    for (own, theirs) in on {
        let (own_type, their_type) = (ident(own).get_type(left.schema())?, ident(theirs).get_type(right.schema())?);
        if !are_of_one_sort(&own_type, &their_type) {
            return Err(Error::invalid(format!(
                "{own_type} cannot be matched exactly with {their_type}; cast one of the keys"
            ))
            .in_column(own));
        }
    }
    let kind = match how {
        Join::Inner => JoinType::Inner,
        Join::Left => JoinType::Left,
        Join::Right => JoinType::Right,
        Join::Full => JoinType::Full,
        Join::Semi => JoinType::LeftSemi,
        Join::Anti => JoinType::LeftAnti,
    };
    let (of_left, of_right) =
        (|name: &String| Column::new(Some("l"), name), |name: &String| Column::new(Some("r"), name));
    let keys: (Vec<_>, Vec<_>) = on.iter().map(|(left, right)| (of_left(left), of_right(right))).unzip();
    let joined = table("l", left)?.join_detailed(
        table("r", right)?.build()?,
        kind,
        keys,
        None,
        NullEquality::NullEqualsNothing,
    )?;

    let (left_schema, right_schema, mut outputs) = (schema_of(left), schema_of(right), Vec::new());
    for name in left_schema.fields().iter().map(|field| field.name()) {
        let own = Expr::Column(of_left(name));
        let partner = on.iter().find(|pair| pair.0 == *name).filter(|_| matches!(how, Join::Right | Join::Full));
        outputs
            .push(partner.map_or(own.clone(), |pair| coalesce(vec![own, Expr::Column(of_right(&pair.1))])).alias(name));
    }
    let others =
        right_schema.fields().iter().map(|field| field.name()).filter(|name| on.iter().all(|pair| pair.1 != **name));
    for name in others.filter(|_| !matches!(how, Join::Semi | Join::Anti)) {
        let suffix = if left_schema.index_of(name).is_ok() { "_right" } else { "" };
        outputs.push(Expr::Column(of_right(name)).alias(format!("{name}{suffix}")));
    }
    finish(joined.project(outputs)?, &format!("{how:?} join on {on:?}"), &[left, right])
}
