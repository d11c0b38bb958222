//! The number of items in a list, of bytes in a binary value, or of characters in a text.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::Expr;

use super::operator::{Declaration, Inputs, Operator, plain_field};
use super::options::{Parameter, Settings};
use crate::base::error::{Error, Result};

pub(crate) static LENGTH: Declaration = Declaration {
    name: "length",
    parameters: &[Parameter::input("value")],
    is_random: false,
    build: |_| Ok(Box::new(Length)),
};

/// Whether values of the type have a length in items or bytes.
pub(crate) fn applies(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(
        data_type,
        List(_) | LargeList(_) | FixedSizeList(..) | Binary | LargeBinary | BinaryView | FixedSizeBinary(_)
    )
}

pub(crate) fn length(value: Expr) -> Expr {
    LENGTH.call_typed(&Settings::default().with("value", value))
}

struct Length;

impl Operator for Length {
    fn output_field(&self, inputs: &[FieldRef]) -> Result<Field> {
        match inputs[0].data_type() {
            DataType::Dictionary(_, values) if values.is_string() => {}
            found if applies(found) || found.is_string() || found.is_null() => {}
            other => return Err(Error::invalid(format!("length needs text, bytes or a list, not {other}; cast it"))),
        }
        Ok(plain_field(DataType::Int64))
    }

    fn run(&self, Inputs { arrays, .. }: &Inputs) -> Result<ArrayRef> {
        if applies(arrays[0].data_type()) {
            return Ok(cast(&arrow::compute::kernels::length::length(&arrays[0])?, &DataType::Int64)?);
        }
        let texts = cast(&arrays[0], &DataType::Utf8View)?;
        Ok(Arc::new(
            texts.as_string_view().iter().map(|text| Some(text?.chars().count() as i64)).collect::<Int64Array>(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{BinaryArray, StringArray};
    use arrow::datatypes::Int64Type;

    use super::*;
    use crate::ops::testing::{evaluate, failure, input, plain};

    #[test]
    fn text_counts_characters_and_binary_values_bytes() {
        let lengths = |column| {
            evaluate(&length(input()), &column).unwrap().1.as_primitive::<Int64Type>().iter().collect::<Vec<_>>()
        };
        assert_eq!(lengths(plain(StringArray::from(vec![Some("naïve"), None]))), [Some(5), None]);
        assert_eq!(lengths(plain(BinaryArray::from_iter_values(["naïve"]))), [Some(6)]);
        assert!(failure(&length(input()), &plain(Int64Array::from(vec![1]))).contains("not Int64"));
    }
}
