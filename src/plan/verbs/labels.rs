//! `encode_labels`: class names as numbers, and the way back.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::prelude::ident;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::concat::conformed_to;
use super::project::{pass_through, project};
use super::strings;
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::expr::cast::innermost;
use crate::expr::index_of;
use crate::format::class_names;
use crate::format::schema::{LABEL_NAMES, cast_exactly};
use crate::ops::{Kernel, call};
use crate::plan::call::{Arguments, Call};
use crate::plan::{Dataset, Plan};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EncodeLabels {
    column: String,
    names: Vec<String>,
}

impl Dataset {
    /// Like [`encode_labels`](Self::encode_labels), with the names given. Any other fails when its row is read.
    pub fn encode_labels_as(&self, column: &str, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        self.then(EncodeLabels { column: column.to_owned(), names: strings(names) })
    }

    /// The name of each class of an encoded column, or of a Hugging Face `ClassLabel`. Fails for other columns.
    pub fn label_names(&self, column: &str) -> Result<Vec<String>> {
        names(self.plan(), column)
    }
}

impl Call for EncodeLabels {
    const NAME: &str = "encode_labels";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        encode(arguments.input()?, &self.column, &self.names)
    }
}

/// The numbered classes in `schema`: the place of their column, their path, and their names as JSON.
fn numbered(schema: &Schema) -> impl Iterator<Item = (usize, String, &String)> {
    schema.fields().iter().enumerate().flat_map(|(index, column)| {
        let found = class_names::within(column, column.name()).into_iter();
        let integers = found.filter(|(_, field)| innermost(field.data_type()).is_integer());
        integers.filter_map(move |(path, field)| Some((index, path, class_names::listed(field)?)))
    })
}

/// Fails unless the column can hold the names of classes.
pub(crate) fn check(plan: &Plan, column: &str) -> Result<usize> {
    if numbered(&plan.schema()).any(|(_, path, _)| path == column) {
        return Err(
            Error::invalid("these classes have numbers already; pass names= to renumber them").in_column(column)
        );
    }
    let (schema, index) = (plan.schema(), index_of(&plan.schema(), column)?);
    match schema.field(index).data_type() {
        DataType::Dictionary(_, values) if values.is_string() => Ok(index),
        stored_type if stored_type.is_string() => Ok(index),
        other => {
            Err(Error::invalid(format!("encode_labels needs strings, not {other}; cast it first")).in_column(column))
        }
    }
}

/// Numbers strings by `names`, or renumbers classes that have names.
fn encode(plan: &Plan, column: &str, names: &[String]) -> Result<Plan> {
    let (schema, listed) = (plan.schema(), Value::from(names).to_string());
    let mut classes = HashMap::new();
    if let Some((_, twice)) = (0..).zip(names).find(|&(class, name)| classes.insert(name.clone(), class).is_some()) {
        return Err(Error::invalid(format!("{twice:?} is in names twice; remove one")).in_column(column));
    }
    let mut outputs = pass_through(plan);
    if let Some((index, ..)) = numbered(&schema).find(|(_, path, _)| path == column) {
        let stored = schema.field(index);
        let names_at = |path: &str, _: Option<&String>| (path == column).then(|| listed.clone());
        let renumbered = class_names::with_names(stored, stored.name(), &names_at);
        let values = conformed_to(Some(stored), &renumbered);
        outputs[index] = (Arc::new(renumbered), values);
        return project(plan, outputs);
    }
    let (index, mut field) = (check(plan, column)?, Field::new(column, DataType::Int64, true));
    let identity = Fingerprinter::new("labels").bytes(&listed).finish();
    field.metadata_mut().insert(LABEL_NAMES, listed);
    outputs[index] = (Arc::new(field), call(ClassNumbers { classes, identity }, vec![ident(column)]));
    project(plan, outputs)
}

/// `column` may go on to a member of its structs, as in `objects.category`.
fn names(plan: &Plan, column: &str) -> Result<Vec<String>> {
    let schema = plan.schema();
    if let Some((.., listed)) = numbered(&schema).find(|(_, path, _)| path == column) {
        return Ok(class_names::parsed(listed));
    }
    let outermost = column.split('.').next().and_then(|name| schema.index_of(name).ok());
    let index = index_of(&schema, column).or_else(|error| outermost.ok_or(error))?;
    let message = match numbered(&schema).find(|(place, ..)| *place == index) {
        Some((_, path, _)) => format!("the label names belong to another part of this column; ask for {path:?}"),
        None => "this column has no label names; call encode_labels on it first".to_owned(),
    };
    Err(Error::invalid(message).in_column(column))
}

struct ClassNumbers {
    classes: HashMap<String, i64>,
    identity: Fingerprint,
}

impl Kernel for ClassNumbers {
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
