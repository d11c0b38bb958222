//! Functions that give one value for a group of rows, in [`GroupBy::agg`](crate::GroupBy::agg).
//!
//! Nulls are skipped unless a function says otherwise.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::functions::expr_fn::{ceil, coalesce, floor, isnan, round};
use datafusion::functions_aggregate::expr_fn as sql;
use datafusion::functions_aggregate::first_last::{first_value_udaf, last_value_udaf};
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::{Expr, cast, lit};

use super::deferred::type_of;
use super::kernels::choose;
use super::parameters::check_range;
use super::{list, math};
use crate::base::error::{Error, Result};

const PREFIX: &str = "agg_";

choice! {
    /// What [`quantile`] gives where the quantile lies between two values.
    pub enum Interpolation {
        /// The nearer of the two.
        Nearest = "nearest",
        /// The lower of the two.
        Lower = "lower",
        /// The higher of the two.
        Higher = "higher",
        /// The mean of the two.
        Midpoint = "midpoint",
        /// The point on the line between the two.
        Linear = "linear",
    }
}

immediate!(
    /// The sum, which is 0 of no values. True counts as 1.
    pub fn sum(value: Expr) -> Expr {
        or_zero(sql::sum(as_number(value)))
    }

    /// The mean, as float64. True counts as 1.
    pub fn mean(value: Expr) -> Expr {
        sql::avg(as_float(value))
    }

    /// The exact median, as float64.
    pub fn median(value: Expr) -> Expr {
        sql::median(as_float(value))
    }

    /// The exact quantile, as float64. It holds the values of a group in memory. Fails unless it is from 0 to 1.
    pub fn quantile(value: Expr, quantile: f64, interpolation: Interpolation) -> Result<Expr> {
        if !(0.0..=1.0).contains(&quantile) {
            return Err(Error::invalid(format!("quantile must be a number from 0 to 1, not {quantile}")));
        }
        let sorted = list::sort(implode(as_float(value.clone())), false, true);
        let place = (count(value) - lit(1_i64)) * lit(quantile);
        let value_at = |place: Expr| array_element(sorted.clone(), cast(place, DataType::Int64) + lit(1_i64));
        let (lower, higher) = (value_at(floor(place.clone())), value_at(ceil(place.clone())));
        let share = match interpolation {
            Interpolation::Nearest => return Ok(value_at(round(vec![place]))),
            Interpolation::Lower => return Ok(lower),
            Interpolation::Higher => return Ok(higher),
            Interpolation::Midpoint => lit(0.5),
            Interpolation::Linear => place.clone() - floor(place),
        };
        // The difference of two equal infinities would be NaN.
        let between = lower.clone() + (higher.clone() - lower.clone()) * share;
        Ok(choose(lower.clone().eq(higher), lower, Some(between)))
    }

    /// The standard deviation of a sample with a `ddof` of 1, or of a population with 0. Fails for any other.
    pub fn std(value: Expr, ddof: u32) -> Result<Expr> {
        check_range("ddof", ddof.into(), 0, 1)?;
        Ok(if ddof == 1 { sql::stddev(as_float(value)) } else { sql::stddev_pop(as_float(value)) })
    }

    /// The variance of a sample with a `ddof` of 1, or of a population with 0. Fails for any other.
    pub fn var(value: Expr, ddof: u32) -> Result<Expr> {
        check_range("ddof", ddof.into(), 0, 1)?;
        Ok(if ddof == 1 { sql::var_sample(as_float(value)) } else { sql::var_pop(as_float(value)) })
    }

    /// The least value. It is NaN only if all values are.
    pub fn min(value: Expr) -> Expr {
        or_nan(sql::min(without_nan(value.clone())), sql::sum(only_floats(value)))
    }

    /// The greatest value. It is NaN only if all values are.
    pub fn max(value: Expr) -> Expr {
        or_nan(sql::max(without_nan(value.clone())), sql::sum(only_floats(value)))
    }

    /// The number of values that are not null.
    pub fn count(value: Expr) -> Expr {
        sql::count(value)
    }

    /// The number of nulls.
    pub fn null_count(value: Expr) -> Expr {
        len(value.clone()) - count(value)
    }

    /// The number of values, nulls included.
    pub fn len(value: Expr) -> Expr {
        // Counting the rows alone would let a wrong column name pass.
        count(value.is_null())
    }

    /// The number of rows. Its [name](super::general::output_name) is `len`.
    pub fn rows() -> Expr {
        count(lit(1_i64)).alias("len")
    }

    /// The number of different values, of which null is one.
    pub fn n_unique(value: Expr) -> Expr {
        sql::count_distinct(value.clone()) + cast(null_count(value).gt(lit(0_i64)), DataType::Int64)
    }

    /// The value in the group's first row, even if it is null.
    pub fn first(value: Expr) -> Expr {
        first_value_udaf().call(vec![value])
    }

    /// The value in the group's last row, even if it is null.
    pub fn last(value: Expr) -> Expr {
        last_value_udaf().call(vec![value])
    }

    /// Whether any value is true.
    pub fn any(value: Expr) -> Expr {
        coalesce(vec![sql::bool_or(value), lit(false)])
    }

    /// Whether no value is false.
    pub fn all(value: Expr) -> Expr {
        coalesce(vec![sql::bool_and(value), lit(true)])
    }

    /// The values as a list, in the order of their rows and with the nulls.
    pub fn implode(value: Expr) -> Expr {
        sql::array_agg(value)
    }

    /// `value` as Python's `agg` takes it for the column `name`: without an aggregate, it gives the list of its values.
    fn per_group(value: Expr, name: &str, keys: Vec<&str>) -> Result<Expr> {
        let mut has_aggregate = false;
        let mut outside = BTreeSet::new();
        value.apply(|node| {
            outside.extend(node.try_as_col().map(|column| column.name.clone()));
            let is_aggregate = matches!(node, Expr::AggregateFunction(_));
            has_aggregate |= is_aggregate;
            Ok(if is_aggregate { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
        })?;
        match outside.iter().find(|column| !keys.contains(&column.as_str())) {
            _ if !has_aggregate && !outside.is_empty() => Ok(implode(value)),
            Some(column) => Err(Error::invalid(format!(
                "'{name}' uses the column {column:?} outside of an aggregate; aggregate it too, or join the groups \
                 to the rows and use map()"
            ))),
            None => Ok(value),
        }
    }
);

// The parts of the aggregates that depend on a type.
deferred!(
    fn as_number(value: Expr) -> Result<Expr> {
        Ok(if type_of(&value) == DataType::Boolean { cast(value, DataType::Int64) } else { value })
    }

    fn as_float(value: Expr) -> Result<Expr> {
        math::float(as_number(value), "agg")
    }

    fn or_zero(sum: Expr) -> Result<Expr> {
        let zero = cast(lit(0_i64), type_of(&sum));
        Ok(coalesce(vec![sum, zero]))
    }

    fn without_nan(value: Expr) -> Result<Expr> {
        Ok(if type_of(&value).is_floating() { choose(!isnan(value.clone()), value, None) } else { value })
    }

    fn only_floats(value: Expr) -> Result<Expr> {
        Ok(if type_of(&value).is_floating() { value } else { lit(ScalarValue::Float64(None)) })
    }

    /// Where floats have no `extreme` but NaN, their `sum` tells whether there was a NaN, or nothing at all.
    fn or_nan(extreme: Expr, sum: Expr) -> Result<Expr> {
        let data_type = type_of(&extreme);
        Ok(if data_type.is_floating() { coalesce(vec![extreme, cast(sum, data_type)]) } else { extreme })
    }
);

#[cfg(test)]
mod tests {
    use arrow::datatypes::{Field, Schema};
    use datafusion::common::DFSchema;
    use datafusion::logical_expr::utils::find_aggregate_exprs;
    use datafusion::prelude::ident;

    use super::super::expand;
    use super::*;

    #[test]
    fn only_floats_need_a_second_aggregate_for_an_extreme() {
        for (data_type, aggregates) in [(DataType::Utf8, 1), (DataType::Int8, 1), (DataType::Float32, 2)] {
            let schema = DFSchema::try_from(Schema::new(vec![Field::new("x", data_type, true)])).unwrap();
            let expanded = expand(max(ident("x")), &schema).unwrap().data;
            assert_eq!(find_aggregate_exprs([&expanded]).len(), aggregates);
        }
    }

    #[test]
    fn a_column_outside_of_an_aggregate_must_be_a_key() {
        let shifted = || count(ident("x")) + ident("g");
        assert_eq!(per_group(shifted(), "n", vec!["g"]).unwrap(), shifted());
        assert!(per_group(shifted(), "n", vec![]).unwrap_err().to_string().contains("outside of an aggregate"));
        assert_eq!(per_group(ident("x"), "n", vec!["g"]).unwrap(), implode(ident("x")));
    }
}
