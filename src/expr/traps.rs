//! Expressions that DataFusion accepts but that would not do what they seem to.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Between, BinaryExpr, Case, Expr, ExprSchemable, Operator, lit};

use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::{FieldKernel, call, length};

/// Rewrites such parts of `expr` to what was meant, or refuses them. It comes before coercion.
pub(crate) fn defuse(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    // A part whose type cannot be found is left for coercion to report.
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    let rewritten = with_sound_literals(expr, schema)?.data.transform_up(|node| {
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

/// Rewrites the literals that DataFusion would coerce or simplify wrongly. It comes before coercion.
pub(crate) fn with_sound_literals(expr: Expr, schema: &DFSchema) -> datafusion::error::Result<Transformed<Expr>> {
    use Operator::*;
    let is_unsigned = |expr: &Expr| expr.get_type(schema).is_ok_and(|own| own == DataType::UInt64);
    // With a signed integer, the result would be a decimal.
    let make_unsigned = |operand: &mut Expr| {
        let Expr::Literal(ScalarValue::Int64(Some(value @ 0..)), _) = *operand else { return false };
        *operand = lit(value as u64);
        true
    };
    with_narrow_literals(expr, schema)?.transform_data(|expr| {
        expr.transform_up(|mut node| {
            let changed = match &mut node {
                Expr::BinaryExpr(BinaryExpr { left, op: Plus | Minus | Multiply | Divide | Modulo, right }) => {
                    (is_unsigned(left) && make_unsigned(right)) || (is_unsigned(right) && make_unsigned(left))
                }
                Expr::BinaryExpr(BinaryExpr {
                    op: RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch,
                    right,
                    ..
                }) => hide_backslashes(right),
                Expr::ScalarFunction(call) if call.func.name() == "regexp_like" => {
                    call.args.get_mut(1).is_some_and(hide_backslashes)
                }
                _ => false,
            };
            Ok(Transformed::new_transformed(node, changed))
        })
    })
}

/// The simplifier turns a constant pattern into `LIKE`, and forgets that a backslash is the escape of that.
fn hide_backslashes(pattern: &mut Expr) -> bool {
    let may_match_one = match &*pattern {
        Expr::Literal(value, _) => value.try_as_str().flatten().is_some_and(|text| {
            text.contains(r"\\") || (text.contains('\\') && text.to_ascii_lowercase().contains("5c"))
        }),
        other => !other.any_column_refs(),
    };
    if may_match_one {
        *pattern = opaque(std::mem::take(pattern), []);
    }
    may_match_one
}

/// 0.1 as a float32 is not 0.1 as a float64, so a literal takes the precision of what it is compared with, as in NumPy.
fn with_narrow_literals(expr: Expr, schema: &DFSchema) -> datafusion::error::Result<Transformed<Expr>> {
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

fn check_comparable(own: &DataType, other: &DataType) -> Result<()> {
    if own.is_numeric() && matches!(other, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)) {
        return Err(Error::invalid("a date is compared with a number; put the date in quotes, as in '2024-01-02'"));
    }
    Ok(())
}

/// `value`, in a form that the optimiser cannot look into. It counts as needing `others` too.
pub(crate) fn opaque(value: Expr, others: impl IntoIterator<Item = Expr>) -> Expr {
    call(Opaque, [value].into_iter().chain(others).collect())
}

struct Opaque;

impl FieldKernel for Opaque {
    fn name(&self) -> &str {
        "opaque"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        Ok(Field::clone(&arguments[0]))
    }

    fn run_on(&self, _: &[FieldRef], arguments: &[ArrayRef], _: &Field, _: usize) -> Result<ArrayRef> {
        Ok(ArrayRef::clone(&arguments[0]))
    }
}

/// Refuses a coercion that turned a list or struct into its printed form.
pub(crate) fn check_coercion(written: &Expr, coerced: &Expr, schema: &DFSchema) -> Result<()> {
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
