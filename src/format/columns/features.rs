//! The features of Hugging Face's datasets, as our own metadata and types, which travel with a field.
//!
//! A `ClassLabel` becomes class names, and `Array2D` to `Array5D` become tensors. `Json` is Arrow's type already.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, FixedSizeListArray, Int32Array, ListArray, RecordBatch, StructArray,
    UInt64Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{filter, take};
use arrow::datatypes::{DataType, Field, FieldRef, Int32Type, Schema};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::format::schema::{children, conform_field, is_number, with_children};
use crate::format::{arrays, class_names};
use crate::ops::tensor::{self, Stated, is_bfloat16, unlisted};

/// The key of a schema's metadata under which datasets describes the columns.
pub(crate) const FEATURES: &str = "huggingface";
/// Marks tensors that were read from nested lists. They are written, measured and digested as such again.
const STORED_AS_LISTS: &str = "arrowfeed.stored_as_lists";

/// The schema that a user's table is read with.
pub(crate) fn translated(stored: &Schema) -> Schema {
    let notes: Value =
        stored.metadata().get(FEATURES).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let mut names = HashMap::new();
    for (column, feature) in notes["info"]["features"].as_object().into_iter().flatten() {
        find_names(feature, column, &mut names);
    }
    let names_at = |path: &str, stated: Option<&String>| stated.or(names.get(path)).cloned();
    let fields =
        stored.fields().iter().map(|field| with_tensors(&class_names::with_names(field, field.name(), &names_at)));
    Schema::new_with_metadata(fields.collect::<Vec<_>>(), stored.metadata().clone())
}

/// As lists add nothing to a path, an old `Sequence` of a dict, which is stored as a struct of lists, needs no care.
fn find_names(feature: &Value, path: &str, found: &mut HashMap<String, String>) {
    match (feature["_type"].as_str(), feature) {
        (Some("ClassLabel"), _) => {
            if let Ok(names) = Vec::<String>::deserialize(&feature["names"]) {
                found.insert(path.to_owned(), Value::from(names).to_string());
            }
        }
        (Some(_), _) => find_names(&feature["feature"], path, found),
        (None, Value::Array(items)) => items.iter().for_each(|item| find_names(item, path, found)),
        (None, Value::Object(members)) => {
            members.iter().for_each(|(name, member)| find_names(member, &format!("{path}.{name}"), found));
        }
        _ => {}
    }
}

/// Arrays within lists stay lists, as a batch of them could not be one array anyway.
fn with_tensors(field: &Field) -> Field {
    match field.data_type() {
        DataType::Struct(_) => with_children(field, with_tensors),
        _ => as_tensors(field).unwrap_or_else(|| field.clone()),
    }
}

/// Whether datasets has an array type of this shape.
fn is_array_shape(shape: &[Option<usize>]) -> bool {
    (2..=5).contains(&shape.len()) && shape[1..].iter().all(Option::is_some) && !shape.contains(&Some(0))
}

fn as_tensors(field: &Field) -> Option<Field> {
    field.extension_type_name()?.strip_prefix("datasets.features.")?.strip_suffix("DExtensionType")?;
    let (shape, _): (Vec<Option<usize>>, String) = serde_json::from_str(field.extension_type_metadata()?).ok()?;
    let lists = Stated::of_any(field).ok()?;
    let is_nested = lists.shape == vec![None; shape.len()];
    (is_nested && is_array_shape(&shape) && is_number(&lists.values)).then_some(())?;
    let mut tensors = tensor::field(field.name(), lists.values, &shape, "").ok()?;
    tensors.metadata_mut().insert(STORED_AS_LISTS, "true");
    Some(tensors)
}

/// What is known of the field's tensors, if they were read from nested lists.
pub(crate) fn stated_array(field: &Field) -> Option<Stated> {
    (field.metadata().contains_key(STORED_AS_LISTS) && !is_bfloat16(field)).then_some(())?;
    Stated::of(field).ok()?.filter(|stated| is_array_shape(&stated.shape))
}

fn holds_array(field: &Field) -> bool {
    stated_array(field).is_some() || children(field.data_type()).into_iter().any(|child| holds_array(child))
}

/// `field` with datasets' array types for the tensors that were read from them.
pub(crate) fn stored_field(field: &Field) -> Field {
    let Some(Stated { values, shape, .. }) = stated_array(field) else { return with_children(field, stored_field) };
    let dtype = if values == DataType::Boolean { "bool".to_owned() } else { values.to_string().to_lowercase() };
    let lists = shape.iter().fold(values, |inner, _| DataType::new_list(inner, true));
    let mut stored = Field::new(field.name(), lists, true);
    let extension = format!("datasets.features.features.Array{}DExtensionType", shape.len());
    stored.metadata_mut().insert("ARROW:extension:name", extension);
    stored.metadata_mut().insert("ARROW:extension:metadata", json!([shape, dtype]).to_string());
    stored
}

