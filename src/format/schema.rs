//! One schema for tables that differ: columns and struct fields match by name at every depth.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, make_array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};

use super::{chat_fields, json_text};
use crate::base::error::{Error, Result};
use crate::ops::json::{is_json, keeps_null};
use crate::ops::tensor::{self, Stated};

/// In the metadata of a column of classes: their names, as a JSON array.
pub(crate) const LABEL_NAMES: &str = "arrowfeed.label_names";
/// Marks a column that says where files lie, which is no part of what the data is.
pub(crate) const LOCATION: &str = "arrowfeed.location";

pub(crate) fn check_names(schema: &Schema) -> Result<()> {
    let mut seen = HashSet::new();
    match schema.fields().iter().find(|field| !seen.insert(field.name())) {
        Some(twice) => Err(Error::invalid("duplicate column names cannot be read; rename one").in_column(twice.name())),
        None => Ok(()),
    }
}

pub(crate) fn check_label_names(one: &FieldRef, other: &FieldRef) -> Result<()> {
    match one.metadata().get(LABEL_NAMES).zip(other.metadata().get(LABEL_NAMES)) {
        Some((own, theirs)) if own != theirs => {
            Err(Error::invalid("the classes have other names here than before; encode both with the same names")
                .in_column(one.name()))
        }
        _ => Ok(()),
    }
}

/// The schema that holds the rows of both. `later` is blamed for a conflict.
pub(crate) fn merge(earlier: &Schema, later: &Schema) -> Result<Schema> {
    Ok(Schema::new_with_metadata(merge_fields(earlier.fields(), later.fields(), "")?, earlier.metadata().clone()))
}

fn merge_fields(earlier: &Fields, later: &Fields, parent: &str) -> Result<Fields> {
    let optional = |field: &FieldRef| Arc::new(Field::clone(field).with_nullable(true));
    let known = earlier.iter().map(|field| match later.find(field.name()) {
        Some((_, other)) => merge_field(field, other, &format!("{parent}{}", field.name())),
        None => Ok(optional(field)),
    });
    known.chain(later.iter().filter(|field| earlier.find(field.name()).is_none()).map(optional).map(Ok)).collect()
}

/// The merged column keeps the shape that the earlier one states.
fn check_tensors(earlier: &Field, later: &Field) -> Result<()> {
    let shape = |field| Some((Stated::of(field).ok()??.shape, tensor::is_bfloat16(field)));
    if shape(earlier).zip(shape(later)).is_none_or(|(own, other)| own == other) {
        return Ok(());
    }
    let (own, other) = (super::column_type_name(earlier), super::column_type_name(later));
    Err(Error::invalid(format!(
        "the tensors are {other} here but {own} before; give them one shape, or decode after combining"
    )))
}

/// The merged column keeps the rate that the earlier one states.
fn check_sounds(earlier: &Field, later: &Field) -> Result<()> {
    match earlier.metadata().get(tensor::AUDIO_NOTE).zip(later.metadata().get(tensor::AUDIO_NOTE)) {
        Some((own, other)) if own != other => Err(Error::invalid(format!(
            "the sounds are {other} here but {own} before; give them one rate and the same steps, or decode after combining"
        ))),
        _ => Ok(()),
    }
}

fn merge_field(earlier: &FieldRef, later: &FieldRef, path: &str) -> Result<FieldRef> {
    use DataType::*;
    check_label_names(earlier, later)?;
    check_sounds(earlier, later).map_err(|error| error.in_column(path))?;
    check_tensors(earlier, later).map_err(|error| error.in_column(path))?;
    if is_json(earlier) != is_json(later) && ![earlier, later].iter().any(|field| field.data_type().is_null()) {
        let message = "this is JSON text in one part and not in another; write both with write_jsonl, and open the files in one call";
        return Err(Error::invalid(message).in_column(path));
    }
    let merge_items = |a, b| {
        let [a, b] = chat_fields::reconciled(a, b);
        merge_field(&a, &b, path)
    };
    let merged = match (earlier.data_type(), later.data_type()) {
        // Each table may use up a narrow key for values of its own.
        (Dictionary(a, values), Dictionary(b, other))
            if values == other && a.primitive_width().max(b.primitive_width()) < Some(4) =>
        {
            Dictionary(Box::new(Int32), values.clone())
        }
        (Dictionary(a, values), Dictionary(b, other)) if values == other => {
            Dictionary(Box::new(widen(a, b).unwrap_or(Int64)), values.clone())
        }
        (a, b) if a == b => a.clone(),
        (Null, _) => return Ok(Arc::new(Field::clone(later).with_name(earlier.name()).with_nullable(true))),
        (known, Null) => known.clone(),
        (Struct(a), Struct(b)) => Struct(merge_fields(a, b, &format!("{path}."))?),
        (FixedSizeList(a, size), FixedSizeList(b, other)) if size == other => FixedSizeList(merge_items(a, b)?, *size),
        (List(a) | FixedSizeList(a, _), List(b) | FixedSizeList(b, _)) => List(merge_items(a, b)?),
        (List(a) | LargeList(a) | FixedSizeList(a, _), List(b) | LargeList(b) | FixedSizeList(b, _)) => {
            LargeList(merge_items(a, b)?)
        }
        (a, b) => widen(a, b).ok_or_else(|| {
            let message = format!("the type is {b} here but {a} before; open these apart, cast one, and concat them");
            Error::invalid(message).in_column(path)
        })?,
    };
    let nullable = earlier.is_nullable() || later.is_nullable() || later.data_type() == &Null;
    Ok(Arc::new(Field::clone(earlier).with_data_type(merged).with_nullable(nullable)))
}

