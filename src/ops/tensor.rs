//! Columns of tensors, as Arrow's two extension types for them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, FixedSizeListArray, Int32Array, ListArray, StructArray, make_array,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Int32Type};
use serde::Deserialize;
use serde_json::json;

use crate::base::error::{Error, Result};

const FIXED: &str = "arrow.fixed_shape_tensor";
const VARIABLE: &str = "arrow.variable_shape_tensor";
/// Arrow has no bfloat16, so such values are `uint16` in a field with this key.
pub(crate) const DTYPE: &str = "arrowfeed.dtype";
pub(crate) const BFLOAT16: &str = "bfloat16";
/// The key of a field's metadata that says what is known of its audio.
pub(crate) const AUDIO_NOTE: &str = "arrowfeed.audio";

fn item(data_type: DataType) -> FieldRef {
    Arc::new(Field::new_list_field(data_type, true))
}

/// A column of tensors, of fixed shape if all of `shape` is known. `axes` is empty, or has a letter for each side.
pub(crate) fn field(name: &str, values: DataType, shape: &[Option<usize>], axes: &str) -> Result<Field> {
    let (data_type, extension, mut stated) = match shape.iter().copied().collect::<Option<Vec<_>>>() {
        Some(shape) => {
            let size = shape.iter().try_fold(1_i32, |size, &side| size.checked_mul(side.try_into().ok()?));
            let size = size.ok_or_else(|| Error::invalid(format!("a tensor of the shape {shape:?} is too large")))?;
            (DataType::FixedSizeList(item(values), size), FIXED, json!({"shape": shape}))
        }
        None => {
            let parts = vec![
                Field::new("data", DataType::List(item(values)), true),
                Field::new("shape", DataType::FixedSizeList(item(DataType::Int32), shape.len() as i32), true),
            ];
            (DataType::Struct(parts.into()), VARIABLE, json!({"uniform_shape": shape}))
        }
    };
    if !axes.is_empty() {
        stated["dim_names"] = axes.chars().map(String::from).collect();
    }
    let mut field = Field::new(name, data_type, true);
    field.metadata_mut().insert("ARROW:extension:name", extension);
    field.metadata_mut().insert("ARROW:extension:metadata", stated.to_string());
    Ok(field)
}

/// A column with this many numbers for each row, from which the GPU does an operator's work.
pub(crate) fn table_field(numbers: usize) -> Result<Field> {
    field("table", DataType::Float64, &[Some(numbers)], "N")
}

/// The column for a type that [`field`] made, or a list. `shapes` has the dimensions of one row after another.
pub(crate) fn array(
    data_type: &DataType,
    values: Buffer,
    rows: usize,
    shapes: impl Iterator<Item = usize>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let typed = |item: &Field| {
        let len = values.len() / item.data_type().primitive_width().unwrap_or(1);
        ArrayData::builder(item.data_type().clone()).len(len).add_buffer(values).build().map(make_array)
    };
    match data_type {
        DataType::FixedSizeList(item, size) => {
            Ok(Arc::new(FixedSizeListArray::try_new_with_length(Arc::clone(item), *size, typed(item)?, nulls, rows)?))
        }
        DataType::List(item) => {
            let values = typed(item)?;
            i32::try_from(values.len()).map_err(|_| Error::too_large())?;
            Ok(Arc::new(ListArray::try_new(Arc::clone(item), OffsetBuffer::from_lengths(shapes), values, nulls)?))
        }
        DataType::Struct(parts)
            if let (DataType::List(item), DataType::FixedSizeList(side, rank)) =
                (parts[0].data_type(), parts[1].data_type()) =>
        {
            let (values, sides) = (typed(item)?, shapes.collect::<Vec<_>>());
            i32::try_from(values.len()).map_err(|_| Error::too_large())?;
            let offsets = OffsetBuffer::from_lengths(sides.chunks(*rank as usize).map(|shape| shape.iter().product()));
            let sides = Arc::new(Int32Array::from_iter_values(sides.iter().map(|&side| side as i32)));
            let columns: Vec<ArrayRef> = vec![
                Arc::new(ListArray::try_new(Arc::clone(item), offsets, values, None)?),
                Arc::new(FixedSizeListArray::try_new(Arc::clone(side), *rank, sides, None)?),
            ];
            Ok(Arc::new(StructArray::try_new(parts.clone(), columns, nulls)?))
        }
        _ => Err(Error::internal("not the type of a tensor")),
    }
}

