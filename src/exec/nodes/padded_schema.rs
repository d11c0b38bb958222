//! Which lists `batch` pads and masks, and the columns that it then gives.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};

use super::flatten::{list_of, marked};
use super::pack::is_packed;
use super::padding::{lengths_field, padded_axes, padded_field, tensors_in};
use crate::base::error::{Error, Result};
use crate::exec::batching::{ATTENTION_MASK, Batching, INPUT_IDS, LABELS, PADDED, padding};
use crate::expr::index_of;
use crate::ops::tensor::{AUDIO_NOTE, is_bfloat16, is_variable, item_of};
use crate::ops::text::IGNORED;

/// Whether `labels` has a class for each token, rather than targets for the row or a class for each box.
fn has_token_labels(schema: &Schema, batching: &Batching) -> bool {
    let type_of = |name: &str| schema.field_with_name(name).ok().map(|field| field.data_type());
    let fixed_size =
        |list_type: &DataType| if let DataType::FixedSizeList(_, len) = list_type { Some(*len) } else { None };
    let Some(labels) =
        type_of(LABELS).filter(|list_type| item_of(list_type).is_some_and(|item| item.data_type().is_integer()))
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

impl Batching {
    /// Has labels of tokens padded with the value that a loss ignores, unless they have their own.
    pub(crate) fn pad_token_labels(&mut self, schema: &Schema) {
        if has_token_labels(schema, self) && self.pad_value(LABELS).is_none() {
            self.pad.push((LABELS.into(), IGNORED as f64));
        }
    }

    /// The columns of a batch of such rows. It settles the masks and lengths that were left to their defaults.
    pub(crate) fn padded_schema(&mut self, schema: &Schema) -> Result<Schema> {
        // With a mask of ones, a model would attend across packed documents.
        if self.masks.is_none()
            && self.pad_value(INPUT_IDS).is_some()
            && (!is_packed(schema) || schema.index_of(ATTENTION_MASK).is_ok())
        {
            self.masks = Some(vec![(ATTENTION_MASK.into(), INPUT_IDS.into())]);
        }
        // A mask that is stored already knows more than the lengths do, so it is padded, and not made again.
        let masks = self.masks.take().unwrap_or_default();
        let (stored, new): (Vec<_>, Vec<_>) = masks.into_iter().partition(|(mask, _)| schema.index_of(mask).is_ok());
        for (mask, column) in &stored {
            index_of(schema, column)?;
            if self.pad_value(mask).is_none() {
                self.pad.push((mask.clone(), 0.0));
            }
        }
        (self.masks, self.stored_masks) = (Some(new), stored);
        let fixed_width = self.pad_to.and_then(|width| self.rounded(width));
        let padded_list = |name: &str, item: &DataType| {
            let mut list = marked(list_of(name, item), PADDED);
            if let Some(width) = fixed_width {
                list.metadata_mut().insert(PADDED, width.to_string());
            }
            list
        };
        let mut fields = schema.fields().to_vec();
        for (name, value) in &self.pad {
            let index = index_of(schema, name)?;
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
        for (mask, column) in self.masks.iter().flatten() {
            index_of(schema, column)?;
            if self.pad_value(column).is_none() || self.pad_value(mask).is_some() {
                return Err(Error::invalid(format!("a mask is a new column for a padded one; add {column:?} to pad"))
                    .in_column(mask));
            }
            if tensors_in(schema.field_with_name(column)?)?.is_some_and(|stated| padded_axes(&stated).len() > 1) {
                return Err(Error::invalid("a mask is for one padded axis; take lengths instead").in_column(mask));
            }
            fields.push(Arc::new(padded_list(mask, &DataType::Int64)));
        }
        for (new, column) in self.lengths.insert(self.lengths_in(schema)).clone() {
            let measured = schema.field(index_of(schema, &column)?);
            if schema.index_of(&new).is_ok() {
                let message = "padding would replace this column; name the new one in lengths, or leave that empty";
                return Err(Error::invalid(message).in_column(&new));
            }
            if self.pad_value(&column).is_none() || self.pad_value(&new).is_some() || self.masked_by(&new).is_some() {
                return Err(Error::invalid(format!(
                    "lengths are a new column for a padded one; add {column:?} to pad"
                ))
                .in_column(&new));
            }
            fields.push(Arc::new(lengths_field(&new, measured)?));
        }
        Ok(Schema::new_with_metadata(fields, schema.metadata().clone()))
    }
}
