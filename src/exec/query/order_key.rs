//! Several sort keys as one binary value that sorts the same way, so that `min` can find a group's first row.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::{Expr, SortExpr, lit};

use crate::base::error::Result;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::expr::floats::canonical;
use crate::ops::{Kernel, call};

pub(super) fn order_key(keys: &[SortExpr]) -> Expr {
    if keys.is_empty() {
        return lit(Vec::<u8>::new());
    }
    let options = keys.iter().map(|key| SortOptions::new(!key.asc, key.nulls_first)).collect();
    call(OrderKey(options), keys.iter().map(|key| key.expr.clone()).collect())
}

struct OrderKey(Vec<SortOptions>);

impl Kernel for OrderKey {
    fn name(&self) -> &str {
        "order_key"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(&self.0).finish()
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Binary)
    }

    fn run(&self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let field =
            |(key, options): (&ArrayRef, &SortOptions)| SortField::new_with_options(key.data_type().clone(), *options);
        let converter = RowConverter::new(arguments.iter().zip(&self.0).map(field).collect())?;
        Ok(Arc::new(
            converter
                .convert_columns(&arguments.iter().map(canonical).collect::<Result<Vec<_>>>()?)?
                .try_into_binary()?,
        ))
    }
}
