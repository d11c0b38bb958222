//! The verb `cast`.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::ident;

use super::columns::project;
use super::{Operation, schema_of, view};
use crate::base::error::Result;
use crate::expr::cast::{Cast, cast_field, checked_cast};
pub(super) use crate::expr::cast::{innermost, with_innermost};
use crate::expr::{annotations, index_of, pass_through};
use crate::ops::call_of;

pub(crate) fn cast(input: &LogicalPlan, fields: Vec<Field>) -> Result<LogicalPlan> {
    let schema = schema_of(input);
    let mut outputs = pass_through(&schema);
    for field in fields {
        let index = index_of(&schema, field.name())?;
        let own = schema.field(index);
        let cast = cast_field(own, field.data_type()).map_err(|error| error.in_column(own.name()))?;
        let cast = if field.metadata().is_empty() { cast } else { cast.with_metadata(field.metadata().clone()) };
        let expr = checked_cast(ident(own.name()), cast.data_type().clone());
        outputs[index] = (Arc::new(cast), expr);
    }
    project(input, outputs)
}

/// Whether the user has cast the column to its type.
pub(super) fn is_cast(plan: &LogicalPlan, name: &str) -> bool {
    match (view(plan), schema_of(plan).index_of(name)) {
        (Ok(Operation::Project(projection)), Ok(index)) => match annotations::bare(&projection.expr[index]) {
            Expr::Column(column) => is_cast(&projection.input, &column.name),
            other => matches!(other, Expr::Cast(_)) || call_of::<Cast>(other).is_some(),
        },
        (Ok(Operation::Step(step)), _) => !step.verb.computes_rows() && is_cast(step.input(), name),
        _ => false,
    }
}
