//! The options of `batch`, and the names of the columns that language models take.

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type, Schema};
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::format::schema::cast_exactly;
use crate::ops::tensor::{AUDIO_NOTE, is_variable};

pub(crate) const INPUT_IDS: &str = "input_ids";
pub(crate) const POSITION_IDS: &str = "position_ids";
pub(crate) const LABELS: &str = "labels";
pub(crate) const ATTENTION_MASK: &str = "attention_mask";
/// Marks a list column whose rows are equally long within each batch. Its value is their length, if that is fixed.
pub(crate) const PADDED: &str = "arrowfeed.padded";

/// The end of a list at which padding goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Side {
    /// Before the items, as generation needs.
    Left,
    /// After the items.
    #[default]
    Right,
}

/// The options of [`Dataset::batch`](crate::Dataset::batch). A plain size converts to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batching {
    pub(crate) size: usize,
    pub(crate) drop_last: bool,
    #[serde(with = "crate::format::embedded::named_floats")]
    pub(crate) pad: Vec<(String, f64)>,
    pub(crate) pad_to: Option<usize>,
    pub(crate) pad_multiple: usize,
    pub(crate) pad_side: Side,
    pub(crate) masks: Option<Vec<(String, String)>>,
    pub(crate) lengths: Option<Vec<(String, String)>>,
    pub(crate) flatten: bool,
    pub(crate) by_tokens: Option<(String, u64)>,
    /// The masks that are columns of the rows, each with the column that it masks. Planning finds them.
    #[serde(skip)]
    pub(crate) stored_masks: Vec<(String, String)>,
}

impl Batching {
    /// Batches of `size` rows.
    pub fn new(size: usize) -> Self {
        Self {
            size,
            drop_last: false,
            pad: Vec::new(),
            pad_to: None,
            pad_multiple: 1,
            pad_side: Side::Right,
            masks: None,
            lengths: None,
            flatten: false,
            by_tokens: None,
            stored_masks: Vec::new(),
        }
    }

    /// Batches of rows of like length in `column`, each of at most `budget` tokens when padded.
    ///
    /// The batches go by length or, after a shuffle, in a new order in each epoch.
    pub fn by_tokens(column: impl Into<String>, budget: u64) -> Self {
        Self { by_tokens: Some((column.into(), budget)), ..Self::new(budget as usize) }
    }

    /// The most rows in a batch, however short they are.
    pub fn max_size(self, size: usize) -> Self {
        Self { size: size.min(self.size), ..self }
    }

    /// Joins each list column into one row, and adds the borders of the sequences that FlashAttention takes.
    pub fn flatten(self, flatten: bool) -> Self {
        Self { flatten, ..self }
    }

    /// Leaves out a last step that is short.
    pub fn drop_last(self, drop_last: bool) -> Self {
        Self { drop_last, ..self }
    }

    /// Pads the lists of `column` with `value`, and token `labels` with -100. Tensors are padded in time, or else
    /// along each axis that varies.
    pub fn pad(mut self, column: impl Into<String>, value: impl Into<f64>) -> Self {
        self.pad.push((column.into(), value.into()));
        self
    }

    /// Pads to this length instead of the batch's longest. A longer row is an error.
    pub fn pad_to(self, length: usize) -> Self {
        Self { pad_to: Some(length), ..self }
    }

    /// Rounds the padded length up to a multiple of this.
    pub fn pad_multiple(self, pad_multiple: usize) -> Self {
        Self { pad_multiple, ..self }
    }

    /// Where the padding goes.
    pub fn pad_side(self, pad_side: Side) -> Self {
        Self { pad_side, ..self }
    }

    /// New columns, each with the padded column that it masks. The default is `attention_mask` for `input_ids`.
    /// A mask that the rows have already is kept, and padded with 0.
    pub fn masks(self, masks: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        Self { masks: Some(masks.into_iter().map(|(mask, column)| (mask.into(), column.into())).collect()), ..self }
    }