/// What is known of a column's tensors before they are read.
pub(crate) struct Stated {
    pub(crate) values: DataType,
    pub(crate) shape: Vec<Option<usize>>,
    /// The names of the dimensions, joined.
    pub(crate) axes: String,
}

pub(crate) fn item_of(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

pub(crate) fn is_tensor(field: &Field) -> bool {
    matches!(field.extension_type_name(), Some(FIXED | VARIABLE))
}

/// The members of a struct, or none if the field is a tensor or no struct.
pub(crate) fn members(field: &Field) -> &[FieldRef] {
    match field.data_type() {
        DataType::Struct(members) if !is_tensor(field) => members,
        _ => &[],
    }
}

pub(crate) fn is_variable(field: &Field) -> bool {
    field.extension_type_name() == Some(VARIABLE)
}

/// Whether the field's `uint16` are the bits of bfloat16.
pub fn is_bfloat16(field: &Field) -> bool {
    field.metadata().get(DTYPE).is_some_and(|name| name == BFLOAT16)
}

impl Stated {
    /// `None` unless the field has one of the two extension types.
    pub(crate) fn of(field: &Field) -> Result<Option<Self>> {
        #[derive(Default, Deserialize)]
        struct Notes {
            #[serde(alias = "uniform_shape")]
            shape: Option<Vec<Option<usize>>>,
            dim_names: Option<Vec<String>>,
            permutation: Option<Vec<usize>>,
        }
        if !is_tensor(field) {
            return Ok(None);
        }
        let notes = field.extension_type_metadata().filter(|json| !json.is_empty()).map(serde_json::from_str);
        let notes: Notes = notes.transpose().map_err(Error::data)?.unwrap_or_default();
        if notes.permutation.is_some_and(|order| !order.is_sorted()) {
            return Err(Error::data("this tensor's dimensions are permuted; store it in row-major order"));
        }
        let size = |shape: &Vec<Option<usize>>| shape.iter().try_fold(1_usize, |size, &side| size.checked_mul(side?));
        let found = match field.data_type() {
            DataType::FixedSizeList(item, len) => {
                notes.shape.filter(|shape| size(shape) == Some(*len as usize)).map(|shape| (item, shape))
            }
            DataType::Struct(parts)
                if let [data, sides] = &parts[..]
                    && let DataType::FixedSizeList(side, rank) = sides.data_type()
                    && side.data_type() == &DataType::Int32 =>
            {
                let shape = notes.shape.filter(|shape| shape.len() == *rank as usize);
                item_of(data.data_type()).map(|item| (item, shape.unwrap_or(vec![None; *rank as usize])))
            }
            _ => None,
        };
        let axes = notes.dim_names.unwrap_or_default().concat();
        Ok(found.map(|(item, shape)| Self { values: item.data_type().clone(), shape, axes }))
    }

    /// Like [`of`](Self::of), but lists within lists count as tensors too.
    pub(crate) fn of_any(field: &Field) -> Result<Self> {
        if let Some(stated) = Self::of(field)? {
            return Ok(stated);
        }
        let (mut values, mut shape) = (field.data_type(), Vec::new());
        while let Some(item) = item_of(values) {
            shape.push(if let DataType::FixedSizeList(_, len) = values { Some(*len as usize) } else { None });
            values = item.data_type();
        }
        Ok(Self { values: values.clone(), shape, axes: String::new() })
    }
}

/// The items of a list column, and where each row starts among them, with the end last.
pub(crate) fn unlisted(array: &dyn Array) -> Result<(ArrayRef, Vec<usize>)> {
    let item = item_of(array.data_type()).ok_or_else(|| Error::internal("not a list"))?;
    let lists = cast(array, &DataType::LargeList(Arc::clone(item)))?;
    let lists = lists.as_list::<i64>();
    let starts: Vec<_> = lists.offsets().iter().map(|&start| (start - lists.offsets()[0]) as usize).collect();
    Ok((lists.values().slice(lists.offsets()[0] as usize, starts[lists.len()]), starts))
}

/// The tensors of a column.
pub(crate) struct Tensors {
    pub(crate) values: ArrayRef,
    nulls: Option<NullBuffer>,
    rows: usize,
    rank: usize,
    /// One shape for all rows, or one after another.
    sides: Vec<usize>,
    /// Empty if all rows have one shape.
    starts: Vec<usize>,
}

impl Tensors {
    pub(crate) fn new(field: &Field, array: &ArrayRef) -> Result<Self> {
        let (rows, nulls) = (array.len(), array.logical_nulls());
        let (values, rank, sides, starts) = match (Stated::of(field)?, array.as_fixed_size_list_opt()) {
            (Some(stated), Some(lists)) => (
                Arc::clone(lists.values()),
                stated.shape.len(),
                stated.shape.into_iter().flatten().collect(),
                Vec::new(),
            ),
            (Some(stated), None) => {
                let parts = array.as_struct().columns();
                let (values, starts) = unlisted(&parts[0])?;
                let sides = parts[1].as_fixed_size_list().values().as_primitive::<Int32Type>().values();
                (values, stated.shape.len(), sides.iter().map(|&side| side as usize).collect(), starts)
            }
            (None, _) => nested(array)?,
        };
        let tensors = Self { values, nulls, rows, rank, sides, starts };
        if !tensors.starts.is_empty() || tensors.values.null_count() > 0 {
            (0..rows).try_for_each(|row| tensors.check(row).map_err(|error| error.at_element(row, rows)))?;
        }
        Ok(tensors)
    }

    fn check(&self, row: usize) -> Result<()> {
        let Some((range, shape)) = self.get(row) else { return Ok(()) };
        if shape.iter().try_fold(1_usize, |size, &side| size.checked_mul(side)) != Some(range.len()) {
            return Err(Error::data(format!("this tensor has {} values, but the shape {shape:?}", range.len())));
        }
        match self.values.nulls().is_some_and(|nulls| nulls.slice(range.start, range.len()).null_count() > 0) {
            true => Err(Error::data("this tensor has a null in it; filter such rows out")),
            false => Ok(()),
        }
    }

    /// The tensors in another type, which must hold every value.
    pub(crate) fn cast(self, to: &DataType) -> Result<Self> {
        if self.values.data_type() == to {
            return Ok(self);
        }
        let exactly = CastOptions { safe: false, ..CastOptions::default() };
        Ok(Self { values: cast_with_options(&self.values, to, &exactly).map_err(Error::data)?, ..self })
    }

    /// Where a row lies among the values, and its shape. `None` for a null.
    pub(crate) fn get(&self, row: usize) -> Option<(Range<usize>, &[usize])> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        if self.starts.is_empty() {
            let size: usize = self.sides.iter().product();
            return Some((row * size..(row + 1) * size, &self.sides));
        }
        Some((self.starts[row]..self.starts[row + 1], &self.sides[row * self.rank..][..self.rank]))
    }

    /// The shape of every row, if they have the same.
    pub(crate) fn common_shape(&self) -> Option<&[usize]> {
        let first = self.get((self.rows > 0).then_some(0)?)?.1;
        (1..self.rows).all(|row| self.get(row).is_some_and(|(_, shape)| shape == first)).then_some(first)
    }
}

