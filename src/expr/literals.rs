//! Rewrites of the literals that DataFusion would coerce or simplify wrongly.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Between, BinaryExpr, Case, Expr, ExprSchemable, Operator, lit};

use super::opaque::opaque;

/// The simplifier spells a `CASE` of boolean literals with `AND` and `OR`, in a size quadratic in its branches. Up to
/// this many, that is small, and lets statistics rule out rows.
const MAX_SPELLED_BRANCHES: usize = 16;

/// Rewrites all such literals of `expr`. It comes before coercion.
pub(super) fn correct(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut node| {
        let changed = narrow_floats(&mut node, schema) || make_unsigned(&mut node, schema) || hide(&mut node);
        Ok(Transformed::new_transformed(node, changed))
    })
}

/// Makes a literal unsigned in arithmetic with uint64, which would else give a decimal. Says whether it did.
pub(super) fn make_unsigned(node: &mut Expr, schema: &DFSchema) -> bool {
    use Operator::*;
    let Expr::BinaryExpr(BinaryExpr { left, op: Plus | Minus | Multiply | Divide | Modulo, right }) = node else {
        return false;
    };
    let rewrite = |literal: &mut Expr, other: &Expr| match *literal {
        Expr::Literal(ScalarValue::Int64(Some(value @ 0..)), _) if has_type(other, &DataType::UInt64, schema) => {
            *literal = lit(value as u64);
            true
        }
        _ => false,
    };
    rewrite(right, left) || rewrite(left, right)
}

fn has_type(expr: &Expr, wanted: &DataType, schema: &DFSchema) -> bool {
    expr.get_type(schema).is_ok_and(|found| found == *wanted)
}

/// Hides a literal of `node` from the simplifier, where that would do harm. Says whether it did.
fn hide(node: &mut Expr) -> bool {
    use Operator::*;
    let harmful = match node {
        Expr::BinaryExpr(BinaryExpr {
            op: RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch, right, ..
        }) => Some(&mut **right).filter(|pattern| may_match_backslash(pattern)),
        Expr::ScalarFunction(call) if call.func.name() == "regexp_like" => {
            call.args.get_mut(1).filter(|pattern| may_match_backslash(pattern))
        }
        Expr::Case(Case { when_then_expr: branches, .. }) if branches.len() > MAX_SPELLED_BRANCHES => {
            Some(&mut *branches[0].1).filter(|value| matches!(value, Expr::Literal(ScalarValue::Boolean(_), _)))
        }
        _ => None,
    };
    let Some(literal) = harmful else { return false };
    *literal = opaque(std::mem::take(literal), []);
    true
}

/// Whether `pattern` is a constant that may match a backslash. The simplifier turns a constant pattern into `LIKE`,
/// and forgets that a backslash is the escape of that.
fn may_match_backslash(pattern: &Expr) -> bool {
    match pattern {
        Expr::Literal(value, _) => value.try_as_str().flatten().is_some_and(|text| {
            text.contains(r"\\") || (text.contains('\\') && text.to_ascii_lowercase().contains("5c"))
        }),
        other => !other.any_column_refs(),
    }
}

/// Gives a literal the precision of the float32 that it is compared with, as NumPy does: 0.1 as a float32 is not 0.1
/// as a float64. Says whether it did.
fn narrow_floats(node: &mut Expr, schema: &DFSchema) -> bool {
    let is_float32 = |expr: &Expr| has_type(expr, &DataType::Float32, schema);
    let narrow = |expr: &mut Expr| {
        let Expr::Literal(ScalarValue::Float64(Some(value)), _) = *expr else { return 0 };
        *expr = lit(value as f32);
        1
    };
    let narrowed: usize = match compared(node) {
        Some((one, others)) if is_float32(one) => others.into_iter().map(narrow).sum(),
        Some((one, others)) if others.iter().all(|other| is_float32(other)) => narrow(one),
        _ => 0,
    };
    narrowed > 0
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

pub(super) fn is_comparison(operator: Operator) -> bool {
    use Operator::*;
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq)
}
