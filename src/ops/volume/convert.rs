//! From one type of number to another.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::*;

use super::npy::NUMBERS;
use crate::base::error::{Error, Result};

/// The first is the default.
pub(super) const NAMES: &[&str] =
    &["float32", "float16", "float64", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"];

pub(super) fn named(name: &str) -> DataType {
    NUMBERS.into_iter().find(|number| number.1 == name).map_or(DataType::Float32, |number| number.2)
}

fn name_of(data_type: &DataType) -> String {
    data_type.to_string().to_lowercase()
}

/// Floats may round, but integers must hold every value.
pub(super) fn exactly(values: ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if values.data_type() == to {
        return Ok(values);
    }
    let made = cast(&values, to)?;
    let is_whole = || Ok::<_, Error>(floats(&values)?.values().iter().all(|value| value.fract() == 0.0));
    if to.is_floating() || (made.null_count() == 0 && (values.data_type().is_integer() || is_whole()?)) {
        return Ok(made);
    }
    let labels = if *to == DataType::UInt8 { " (for labels, pass such a decode as labels)" } else { "" };
    let (from, to) = (name_of(values.data_type()), name_of(to));
    Err(Error::data(format!(
        "this array of {from} has values that {to} cannot hold; decode it with dtype=\"{from}\"{labels}"
    )))
}

pub(super) fn floats(values: &dyn Array) -> Result<Float64Array> {
    Ok(cast(values, &DataType::Float64)?.as_primitive().clone())
}

/// Like [`nearest`], but fails on a value beyond the type's range, and on a NaN for integers.
pub(super) fn rounded(values: ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let made = nearest(Arc::clone(&values), to)?;
    if values.data_type() == to
        || matches!(to, DataType::Float64)
        || (*to == DataType::Float32 && !values.data_type().is_floating())
    {
        return Ok(made);
    }
    let (old, new) = (floats(&values)?, floats(&made)?);
    let fits = |(old, new): &(&f64, &f64)| {
        if to.is_floating() { new.is_finite() || !old.is_finite() } else { (*old - *new).abs() <= 0.5 }
    };
    match old.values().iter().zip(new.values()).find(|pair| !fits(pair)) {
        Some((value, _)) => {
            Err(Error::data(format!("{value} does not fit {}; clip first, or choose another type", name_of(to))))
        }
        None => Ok(made),
    }
}

/// To the nearest value that the type has.
pub(super) fn nearest(values: ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if to.is_floating() || values.data_type().is_integer() {
        let made = cast(&values, to)?;
        if made.null_count() == 0 {
            return Ok(made);
        }
    }
    macro_rules! rounded {
        ($($variant:ident $arrow:ty),*) => {
            match to {
                $(DataType::$variant => Ok(Arc::new(floats(&values)?.unary::<_, $arrow>(|value| value.round_ties_even() as _))),)*
                _ => Err(Error::internal("not a type of integers")),
            }
        };
    }
    rounded!(UInt8 UInt8Type, UInt16 UInt16Type, UInt32 UInt32Type, UInt64 UInt64Type,
             Int8 Int8Type, Int16 Int16Type, Int32 Int32Type, Int64 Int64Type)
}

pub(super) fn bytes_of(value: f64, data_type: &DataType) -> Result<Vec<u8>> {
    let unfit =
        |_| Error::invalid(format!("the fill {value} is no {}; choose another, or cast first", name_of(data_type)));
    let one = exactly(Arc::new(Float64Array::from(vec![value])), data_type).map_err(unfit)?;
    Ok(one.to_data().buffers()[0][..data_type.primitive_width().unwrap_or(1)].to_vec())
}
