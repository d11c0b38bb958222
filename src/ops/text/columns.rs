//! The parameters and the arrays that text operators share.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, StringViewArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use crate::base::error::{Error, Result};
use crate::ops::options::{Kind, Parameter};

pub(super) const COLUMN: Parameter = Parameter::input("column");
pub(super) const TOKENIZER: Parameter = Parameter::new("tokenizer", Kind::Tokenizer);
pub(super) const MAX_LENGTH: Parameter = Parameter::whole("max_length", 1.0, f64::INFINITY).optional();

/// The label that a loss function ignores.
pub(crate) const IGNORED: i64 = -100;

pub(super) fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        other => other.is_string() || other.is_null(),
    }
}

pub(super) fn check_text(operator: &str, inputs: &[FieldRef]) -> Result<()> {
    match inputs.iter().map(|input| input.data_type()).find(|found| !is_text(found)) {
        Some(other) => Err(Error::invalid(format!("{operator} needs text, not {other}; cast the column to a string"))),
        None => Ok(()),
    }
}

/// Any kind of text as one kind, without a copy of it.
pub(super) fn texts(array: &ArrayRef) -> Result<StringViewArray> {
    Ok(arrow::compute::cast(array, &DataType::Utf8View)?.as_string_view().clone())
}

pub(super) fn lists(items: ArrayRef, lengths: &[usize], nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    i32::try_from(items.len()).map_err(|_| Error::too_large())?;
    let item = Field::new_list_field(items.data_type().clone(), true);
    let offsets = OffsetBuffer::from_lengths(lengths.iter().copied());
    Ok(Arc::new(ListArray::try_new(Arc::new(item), offsets, items, nulls)?))
}

/// Rows of `input_ids` and `labels`.
#[derive(Default)]
pub(super) struct Labelled {
    pub(super) ids: Vec<i32>,
    pub(super) labels: Vec<i64>,
    lengths: Vec<usize>,
    done: usize,
}

impl Labelled {
    pub(super) fn fields() -> Fields {
        let list = |name, item| Field::new(name, DataType::new_list(item, true), true);
        vec![list("input_ids", DataType::Int32), list("labels", DataType::Int64)].into()
    }

    /// Ends a row: what was added since the last one.
    pub(super) fn end_row(&mut self) {
        self.lengths.push(self.ids.len() - self.done);
        self.done = self.ids.len();
    }

    pub(super) fn finish(self, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        use arrow::array::{Int32Array, Int64Array, StructArray};
        let items: [ArrayRef; 2] = [Arc::new(Int32Array::from(self.ids)), Arc::new(Int64Array::from(self.labels))];
        let columns =
            items.into_iter().map(|items| lists(items, &self.lengths, nulls.clone())).collect::<Result<_>>()?;
        Ok(Arc::new(StructArray::try_new(Self::fields(), columns, nulls)?))
    }
}
