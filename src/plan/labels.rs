//! Class names as numbers, and the way back.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::ident;
use serde_json::Value;

use super::expr::{index_of, pass_through};
use super::{Operation, columns, schema_of, view};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::schema::{LABEL_NAMES, cast_exactly};
use crate::ops::{Kernel, call};

/// Fails unless the column can hold the names of classes.
pub(crate) fn check(plan: &LogicalPlan, column: &str) -> Result<usize> {
    let (schema, index) = (schema_of(plan), index_of(&schema_of(plan), column)?);
    match schema.field(index).data_type() {
        DataType::Dictionary(_, values) if values.is_string() => Ok(index),
        own if own.is_string() => Ok(index),
        other => {
            Err(Error::invalid(format!("encode_labels needs strings, not {other}; cast it first")).in_column(column))
        }
    }
}

pub(crate) fn encode(plan: &LogicalPlan, column: &str, names: Vec<String>) -> Result<LogicalPlan> {
    let (index, listed) = (check(plan, column)?, Value::from(names.clone()).to_string());
    let mut classes = HashMap::new();
    if let Some((_, twice)) = (0..).zip(&names).find(|&(class, name)| classes.insert(name.clone(), class).is_some()) {
        return Err(Error::invalid(format!("{twice:?} is in names twice; remove one")).in_column(column));
    }
    let (mut outputs, mut field) = (pass_through(&schema_of(plan)), Field::new(column, DataType::Int64, true));
    let identity = Fingerprinter::new("labels").bytes(&listed).finish();
    field.metadata_mut().insert(LABEL_NAMES, listed);
    outputs[index] = (Arc::new(field), call(EncodeLabels { classes, identity }, vec![ident(column)]));
    columns::project(plan, outputs)
}

pub(crate) fn names(plan: &LogicalPlan, column: &str) -> Result<Vec<String>> {
    let schema = schema_of(plan);
    let own = schema
        .field(index_of(&schema, column)?)
        .metadata()
        .get(LABEL_NAMES)
        .and_then(|json| serde_json::from_str(json).ok());
    own.or_else(|| of_hugging_face(plan, column)).ok_or_else(|| {
        Error::invalid("this column has no label names; call encode_labels on it first").in_column(column)
    })
}

/// A `ClassLabel` is described in the metadata of the source's schema.
fn of_hugging_face(plan: &LogicalPlan, column: &str) -> Option<Vec<String>> {
    match view(plan).ok()? {
        Operation::Scan(source) => {
            let mut notes: Value = serde_json::from_str(source.schema().metadata().get("huggingface")?).ok()?;
            serde_json::from_value(
                notes.get_mut("info")?.get_mut("features")?.get_mut(column)?.get_mut("names")?.take(),
            )
            .ok()
        }
        Operation::Project(projection) => match &projection.expr[schema_of(plan).index_of(column).ok()?] {
            Expr::Column(stored) => of_hugging_face(&projection.input, &stored.name),
            _ => None,
        },
        Operation::Step(step) if step.verb.computes_rows() => None,
        Operation::Step(step) => {
            let mut all = step.inputs.iter().map(|input| of_hugging_face(input, column));
            all.next()?.filter(|first| all.all(|other| other.as_ref() == Some(first)))
        }
    }
}

struct EncodeLabels {
    classes: HashMap<String, i64>,
    identity: Fingerprint,
}

impl Kernel for EncodeLabels {
    fn name(&self) -> &str {
        "encode_labels"
    }

    fn fingerprint(&self) -> Fingerprint {
        self.identity
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let class = |(row, name): (usize, Option<&str>)| {
            let unknown =
                |name| Error::data(format!("{name:?} is not among the label names; add it, or filter it out"));
            name.map(|name| self.classes.get(name).copied().ok_or_else(|| unknown(name).at_element(row, rows)))
                .transpose()
        };
        let names = cast_exactly(&arguments[0], &DataType::Utf8View)?;
        Ok(Arc::new(names.as_string_view().iter().enumerate().map(class).collect::<Result<Int64Array>>()?))
    }
}
