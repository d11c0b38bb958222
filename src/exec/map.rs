//! The node that evaluates expressions.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow_select::dictionary::garbage_collect_any_dictionary;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;

use super::node::{Cost, Node, Staged, Visit, blame};
use crate::base::error::{Error, ErrorKind, Result, catching};
use crate::format::{arrays, schema};
use crate::order::Slot;
use crate::plan::columns::public_name;
use crate::plan::expr;

pub(super) struct Map {
    input: Arc<dyn Node>,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
}

impl Map {
    pub(super) fn new<'a>(
        input: Arc<dyn Node>,
        exprs: impl Iterator<Item = &'a Expr>,
        schema: SchemaRef,
    ) -> Result<Self> {
        let exprs = exprs.map(|expr| expr::compile(expr, input.schema())).collect::<Result<_>>()?;
        Ok(Self { input, exprs, schema })
    }
}

fn evaluate(expr: &dyn PhysicalExpr, batch: &RecordBatch) -> Result<ArrayRef> {
    let attempt = |batch: &RecordBatch| {
        catching(Error::data, || Ok(expr.evaluate(batch)?.into_array(batch.num_rows())?)).map_err(Error::blame_data)
    };
    attempt(batch).or_else(|error| {
        // Kernels work on all of a dictionary, which may hold values of rows that are not here.
        if error.kind() != ErrorKind::Data
            || batch.columns().iter().all(|column| column.as_any_dictionary_opt().is_none())
        {
            return Err(error);
        }
        let pruned = batch.columns().iter().map(|column| match column.as_any_dictionary_opt() {
            Some(dictionary) => garbage_collect_any_dictionary(dictionary),
            None => Ok(Arc::clone(column)),
        });
        attempt(&arrays::batch(batch.schema_ref(), pruned.collect::<Result<_, _>>()?, batch.num_rows())?)
    })
}

/// Finds the first row that fails, for errors that do not say. It costs about one more evaluation.
fn locate(expr: &dyn PhysicalExpr, batch: &RecordBatch, error: Error) -> Error {
    let rows = batch.num_rows();
    if error.element_of(rows).is_some() || !matches!(error.kind(), ErrorKind::Data | ErrorKind::Function) {
        return error;
    }
    let (mut start, mut len) = (0, rows);
    while len > 1 {
        let fails = evaluate(expr, &batch.slice(start, len / 2)).is_err();
        (start, len) = if fails { (start, len / 2) } else { (start + len / 2, len - len / 2) };
    }
    match evaluate(expr, &batch.slice(start, 1)) {
        Err(own) if own.kind() == error.kind() => own.at_element(start, rows),
        _ => error,
    }
}

impl Node for Map {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn len(&self) -> u64 {
        self.input.len()
    }

    fn cost(&self) -> Cost {
        self.input.cost()
    }

    fn fetch(&self, slots: &[Slot], staged: &Staged) -> Result<RecordBatch> {
        let input = self.input.fetch(slots, staged)?;
        if input.schema_ref().fields() != self.input.schema().fields() {
            // Only `batch` widens a column's offsets, and the expressions were compiled for narrow ones.
            return Err(Error::too_large());
        }
        let columns = self.exprs.iter().zip(self.schema.fields()).map(|(expr, field)| {
            let values = evaluate(&**expr, &input).map_err(|error| blame(self, slots, locate(&**expr, &input, error)));
            let values = values.and_then(|values| schema::conform(&values, field.data_type()));
            values.map_err(|error| public_name(field).into_iter().fold(error, Error::in_column))
        });
        arrays::batch(&self.schema, columns.collect::<Result<_>>()?, slots.len())
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        self.input.trace(slots, visit)
    }
}
