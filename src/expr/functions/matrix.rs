//! Values side by side in one array for each row, which a loader delivers as a matrix.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, FixedSizeListArray, make_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::type_coercion::binary::type_union_resolution;
use datafusion::logical_expr::{self, Cast, Expr, ExprSchemable};

use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::base::transpose::Lanes;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::arrays;
use crate::ops::tensor::is_bfloat16;
use crate::ops::{FieldKernel, call};

/// The kernel of `concat_arr`.
#[derive(Debug)]
pub(super) struct ConcatArrays {
    /// The items of the result, if a cast states them.
    pub(super) item: Option<FieldRef>,
}

/// The type of an argument's values, and how many of them a row has.
fn values_of(data_type: &DataType) -> (&DataType, usize) {
    match data_type {
        DataType::FixedSizeList(item, size) => (item.data_type(), *size as usize),
        single => (single, 1),
    }
}

/// The type that holds values of both types.
fn common_type(one: &DataType, other: &DataType) -> Option<DataType> {
    use DataType::{Boolean, Float64, Int64, Null, UInt64};
    let (first, second) =
        if one.is_floating() || other.is_null() || *other == Boolean { (one, other) } else { (other, one) };
    match (first, second) {
        _ if first == second => Some(first.clone()),
        (Null, same) | (same, Null) => Some(same.clone()),
        (number, Boolean) if number.is_integer() || number.is_floating() => Some(number.clone()),
        // A float holds the integers of half its width.
        (float, integer) if float.is_floating() && integer.is_integer() => {
            let holds = |candidate: &DataType| {
                candidate.primitive_width()
                    >= float.primitive_width().max(integer.primitive_width().map(|width| 2 * width))
            };
            [DataType::Float16, DataType::Float32].into_iter().find(holds).or(Some(Float64))
        }
        (float, decimal) if float.is_floating() && decimal.is_decimal() => Some(Float64),
        (UInt64, signed) | (signed, UInt64) if signed.is_signed_integer() => Some(Int64),
        _ if first.is_numeric() != second.is_numeric() || first.is_string() != second.is_string() => None,
        _ => type_union_resolution(&[first.clone(), second.clone()]),
    }
}

impl FieldKernel for ConcatArrays {
    fn name(&self) -> &str {
        "concat_arr"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(self).finish()
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        let (mut item_type, mut size) = (DataType::Null, 0);
        for argument in arguments {
            let (values, count) = values_of(argument.data_type());
            let values = if let DataType::Dictionary(_, values) = values { values } else { values };
            if values.is_nested() || is_bfloat16(argument) {
                return Err(Error::invalid(format!(
                    "concat_arr takes single values and flat arrays of a fixed size, and not {}; cast it to one",
                    if is_bfloat16(argument) { "bfloat16".to_owned() } else { argument.data_type().to_string() }
                )));
            }
            let mixed =
                || Error::invalid(format!("concat_arr cannot put {values} beside {item_type}; cast one of them"));
            item_type = common_type(&item_type, values).ok_or_else(mixed)?;
            size += count;
        }
        let item = self.item.clone().unwrap_or_else(|| Arc::new(Field::new_list_field(item_type, true)));
        Ok(Field::new("", DataType::FixedSizeList(item, i32::try_from(size).map_err(|_| Error::too_large())?), true))
    }

    fn run_on(&self, _: &[FieldRef], arguments: &[ArrayRef], output: &Field, rows: usize) -> Result<ArrayRef> {
        let DataType::FixedSizeList(item, size) = output.data_type() else {
            return Err(Error::internal("not an array"));
        };
        let mut parts = Vec::with_capacity(arguments.len());
        let mut null_rows = None;
        for argument in arguments {
            let lists = argument.as_fixed_size_list_opt();
            null_rows = NullBuffer::union(null_rows.as_ref(), lists.and_then(Array::nulls));
            let values = lists.map_or(argument, FixedSizeListArray::values);
            parts.push((converted(values, item.data_type())?, values_of(argument.data_type()).1));
        }
        let items = interleaved(&parts, rows, *size as usize)?;
        Ok(Arc::new(FixedSizeListArray::try_new_with_length(Arc::clone(item), *size, items, null_rows, rows)?))
    }
}

