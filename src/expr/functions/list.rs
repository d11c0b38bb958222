//! Functions of the list in each row.

use arrow::datatypes::DataType;
use datafusion::functions::expr_fn::{abs, coalesce, greatest};
use datafusion::functions_nested::expr_fn as sql;
use datafusion::functions_nested::position::array_position_udf;
use datafusion::logical_expr::{Expr, cast, lit};

use super::deferred::{stand_in, type_of};
use super::kernels::{choose, fail_where, unless_null};
use super::math::{MIN_INEXACT, from_float, inexact_advice, is_whole};
use super::parameters::{MAX_POSITION, check_range, integer_literal};
use crate::base::error::Result;

const PREFIX: &str = "list_";

deferred!(
    /// The number of items, nulls included.
    pub fn len(items: Expr) -> Result<Expr> {
        Ok(cast(sql::array_length(items), DataType::Int64))
    }

    /// The item at `index`, from the end if it is negative. One beyond the list is an error unless `null_on_oob`.
    pub fn get(items: Expr, index: Expr, null_on_oob: bool) -> Result<Expr> {
        // DataFusion counts from 1, or back from -1.
        let place = match integer_literal(&index) {
            Some(index) => {
                check_range("index", index, -MAX_POSITION, MAX_POSITION)?;
                lit(index + i64::from(index >= 0))
            }
            None => choose(index.clone().gt_eq(lit(0_i64)), index.clone() + lit(1_i64), Some(index)),
        };
        let item = sql::array_element(items.clone(), place.clone());
        let advice = "the index of list.get() is out of bounds; give null_on_oob=True for a null";
        Ok(if null_on_oob { item } else { fail_where(len(items).lt(abs(place)), advice.to_owned(), item) })
    }

    /// The first item, or null.
    pub fn first(items: Expr) -> Result<Expr> {
        Ok(get(items, lit(0), true))
    }

    /// The last item, or null.
    pub fn last(items: Expr) -> Result<Expr> {
        Ok(get(items, lit(-1), true))
    }

    /// `length` items, or else the rest, from `offset`, which counts from the end if it is negative.
    pub fn slice(items: Expr, offset: i32, length: Option<u32>) -> Result<Expr> {
        let start = i64::from(offset);
        let count = length.map_or(MAX_POSITION, i64::from).min(MAX_POSITION - 1);
        // DataFusion's bounds are inclusive, and count from 1 or back from -1.
        let (first, last) = if start >= 0 { (start + 1, start + count) } else { (start, (start + count - 1).min(-1)) };
        Ok(sql::array_slice(items, lit(first), lit(last), None))
    }

    /// The first `n` items.
    pub fn head(items: Expr, n: u32) -> Result<Expr> {
        Ok(slice(items, 0, Some(n)))
    }

    /// The last `n` items.
    pub fn tail(items: Expr, n: u32) -> Result<Expr> {
        Ok(slice(items, -(n as i32), Some(n)))
    }

    /// Whether the list holds `item`, which may be null.
    pub fn contains(items: Expr, item: Expr) -> Result<Expr> {
        Ok(unless_null(items.clone(), array_position_udf().call(vec![items, item]).is_not_null()))
    }

    /// How often the list holds `element`, which may be null.
    pub fn count_matches(items: Expr, element: Expr) -> Result<Expr> {
        Ok(len(sql::array_positions(items, element)))
    }

    /// The texts with `separator` between them. A null item is left out with `ignore_nulls`, or makes the result null.
    pub fn join(items: Expr, separator: &str, ignore_nulls: bool) -> Result<Expr> {
        let text = sql::array_to_string(items.clone(), lit(separator));
        Ok(if ignore_nulls { text } else { choose(len(drop_nulls(items.clone())).eq(len(items)), text, None) })
    }

    /// The sum of the numbers, which is 0 of none. That of integers is an error where it could reach 2<sup>53</sup>.
    pub fn sum(items: Expr) -> Result<Expr> {
        let sum_type = type_of(&(stand_in(0, item_type(&items)) * lit(1_i64)));
        let mut total = unless_null(items.clone(), coalesce(vec![sql::array_sum(items.clone()), lit(0.0)]));
        if is_whole(&sum_type) {
            // Integers of both signs may be rounded on the way to a small sum. Other lists are spared the further passes.
            let min = sql::array_min(items.clone()) * lit(1.0);
            let max = sql::array_max(items.clone()) * lit(1.0);
            let bound = greatest(vec![-min.clone(), max.clone()]) * len(items);
            let may_cancel = choose(min.lt(lit(0.0)), max.gt(lit(0.0)).and(bound.gt_eq(lit(MIN_INEXACT))), None);
            total = fail_where(may_cancel, inexact_advice("list.sum()"), total);
        }
        from_float(total, sum_type, "list.sum()")
    }

    /// The mean of the numbers, as float64.
    pub fn mean(items: Expr) -> Result<Expr> {
        Ok(sql::array_avg(items))
    }

    /// The least item. It is NaN only if all items are.
    pub fn min(items: Expr) -> Result<Expr> {
        Ok(extreme(items, sql::array_min))
    }

    /// The greatest item. It is NaN only if all items are.
    pub fn max(items: Expr) -> Result<Expr> {
        Ok(extreme(items, sql::array_max))
    }

    /// The items in order, with the nulls first unless `nulls_last`.
    pub fn sort(items: Expr, descending: bool, nulls_last: bool) -> Result<Expr> {
        let order = if descending { "DESC" } else { "ASC" };
        Ok(sql::array_sort(items, lit(order), lit(if nulls_last { "NULLS LAST" } else { "NULLS FIRST" })))
    }

    /// The items from last to first.
    pub fn reverse(items: Expr) -> Result<Expr> {
        Ok(sql::array_reverse(items))
    }

    /// The first of each set of equal items, in their order.
    pub fn unique(items: Expr) -> Result<Expr> {
        Ok(sql::array_distinct(items))
    }

    /// The number of different items, of which null is one.
    pub fn n_unique(items: Expr) -> Result<Expr> {
        Ok(len(unique(items)))
    }

    /// The items that are not null.
    pub fn drop_nulls(items: Expr) -> Result<Expr> {
        Ok(sql::array_compact(items))
    }

    /// The items, followed by those of another list.
    pub fn concat(items: Expr, other: Expr) -> Result<Expr> {
        let are_present = items.clone().is_not_null().and(other.clone().is_not_null());
        Ok(choose(are_present, sql::array_concat(vec![items, other]), None))
    }
);

