//! The digest of a source in states of version 1, which must go on loading.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field};
use xxhash_rust::xxh3::Xxh3;

use super::hash_rows;
use crate::base::error::Result;
use crate::exec::nodes::{Node, spread};
use crate::format::arrays::Lists;
use crate::format::schema::children;
use crate::ops::json::is_json;

pub(crate) const ROWS_READ: u64 = 16;

pub(crate) fn of(node: Arc<dyn Node>, with_floats: bool) -> Result<String> {
    let of_row = move |row: &RecordBatch| {
        let mut hasher = Xxh3::new();
        row.columns().iter().try_for_each(|column| add_values(&mut hasher, column, with_floats))?;
        Ok(hasher.digest())
    };
    let rows = spread(node.len(), ROWS_READ);
    hash_rows(node, &rows, of_row)
}

pub(crate) fn holds_json(field: &Field) -> bool {
    is_json(field) || children(field.data_type()).into_iter().any(|child| holds_json(child))
}

/// Hashes the values, and nothing of how they are laid out.
fn add_values(hasher: &mut Xxh3, array: &ArrayRef, with_floats: bool) -> Result<()> {
    use DataType::*;
    let (array_type, cast) = (array.data_type(), |target: &DataType| arrow::compute::cast(array, target));
    let present = (0..array.len()).filter(|&row| array.is_valid(row));
    match array_type {
        Dictionary(_, values) => add_values(hasher, &cast(values)?, with_floats)?,
        Struct(_) if array.null_count() == 0 => {
            array.as_struct().columns().iter().try_for_each(|field| add_values(hasher, field, with_floats))?
        }
        List(_) | LargeList(_) | FixedSizeList(..) => {
            let lists = Lists::new(array)?;
            for items in present.map(|row| lists.range(row)) {
                add_values(hasher, &lists.items.slice(items.start, items.len()), with_floats)?;
            }
        }
        _ if array_type.is_string() || array_type.is_binary() => {
            cast(&LargeBinary)?.as_binary::<i64>().iter().flatten().for_each(|value| hasher.update(value))
        }
        _ if array_type.is_integer() || (array_type.is_floating() && with_floats) || array_type == &Boolean => {
            let numbers: Arc<dyn Array> = cast(&Float64)?;
            numbers
                .as_primitive::<arrow::datatypes::Float64Type>()
                .iter()
                .flatten()
                .for_each(|value| hasher.update(&value.to_le_bytes()));
        }
        _ => {}
    }
    Ok(())
}
