//! Rewrites and refusals of expressions that DataFusion accepts, but that would not do what they seem to.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, lit};

use super::literals::{self, is_comparison};
use super::{functions, limits};
use crate::base::error::{Error, Result};
use crate::ops::length;

/// Prepares a key or an aggregate of a dataframe verb for DataFusion's optimiser. It comes before coercion.
pub(crate) fn for_verb(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    correct(for_sql(expr, schema)?.data, schema)
}

/// Prepares an expression of a SQL query for DataFusion's optimiser. It comes before coercion.
pub(crate) fn for_sql(expr: Expr, schema: &DFSchema) -> datafusion::error::Result<Transformed<Expr>> {
    limits::measure(&expr)?;
    let expanded = functions::expand(expr, schema)?;
    expanded.transform_data(|expr| literals::correct(expr, schema))?.transform_data(limits::group_long_chains)
}

/// Rewrites the misleading parts of `expr` to what was meant, or refuses them. It comes before coercion.
pub(super) fn correct(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    // A part whose type cannot be found is left for coercion to report.
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    let rewritten = literals::correct(expr, schema)?.data.transform_up(|node| {
        Ok(Transformed::yes(match node {
            // DataFusion would count the characters of the printed value.
            Expr::ScalarFunction(mut call)
                if call.name() == "character_length"
                    && call.args.len() == 1
                    && length::applies(&type_of(&call.args[0])) =>
            {
                length::length(call.args.remove(0))
            }
            // Subtraction is checked for overflow, and negation is not.
            Expr::Negative(operand) if type_of(&operand).is_signed_integer() => {
                lit(ScalarValue::new_zero(&type_of(&operand))?) - *operand
            }
            Expr::BinaryExpr(BinaryExpr { ref left, op, ref right }) if is_comparison(op) => {
                check_comparable(&type_of(left), &type_of(right))?;
                check_comparable(&type_of(right), &type_of(left))?;
                return Ok(Transformed::no(node));
            }
            other => return Ok(Transformed::no(other)),
        }))
    })?;
    Ok(rewritten.data)
}

fn check_comparable(one: &DataType, other: &DataType) -> Result<()> {
    if one.is_numeric() && matches!(other, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)) {
        return Err(Error::invalid("a date is compared with a number; put the date in quotes, as in '2024-01-02'"));
    }
    Ok(())
}

/// Refuses a coercion that turned a list or struct into its printed form.
pub(crate) fn check_coercion(written: &Expr, coerced: &Expr, schema: &DFSchema) -> Result<()> {
    let printings = |expr: &Expr| {
        let mut count = 0;
        expr.apply(|node| {
            if let Expr::Cast(inner) = node {
                let is =
                    |expr: &Expr, test: fn(&DataType) -> bool| expr.get_type(schema).is_ok_and(|found| test(&found));
                count += usize::from(is(node, DataType::is_string) && is(&inner.expr, DataType::is_nested));
            }
            Ok(TreeNodeRecursion::Continue)
        })
        .map(|_| count)
    };
    if printings(coerced)? > printings(written)? {
        return Err(Error::invalid(format!(
            "{} uses a list or struct as text; take an item of it, or cast it",
            written.human_display()
        )));
    }
    Ok(())
}
