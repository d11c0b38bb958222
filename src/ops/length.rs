//! The number of items in a list, of bytes in a binary value, or of characters in a text.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;

use super::{Kernel, call};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::spelling::Spelling;

pub(crate) fn applies(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(
        data_type,
        List(_) | LargeList(_) | FixedSizeList(..) | Binary | LargeBinary | BinaryView | FixedSizeBinary(_)
    )
}

pub(crate) fn length(value: Expr) -> Expr {
    call(Length, vec![value])
}

struct Length;

impl Kernel for Length {
    fn name(&self) -> &str {
        "length"
    }

    fn spelling(&self, arguments: &[Expr]) -> Option<Spelling> {
        Some(Spelling::new(self.name(), arguments))
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match &arguments[0] {
            DataType::Dictionary(_, values) if values.is_string() => Ok(DataType::Int64),
            own if applies(own) || own.is_string() || own.is_null() => Ok(DataType::Int64),
            other => Err(Error::invalid(format!("length needs text, bytes or a list, not {other}; cast it"))),
        }
    }

    fn run(&self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        if applies(arguments[0].data_type()) {
            return Ok(cast(&arrow::compute::kernels::length::length(&arguments[0])?, &DataType::Int64)?);
        }
        let texts = cast(&arguments[0], &DataType::Utf8View)?;
        Ok(Arc::new(
            texts.as_string_view().iter().map(|text| Some(text?.chars().count() as i64)).collect::<Int64Array>(),
        ))
    }
}
