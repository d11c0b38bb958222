//! Planning `pack`: its columns, and the cached tokens and lengths under it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::ident;
use serde::{Deserialize, Serialize};

use super::rules::{beneath_order, last_shuffle, refuse_drawn_rows};
use super::{Operation, Verb, columns, schema_of, step, view};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::expr::index_of;
use crate::format::arrays::Lists;
use crate::ops::tensor::item_of;
use crate::ops::{Kernel, call};

pub(crate) const INPUT_IDS: &str = "input_ids";
pub(crate) const POSITION_IDS: &str = "position_ids";
pub(crate) const LABELS: &str = "labels";

/// The options of [`Dataset::pack`](crate::Dataset::pack). A plain length converts to it.
#[derive(Clone, Debug)]
pub struct Packing {
    pub(crate) rows: PackedRows,
    pub(crate) counts: Option<String>,
}

/// What the rows are like, however the documents are counted.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PackedRows {
    pub(crate) length: usize,
    pub(crate) shift: bool,
    pub(crate) fit: Option<Overflow>,
    pub(crate) pad_id: i64,
}

/// What [`Packing::fit`] does with a document that is longer than a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Overflow {
    /// It is an error.
    Error,
    /// Its start is kept. If that has none of its labels, it is an error.
    Truncate,
    /// It is left out.
    Drop,
}

impl Packing {
    /// Rows of `length` tokens, cut from the documents laid end to end.
    pub fn new(length: usize) -> Self {
        Self { rows: PackedRows { length, shift: false, fit: None, pad_id: 0 }, counts: None }
    }

    /// Keeps documents whole, in best-fit bins, and pads. The bins are the same in every epoch.
    pub fn fit(self, overflow: Overflow) -> Self {
        Self { rows: PackedRows { fit: Some(overflow), ..self.rows }, ..self }
    }

    /// The token that [`fit`](Self::fit) pads with. The default is 0.
    pub fn pad_id(self, pad_id: i64) -> Self {
        Self { rows: PackedRows { pad_id, ..self.rows }, ..self }
    }

    /// Makes each label the next token, for models that do not shift the labels themselves.
    pub fn shift(self, shift: bool) -> Self {
        Self { rows: PackedRows { shift, ..self.rows }, ..self }
    }

    /// Names the column that holds each row's number of tokens.
    ///
    /// Only that column is read in advance, and the lists are read or computed as they are needed. A row whose count
    /// is wrong fails when it is read, but one that counts 0 is never read.
    pub fn counts(self, column: impl Into<String>) -> Self {
        Self { counts: Some(column.into()), ..self }
    }
}

impl From<usize> for Packing {
    fn from(length: usize) -> Self {
        Self::new(length)
    }
}

/// The list column that labels are made from, if it holds integers.
pub(crate) fn label_source(lists: &Schema) -> Option<usize> {
    let index = lists.index_of(LABELS).or_else(|_| lists.index_of(INPUT_IDS)).unwrap_or(0);
    item_of(lists.field(index).data_type()).filter(|item| item.data_type().is_integer()).map(|_| index)
}

/// `counts` names a column that holds each row's length, so that the lists need not be read or computed in advance.
pub(crate) fn pack(input: &LogicalPlan, packing: PackedRows, counts: Option<&str>) -> Result<LogicalPlan> {
    let size = i32::try_from(packing.length).ok().filter(|&size| size > 0);
    let size = size.ok_or_else(|| Error::invalid(format!("pack needs a length from 1 to {}", i32::MAX)))?;
    refuse_drawn_rows(input, "pack", "pack first")?;
    let schema = schema_of(input);
    if is_packed(&schema) {
        return Err(Error::invalid(
            "these rows are packed already, and their documents' borders would be lost; pack the documents, or drop position_ids",
        ));
    }
    let lists =
        schema.fields().iter().filter(|field| item_of(field.data_type()).is_some() && field.name() != POSITION_IDS);
    let names: Vec<String> = lists.map(|field| field.name().clone()).collect();
    if names.is_empty() {
        return Err(Error::invalid("pack needs a column of lists; tokenize the text first"));
    }
    let lists = columns::select(input, &names)?;
    super::randomness::refuse_any("pack", &lists)?;
    let tokens = beneath_order(&lists, "pack", &mut |lists| match counts.is_none()
        && names.iter().any(|name| is_computed(lists, name))
    {
        true => step(Verb::Cache { key: None, skips: false }, vec![lists.clone()], None),
        false => Ok(lists.clone()),
    })?;
    let lengths = counts.map_or_else(|| lengths(&tokens, "pack", &names), |counts| stated_lengths(input, counts))?;
    let lists = schema_of(&tokens);
    let packed = |name: &str, item: &DataType| {
        Field::new_fixed_size_list(name, Field::new_list_field(item.clone(), true), size, true)
    };
    let has_labels = label_source(&lists).is_some();
    let kept = lists.fields().iter().filter(|field| !has_labels || field.name() != LABELS);
    let mut fields: Vec<_> =
        kept.filter_map(|field| Some(packed(field.name(), item_of(field.data_type())?.data_type()))).collect();
    fields.push(packed(POSITION_IDS, &DataType::Int64));
    fields.extend(has_labels.then(|| packed(LABELS, &DataType::Int64)));
    if let Some(item) = item_of(lists.field(padded_column(&lists)).data_type()).filter(|_| packing.fit.is_some()) {
        super::batch::padding(packing.pad_id as f64, item.data_type(), 1)?;
    }
    let shuffle = last_shuffle(&tokens).filter(|_| packing.fit.is_some());
    let packed = step(Verb::Pack(packing), vec![tokens, lengths], Some(Arc::new(Schema::new(fields))))?;
    // Bins are made once, so it is they that are shuffled.
    shuffle.map_or(Ok(packed.clone()), |(seed, _)| {
        step(Verb::Shuffle { seed, window: None, after_first: false }, vec![packed], None)
    })
}

