//! Changes to SQL before it is planned, where DataFusion's types or nulls would surprise, or a chain is too deep for it.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Value, VisitMut, VisitorMut, visit_expressions_mut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::limits::{self, Nesting, Operation};
use crate::base::error::{Error, Result};

/// The functions that give unsigned integers, with which any arithmetic gives decimals.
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

/// Adjusts every expression of `syntax`. Fails if one is too deep.
pub(crate) fn adjust(syntax: &mut impl VisitMut) -> Result<()> {
    syntax.visit(&mut Adjuster::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Adjuster {
    /// The nesting within each expression that is being visited, the innermost last.
    open: Vec<Nesting>,
}

impl VisitorMut for Adjuster {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        balance(expr);
        let operation = match expr {
            Expr::Case { .. } => Operation::Case,
            // The right side is copied below.
            Expr::AnyOp { .. } => Operation::Copying,
            Expr::Function(_) => Operation::Function,
            _ => Operation::Other,
        };
        match self.open.last().copied().unwrap_or_default().enter(operation) {
            Ok(nesting) => self.open.push(nesting),
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.open.pop();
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
    }
}

/// The left operand of `expr`, if its operator is `operator`.
fn left_of<'a>(expr: &'a Expr, operator: &BinaryOperator) -> Option<&'a Expr> {
    match expr {
        Expr::BinaryOp { left, op, .. } if op == operator => Some(left),
        _ => None,
    }
}

/// Makes `expr` a balanced tree, if it is a long chain of `AND` or `OR`.
fn balance(expr: &mut Expr) {
    let Expr::BinaryOp { op: operator @ (BinaryOperator::And | BinaryOperator::Or), .. } = &*expr else { return };
    let operator = operator.clone();
    if std::iter::successors(Some(&*expr), |link| left_of(link, &operator)).nth(limits::MAX_CHAIN).is_none() {
        return;
    }
    let mut rest = Box::new(std::mem::replace(expr, Expr::value(Value::Null)));
    let mut terms = Vec::new();
    loop {
        match *rest {
            Expr::BinaryOp { left, op, right } if op == operator => {
                terms.push(right);
                rest = left;
            }
            _ => break terms.push(rest),
        }
    }
    terms.reverse();
    let join = |left, right| Box::new(Expr::BinaryOp { left, op: operator.clone(), right });
    if let Some(balanced) = limits::chain(terms, join) {
        *expr = *balanced;
    }
}
