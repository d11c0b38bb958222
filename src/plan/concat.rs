//! Planning `concat` and `mix`: every input gets the columns of all.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::ident;

use super::{Verb, columns, schema_of, step};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::schema::{conform_or_null, merge};
use crate::ops::{Kernel, call, call_of};

pub(crate) fn combine(verb: Verb, inputs: &[LogicalPlan]) -> Result<LogicalPlan> {
    let first = inputs.first().ok_or_else(|| Error::invalid("concat needs at least one dataset"))?;
    let merged = inputs.iter().try_fold(schema_of(first), |all, input| merge(&all, &schema_of(input)).map(Arc::new))?;
    let conformed = inputs.iter().map(|input| {
        let own = schema_of(input);
        let output = |field: &FieldRef| match own.field_with_name(field.name()) {
            Ok(known) if known.data_type() == field.data_type() => ident(field.name()),
            known => call(Conform(Field::clone(field)), known.iter().map(|known| ident(known.name())).collect()),
        };
        columns::project(input, merged.fields().iter().map(|field| (Arc::clone(field), output(field))).collect())
    });
    step(verb, conformed.collect::<Result<_>>()?, None)
}

/// Whether `expr` stands for a column that one of the inputs lacks.
pub(super) fn is_absent(expr: &Expr) -> bool {
    call_of::<Conform>(expr).is_some_and(|(_, arguments)| arguments.is_empty())
}

/// Unlike a cast, matches struct fields by name. Without an argument it gives nulls.
struct Conform(Field);

impl Kernel for Conform {
    fn name(&self) -> &str {
        "conform"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(&self.0).finish()
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.0.data_type().clone())
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        conform_or_null(arguments.first(), &self.0, rows)
    }
}