pub(super) fn is_packed(schema: &Schema) -> bool {
    schema.field_with_name(POSITION_IDS).is_ok_and(|own| matches!(own.data_type(), DataType::FixedSizeList(..)))
}

/// The list column that is padded with `pad_id`. The others get zeros.
pub(crate) fn padded_column(lists: &Schema) -> usize {
    lists.index_of(INPUT_IDS).unwrap_or(0)
}

/// The length of each row's lists in the columns `names`, from an index.
pub(super) fn lengths(plan: &LogicalPlan, verb: &str, names: &[String]) -> Result<LogicalPlan> {
    indexed(plan, verb, &call(CountItems(names.to_vec()), names.iter().map(ident).collect()))
}

fn stated_lengths(plan: &LogicalPlan, counts: &str) -> Result<LogicalPlan> {
    let own = schema_of(plan).field(index_of(&schema_of(plan), counts)?).data_type().clone();
    if !own.is_integer() {
        return Err(Error::invalid(format!("counts must be whole numbers, not {own}; cast them")).in_column(counts));
    }
    super::randomness::refuse("pack", &ident(counts), plan)?;
    indexed(plan, "pack", &call(StatedCount, vec![ident(counts)]))
}

fn indexed(plan: &LogicalPlan, verb: &str, count: &Expr) -> Result<LogicalPlan> {
    beneath_order(plan, verb, &mut |rows| {
        let field = Arc::new(Field::new("(length)", DataType::UInt32, true));
        step(Verb::Lengths, vec![columns::project(rows, vec![(field, count.clone())])?], None)
    })
}

/// A count that the user has stored.
struct StatedCount;

impl Kernel for StatedCount {
    fn name(&self) -> &str {
        "stated_count"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt32)
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let counts = arrow::compute::cast(&arguments[0], &DataType::UInt32)?;
        match (0..rows).find(|&row| counts.is_null(row)) {
            Some(row) => Err(Error::data("this count is null, negative or too large; correct it, or filter it out")
                .at_element(row, rows)),
            None => Ok(counts),
        }
    }
}

/// Whether reading the column evaluates an expression, rather than only moving stored values.
fn is_computed(plan: &LogicalPlan, name: &str) -> bool {
    match view(plan) {
        Ok(Operation::Project(projection)) => {
            match index_of(&schema_of(plan), name).map(|index| &projection.expr[index]) {
                Ok(Expr::Column(column)) => is_computed(&projection.input, &column.name),
                _ => true,
            }
        }
        Ok(Operation::Step(step))
            if !matches!(step.verb, Verb::Cache { .. } | Verb::Pack(_)) && !step.verb.computes_rows() =>
        {
            step.inputs.iter().any(|input| is_computed(input, name))
        }
        _ => false,
    }
}

/// The length of lists that are packed in step. A null counts as empty.
struct CountItems(Vec<String>);

impl Kernel for CountItems {
    fn name(&self) -> &str {
        "count_items"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt32)
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let lists = arguments.iter().map(|array| Lists::new(array)).collect::<Result<Vec<_>>>()?;
        let count = |row: usize| {
            let length =
                |column: usize| if arguments[column].is_null(row) { 0 } else { lists[column].range(row).len() };
            let problem = match (1..lists.len()).find(|&column| length(column) != length(0)) {
                None => return u32::try_from(length(0)).map_err(|_| Error::too_large()),
                Some(other) => {
                    format!("{:?} has {} items and {:?} has {}", self.0[0], length(0), self.0[other], length(other))
                }
            };
            Err(Error::data(format!(
                "pack needs lists of equal length, but {problem}; mend it, or drop one that is not needed"
            ))
            .at_element(row, rows))
        };
        Ok(Arc::new(UInt32Array::from((0..rows).map(count).collect::<Result<Vec<_>>>()?)))
    }
}