    /// New columns, each with the padded column whose lengths it holds. By default, clips and tensors get one, named
    /// like them with `_lengths` added.
    pub fn lengths(self, lengths: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        Self { lengths: Some(lengths.into_iter().map(|(new, column)| (new.into(), column.into())).collect()), ..self }
    }

    /// Each new column of lengths, with the padded one that it measures.
    pub(crate) fn lengths_in(&self, schema: &Schema) -> Vec<(String, String)> {
        let needs_lengths = |name: &&String| {
            schema
                .field_with_name(name)
                .is_ok_and(|field| is_variable(field) || field.metadata().contains_key(AUDIO_NOTE))
        };
        let usual = self.pad.iter().map(|(name, _)| name).filter(needs_lengths);
        self.lengths.clone().unwrap_or_else(|| usual.map(|name| (format!("{name}_lengths"), name.clone())).collect())
    }

    pub(crate) fn pad_value(&self, column: &str) -> Option<f64> {
        self.pad.iter().rfind(|(name, _)| name == column).map(|&(_, value)| value)
    }

    /// The column that `name` masks, if it is a mask.
    pub(crate) fn masked_by(&self, name: &str) -> Option<&str> {
        self.masks.iter().flatten().find(|(mask, _)| mask == name).map(|(_, column)| column.as_str())
    }

    /// The column whose lengths `name` holds, if it does.
    pub(crate) fn measured_by(&self, name: &str) -> Option<&str> {
        self.lengths.iter().flatten().find(|(new, _)| new == name).map(|(_, column)| column.as_str())
    }

    /// The column of the rows that a column of the batch is made from.
    pub(crate) fn source_of<'a>(&'a self, name: &'a str) -> &'a str {
        self.masked_by(name).or(self.measured_by(name)).unwrap_or(name)
    }

    /// The padded length of a batch whose lists have these lengths.
    pub(crate) fn width(&self, lengths: impl ExactSizeIterator<Item = usize>) -> Result<usize> {
        let rows = lengths.len();
        let (longest, row) = lengths.zip(0..).max().unwrap_or_default();
        if let Some(most) = self.pad_to.filter(|&most| longest > most) {
            let problem = format!("{longest} items are more than pad_to={most}; raise it, or cut with max_length");
            return Err(Error::data(problem).at_element(row, rows));
        }
        let width = self.rounded(self.pad_to.unwrap_or(longest));
        let width =
            width.filter(|width| width.saturating_mul(rows) <= i32::MAX as usize).ok_or_else(Error::too_large)?;
        // A padded column or its mask takes up to 8 bytes an item, and making the padding takes two more rows.
        memory::check(8 * (rows as u64 + 2) * width as u64, "padding this batch", "use smaller batches, or pad less")?;
        Ok(width)
    }

    pub(crate) fn rounded(&self, width: usize) -> Option<usize> {
        width.checked_next_multiple_of(self.pad_multiple)
    }

    pub(crate) fn count(&self, rows: u64) -> u64 {
        if self.drop_last { rows / self.size as u64 } else { rows.div_ceil(self.size as u64) }
    }
}

impl From<usize> for Batching {
    fn from(size: usize) -> Self {
        Self::new(size)
    }
}

/// `len` copies of `value`, which the item type must be able to hold.
pub(crate) fn padding(value: f64, item: &DataType, len: usize) -> Result<ArrayRef> {
    let unfit = |_| Error::invalid(format!("the padding {value} is not a value of {item}; choose another, or cast"));
    let array = cast_exactly(&Float64Array::from_value(value, len.max(1)), item).map_err(unfit)?;
    let back = cast_exactly(&array.slice(0, 1), &DataType::Float64).map_err(unfit)?;
    match item.is_floating() || back.as_primitive::<Float64Type>().value(0) == value {
        true => Ok(array),
        false => Err(unfit(Error::too_large())),
    }
}