fn converted(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match values.data_type() {
        same if same == to => Ok(Arc::clone(values)),
        _ if to.is_floating() => Ok(cast(values, to)?),
        _ => crate::format::schema::cast_exactly(values, to),
    }
}

/// The items of `rows` rows of `size`. Each part has values of the same type, and so many for each row.
fn interleaved(parts: &[(ArrayRef, usize)], rows: usize, size: usize) -> Result<ArrayRef> {
    let item_type = parts[0].0.data_type();
    // Which part each item of a row is of, and its place there.
    let sources = || (0..).zip(parts).flat_map(|(part, &(_, count))| (0..count).map(move |nth| (part, count, nth)));
    let Some(width) = item_type.primitive_width() else {
        let picks = (0..rows).flat_map(|row| sources().map(move |(part, count, nth)| (part, row * count + nth)));
        return arrays::pick(
            &parts.iter().map(|(values, _)| &**values).collect::<Vec<_>>(),
            &picks.collect::<Vec<_>>(),
        );
    };
    let mut matrix = Pooled::new(rows.saturating_mul(size * width))?;
    let mut offset = 0;
    for alike in parts.chunk_by(|one, next| one.1 == next.1) {
        let columns: Vec<_> = alike.iter().map(|(values, _)| values.to_data()).collect();
        let lanes = Lanes { offset, width: alike[0].1 * width, row_bytes: size * width };
        lanes.write(&columns.iter().map(|data| data.buffers()[0].as_slice()).collect::<Vec<_>>(), matrix.bytes());
        offset += lanes.width * alike.len();
    }
    let nulls = parts.iter().any(|(values, _)| values.null_count() > 0).then(|| {
        let is_valid = |row: usize| sources().map(move |(part, count, nth)| parts[part].0.is_valid(row * count + nth));
        NullBuffer::new(BooleanBuffer::from_iter((0..rows).flat_map(is_valid)))
    });
    let items = ArrayData::builder(item_type.clone()).len(rows * size).nulls(nulls).add_buffer(matrix.finish());
    Ok(make_array(items.build()?))
}

/// Has SQL's `[a, b]`, where it is cast to an array of as many numbers, written as a matrix at once. DataFusion would
/// make the lists value by value, and then copy them. The types in `expr` are already coerced.
pub(crate) fn with_direct_matrices(expr: Expr, schema: &DFSchema) -> datafusion::error::Result<Transformed<Expr>> {
    expr.transform_up(|node| {
        if let Expr::Cast(Cast { expr, field }) = &node
            && let (Expr::ScalarFunction(list), DataType::FixedSizeList(item, size)) = (&**expr, field.data_type())
            && list.name() == "make_array"
            && list.args.len() == *size as usize
            && *size > 0
            && item.data_type().is_numeric()
            && list.args.iter().all(|value| value.get_type(schema).is_ok_and(|found| found.is_numeric()))
        {
            let values = list.args.iter().map(|value| logical_expr::cast(value.clone(), item.data_type().clone()));
            return Ok(Transformed::yes(call(ConcatArrays { item: Some(Arc::clone(item)) }, values.collect())));
        }
        Ok(Transformed::no(node))
    })
}

#[cfg(test)]
mod tests {
    use DataType::*;

    use super::*;

    #[test]
    fn no_integer_is_put_in_a_float_that_is_too_narrow() {
        let cases = [(Int32, Float32, Float64), (Int16, Float32, Float32), (Int8, Int64, Int64), (Boolean, Int8, Int8)];
        for (one, other, both) in cases {
            assert_eq!((common_type(&one, &other), common_type(&other, &one)), (Some(both.clone()), Some(both)));
        }
        assert_eq!(common_type(&Decimal128(9, 2), &Float32), Some(Float64));
        assert_eq!(common_type(&Utf8, &Int8), None);
    }
}
