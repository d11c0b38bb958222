//! One schema for tables that differ: columns and struct fields match by name at every depth.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type, Schema, UInt64Type};

use super::json_text;
use crate::base::error::{Error, Result};
use crate::format::arrays::with_items;
use crate::format::{chat_fields, class_names, features};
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

/// The place of the first field of each name. Arrow's own lookups scan, which is quadratic over all of a wide table.
pub(crate) fn places_by_name(fields: &Fields) -> HashMap<&str, usize> {
    fields.iter().enumerate().rev().map(|(place, field)| (field.name().as_str(), place)).collect()
}

/// For each of `wanted`, the place in `fields` of the one with its name.
pub(crate) fn places_in(fields: &Fields, wanted: &Fields) -> Vec<Option<usize>> {
    let places = places_by_name(fields);
    wanted.iter().map(|field| places.get(field.name().as_str()).copied()).collect()
}

/// The schema that holds the rows of both. `later` is blamed for a conflict.
pub(crate) fn merge(earlier: &Schema, later: &Schema) -> Result<Schema> {
    let (fields, mut metadata) =
        (merge_fields(earlier.fields(), later.fields(), "", false)?, earlier.metadata().clone());
    // Written to a file, the earlier description would give datasets the wrong names.
    if metadata.contains_key(features::FEATURES)
        && !earlier.fields().iter().zip(&fields).all(|(before, merged)| class_names::are_same(before, merged))
    {
        metadata.remove(features::FEATURES);
    }
    Ok(Schema::new_with_metadata(fields, metadata))
}

fn merge_fields(earlier: &Fields, later: &Fields, parent: &str, in_chat: bool) -> Result<Fields> {
    let optional = |field: &FieldRef| Arc::new(Field::clone(field).with_nullable(true));
    let known = earlier.iter().zip(places_in(later, earlier)).map(|(field, place)| match place {
        Some(place) => merge_field(field, &later[place], &format!("{parent}{}", field.name()), in_chat),
        None => Ok(optional(field)),
    });
    let new = later.iter().zip(places_in(earlier, later)).filter(|(_, place)| place.is_none());
    known.chain(new.map(|(field, _)| Ok(optional(field)))).collect()
}

/// Arrays of datasets are plain lists beside other lists, or beside arrays of another shape.
fn as_lists_if_unlike(earlier: &FieldRef, later: &FieldRef) -> [FieldRef; 2] {
    [(earlier, later), (later, earlier)].map(|(this, other)| {
        let is_unlike = |stated: Stated| match features::stated_array(other) {
            Some(theirs) => theirs.shape != stated.shape,
            None => !tensor::is_tensor(other) && !other.data_type().is_null(),
        };
        match features::stated_array(this).is_some_and(is_unlike) {
            true => Arc::new(Field::new(this.name(), features::stored_field(this).data_type().clone(), true)),
            false => Arc::clone(this),
        }
    })
}

/// The merged column keeps the shape that the earlier one states.
fn check_tensors(earlier: &Field, later: &Field) -> Result<()> {
    let shape = |field| Some((Stated::of(field).ok()??.shape, tensor::is_bfloat16(field)));
    if shape(earlier).zip(shape(later)).is_none_or(|(before, other)| before == other) {
        return Ok(());
    }
    let (before, other) = (crate::format::column_type_name(earlier), crate::format::column_type_name(later));
    Err(Error::invalid(format!(
        "the tensors are {other} here but {before} before; give them one shape, or decode after combining"
    )))
}

/// The merged column keeps the rate that the earlier one states.
fn check_audio(earlier: &Field, later: &Field) -> Result<()> {
    match earlier.metadata().get(tensor::AUDIO_NOTE).zip(later.metadata().get(tensor::AUDIO_NOTE)) {
        Some((before, other)) if before != other => Err(Error::invalid(format!(
            "the audio is {other} here but {before} before; give it one rate and the same steps, or decode after combining"
        ))),
        _ => Ok(()),
    }
}

/// A chat's integers never become floats, since a template prints 3 and 3.0 differently.
fn merge_field(earlier: &FieldRef, later: &FieldRef, path: &str, in_chat: bool) -> Result<FieldRef> {
    use DataType::*;
    let [earlier, later] = &as_lists_if_unlike(earlier, later);
    let names = class_names::merged(earlier, later).map_err(|error| error.in_column(path))?;
    check_audio(earlier, later).map_err(|error| error.in_column(path))?;
    check_tensors(earlier, later).map_err(|error| error.in_column(path))?;
    if is_json(earlier) != is_json(later) && ![earlier, later].iter().any(|field| field.data_type().is_null()) {
        let message = "this is JSON text in one part and not in another; write both with write_jsonl, and open the files in one call";
        return Err(Error::invalid(message).in_column(path));
    }
    let merge_items = |a: &FieldRef, b: &FieldRef| {
        let in_chat = in_chat || chat_fields::is_chat_item(a) || chat_fields::is_chat_item(b);
        let [a, b] = chat_fields::reconciled(a, b);
        merge_field(&a, &b, path, in_chat)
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
        (Struct(a), Struct(b)) => Struct(merge_fields(a, b, &format!("{path}."), in_chat)?),
        (FixedSizeList(a, size), FixedSizeList(b, other)) if size == other => FixedSizeList(merge_items(a, b)?, *size),
        (List(a) | FixedSizeList(a, _), List(b) | FixedSizeList(b, _)) => List(merge_items(a, b)?),
        (List(a) | LargeList(a) | FixedSizeList(a, _), List(b) | LargeList(b) | FixedSizeList(b, _)) => {
            LargeList(merge_items(a, b)?)
        }
        (a, b) => widen(a, b).or((!in_chat && are_integers_and_floats(a, b)).then_some(Float64)).ok_or_else(|| {
            let message = format!("the type is {b} here but {a} before; open these apart, cast one, and concat them");
            Error::invalid(message).in_column(path)
        })?,
    };
    let nullable = earlier.is_nullable() || later.is_nullable() || later.data_type() == &Null;
    let mut field = Field::clone(earlier).with_data_type(merged).with_nullable(nullable);
    if let Some(names) = names {
        field.metadata_mut().insert(LABEL_NAMES, names);
    }
    Ok(Arc::new(field))
}

