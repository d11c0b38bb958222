//! The verbs that change columns, as projections.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::DFSchema;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::prelude::ident;

use super::schema_of;
use crate::base::error::{Error, Result};
use crate::expr::{bind, index_of, pass_through};
use crate::format::schema::check_names;
use crate::ops::{Function, has_kernel};

/// Holds a function's outputs between the projection that calls it and the one that spreads them.
const RESULT: &str = "(result)";

/// A projection's names and types are in its schema, so its expressions carry no aliases.
pub(crate) fn project(input: &LogicalPlan, outputs: Vec<(FieldRef, Expr)>) -> Result<LogicalPlan> {
    let (fields, exprs): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
    let schema = Schema::new(fields);
    check_names(&schema)?;
    let schema = Arc::new(DFSchema::try_from(schema)?);
    let plan = LogicalPlan::Projection(Projection::try_new_with_schema(exprs, Arc::new(input.clone()), schema)?);
    // What the GPU cannot do is refused by the verb that asks for it.
    super::device::split(&plan).map(|_| plan)
}

/// Replaces the column of that name where it stands, or adds it at the end.
fn put(outputs: &mut Vec<(FieldRef, Expr)>, field: Field, expr: Expr) {
    match outputs.iter_mut().find(|(known, _)| known.name() == field.name()) {
        Some(output) => *output = (Arc::new(field), expr),
        None => outputs.push((Arc::new(field), expr)),
    }
}

pub(crate) fn map(input: &LogicalPlan, columns: Vec<(String, Expr)>) -> Result<LogicalPlan> {
    let schema = schema_of(input);
    let mut outputs = pass_through(&schema);
    let mut operators = Vec::new();
    for (name, expr) in columns {
        if has_kernel(&expr, |kernel| kernel.needs_batch()) && super::rules::batching(input).is_none() {
            return Err(Error::invalid("mixup and cutmix mix the images of a batch; call batch first").in_column(&name));
        }
        let expr = super::randomness::place(expr, input, &mut operators)?;
        let read: Vec<_> = expr.column_refs().iter().map(|column| column.name.clone()).collect();
        // A wrong type is the fault of the column that is read, if there is only one.
        let blamed = read.first().filter(|only| read.len() == 1 && schema.index_of(only).is_ok()).unwrap_or(&name);
        let (expr, field) = bind(expr, &schema).map_err(|error| error.in_column(blamed))?;
        put(&mut outputs, Field::clone(&field).with_name(name).with_nullable(true), expr);
    }
    project(input, outputs)
}

pub(crate) fn map_with(input: &LogicalPlan, function: Function) -> Result<LogicalPlan> {
    let (schema, produced) = (schema_of(input), Arc::clone(function.output()));
    check_names(&produced)?;
    let mut outputs = pass_through(&schema);
    let mut with_result = outputs.clone();
    let result = Field::new(RESULT, DataType::Struct(produced.fields().clone()), true);
    with_result.push((Arc::new(result), function.call(&schema)?));
    for field in produced.fields() {
        put(&mut outputs, Field::clone(field), get_field(ident(RESULT), field.name().as_str()));
    }
    project(&project(input, with_result)?, outputs)
}

/// The name by which errors and `explain` call a computed column, if it has one of its own.
pub(crate) fn public_name(field: &Field) -> Option<&str> {
    match field.name().strip_prefix('(').and_then(|name| name.strip_suffix(')')) {
        Some(inner) => inner.split_once(": ").filter(|(nth, _)| nth.parse::<usize>().is_ok()).map(|(_, name)| name),
        None => Some(field.name()),
    }
}

/// The name of a column that helps to make the column `name`, and goes by that name.
pub(super) fn helper_name(nth: usize, name: &str) -> String {
    format!("({nth}: {name})")
}

pub(crate) fn select(input: &LogicalPlan, names: &[String]) -> Result<LogicalPlan> {
    let schema = schema_of(input);
    let output = |name: &String| Ok((Arc::clone(&schema.fields()[index_of(&schema, name)?]), ident(name)));
    project(input, names.iter().map(output).collect::<Result<_>>()?)
}

pub(crate) fn drop(input: &LogicalPlan, names: &[String]) -> Result<LogicalPlan> {
    let schema = schema_of(input);
    names.iter().try_for_each(|name| index_of(&schema, name).map(|_| ()))?;
    project(input, pass_through(&schema).into_iter().filter(|(field, _)| !names.contains(field.name())).collect())
}

pub(crate) fn rename(input: &LogicalPlan, pairs: Vec<(String, String)>) -> Result<LogicalPlan> {
    let schema = schema_of(input);
    let mut outputs = pass_through(&schema);
    for (old, new) in pairs {
        let index = index_of(&schema, &old)?;
        outputs[index].0 = Arc::new(schema.field(index).clone().with_name(new));
    }
    project(input, outputs)
}

pub(crate) fn unnest(input: &LogicalPlan, name: &str, prefix: &str) -> Result<LogicalPlan> {
    let schema = schema_of(input);
    let (index, mut outputs) = (index_of(&schema, name)?, pass_through(&schema));
    let DataType::Struct(fields) = schema.field(index).data_type() else {
        return Err(
            Error::invalid(format!("unnest needs a struct, not {}", schema.field(index).data_type())).in_column(name)
        );
    };
    let spread = fields.iter().map(|field| {
        let renamed = Field::clone(field).with_name(format!("{prefix}{}", field.name())).with_nullable(true);
        (Arc::new(renamed), get_field(ident(name), field.name().as_str()))
    });
    outputs.splice(index..=index, spread);
    project(input, outputs)
}
