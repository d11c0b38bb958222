//! Batches as buffers that a host language may keep and write to. The workers prepare them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};

use super::batch::{Dense, dense, refuse_nulls, variable_tensors};
use super::{Batch, Epoch, Loader};
use crate::base::buffers::exclusive;
use crate::base::error::Result;
use crate::format::arrays::Lists;
use crate::ops::tensor::is_tensor;
use crate::plan::flatten::WHOLE_BATCH;
use crate::plan::pack::item_of;

/// Numbers, or booleans as bytes, in memory that nothing else can see.
pub struct Tensor {
    /// The type of one value.
    pub data_type: DataType,
    /// Row-major.
    pub shape: Vec<usize>,
    /// The values.
    pub buffer: Buffer,
}

/// One column of a batch.
pub enum Column {
    /// Rows of one shape.
    Dense(Tensor),
    /// Lists: their items, and the `int64` offset of each row among them.
    Ragged(Tensor, Tensor),
    /// Tensors of unequal shapes, which lie one after another in a buffer of one dimension.
    Tensors(Tensor, Vec<Vec<usize>>),
    /// A struct that holds tensors.
    Fields(Columns),
    /// One number for the whole batch.
    Number(i64),
    /// Anything else.
    Other(ArrayRef),
}

/// The columns of a batch.
pub type Columns = Vec<(FieldRef, Column)>;

/// Like [`Loader::iter`].
pub fn owned_epoch(loader: &Loader) -> Epoch<Columns> {
    loader.begin(into_columns)
}

/// Like [`Loader::batch_at`].
pub fn owned_batch_at(loader: &Loader, step: u64, epoch: u64) -> Result<Columns> {
    loader.one(step, epoch, into_columns)
}

fn into_columns(batch: Batch) -> Result<Columns> {
    let (schema, arrays, _) = batch.arrow().clone().into_parts();
    // A buffer is handed over without a copy only if no array still refers to it.
    drop(batch);
    let column = |(field, array): (&FieldRef, ArrayRef)| {
        Ok((field.clone(), into_column(field, array).map_err(|error| error.in_column(field.name()))?))
    };
    schema.fields().iter().zip(arrays).map(column).collect()
}

fn into_column(field: &Field, array: ArrayRef) -> Result<Column> {
    if field.metadata().contains_key(WHOLE_BATCH) {
        match (item_of(field), array.as_primitive_opt::<Int64Type>()) {
            (Some(item), _) => return into_column(item, Lists::new(&array)?.items_of(1)),
            (_, Some(number)) => return Ok(Column::Number(number.value(0))),
            _ => {}
        }
    }
    if let Some(dense) = dense(field, &array)? {
        drop(array);
        return Ok(Column::Dense(own(dense)));
    }
    if let Some(tensors) = variable_tensors(field, &array)? {
        let shapes = (0..array.len()).filter_map(|row| Some(tensors.get(row)?.1.to_vec())).collect();
        let dense = Dense { shape: vec![tensors.values.len()], values: tensors.values };
        drop(array);
        return Ok(Column::Tensors(own(dense), shapes));
    }
    if let Some(parts) = array.as_struct_opt().filter(|parts| parts.fields().iter().any(|part| is_tensor(part))) {
        refuse_nulls(parts, parts.len())?;
        let (fields, arrays, _) = parts.clone().into_parts();
        drop(array);
        let part = |(field, array): (&FieldRef, ArrayRef)| Ok((field.clone(), into_column(field, array)?));
        return fields.iter().zip(arrays).map(part).collect::<Result<_>>().map(Column::Fields);
    }
    let Some(item) = item_of(field) else { return Ok(Column::Other(array)) };
    let (lists, rows) = (Lists::new(&array)?, array.len());
    let offsets: Vec<i64> = (0..=rows).map(|row| (lists.start(row) - lists.start(0)) as i64).collect();
    let items = lists.items_of(rows);
    let dense = dense(item, &items).map_err(|error| match error.element_of(items.len()) {
        Some(item) => error.at_element(offsets.partition_point(|&offset| offset <= item as i64) - 1, rows),
        None => error,
    })?;
    let Some(dense) = dense else { return Ok(Column::Other(array)) };
    refuse_nulls(&array, rows)?;
    drop((items, array));
    Ok(Column::Ragged(own(dense), Tensor { data_type: DataType::Int64, shape: vec![rows + 1], buffer: offsets.into() }))
}

fn own(Dense { values, shape }: Dense) -> Tensor {
    let buffer = match values.as_boolean_opt() {
        Some(flags) => flags.values().iter().map(u8::from).collect::<Vec<_>>().into(),
        None => values.to_data().buffers()[0].clone(),
    };
    let data_type = values.data_type().clone();
    drop(values);
    Tensor { data_type, shape, buffer: exclusive(buffer) }
}