pub(crate) fn stored_schema(schema: &Schema) -> Schema {
    let fields = schema.fields().iter().map(|field| stored_field(field));
    Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone())
}

/// The rows with their arrays as datasets stores them.
pub(crate) fn as_stored(batch: &RecordBatch) -> Result<RecordBatch> {
    let fields = batch.schema_ref().fields();
    if !fields.iter().any(|field| holds_array(field)) {
        return Ok(batch.clone());
    }
    let schema = Arc::new(stored_schema(batch.schema_ref()));
    let columns = batch.columns().iter().enumerate();
    let columns = columns.map(|(place, column)| conform_field(&fields[place], column, schema.field(place)));
    arrays::batch(&schema, columns.collect::<Result<_>>()?, batch.num_rows())
}

/// A column as it was read, in the form of `target`. `own` is what [`translated`] makes of its stored field.
pub(crate) fn translate(array: &ArrayRef, source: &Field, target: &Field) -> Result<ArrayRef> {
    match source.data_type().is_nested() {
        true => conform_field(source, &conform_field(source, array, source)?, target),
        false => conform_field(source, array, target),
    }
}

fn item(data_type: &DataType) -> FieldRef {
    Arc::new(Field::new_list_field(data_type.clone(), true))
}

fn lists_of(values: ArrayRef, lengths: impl Iterator<Item = usize>) -> Result<ArrayRef> {
    i32::try_from(values.len()).map_err(|_| Error::too_large())?;
    Ok(Arc::new(ListArray::try_new(item(values.data_type()), OffsetBuffer::from_lengths(lengths), values, None)?))
}

/// Applies `change` to the rows that are not null, as those may hide any number of values.
fn with_present_rows(array: &ArrayRef, change: impl FnOnce(&ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else { return change(array) };
    let changed = change(&filter(array, &BooleanArray::new(nulls.inner().clone(), None))?)?;
    let mut places = 0_u64..;
    let places: UInt64Array = nulls.iter().map(|is_valid| if is_valid { places.next() } else { None }).collect();
    Ok(take(&changed, &places, None)?)
}

/// Nested lists as tensors of the type `target`, over the same values.
pub(crate) fn lists_to_tensors(array: &ArrayRef, target: &DataType, shape: &[Option<usize>]) -> Result<ArrayRef> {
    with_present_rows(array, |lists| {
        let (mut values, mut first_sides) = (Arc::clone(lists), Vec::new());
        for (axis, side) in shape.iter().enumerate() {
            let (items, starts) = unlisted(&values)?;
            let lengths = || starts.windows(2).map(|pair| pair[1] - pair[0]);
            if values.null_count() > 0 || side.is_some_and(|side| lengths().any(|length| length != side)) {
                return Err(Error::data(format!(
                    "an array does not have the shape {} that its feature states; write it again, \
                     as a List if shapes vary",
                    json!(shape)
                )));
            }
            if axis == 0 {
                first_sides.extend(lengths());
            }
            values = items;
        }
        let step: usize = shape[1..].iter().flatten().product();
        let DataType::Struct(parts) = target else {
            let size = (step * shape[0].unwrap_or(1)) as i32;
            return Ok(Arc::new(FixedSizeListArray::try_new(item(values.data_type()), size, values, None)?));
        };
        let sides = first_sides.iter().flat_map(|&first| shape.iter().map(move |side| side.unwrap_or(first) as i32));
        let sides = Arc::new(Int32Array::from_iter_values(sides));
        let columns: Vec<ArrayRef> = vec![
            lists_of(values, first_sides.iter().map(|first| first * step))?,
            Arc::new(FixedSizeListArray::try_new(item(&DataType::Int32), shape.len() as i32, sides, None)?),
        ];
        Ok(Arc::new(StructArray::try_new(parts.clone(), columns, None)?))
    })
}

/// The way back from [`lists_to_tensors`].
pub(crate) fn tensors_to_lists(array: &ArrayRef, shape: &[Option<usize>]) -> Result<ArrayRef> {
    with_present_rows(array, |tensors| {
        let (mut values, sides): (ArrayRef, Vec<usize>) = match tensors.as_struct_opt() {
            Some(parts) => {
                let (sides, _) = unlisted(parts.column(1))?;
                let sides = sides.as_primitive::<Int32Type>().values().iter().map(|&side| side as usize).collect();
                (unlisted(parts.column(0))?.0, sides)
            }
            None => (unlisted(tensors)?.0, shape.iter().flatten().copied().collect::<Vec<_>>().repeat(tensors.len())),
        };
        for axis in (0..shape.len()).rev() {
            let lengths = sides
                .chunks(shape.len())
                .flat_map(|row_shape| repeat_n(row_shape[axis], row_shape[..axis].iter().product()));
            values = lists_of(values, lengths)?;
        }
        Ok(values)
    })
}
