//! Evaluates functions on one column, for their tests.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::logical_expr::Expr;

use crate::base::error::Result;
use crate::expr::{bind, compile};

/// The column of the test's values.
pub(super) fn x() -> Expr {
    datafusion::prelude::ident("x")
}

pub(super) fn evaluate(expr: Expr, values: impl Array + 'static) -> Result<ArrayRef> {
    let batch = RecordBatch::try_from_iter_with_nullable([("x", Arc::new(values) as ArrayRef, true)])?;
    let (bound, _) = bind(expr, batch.schema_ref())?;
    Ok(compile(&bound, batch.schema_ref())?.evaluate(&batch)?.into_array(batch.num_rows())?)
}

/// Each result as text.
pub(super) fn shown(expr: Expr, values: impl Array + 'static) -> Vec<String> {
    let results = evaluate(expr, values).unwrap();
    let options = FormatOptions::new().with_null("null");
    let formatter = ArrayFormatter::try_new(&results, &options).unwrap();
    (0..results.len()).map(|row| formatter.value(row).to_string()).collect()
}
