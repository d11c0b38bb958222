//! A filter keeps only the rows' addresses, so a function's column is computed again for the rows that are read.
//! A function that answers otherwise the second time would give rows that the filter should have removed.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{Field, FieldRef};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::columns::project;
use super::{Operation, Verb, schema_of, view};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::expr::pass_through;
use crate::ops::{FieldKernel, Function, call};

/// `rows`, whose columns from functions fail where `condition` no longer holds.
pub(super) fn rechecked(rows: LogicalPlan, condition: &Expr) -> Result<LogicalPlan> {
    let read = condition.column_refs();
    let is_at_risk = |name: &str| read.iter().any(|column| column.name == name) && is_from_function(&rows, name);
    if Function::is_called_by(condition) || !read.iter().any(|column| is_at_risk(&column.name)) {
        return Ok(rows);
    }
    let outputs = pass_through(&schema_of(&rows)).into_iter().map(|(field, column)| match is_at_risk(field.name()) {
        true => (field, call(Recheck, vec![column, condition.clone()])),
        false => (field, column),
    });
    project(&rows, outputs.collect())
}

fn is_from_function(plan: &LogicalPlan, name: &str) -> bool {
    match (view(plan), schema_of(plan).index_of(name)) {
        (Ok(Operation::Project(projection)), Ok(index)) => {
            let expr = &projection.expr[index];
            Function::is_called_by(expr)
                || expr.column_refs().iter().any(|column| is_from_function(&projection.input, &column.name))
        }
        (Ok(Operation::Step(step)), _) if !matches!(step.verb, Verb::Cache { .. } | Verb::Pack(_)) => {
            !step.verb.computes_rows() && step.inputs.iter().any(|input| is_from_function(input, name))
        }
        _ => false,
    }
}

struct Recheck;

impl FieldKernel for Recheck {
    fn name(&self) -> &str {
        "recheck"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        Ok(Field::clone(&arguments[0]))
    }

    fn run_on(&self, _: &[FieldRef], arguments: &[ArrayRef], _: &Field, rows: usize) -> Result<ArrayRef> {
        match arguments[1].as_boolean().true_count() == rows {
            true => Ok(arguments[0].clone()),
            false => Err(Error::data(
                "the function gave a row another value than the one that a filter kept it for; \
                 call cache() between the two, so that it runs once",
            )
            .fatal()),
        }
    }
}
