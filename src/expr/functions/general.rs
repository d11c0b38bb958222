//! Functions of values of any type, and the constructors behind Python's operators.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::functions::expr_fn as sql;
use datafusion::logical_expr::{self, Case, Expr, Operator, binary_expr, lit};

use super::deferred::deferred_call;
use super::kernels::{choose, unless_null};
use super::matrix::ConcatArrays;
use super::parameters::text_literal;
use super::{list, math};
use crate::base::error::{Error, Result};
use crate::expr::cast::checked_cast;
use crate::expr::limits;
use crate::ops::call;

const PREFIX: &str = "";

choice! {
    /// Which bounds [`is_between`] includes.
    pub enum Closed {
        /// The lower and the upper bound.
        Both = "both",
        /// The lower bound.
        Left = "left",
        /// The upper bound.
        Right = "right",
        /// Neither bound.
        Neither = "none",
    }
}

immediate!(
    /// Python's `+`, which also joins text to a text literal.
    pub fn add(left: Expr, right: Expr) -> Expr {
        // One flat join keeps a long chain small.
        match (text_pieces(&left), text_pieces(&right)) {
            (None, None) => left + right,
            (first, second) => {
                join_texts([first.unwrap_or_else(|| vec![left]), second.unwrap_or_else(|| vec![right])].concat(), "")
            }
        }
    }

    /// Whether any condition is true. Unlike a chain of [`Expr::or`], it is shallow however many there are.
    pub fn any_of(conditions: Vec<Expr>) -> Expr {
        limits::chain(conditions, Expr::or).unwrap_or(lit(false))
    }

    /// Whether all conditions are true. Unlike a chain of [`Expr::and`], it is shallow however many there are.
    pub fn all_of(conditions: Vec<Expr>) -> Expr {
        limits::chain(conditions, Expr::and).unwrap_or(lit(true))
    }

    /// Whether exactly one of two conditions is true.
    pub fn xor(left: Expr, right: Expr) -> Expr {
        // `!=` alone would take integers too, which `AND` refuses.
        left.and(lit(true)).not_eq(right.and(lit(true)))
    }

    /// Puts `filling` in place of null. An integer literal takes the type of the values, if that holds it.
    pub fn fill_null(value: Expr, filling: Expr) -> Expr {
        // The simplifier copies all but the last argument, so nested calls would double at each level.
        let mut choices = match value {
            Expr::ScalarFunction(call) if call.func == datafusion::functions::core::coalesce() => call.args,
            other => vec![other],
        };
        choices.push(math::narrow(filling));
        sql::coalesce(choices)
    }

    /// Whether the value equals one of `choices`.
    pub fn is_in(value: Expr, choices: Vec<Expr>) -> Expr {
        match choices.is_empty() {
            // This is null for a null and else false. An empty `IN` would be false for a null too.
            true => value.is_null().and(lit(ScalarValue::Boolean(None))),
            false => value.in_list(choices, false),
        }
    }

    /// Whether the value lies between the bounds, of which those that are `closed` are included.
    pub fn is_between(value: Expr, lower_bound: Expr, upper_bound: Expr, closed: Closed) -> Expr {
        let above = if matches!(closed, Closed::Both | Closed::Left) { Operator::GtEq } else { Operator::Gt };
        let below = if matches!(closed, Closed::Both | Closed::Right) { Operator::LtEq } else { Operator::Lt };
        binary_expr(value.clone(), above, lower_bound).and(binary_expr(value, below, upper_bound))
    }

    // Rust has DataFusion's own methods for the rest.

    /// One of the operators that mean the same in Python and in SQL.
    fn binary(left: Expr, operator: &str, right: Expr) -> Result<Expr> {
        let operator = match operator {
            "-" => Operator::Minus,
            "*" => Operator::Multiply,
            "==" => Operator::Eq,
            "!=" => Operator::NotEq,
            "<" => Operator::Lt,
            "<=" => Operator::LtEq,
            ">" => Operator::Gt,
            ">=" => Operator::GtEq,
            _ => return Err(Error::invalid(format!("there is no operator {operator:?}"))),
        };
        Ok(binary_expr(left, operator, right))
    }

    fn negate(value: Expr) -> Expr {
        -value
    }

    fn not(condition: Expr) -> Expr {
        !condition
    }

    fn is_null(value: Expr) -> Expr {
        value.is_null()
    }

    fn is_not_null(value: Expr) -> Expr {
        value.is_not_null()
    }

    fn alias(value: Expr, name: &str) -> Expr {
        value.unalias().alias(name)
    }

    fn coalesce(choices: Vec<Expr>) -> Expr {
        sql::coalesce(choices)
    }

    /// A cast that is checked, or else SQL's `CAST` if it is `lossy`, or SQL's `TRY_CAST` unless it is `strict`.
    fn cast(value: Expr, to: DataType, strict: bool, lossy: bool) -> Expr {
        match (strict, lossy) {
            (true, false) => checked_cast(value, to),
            (true, true) => logical_expr::cast(value, to),
            (false, _) => logical_expr::try_cast(value, to),
        }
    }

    /// A `CASE` of conditions that alternate with their values. An odd last part is for the rows that meet none.
    fn when(parts: Vec<Expr>) -> Expr {
        let mut parts = parts.into_iter().map(Box::new);
        let otherwise = if parts.len() % 2 == 1 { parts.next_back() } else { None };
        let branches = std::iter::from_fn(|| parts.next().zip(parts.next())).collect();
        Expr::Case(Case::new(None, branches, otherwise))
    }

    /// A struct with a field for each of `values`, under its [`output_name`].
    fn structure(values: Vec<Expr>) -> Expr {
        sql::named_struct(values.into_iter().flat_map(|value| [lit(output_name(&value)), value]).collect())
    }

    fn struct_field(value: Expr, name: &str) -> Expr {
        sql::get_field(value, name)
    }
);

