//! The cast of the verb and of Python's expressions. Unlike SQL's `CAST`, it fails where a value would change.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Int64Type, TimeUnit};
use arrow::util::display::array_value_to_string;
use datafusion::logical_expr::Expr;

use super::floats;
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::arrays::Lists;
use crate::format::features::{stated_array, stored_field};
use crate::format::schema::{LABEL_NAMES, cast_exactly, conform_field};
use crate::ops::tensor::{is_bfloat16, is_tensor, is_variable, item_of};
use crate::ops::{FieldKernel, Show, call};

/// A cast that fails where a value would lose its fraction, its digits or its time of day.
pub fn checked_cast(value: Expr, target: DataType) -> Expr {
    call(Cast(target), vec![value])
}

/// The type of the values within any lists.
pub(crate) fn innermost(data_type: &DataType) -> &DataType {
    item_of(data_type).map_or(data_type, |item| innermost(item.data_type()))
}

/// The same lists, with values of another type.
pub(crate) fn with_innermost(data_type: &DataType, values: &DataType) -> DataType {
    let inner = |item: &FieldRef| {
        let mut item = Field::clone(item).with_data_type(with_innermost(item.data_type(), values));
        item.metadata_mut().remove(LABEL_NAMES);
        Arc::new(item)
    };
    match data_type {
        DataType::List(item) => DataType::List(inner(item)),
        DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::FixedSizeList(item, len) => DataType::FixedSizeList(inner(item), *len),
        _ => values.clone(),
    }
}

/// The lists that an array of datasets was read from, if it is cast to lists of lists. Arrow would see one flat list.
fn as_nested_lists(source: &Field, target: &DataType) -> Option<Field> {
    item_of(item_of(target)?.data_type())?;
    stated_array(source).map(|_| Field::new(source.name(), stored_field(source).data_type().clone(), true))
}

/// The field that a cast of `source` gives. A number type that is asked of lists or tensors is meant for their values.
pub(crate) fn cast_field(source: &Field, asked: &DataType) -> Result<Field> {
    if is_bfloat16(source) {
        return Err(Error::invalid("bfloat16 cannot be cast; give normalize another dtype"));
    }
    if let Some(lists) = as_nested_lists(source, asked) {
        return cast_field(&lists, asked);
    }
    let from = source.data_type();
    let target = match from {
        DataType::Struct(parts) if asked.is_numeric() && is_variable(source) => {
            let values = Field::clone(&parts[0]).with_data_type(with_innermost(parts[0].data_type(), asked));
            DataType::Struct(vec![Arc::new(values), Arc::clone(&parts[1])].into())
        }
        _ if asked.is_numeric() && (is_tensor(source) || !can_cast_types(from, asked)) => with_innermost(from, asked),
        _ => asked.clone(),
    };
    if !can_cast_types(from, &target) {
        return Err(Error::invalid(format!("{from} cannot be cast to {target}")));
    }
    // A padded list stays padded, and a tensor keeps its shape.
    let field =
        if keeps_shape(source, &target) { source.clone() } else { Field::new(source.name(), from.clone(), true) };
    Ok(field.with_data_type(target).with_nullable(true))
}

/// Whether a cast changes only the type of the values within a tensor or a list.
pub(crate) fn keeps_shape(source: &Field, target: &DataType) -> bool {
    match (source.data_type(), target) {
        _ if is_bfloat16(source) => false,
        (DataType::FixedSizeList(_, len), DataType::FixedSizeList(_, other)) => len == other,
        (DataType::List(_), DataType::List(_)) => true,
        (DataType::Struct(parts), DataType::Struct(others)) => {
            parts.iter().map(|part| part.name()).eq(others.iter().map(|other| other.name()))
        }
        _ => false,
    }
}

/// The kernel of [`checked_cast`].
pub(crate) struct Cast(pub(crate) DataType);

impl FieldKernel for Cast {
    fn name(&self) -> &str {
        "cast"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(&self.0).finish()
    }

    fn show_call(&self, arguments: &[Expr], show: Show) -> Option<String> {
        Some(format!("cast({}, {})", show(&arguments[0]), self.0))
    }

    fn is_foldable(&self) -> bool {
        true
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        cast_field(&arguments[0], &self.0)
    }

    fn run_on(&self, fields: &[FieldRef], arguments: &[ArrayRef], output: &Field, _: usize) -> Result<ArrayRef> {
        let values = match as_nested_lists(&fields[0], output.data_type()) {
            Some(lists) => conform_field(&fields[0], &arguments[0], &lists)?,
            None => Arc::clone(&arguments[0]),
        };
        cast_unchanged(&values, output.data_type())
    }
}

/// `values` as the type `target`, or an error if one of them would change.
pub(super) fn cast_unchanged(values: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    let result = cast_exactly(values, target)?;
    check_kept(values, &result).map(|()| result)
}

