//! The columns of a batch as plain tensors, wherever their memory is.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};

use super::batch::{Dense, dense, refuse_nulls, variable_tensors};
use crate::base::error::Result;
use crate::device::DeviceMemory;
use crate::exec::nodes::flatten::WHOLE_BATCH;
use crate::format::arrays::Lists;
use crate::ops::tensor::{is_tensor, item_of};
use crate::plan::rules::device::holds_numbers;

/// Memory that nothing else can see.
#[derive(Clone, Debug)]
pub enum Memory {
    /// On the host, pinned or not.
    Host(Buffer),
    /// On a GPU.
    Device(DeviceMemory),
}

/// Numbers, or booleans as bytes.
#[derive(Clone, Debug)]
pub struct Tensor<M = Memory> {
    /// The type of one value.
    pub data_type: DataType,
    /// The length of each dimension, in row-major order.
    pub shape: Vec<usize>,
    /// The values.
    pub memory: M,
}

/// One column of a batch.
#[derive(Clone, Debug)]
pub enum BatchColumn<M = Memory> {
    /// Rows of one shape.
    Dense(Tensor<M>),
    /// Lists: their items, and the `int64` offset of each row among them.
    Ragged(Tensor<M>, Tensor<M>),
    /// Tensors of unequal shapes, which lie one after another in a buffer of one dimension.
    Tensors(Tensor<M>, Vec<Vec<usize>>),
    /// Tensors of unequal shapes, each in aligned memory of its own.
    List(Vec<Tensor<M>>),
    /// A struct that holds tensors.
    Fields(BatchColumns<M>),
    /// One number for the whole batch.
    Number(i64),
    /// Anything else.
    Other(ArrayRef),
}

/// The columns of a batch.
pub type BatchColumns<M = Memory> = Vec<(FieldRef, BatchColumn<M>)>;

impl<M> Tensor<M> {
    pub(super) fn at<N>(self, memory: impl FnOnce(M) -> Result<N>) -> Result<Tensor<N>> {
        Ok(Tensor { memory: memory(self.memory)?, data_type: self.data_type, shape: self.shape })
    }
}

impl<M> BatchColumn<M> {
    /// Shows `visit` each tensor, with the field that it belongs to.
    pub fn each_tensor<'a>(&'a self, field: &'a Field, visit: &mut dyn FnMut(&'a Field, &'a Tensor<M>)) {
        match self {
            Self::Dense(tensor) | Self::Tensors(tensor, _) => visit(field, tensor),
            Self::Ragged(values, offsets) => [values, offsets].into_iter().for_each(|tensor| visit(field, tensor)),
            Self::List(tensors) => tensors.iter().for_each(|tensor| visit(field, tensor)),
            Self::Fields(columns) => columns.iter().for_each(|(field, column)| column.each_tensor(field, visit)),
            Self::Number(_) | Self::Other(_) => {}
        }
    }

    pub(super) fn map<N>(self, change: &mut dyn FnMut(Tensor<M>) -> Result<Tensor<N>>) -> Result<BatchColumn<N>> {
        Ok(match self {
            Self::Dense(tensor) => BatchColumn::Dense(change(tensor)?),
            Self::Ragged(values, offsets) => BatchColumn::Ragged(change(values)?, change(offsets)?),
            Self::Tensors(values, shapes) => BatchColumn::Tensors(change(values)?, shapes),
            Self::List(tensors) => BatchColumn::List(tensors.into_iter().map(change).collect::<Result<_>>()?),
            Self::Fields(columns) => BatchColumn::Fields(map_all(columns, change)?),
            Self::Number(number) => BatchColumn::Number(number),
            Self::Other(array) => BatchColumn::Other(array),
        })
    }
}

pub(super) fn map_all<M, N>(
    columns: BatchColumns<M>,
    change: &mut dyn FnMut(Tensor<M>) -> Result<Tensor<N>>,
) -> Result<BatchColumns<N>> {
    columns.into_iter().map(|(field, column)| Ok((field, column.map(change)?))).collect()
}

/// The tensors share the array's buffers. If they are `to_move`, all numbers that can be are tensors, each by itself.
pub(super) fn into_column(field: &Field, array: &ArrayRef, to_move: bool) -> Result<BatchColumn<Buffer>> {
    if field.metadata().contains_key(WHOLE_BATCH) {
        match (item_of(field.data_type()), array.as_primitive_opt::<Int64Type>()) {
            (Some(item), _) => return into_column(item, &Lists::new(array)?.items_of(1), to_move),
            (_, Some(number)) => return Ok(BatchColumn::Number(number.value(0))),
            _ => {}
        }
    }
    if let Some(dense) = dense(field, array)? {
        return Ok(BatchColumn::Dense(tensor(dense)));
    }
    if let Some(tensors) = variable_tensors(field, array)? {
        let rows = (0..array.len()).filter_map(|row| tensors.get(row)).map(|(range, shape)| (range, shape.to_vec()));
        if to_move {
            let each_row =
                rows.map(|(range, shape)| Dense { values: tensors.values.slice(range.start, range.len()), shape });
            return Ok(BatchColumn::List(each_row.map(tensor).collect()));
        }
        let all = Dense { shape: vec![tensors.values.len()], values: tensors.values.clone() };
        return Ok(BatchColumn::Tensors(tensor(all), rows.map(|(_, shape)| shape).collect()));
    }
    let moves = to_move && holds_numbers(array.data_type());
    if let Some(parts) =
        array.as_struct_opt().filter(|parts| moves || parts.fields().iter().any(|part| is_tensor(part)))
    {
        refuse_nulls(parts, parts.len())?;
        let part = |(field, array): (&FieldRef, &ArrayRef)| Ok((field.clone(), into_column(field, array, to_move)?));
        return parts.fields().iter().zip(parts.columns()).map(part).collect::<Result<_>>().map(BatchColumn::Fields);
    }
    if let (DataType::Dictionary(_, values), true) = (array.data_type(), moves) {
        return into_column(
            &field.clone().with_data_type(*values.clone()),
            &arrow::compute::cast(array, values)?,
            true,
        );
    }
    let Some(item) = item_of(field.data_type()) else { return Ok(BatchColumn::Other(array.clone())) };
    let lists = Lists::new(array)?;
    let rows = array.len();
    let offsets: Vec<i64> = (0..=rows).map(|row| (lists.start(row) - lists.start(0)) as i64).collect();
    let items = lists.items_of(rows);
    let dense = dense(item, &items).map_err(|error| match error.element_of(items.len()) {
        Some(item) => error.at_element(offsets.partition_point(|&offset| offset <= item as i64) - 1, rows),
        None => error,
    })?;
    let Some(dense) = dense else { return Ok(BatchColumn::Other(array.clone())) };
    refuse_nulls(array, rows)?;
    Ok(BatchColumn::Ragged(tensor(dense), offsets_tensor(offsets)))
}

pub(super) fn offsets_tensor(offsets: Vec<i64>) -> Tensor<Buffer> {
    Tensor { data_type: DataType::Int64, shape: vec![offsets.len()], memory: offsets.into() }
}

pub(super) fn tensor(Dense { values, shape }: Dense) -> Tensor<Buffer> {
    let memory = match values.as_boolean_opt() {
        Some(flags) => flags.values().iter().map(u8::from).collect::<Vec<_>>().into(),
        None => values.to_data().buffers()[0].clone(),
    };
    Tensor { data_type: values.data_type().clone(), shape, memory }
}
