//! Planning `batch`: its size, and which lists are padded and masked.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Field, Float64Type, Schema};
use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};

use super::flatten::{list_of, marked};
use super::pack::{INPUT_IDS, LABELS, is_packed};
use super::padding::{lengths_field, padded_axes, padded_field, tensors_in};
use super::{Verb, cast, schema_of, step};
use crate::base::error::{Error, Result};
use crate::expr::index_of;
use crate::format::schema::{cast_exactly, check_names};
use crate::ops::tensor::{AUDIO_NOTE, is_bfloat16, is_variable, item_of};
use crate::ops::text::IGNORED;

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

    /// New columns, each with the padded column whose lengths it holds. By default, sounds and tensors get one, named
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
        width.filter(|width| width.saturating_mul(rows) <= i32::MAX as usize).ok_or_else(Error::too_large)
    }

    fn rounded(&self, width: usize) -> Option<usize> {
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

/// Whether `labels` has a class for each token, rather than targets for the row or a class for each box.
fn has_token_labels(schema: &Schema, batching: &Batching) -> bool {
    let type_of = |name: &str| schema.field_with_name(name).ok().map(|field| field.data_type());
    let fixed_size = |own: &DataType| if let DataType::FixedSizeList(_, len) = own { Some(*len) } else { None };
    let Some(labels) = type_of(LABELS).filter(|own| item_of(own).is_some_and(|item| item.data_type().is_integer()))
    else {
        return false;
    };
    let is_boxes = |field: &Arc<Field>| {
        let is_nested = item_of(field.data_type()).is_some_and(|item| item_of(item.data_type()).is_some());
        field.name().contains("box") && (is_nested || is_variable(field))
    };
    let has_tokens = batching.pad_value(INPUT_IDS).is_some();
    let is_in_step = |(name, _): &(String, f64)| {
        fixed_size(labels).is_none_or(|len| type_of(name).and_then(fixed_size) == Some(len))
    };
    batching.pad.iter().any(is_in_step) && (has_tokens || !schema.fields().iter().any(is_boxes))
}

/// A loss takes no other type. A type that the user has cast them to stays.
fn with_int64_labels(input: &LogicalPlan) -> Result<LogicalPlan> {
    let schema = schema_of(input);
    let own = schema.field(index_of(&schema, LABELS)?).data_type();
    if !cast::innermost(own).is_integer() || cast::innermost(own) == &DataType::Int64 || cast::is_cast(input, LABELS) {
        return Ok(input.clone());
    }
    cast::cast(input, vec![Field::new(LABELS, cast::with_innermost(own, &DataType::Int64), true)])
}

pub(crate) fn batch(input: &LogicalPlan, mut batching: Batching) -> Result<LogicalPlan> {
    if batching.size == 0 || batching.pad_multiple == 0 {
        return Err(Error::invalid("the batch size and pad_multiple must be at least 1"));
    }
    if batching.pad.is_empty() && (batching.pad_to.is_some() || batching.pad_multiple > 1) {
        return Err(Error::invalid("pad_to and pad_multiple need pad, which names the columns and their padding"));
    }
    let (mut schema, mut inputs) = (schema_of(input), vec![input.clone()]);
    if let Some((column, _)) = &batching.by_tokens {
        let field = schema.field(index_of(&schema, column)?);
        if item_of(field.data_type()).is_none() {
            return Err(
                Error::invalid(format!("batch_by_tokens needs lists, not {}", field.data_type())).in_column(column)
            );
        }
        super::rules::refuse_drawn_rows(
            input,
            "batch_by_tokens",
            "fix the rows with limit, combine with concat and repeat, or pack first and use batch",
        )?;
        inputs.push(super::pack::lengths(input, "batch_by_tokens", std::slice::from_ref(column))?);
    }
    if batching.flatten {
        if !batching.pad.is_empty() || batching.masks.iter().chain(&batching.lengths).flatten().next().is_some() {
            return Err(Error::invalid(
                "a flattened batch has no padding; leave out pad, masks and lengths, or flatten",
            ));
        }
        let flat = super::flatten::schema(&schema)?;
        check_names(&flat)?;
        return step(Verb::Batch(batching), inputs, Some(Arc::new(flat)));
    }
    if has_token_labels(&schema, &batching) && batching.pad_value(LABELS).is_none() {
        batching.pad.push((LABELS.into(), IGNORED as f64));
    }
    if batching.pad_value(LABELS) == Some(IGNORED as f64) {
        inputs[0] = with_int64_labels(input)?;
        schema = schema_of(&inputs[0]);
    }
    // With a mask of ones, a model would attend across packed documents.
    if batching.masks.is_none()
        && batching.pad_value(INPUT_IDS).is_some()
        && (!is_packed(&schema) || schema.index_of(ATTENTION_MASK).is_ok())
    {
        batching.masks = Some(vec![(ATTENTION_MASK.into(), INPUT_IDS.into())]);
    }
    // A mask that is stored already knows more than the lengths do, so it is padded, and not made again.
    let masks = batching.masks.take().unwrap_or_default();
    let (stored, new): (Vec<_>, Vec<_>) = masks.into_iter().partition(|(mask, _)| schema.index_of(mask).is_ok());
    for (mask, column) in &stored {
        index_of(&schema, column)?;
        if batching.pad_value(mask).is_none() {
            batching.pad.push((mask.clone(), 0.0));
        }
    }
    (batching.masks, batching.stored_masks) = (Some(new), stored);
    let fixed_width = batching.pad_to.and_then(|width| batching.rounded(width));
    let padded_list = |name: &str, item: &DataType| {
        let mut list = marked(list_of(name, item), PADDED);
        if let Some(width) = fixed_width {
            list.metadata_mut().insert(PADDED, width.to_string());
        }
        list
    };
    let mut fields = schema.fields().to_vec();
    for (name, value) in &batching.pad {
        let index = index_of(&schema, name)?;
        if let Some(stated) = tensors_in(schema.field(index))? {
            if !stated.values.is_numeric() {
                let message = format!("only tensors of numbers are padded, not of {}; cast them", stated.values);
                return Err(Error::invalid(message).in_column(name));
            }
            if is_bfloat16(schema.field(index)) && *value != 0.0 {
                return Err(Error::invalid("bfloat16 can only be padded with 0").in_column(name));
            }
            padding(*value, &stated.values, 1).map_err(|error| error.in_column(name))?;
            fields[index] = Arc::new(padded_field(schema.field(index), &stated)?);
            continue;
        }
        let item = item_of(schema.field(index).data_type()).map(|item| item.data_type());
        let item = item.filter(|item| item.is_numeric() || **item == DataType::Boolean).ok_or_else(|| {
            Error::invalid(format!(
                "only lists of numbers, or tensors, can be padded, not {}",
                schema.field(index).data_type()
            ))
        });
        let item =
            item.and_then(|item| padding(*value, item, 1).map(|_| item)).map_err(|error| error.in_column(name))?;
        let mut list = padded_list(name, item);
        if let Some(note) = schema.field(index).metadata().get(AUDIO_NOTE) {
            list.metadata_mut().insert(AUDIO_NOTE, note);
        }
        fields[index] = Arc::new(list);
    }
    for (mask, column) in batching.masks.iter().flatten() {
        index_of(&schema, column)?;
        if batching.pad_value(column).is_none() || batching.pad_value(mask).is_some() {
            return Err(Error::invalid(format!("a mask is a new column for a padded one; add {column:?} to pad"))
                .in_column(mask));
        }
        if tensors_in(schema.field_with_name(column)?)?.is_some_and(|stated| padded_axes(&stated).len() > 1) {
            return Err(Error::invalid("a mask is for one padded axis; take lengths instead").in_column(mask));
        }
        fields.push(Arc::new(padded_list(mask, &DataType::Int64)));
    }
    for (new, column) in batching.lengths.insert(batching.lengths_in(&schema)).clone() {
        let measured = schema.field(index_of(&schema, &column)?);
        if schema.index_of(&new).is_ok() {
            let message = "padding would replace this column; name the new one in lengths, or leave that empty";
            return Err(Error::invalid(message).in_column(&new));
        }
        if batching.pad_value(&column).is_none()
            || batching.pad_value(&new).is_some()
            || batching.masked_by(&new).is_some()
        {
            return Err(Error::invalid(format!("lengths are a new column for a padded one; add {column:?} to pad"))
                .in_column(&new));
        }
        fields.push(Arc::new(lengths_field(&new, measured)?));
    }
    let schema = Schema::new_with_metadata(fields, schema.metadata().clone());
    check_names(&schema)?;
    step(Verb::Batch(batching), inputs, Some(Arc::new(schema)))
}
