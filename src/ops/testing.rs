//! Evaluating calls of kernels in unit tests, without the layers that plan them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeListArray, UInt64Array};
use arrow::datatypes::{ArrowPrimitiveType, Field, FieldRef};
use datafusion::logical_expr::Expr;
use datafusion::prelude::ident;

use super::draws::{Key, key_of};
use super::{kernel_of, tensor};
use crate::base::error::Result;
use crate::base::hash::keyed;

/// A column with its field.
pub(super) type Typed = (FieldRef, ArrayRef);

/// Stands for the column that [`evaluate`] is given.
pub(super) fn input() -> Expr {
    ident("input")
}

pub(super) fn plain(array: impl Array + 'static) -> Typed {
    (Arc::new(Field::new("", array.data_type().clone(), true)), Arc::new(array))
}

/// A column of tensors of one shape, from the values of one row after another.
pub(super) fn tensors(values: impl Array + 'static, shape: &[usize]) -> Typed {
    let sides: Vec<_> = shape.iter().copied().map(Some).collect();
    let field = tensor::field("", values.data_type().clone(), &sides, "").unwrap();
    let item = Arc::clone(tensor::item_of(field.data_type()).unwrap());
    let lists = FixedSizeListArray::new(item, shape.iter().product::<usize>() as i32, Arc::new(values), None);
    (Arc::new(field), Arc::new(lists))
}

/// The values of a column of tensors of one shape.
pub(super) fn values<T: ArrowPrimitiveType>(column: &Typed) -> Vec<T::Native> {
    column.1.as_fixed_size_list().values().as_primitive::<T>().values().to_vec()
}

/// The result of `expr`, in which every column is `input`. A random operator's key is a hash of its number and the row.
pub(super) fn evaluate(expr: &Expr, input: &Typed) -> Result<Typed> {
    let rows = input.1.len();
    match expr {
        _ if let Some(Key::Unplaced(number)) = key_of(expr) => {
            Ok(plain(UInt64Array::from_iter_values((0..rows as u64).map(|row| keyed(number, row)))))
        }
        Expr::Literal(value, _) => {
            Ok((Arc::new(Field::new("", value.data_type(), true)), value.to_array_of_size(rows)?))
        }
        Expr::ScalarFunction(call) => {
            let kernel = kernel_of(&call.func).unwrap();
            let arguments = call.args.iter().map(|argument| evaluate(argument, input));
            let (fields, arrays): (Vec<_>, Vec<_>) = arguments.collect::<Result<Vec<_>>>()?.into_iter().unzip();
            let output = kernel.output_field(&fields)?;
            let array = kernel.run_on(&fields, &arrays, &output, rows)?;
            assert_eq!((array.data_type(), array.len()), (output.data_type(), rows));
            Ok((Arc::new(output), array))
        }
        _ => Ok(input.clone()),
    }
}

/// The message with which `expr` fails on `input`.
pub(super) fn failure(expr: &Expr, input: &Typed) -> String {
    evaluate(expr, input).unwrap_err().to_string()
}
