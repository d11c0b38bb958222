//! Expressions that DataFusion accepts but that would not do what they seem to.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions::math::expr_fn::nanvl;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Between, BinaryExpr, Case, Expr, ExprSchemable, Operator, binary_expr, lit};

use crate::base::error::{Error, Result};
use crate::ops::length;

/// Rewrites such parts of `expr` to what was meant, or refuses them. It comes before coercion.
pub(crate) fn defuse(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    // A part whose type cannot be found is left for coercion to report.
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    let rewritten = with_narrow_literals(expr, schema)?.data.transform_up(|node| {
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
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(op) => {
                let (left_type, right_type) = (type_of(&left), type_of(&right));
                binary_expr(
                    comparable(*left, &left_type, &right_type)?,
                    op,
                    comparable(*right, &right_type, &left_type)?,
                )
            }
            other => return Ok(Transformed::no(other)),
        }))
    })?;
    Ok(rewritten.data)
}

/// 0.1 as a float32 is not 0.1 as a float64, so a literal takes the precision of what it is compared with, as in NumPy.
pub(crate) fn with_narrow_literals(expr: Expr, schema: &DFSchema) -> datafusion::error::Result<Transformed<Expr>> {
    let is_float32 = |expr: &Expr| expr.get_type(schema).is_ok_and(|own| own == DataType::Float32);
    let narrow = |expr: &mut Expr| {
        let Expr::Literal(ScalarValue::Float64(Some(value)), _) = *expr else { return 0 };
        *expr = lit(value as f32);
        1
    };
    expr.transform_up(|mut node| {
        let narrowed: usize = match compared(&mut node) {
            Some((one, others)) if is_float32(one) => others.into_iter().map(narrow).sum(),
            Some((one, others)) if others.iter().all(|other| is_float32(other)) => narrow(one),
            _ => 0,
        };
        Ok(Transformed::new_transformed(node, narrowed > 0))
    })
}

/// The operand that `expr` compares, and all that it compares it with.
fn compared(expr: &mut Expr) -> Option<(&mut Expr, Vec<&mut Expr>)> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if is_comparison(*op) || matches!(op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom) =>
        {
            Some((left, vec![right]))
        }
        Expr::Between(Between { expr, low, high, .. }) => Some((expr, vec![low, high])),
        Expr::InList(InList { expr, list, .. }) => Some((expr, list.iter_mut().collect())),
        Expr::Case(Case { expr: Some(expr), when_then_expr, .. }) => {
            Some((expr, when_then_expr.iter_mut().map(|(when, _)| &mut **when).collect()))
        }
        Expr::ScalarFunction(call) if call.func.name() == "nullif" => {
            call.args.split_first_mut().map(|(one, others)| (one, others.iter_mut().collect()))
        }
        _ => None,
    }
}

fn is_comparison(operator: Operator) -> bool {
    use Operator::*;
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq)
}

fn comparable(operand: Expr, own: &DataType, other: &DataType) -> Result<Expr> {
    if own.is_numeric() && matches!(other, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)) {
        return Err(Error::invalid("a date is compared with a number; put the date in quotes, as in '2024-01-02'"));
    }
    Ok(if matches!(operand, Expr::Literal(..)) { operand } else { with_positive_nan(operand, own) })
}

/// Arrow orders floats by their bits, which puts -0.0 below 0.0, and the NaN of `0.0 / 0.0` below every number.
pub(crate) fn with_positive_nan(value: Expr, own: &DataType) -> Expr {
    match own {
        DataType::Float32 => nanvl(value + lit(0_f32), lit(f32::NAN)),
        DataType::Float64 => nanvl(value + lit(0_f64), lit(f64::NAN)),
        _ => value,
    }
}

/// Refuses a coercion that turned a list or struct into its printed form.
pub(super) fn check_coercion(written: &Expr, coerced: &Expr, schema: &DFSchema) -> Result<()> {
    let printings = |expr: &Expr| {
        let mut count = 0;
        expr.apply(|node| {
            if let Expr::Cast(inner) = node {
                let is = |expr: &Expr, test: fn(&DataType) -> bool| expr.get_type(schema).is_ok_and(|own| test(&own));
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