/// Lists within lists: their values, rank, shapes and starts.
fn nested(array: &ArrayRef) -> Result<(ArrayRef, usize, Vec<usize>, Vec<usize>)> {
    let rows = array.len();
    let mut values = Arc::clone(array);
    let mut levels = Vec::new();
    while item_of(values.data_type()).is_some() {
        let (items, starts) = unlisted(&values)?;
        levels.push((starts, values.logical_nulls()));
        values = items;
    }
    let (mut sides, mut starts) = (Vec::new(), vec![0]);
    for row in 0..rows {
        let mut range = row..row + 1;
        for (level, nulls) in &levels {
            if array.is_valid(row) && nulls.as_ref().is_some_and(|nulls| range.clone().any(|list| nulls.is_null(list)))
            {
                return Err(Error::data("an inner list is null, so they are no array").at_element(row, rows));
            }
            let mut lengths = level[range.start..=range.end].windows(2).map(|pair| pair[1] - pair[0]);
            let side = lengths.next().unwrap_or(0);
            if array.is_valid(row) && lengths.any(|other| other != side) {
                return Err(Error::data("the inner lists differ in length, so they are no array").at_element(row, rows));
            }
            sides.push(side);
            range = level[range.start]..level[range.end];
        }
        starts.push(range.end);
    }
    Ok((values, levels.len(), sides, starts))
}
