//! The digest that states hold today.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use xxhash_rust::xxh3::Xxh3;

use super::hash_rows;
use crate::base::error::Result;
use crate::base::hash::keyed;
use crate::exec::Node;
use crate::format::arrays::Lists;

/// An edit of 5% of the rows is missed with a chance of 0.95^256, or two in a million.
pub(crate) const ROWS_READ: u64 = 256;

/// One row from each of equal stretches, which catches an edit of a block. Its place in the stretch is drawn, which
/// catches an edit of every nth row.
fn sample(len: u64) -> Vec<u64> {
    let count = ROWS_READ.min(len);
    let border = |nth: u64| (u128::from(nth) * u128::from(len) / u128::from(count)) as u64;
    (0..count).map(|nth| border(nth) + keyed(len, nth) % (border(nth + 1) - border(nth))).collect()
}

pub(crate) fn of(node: Arc<dyn Node>, with_floats: bool) -> Result<String> {
    let of_row = move |row: &RecordBatch| {
        let mut hasher = Xxh3::new();
        row.columns().iter().try_for_each(|column| add_values(&mut hasher, column, with_floats))?;
        Ok(hasher.digest())
    };
    let rows = sample(node.len());
    hash_rows(node, &rows, of_row)
}

/// Hashes the values and where they are null, and nothing of their width or layout, which files of the same rows vary.
fn add_values(hasher: &mut Xxh3, array: &ArrayRef, with_floats: bool) -> Result<()> {
    use DataType::*;
    let (array_type, nulls) = (array.data_type(), array.logical_nulls());
    if let Dictionary(_, values) = array_type {
        return add_values(hasher, &cast(array, values)?, with_floats);
    }
    let is_valid = |row: &usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row));
    let present = (0..array.len()).filter(is_valid);
    for row in (0..array.len()).filter(|row| !is_valid(row)) {
        hasher.update(&(!(row as u64)).to_le_bytes());
    }
    match array_type {
        Null => {}
        Struct(_) => {
            for (row, member) in
                present.flat_map(|row| array.as_struct().columns().iter().map(move |child| (row, child)))
            {
                add_values(hasher, &member.slice(row, 1), with_floats)?;
            }
        }
        List(_) | LargeList(_) | FixedSizeList(..) => {
            let lists = Lists::new(array)?;
            for items in present.map(|row| lists.range(row)) {
                hasher.update(&(items.len() as u64).to_le_bytes());
                add_values(hasher, &lists.items.slice(items.start, items.len()), with_floats)?;
            }
        }
        ListView(item) | LargeListView(item) => {
            add_values(hasher, &cast(array, &LargeList(item.clone()))?, with_floats)?;
        }
        Map(..) => {
            for entries in present.map(|row| array.as_map().value(row)) {
                hasher.update(&(entries.len() as u64).to_le_bytes());
                entries.columns().iter().try_for_each(|half| add_values(hasher, half, with_floats))?;
            }
        }
        Union(..) => {
            for row in present {
                hasher.update(&array.as_union().type_id(row).to_le_bytes());
                add_values(hasher, &array.as_union().value(row), with_floats)?;
            }
        }
        RunEndEncoded(_, values) => add_values(hasher, &cast(array, values.data_type())?, with_floats)?,
        _ if array_type.is_string() || array_type.is_binary() || matches!(array_type, FixedSizeBinary(_)) => {
            for value in cast(array, &LargeBinary)?.as_binary::<i64>().iter().flatten() {
                hasher.update(&(value.len() as u64).to_le_bytes());
                hasher.update(value);
            }
        }
        _ if array_type.is_floating() => {
            let values = cast(array, &Float64)?;
            for value in values.as_primitive::<Float64Type>().iter().flatten().filter(|_| with_floats) {
                hasher.update(&if value.is_nan() { f64::NAN } else { value }.to_le_bytes());
            }
        }
        Boolean => add_integers(hasher, &cast(array, &Int8)?, 1)?,
        _ if array_type.is_integer() => add_integers(hasher, array, 1)?,
        Date32 => add_integers(hasher, &cast(array, &Int32)?, 86_400 * nanoseconds(TimeUnit::Second))?,
        Date64 => add_integers(hasher, &cast(array, &Int64)?, nanoseconds(TimeUnit::Millisecond))?,
        Time32(unit) => add_integers(hasher, &cast(array, &Int32)?, nanoseconds(*unit))?,
        Timestamp(unit, _) | Time64(unit) | Duration(unit) => {
            add_integers(hasher, &cast(array, &Int64)?, nanoseconds(*unit))?;
        }
        Interval(_) => {
            let (data, width) = (array.to_data(), array_type.primitive_width().unwrap_or(1));
            present.for_each(|row| hasher.update(&data.buffers()[0][(data.offset() + row) * width..][..width]));
        }
        // Decimals, by their digits.
        _ => {
            let digits = ArrayFormatter::try_new(array, &FormatOptions::default())?;
            present.for_each(|row| hasher.update(format!("{};", digits.value(row)).as_bytes()));
        }
    }
    Ok(())
}

fn nanoseconds(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

fn add_integers(hasher: &mut Xxh3, array: &ArrayRef, factor: i128) -> Result<()> {
    let mut add = |value: i128| hasher.update(&(value * factor).to_le_bytes());
    match array.data_type() {
        DataType::UInt64 => {
            cast(array, &DataType::Decimal128(20, 0))?.as_primitive::<Decimal128Type>().iter().flatten().for_each(add)
        }
        _ => cast(array, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .iter()
            .flatten()
            .for_each(|value| add(value.into())),
    }
    Ok(())
}