fn are_integers_and_floats(a: &DataType, b: &DataType) -> bool {
    match (a, b) {
        (DataType::Dictionary(_, values), other) | (other, DataType::Dictionary(_, values)) => {
            are_integers_and_floats(values, other)
        }
        _ => (a.is_integer() && b.is_floating()) || (a.is_floating() && b.is_integer()),
    }
}

/// A type that holds every value of both exactly.
pub(crate) fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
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
        (current, _) if current == target => Arc::clone(array),
        _ if array.logical_null_count() == array.len() => new_null_array(target, array.len()),
        (Struct(_), Struct(fields)) => {
            let structs = array.as_struct();
            let columns = fields.iter().zip(places_in(structs.fields(), fields)).map(|(field, place)| match place {
                Some(place) => {
                    let member = &structs.fields()[place];
                    let spells_null = keeps_null(member, structs.fields()) && !keeps_null(field, fields);
                    conform_child(member, structs.column(place), field, spells_null)
                }
                None => Ok(new_null_array(field.data_type(), structs.len())),
            });
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                columns,
                structs.nulls().cloned(),
                structs.len(),
            )?)
        }
        (
            List(source) | LargeList(source) | FixedSizeList(source, _),
            List(item) | LargeList(item) | FixedSizeList(item, _),
        ) => cast_exactly(&with_items(array, item, |items| conform_child(source, items, item, false))?, target)?,
        (Dictionary(_, values), Float64) => conform(&cast_exactly(array, values)?, target)?,
        (Int64 | UInt64, Float64) => check_fit_floats(array).and_then(|()| cast_exactly(array, target))?,
        _ => cast_exactly(array, target)?,
    })
}

/// Arrow's cast would round a large integer without a word.
fn check_fit_floats(integers: &ArrayRef) -> Result<()> {
    let is_rounded = |value: &i128| value.unsigned_abs() > 1 << f64::MANTISSA_DIGITS && *value as f64 as i128 != *value;
    let rounded = match integers.as_primitive_opt::<Int64Type>() {
        Some(signed) => signed.iter().flatten().map(i128::from).find(is_rounded),
        None => integers.as_primitive::<UInt64Type>().iter().flatten().map(i128::from).find(is_rounded),
    };
    rounded.map_or(Ok(()), |value| {
        Err(Error::data(format!(
            "the integer {value} is combined with floats, which cannot hold it; open the parts apart, cast the \
             column to one type in each, and concat them"
        )))
    })
}

/// Like [`conform`], but also renumbers classes, and turns the arrays of datasets into tensors or back.
pub(crate) fn conform_field(source: &Field, array: &ArrayRef, target: &Field) -> Result<ArrayRef> {
    let is_list = |data_type: &DataType| matches!(data_type, DataType::List(_) | DataType::LargeList(_));
    let changed = if let Some((names, wanted)) = class_names::listed(source).zip(class_names::listed(target))
        && names != wanted
    {
        class_names::renumbered(array, names, wanted)?
    } else if is_list(array.data_type())
        && let Some(stated) = features::stated_array(target)
    {
        features::lists_to_tensors(array, target.data_type(), &stated.shape)?
    } else if is_list(target.data_type())
        && let Some(stated) = features::stated_array(source)
    {
        features::tensors_to_lists(array, &stated.shape)?
    } else {
        Arc::clone(array)
    };
    conform(&changed, target.data_type())
}

/// With `spells_null`, the nulls of `array` mean JSON's own, which those of `target` do not.
fn conform_child(source: &FieldRef, array: &ArrayRef, target: &Field, spells_null: bool) -> Result<ArrayRef> {
    match is_json(target) && (spells_null || !is_json(source)) {
        true => conform(&json_text::chat_texts(source, array, spells_null)?, target.data_type()),
        false => conform_field(source, array, target),
    }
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

/// `field`, with `change` applied to each field directly inside its lists, structs or maps.
pub(crate) fn with_children(field: &Field, mut change: impl FnMut(&Field) -> Field) -> Field {
    use DataType::*;
    let mut changed = |child: &FieldRef| Arc::new(change(child));
    field.clone().with_data_type(match field.data_type() {
        List(item) => List(changed(item)),
        LargeList(item) => LargeList(changed(item)),
        FixedSizeList(item, size) => FixedSizeList(changed(item), *size),
        Map(entries, is_sorted) => Map(changed(entries), *is_sorted),
        Struct(members) => Struct(members.iter().map(changed).collect()),
        other => other.clone(),
    })
}

/// Whether `test` holds for `data_type` or any type inside it.
pub(crate) fn contains(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    test(data_type) || children(data_type).iter().any(|child| contains(child.data_type(), test))
}