/// Fails if a cast changed a value. Arrow silently drops fractions and times of day, and lets floats overflow.
fn check_kept(before: &ArrayRef, after: &ArrayRef) -> Result<()> {
    let (from, to) = (before.data_type(), after.data_type());
    match (from, to) {
        _ if from == to || before.is_empty() => return Ok(()),
        (DataType::Dictionary(_, values), _) => return check_kept(&cast_exactly(before, values)?, after),
        (_, DataType::Dictionary(_, values)) => return check_kept(before, &cast_exactly(after, values)?),
        (DataType::Map(..), DataType::Map(..)) => {
            return (0..before.len()).filter(|&row| before.is_valid(row)).try_for_each(|row| {
                let (old, new) = (before.as_map().value(row), after.as_map().value(row));
                old.columns().iter().zip(new.columns()).try_for_each(|(old, new)| check_kept(old, new))
            });
        }
        (DataType::Struct(_), DataType::Struct(fields)) => {
            return fields.iter().zip(after.as_struct().columns()).try_for_each(|(field, new)| {
                before.as_struct().column_by_name(field.name()).map_or(Ok(()), |old| check_kept(old, new))
            });
        }
        _ => {}
    }
    if let (Ok(old), Ok(new)) = (Lists::new(before), Lists::new(after)) {
        let (old_items, new_items) = (old.items_of(before.len()), new.items_of(after.len()));
        if before.null_count() == 0 && old_items.len() == new_items.len() {
            return check_kept(&old_items, &new_items);
        }
        let items = |lists: &Lists, row| lists.items.slice(lists.start(row), lists.range(row).len());
        let mut present = (0..before.len()).filter(|&row| before.is_valid(row) && after.is_valid(row));
        return present.try_for_each(|row| check_kept(&items(&old, row), &items(&new, row)));
    }
    let Some(row) = first_changed(before, after)? else { return Ok(()) };
    let value = array_value_to_string(before, row)?;
    let remedy = if to.is_floating() { "clip" } else { "round" };
    Err(Error::data(format!(
        "{value} does not fit {to}; {remedy} it first, choose another type, or use an expression's cast(..., lossy=True)"
    )))
}

/// The first row whose value a cast changed. Rounding to a float is no change, but an overflow is.
fn first_changed(before: &ArrayRef, after: &ArrayRef) -> Result<Option<usize>> {
    let (from, to) = (before.data_type(), after.data_type());
    if to.is_floating() {
        let is_widening = from.is_floating() && from.primitive_width() <= to.primitive_width();
        if is_widening || (from.is_integer() && (to != &DataType::Float16 || from.primitive_width() == Some(1))) {
            return Ok(None);
        }
        let floats = |array: &ArrayRef| cast_exactly(array, &DataType::Float64);
        let new = floats(after)?;
        let was_finite = |row: usize| {
            let text = array_value_to_string(before, row).unwrap_or_default();
            !text.to_ascii_lowercase().contains("inf")
        };
        let mut values = new.as_primitive::<Float64Type>().iter().enumerate();
        return Ok(values.position(|(row, value)| value.is_some_and(f64::is_infinite) && was_finite(row)));
    }
    // Text is parsed into the finest type of the target's kind, and that is compared.
    let finest = match to {
        DataType::Date32 | DataType::Date64 => DataType::Timestamp(TimeUnit::Microsecond, None),
        DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()),
        DataType::Time32(_) | DataType::Time64(_) => DataType::Time64(TimeUnit::Nanosecond),
        _ => DataType::Decimal256(76, 38),
    };
    let before = &match from {
        _ if from.is_string() && (to.is_temporal() || to.is_decimal()) && can_cast_types(from, &finest) => {
            arrow::compute::cast(before, &finest)?
        }
        _ if (from.is_floating() || from.is_decimal()) && (to.is_integer() || to.is_decimal() || to.is_temporal()) => {
            floats::canonical(before)?
        }
        _ if from.is_temporal() && to.is_temporal() => Arc::clone(before),
        _ => return Ok(None),
    };
    // A change of zone keeps the instant or the clock, so only the digits below the second can be lost.
    if let (DataType::Timestamp(unit, _), DataType::Timestamp(other, _)) = (before.data_type(), to) {
        let lost_digits = 3 * (*unit as u32).saturating_sub(*other as u32);
        let ticks = cast_exactly(before, &DataType::Int64)?;
        let mut ticks = ticks.as_primitive::<Int64Type>().iter();
        return Ok(ticks.position(|ticks| ticks.is_some_and(|ticks| ticks % 10_i64.pow(lost_digits) != 0)));
    }
    if !can_cast_types(to, before.data_type()) {
        return Ok(None);
    }
    let back = arrow::compute::cast(after, before.data_type())?;
    Ok(arrow::compute::kernels::cmp::neq(before, &back)?.iter().position(|differs| differs == Some(true)))
}
