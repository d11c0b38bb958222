//! Planning `concat` and `mix`: every input gets the columns of all.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::ident;

use super::{Verb, columns, schema_of, step};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::class_names;
use crate::format::schema::{conform_field, merge};
use crate::ops::{Kernel, call, call_of};

pub(crate) fn combine(verb: Verb, inputs: &[LogicalPlan]) -> Result<LogicalPlan> {
    let first = inputs.first().ok_or_else(|| Error::invalid("concat needs at least one dataset"))?;
    let merged = inputs.iter().try_fold(schema_of(first), |all, input| merge(&all, &schema_of(input)).map(Arc::new))?;
    let conformed = inputs.iter().map(|input| {
        let own = schema_of(input);
        let output = |field: &FieldRef| conformed_to(own.field_with_name(field.name()).ok(), field);
        columns::project(input, merged.fields().iter().map(|field| (Arc::clone(field), output(field))).collect())
    });
    step(verb, conformed.collect::<Result<_>>()?, None)
}

/// The column `own`, or nulls if there is none, in the type and the class numbers of `target`.
pub(super) fn conformed_to(own: Option<&Field>, target: &Field) -> Expr {
    match own {
        Some(own) if own.data_type() == target.data_type() && class_names::are_same(own, target) => ident(own.name()),
        _ => {
            let arguments = own.iter().map(|own| ident(own.name())).collect();
            call(Conform { own: own.cloned(), target: target.clone() }, arguments)
        }
    }
}

/// Whether `expr` stands for a column that one of the inputs lacks.
pub(super) fn is_absent(expr: &Expr) -> bool {
    call_of::<Conform>(expr).is_some_and(|(_, arguments)| arguments.is_empty())
}

/// Unlike a cast, matches struct fields by name. Without an argument it gives nulls.
struct Conform {
    own: Option<Field>,
    target: Field,
}

impl Kernel for Conform {
    fn name(&self) -> &str {
        "conform"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(&self.own).debug(&self.target).finish()
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.target.data_type().clone())
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        match self.own.as_ref().zip(arguments.first()) {
            Some((own, array)) => conform_field(own, array, &self.target),
            None => Ok(new_null_array(self.target.data_type(), rows)),
        }
    }
}