fn item_type(items: &Expr) -> DataType {
    type_of(&sql::array_element(items.clone(), lit(1_i64)))
}

/// What `pick` makes of the items that are not NaN, or of all if there are no others.
fn extreme(items: Expr, pick: fn(Expr) -> Expr) -> Expr {
    let item_type = item_type(&items);
    if !item_type.is_floating() {
        return pick(items);
    }
    let numbers = sql::array_remove_all(items.clone(), cast(lit(f64::NAN), item_type));
    coalesce(vec![pick(numbers), pick(items)])
}

#[cfg(test)]
mod tests {
    use arrow::array::ListArray;
    use arrow::datatypes::{Float64Type, Int64Type};

    use super::super::testing::{evaluate, shown, x};
    use super::*;

    fn lists() -> ListArray {
        ListArray::from_iter_primitive::<Int64Type, _, _>([Some(vec![Some(3), None, Some(4)]), Some(vec![]), None])
    }

    #[test]
    fn positions_count_from_zero_or_from_the_end() {
        assert_eq!(shown(get(x(), lit(0), true), lists()), ["3", "null", "null"]);
        assert_eq!(shown(tail(x(), 2), lists()), ["[null, 4]", "[]", "null"]);
        assert!(evaluate(get(x(), lit(-1), false), lists()).unwrap_err().to_string().contains("null_on_oob"));
    }

    #[test]
    fn a_sum_of_integers_is_an_integer() {
        assert_eq!(shown(sum(x()), lists()), ["7", "0", "null"]);
    }

    #[test]
    fn a_nan_of_either_sign_is_skipped() {
        let floats = [Some(vec![Some(f64::NAN), Some(1.5), Some(-f64::NAN)]), Some(vec![Some(f64::NAN)])];
        for extreme in [min, max] {
            let lists = ListArray::from_iter_primitive::<Float64Type, _, _>(floats.clone());
            assert_eq!(shown(extreme(x()), lists), ["1.5", "NaN"]);
        }
    }
}
