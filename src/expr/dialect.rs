//! Changes to SQL before it is planned, where DataFusion's types or nulls would surprise.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, VisitMut, visit_expressions_mut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

/// These give unsigned integers, with which any arithmetic gives decimals.
const COUNTS: [&str; 15] = [
    "row_number",
    "rank",
    "dense_rank",
    "ntile",
    "cardinality",
    "array_length",
    "list_length",
    "array_position",
    "list_position",
    "array_indexof",
    "list_indexof",
    "array_ndims",
    "list_ndims",
    "approx_distinct",
    "regr_count",
];

/// The expression of `template`, with `parts` in place of `$1`, `$2` and so on.
fn filled(template: &str, parts: &[&Expr]) -> Option<Expr> {
    let mut whole = Parser::new(&GenericDialect {}).try_with_sql(template).ok()?.parse_expr().ok()?;
    let ControlFlow::<Infallible>::Continue(()) = visit_expressions_mut(&mut whole, |hole| {
        if matches!(hole, Expr::Value(_))
            && let Some(Ok(nth)) = hole.to_string().strip_prefix('$').map(str::parse::<usize>)
        {
            *hole = parts[nth - 1].clone();
        }
        ControlFlow::Continue(())
    });
    Some(whole)
}

pub(crate) fn adjust(syntax: &mut impl VisitMut) {
    let ControlFlow::<Infallible>::Continue(()) = visit_expressions_mut(syntax, |expr| {
        let adjusted = match &*expr {
            Expr::Function(call) if COUNTS.contains(&&*call.name.to_string().to_ascii_lowercase()) => {
                filled("CAST($1 AS BIGINT)", &[expr])
            }
            // A null item may be the match, so the answer is then unknown, and not false.
            Expr::AnyOp { compare_op: BinaryOperator::Eq, right, .. } if !matches!(**right, Expr::Subquery(_)) => {
                filled("$1 OR CASE WHEN array_position($2, NULL) IS NULL THEN false END", &[expr, right])
            }
            _ => None,
        };
        if let Some(adjusted) = adjusted {
            *expr = adjusted;
        }
        ControlFlow::Continue(())
    });
}