/// A type that holds every value of both exactly.
pub(super) fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let wider = || if a.primitive_width() >= b.primitive_width() { a.clone() } else { b.clone() };
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => widen(values, other),
        (Utf8 | LargeUtf8 | Utf8View, Utf8 | LargeUtf8 | Utf8View) => Some(LargeUtf8),
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => Some(LargeBinary),
        (Timestamp(unit, zone), Timestamp(other, other_zone)) if zone == other_zone => {
            Some(Timestamp(*unit.max(other), zone.clone()))
        }
        (Map(..), Map(..)) if a.equals_datatype(b) => Some(a.clone()),
        _ if a.is_floating() && b.is_floating() => Some(wider()),
        _ if a.is_integer() && b.is_integer() && a.is_signed_integer() == b.is_signed_integer() => Some(wider()),
        _ if a.is_integer() && b.is_integer() && a != &UInt64 && b != &UInt64 => Some(Int64),
        _ => None,
    }
}

/// Gives `array` the type that [`merge`] chose for it.
pub(crate) fn conform(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    Ok(match (array.data_type(), target) {
        (own, _) if own == target => Arc::clone(array),
        _ if array.logical_null_count() == array.len() => new_null_array(target, array.len()),
        (Struct(_), Struct(fields)) => {
            let own = array.as_struct();
            let columns = fields.iter().map(|field| match own.fields().find(field.name()) {
                Some((place, member)) => {
                    let spells_null = keeps_null(member, own.fields()) && !keeps_null(field, fields);
                    conform_child(member, own.column(place), field, spells_null)
                }
                None => Ok(new_null_array(field.data_type(), own.len())),
            });
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, own.nulls().cloned(), own.len())?)
        }
        (List(own) | LargeList(own) | FixedSizeList(own, _), List(item) | LargeList(item) | FixedSizeList(item, _)) => {
            let data = array.to_data();
            let items = conform_child(own, &make_array(data.child_data()[0].clone()), item, false)?;
            let with_items = match array.data_type() {
                List(_) => List(Arc::clone(item)),
                FixedSizeList(_, size) => FixedSizeList(Arc::clone(item), *size),
                _ => LargeList(Arc::clone(item)),
            };
            let rebuilt = data.into_builder().data_type(with_items).child_data(vec![items.to_data()]).build()?;
            cast_exactly(&make_array(rebuilt), target)?
        }
        _ => cast_exactly(array, target)?,
    })
}

/// With `spells_null`, the nulls of `array` mean JSON's own, which those of `target` do not.
fn conform_child(own: &FieldRef, array: &ArrayRef, target: &Field, spells_null: bool) -> Result<ArrayRef> {
    match is_json(target) && (spells_null || !is_json(own)) {
        true => conform(&json_text::chat_texts(own, array, spells_null)?, target.data_type()),
        false => conform(array, target.data_type()),
    }
}

pub(crate) fn conform_or_null(array: Option<&ArrayRef>, field: &Field, len: usize) -> Result<ArrayRef> {
    array.map_or_else(|| Ok(new_null_array(field.data_type(), len)), |array| conform(array, field.data_type()))
}

/// A cast that fails where a value does not fit, instead of giving a null.
pub(crate) fn cast_exactly(array: &dyn Array, target: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, target, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Whether a tensor can hold such values.
pub(crate) fn is_number(data_type: &DataType) -> bool {
    data_type.is_integer() || data_type.is_floating() || *data_type == DataType::Boolean
}

/// The types directly inside `data_type`, in the order of Arrow's child arrays.
pub(crate) fn children(data_type: &DataType) -> Vec<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) | Map(item, _) => {
            vec![item]
        }
        Struct(fields) => fields.iter().collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        _ => Vec::new(),
    }
}

/// Whether `test` holds for `data_type` or any type inside it.
pub(crate) fn contains(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    test(data_type) || children(data_type).iter().any(|child| contains(child.data_type(), test))
}
