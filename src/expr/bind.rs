//! From an expression as it was written to the typed and simplified one that is evaluated.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::columns::Binder;
use super::compile::compile;
use super::session::session;
use super::{annotations, corrections, floats, functions, limits};
use crate::base::error::{Error, Result};

/// [`Binder::bind`], for one expression.
pub(crate) fn bind(expr: Expr, schema: &SchemaRef) -> Result<(Expr, FieldRef)> {
    Binder::for_one(schema).bind(expr)
}

impl Binder<'_> {
    /// Checks `expr` against the schema, and gives it in the form that is evaluated, with the field of its result.
    pub(crate) fn bind(&self, expr: Expr) -> Result<(Expr, FieldRef)> {
        let expr = limits::admit(expr)?;
        limits::with_stack(limits::measure(&expr)?.depth, || {
            let expr = expr.unalias_nested().data;
            self.check_row_by_row(&expr)?;
            let schema = self.project(&self.columns_read([&expr])?);
            let expr = simplified(expr, Arc::new(DFSchema::try_from(Arc::clone(&schema))?))?;
            let field = compile(&expr, &schema)?.return_field(&schema)?;
            Ok((expr, field))
        })
    }

    /// Fails unless the value of `expr` depends on nothing but the columns of one row.
    fn check_row_by_row(&self, expr: &Expr) -> Result<()> {
        expr.apply(|node| {
            let problem = match node {
                Expr::Column(column) if column.relation.is_some() => {
                    format!("{column} names a table; use arrowfeed::col, which takes a name literally")
                }
                Expr::Column(column) => return Ok(self.index_of(&column.name).map(|_| TreeNodeRecursion::Continue)?),
                Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_) => {
                    format!("{} needs other rows, but a filter or map sees one row at a time", node.human_display())
                }
                Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) | Expr::SetComparison(_) => {
                    "a filter or map cannot hold a subquery; compute its value first".to_owned()
                }
                _ if node.is_volatile_node() => {
                    format!("{} would differ on every read; store such values in a column first", node.human_display())
                }
                // Ranks and workers each plan for themselves, and would disagree about the rows.
                Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable => {
                    format!("{} would differ in every process; write the date or time itself", node.human_display())
                }
                _ => return Ok(TreeNodeRecursion::Continue),
            };
            Err(Error::invalid(problem).into())
        })?;
        Ok(())
    }
}

/// Runs our rewrites and DataFusion's, in the order that they need.
fn simplified(expr: Expr, schema: Arc<DFSchema>) -> Result<Expr> {
    let context = SimplifyContext::builder()
        .with_schema(Arc::clone(&schema))
        .with_config_options(Arc::clone(session().config_options()));
    let simplifier = ExprSimplifier::new(context.build());
    let expanded = functions::expand(expr, &schema)?.data;
    let corrected = corrections::correct(annotations::keep(expanded, &schema)?.data, &schema)?;
    let coerced = simplifier.coerce(corrected.clone(), &schema)?;
    corrections::check_coercion(&corrected, &coerced, &schema)?;
    let simplified = simplifier.simplify(floats::with_keys_compared(coerced, &schema)?.data)?;
    Ok(limits::group_long_chains(simplified)?.data)
}