deferred!(
    /// Whether the value equals an item of the list `items`.
    pub fn is_in_list(value: Expr, items: Expr) -> Result<Expr> {
        Ok(unless_null(value.clone(), list::contains(items, value)))
    }

    /// The values side by side, as an array of a fixed size, which a loader delivers as a `[batch, n]` matrix.
    ///
    /// A value may be such an array itself. They get a common type, which is float64 for int32 and float32.
    pub fn concat_arr(values: Vec<Expr>) -> Result<Expr> {
        match values.is_empty() {
            true => Err(Error::invalid("concat_arr needs at least one value")),
            false => Ok(call(ConcatArrays { item: None }, values)),
        }
    }

    /// The values as text, with `separator` between them. A null is left out with `ignore_nulls`, or makes all null.
    pub fn concat_str(values: Vec<Expr>, separator: &str, ignore_nulls: bool) -> Result<Expr> {
        let texts = values.into_iter().map(|value| logical_expr::cast(value, DataType::Utf8)).collect();
        Ok(if ignore_nulls { sql::concat_ws(lit(separator), texts) } else { join_texts(texts, separator) })
    }

    /// The texts with `separator` between them, or null if any is.
    fn join_texts(texts: Vec<Expr>, separator: &str) -> Result<Expr> {
        let are_present = all_of(texts.iter().cloned().map(Expr::is_not_null).collect());
        Ok(choose(are_present, sql::concat_ws(lit(separator), texts), None))
    }
);

/// The texts that `operand` of [`add`] joins, if it is known to be text.
fn text_pieces(operand: &Expr) -> Option<Vec<Expr>> {
    match (operand, deferred_call(operand)) {
        (Expr::Literal(ScalarValue::Utf8(_), _), _) => Some(vec![operand.clone()]),
        (Expr::Alias(alias), _) => text_pieces(&alias.expr).map(|_| vec![operand.clone()]),
        (_, Some((function, [texts @ .., separator]))) if function.name == join_texts::ENTRY.name => {
            (text_literal(separator) == Some("")).then(|| texts.to_vec())
        }
        _ => None,
    }
}

/// What Polars calls the result of `expr`: its alias, or else its leftmost column or field, or else `literal`.
pub fn output_name(mut expr: &Expr) -> &str {
    loop {
        let mut leftmost = None;
        match expr {
            Expr::Alias(alias) => return &alias.name,
            Expr::Column(column) => return &column.name,
            Expr::ScalarFunction(call)
                if call.name() == "get_field"
                    && let Some(field) = call.args.last().and_then(text_literal) =>
            {
                return field;
            }
            Expr::ScalarFunction(call) if call.name() == "named_struct" => leftmost = call.args.get(1),
            Expr::Case(case) => leftmost = case.when_then_expr.first().map(|(_, value)| &**value),
            // The visitor cannot fail.
            _ => drop(expr.apply_children(|operand| {
                leftmost = Some(operand);
                Ok(TreeNodeRecursion::Stop)
            })),
        }
        let Some(operand) = leftmost else { return "literal" };
        expr = operand;
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int8Array, StringArray};
    use datafusion::prelude::ident;

    use super::super::testing::{evaluate, shown, x};
    use super::*;

    #[test]
    fn a_result_is_named_after_its_leftmost_column() {
        assert_eq!(output_name(&math::modulo(x() + ident("y"), ident("z"))), "x");
        assert_eq!(output_name(&when(vec![ident("p"), x().alias("a"), ident("y")])), "a");
        assert_eq!(output_name(&struct_field(x(), "inner")), "inner");
        assert_eq!(output_name(&(lit(1) + x())), "literal");
    }

    #[test]
    fn a_chain_of_texts_is_one_join() {
        let joined = add(add(add(x(), lit("-")), x()), lit("!"));
        assert_eq!(limits::depth_of(&joined), 2);
        assert_eq!(shown(joined, StringArray::from(vec![Some("a"), None])), ["a-a!", "null"]);
    }

    #[test]
    fn nulls_are_filled_in_the_type_of_the_values_or_stay_null() {
        let filled = evaluate(fill_null(x(), lit(7_i64)), arrow::array::UInt64Array::from(vec![None])).unwrap();
        assert_eq!(filled.data_type(), &DataType::UInt64);
        assert_eq!(shown(is_in(x(), vec![]), Int8Array::from(vec![Some(1), None])), ["false", "null"]);
    }
}
