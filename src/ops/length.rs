//! The number of items in a list, or of bytes in a binary value.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;

use super::{Kernel, call};
use crate::base::error::Result;
use crate::cache::{Fingerprint, Fingerprinter};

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

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn run(&self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        Ok(arrow::compute::cast(&arrow::compute::kernels::length::length(&arguments[0])?, &DataType::Int64)?)
    }
}
