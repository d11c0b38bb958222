//! The comparisons with constants that a scan applies itself.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float32Type, Float64Type, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;

use crate::base::error::Result;
use crate::expr::{self, floats};
use crate::format::arrays;

pub(super) struct Conditions {
    /// DataFusion takes three passes to compare floats, as it orders them by their bits.
    floats: Vec<(usize, Operator, f64)>,
    others: Option<Arc<dyn PhysicalExpr>>,
}

fn of_floats(condition: &Expr, schema: &SchemaRef) -> Option<(usize, Operator, f64)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let (Expr::Column(column), Expr::Literal(constant, _)) = (floats::bare(left), &**right) else { return None };
    let index = schema.index_of(&column.name).ok()?;
    let constant = match (schema.field(index).data_type(), constant) {
        (DataType::Float32, ScalarValue::Float32(constant)) => f64::from((*constant)?),
        (DataType::Float64, ScalarValue::Float64(constant)) => (*constant)?,
        _ => return None,
    };
    use Operator::*;
    (!constant.is_nan() && matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq)).then_some((index, *op, constant))
}

/// Without a branch, which half of the rows would mispredict.
fn keep(rows: Option<Vec<u32>>, len: usize, passes: impl Fn(usize) -> bool) -> Vec<u32> {
    let (mut rows, mut count) = (rows.unwrap_or_else(|| (0..len as u32).collect()), 0);
    for at in 0..rows.len() {
        let row = rows[at];
        rows[count] = row;
        count += usize::from(passes(row as usize));
    }
    rows.truncate(count);
    rows
}

/// A NaN is above every number.
fn compare<T: Copy + Into<f64>>(rows: Option<Vec<u32>>, values: &[T], operator: Operator, constant: f64) -> Vec<u32> {
    let (len, value) = (values.len(), |row: usize| values[row].into());
    let is_negated = matches!(operator, Operator::NotEq | Operator::Gt | Operator::GtEq);
    match operator {
        Operator::Lt | Operator::GtEq => keep(rows, len, |row| (value(row) < constant) != is_negated),
        Operator::LtEq | Operator::Gt => keep(rows, len, |row| (value(row) <= constant) != is_negated),
        _ => keep(rows, len, |row| (value(row) == constant) != is_negated),
    }
}

impl Conditions {
    pub(super) fn new(all: &[Expr], schema: &SchemaRef) -> Result<Self> {
        let others = all.iter().filter(|condition| of_floats(condition, schema).is_none()).cloned().reduce(Expr::and);
        let compared = all.iter().filter_map(|condition| of_floats(condition, schema)).collect();
        Ok(Self { floats: compared, others: others.map(|others| expr::compile(&others, schema)).transpose()? })
    }

    /// The rows that pass, unless all do.
    pub(super) fn kept(&self, batch: &RecordBatch) -> Result<Option<Vec<u32>>> {
        let (len, mut rows) = (batch.num_rows(), None);
        if let Some(others) = &self.others {
            let verdicts = arrow::compute::cast(&others.evaluate(batch)?.into_array(len)?, &DataType::Boolean)?;
            rows = Some(arrays::holding(verdicts.as_boolean()).set_indices_u32().collect());
        }
        for &(column, operator, constant) in &self.floats {
            let column = batch.column(column);
            if let Some(known) = column.nulls().filter(|known| known.null_count() > 0) {
                rows = Some(keep(rows, len, |row| known.is_valid(row)));
            }
            rows = Some(match column.as_primitive_opt::<Float32Type>() {
                Some(narrow) => compare(rows, narrow.values(), operator, constant),
                None => compare(rows, column.as_primitive::<Float64Type>().values(), operator, constant),
            });
        }
        Ok(rows.filter(|rows| rows.len() < len))
    }
}
