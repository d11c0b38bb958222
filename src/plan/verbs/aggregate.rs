//! `group_by` and `agg`: a row for each group.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::prelude::ident;
use serde::{Deserialize, Serialize};

use super::query::{columns, finish, table};
use super::strings;
use crate::base::error::{Error, Result};
use crate::expr::corrections;
use crate::plan::call::{Arguments, Call};
use crate::plan::{Dataset, IntoExpr, Plan};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Aggregate {
    keys: Vec<String>,
    /// That of each expression.
    names: Vec<String>,
}

impl Dataset {
    /// Groups the rows that are equal in these columns. Without any, all rows are one group.
    pub fn group_by(&self, names: impl IntoIterator<Item = impl Into<String>>) -> GroupBy<'_> {
        GroupBy { dataset: self, keys: strings(names) }
    }
}

/// Groups that wait for their aggregates.
#[derive(Debug)]
#[must_use]
pub struct GroupBy<'a> {
    dataset: &'a Dataset,
    keys: Vec<String>,
}

impl GroupBy<'_> {
    /// A row for each group, in the order of their first rows, with aggregates such as `("n", "count(*)")`.
    pub fn agg(self, columns: impl IntoIterator<Item = (impl Into<String>, impl IntoExpr)>) -> Result<Dataset> {
        let (names, exprs) = self.dataset.named_exprs(columns)?.into_iter().unzip();
        Dataset::call(Aggregate { keys: self.keys, names }, Arguments::new([self.dataset], exprs))
    }
}

impl Call for Aggregate {
    const NAME: &str = "aggregate";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let (input, keys) = (arguments.rows("group_by")?, &self.keys);
        let outputs = self.names.iter().zip(arguments.exprs(self.names.len())?.iter().cloned());
        let (groups, rows) = (columns(input, keys)?, table("rows", input)?);
        let (mut named, mut aggregates) = (Vec::new(), Vec::new());
        for (name, expr) in outputs {
            columns(input, expr.column_refs().into_iter().map(|column| &column.name))?;
            if find_aggregate_exprs([&expr]).is_empty() {
                return Err(Error::invalid("this is not an aggregate; use one such as sum or count").in_column(name));
            }
            let corrected = corrections::for_verb(expr.unalias_nested().data, rows.schema())?;
            // DataFusion would find an aggregate again by its text, which leaves out casts.
            let over_aggregates = corrected.transform_down(|node| {
                if !matches!(node, Expr::AggregateFunction(_)) {
                    return Ok(Transformed::no(node));
                }
                let hidden = format!("(aggregate {})", aggregates.len());
                aggregates.push(node.alias(&hidden));
                Ok(Transformed::yes(ident(hidden)))
            })?;
            named.push(over_aggregates.data.alias(name));
        }
        let grouped = rows.aggregate(groups.clone(), aggregates)?;
        finish(grouped.project([groups, named].concat())?, &format!("group by {keys:?}"), &arguments.inputs)
    }
}
