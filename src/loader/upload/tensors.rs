//! The columns of an uploaded batch as tensors on the GPU.

use arrow::datatypes::DataType;

use crate::base::error::{Error, Result};
use crate::device::DeviceTensor;
use crate::loader::batch::{Batch, Element, check_type};
use crate::loader::columns::{BatchColumn, Memory, Tensor};

fn on_device<T: Element>(tensor: &Tensor, name: &str) -> Result<DeviceTensor<T>> {
    check_type::<T>(&tensor.data_type, name)?;
    match &tensor.memory {
        Memory::Device(memory) => Ok(DeviceTensor::new(memory.clone(), tensor.shape.clone())),
        Memory::Host(_) => Err(not_uploaded()),
    }
}

fn not_uploaded() -> Error {
    Error::invalid("this batch is on the host; call to_device after batch, or use tensor()")
}

impl Batch {
    /// Like [`tensor`](Self::tensor), after [`to_device`](crate::Dataset::to_device). Booleans are `u8`.
    pub fn device_tensor<T: Element>(&self, name: &str) -> Result<DeviceTensor<T>> {
        match self.placed(name)?.ok_or_else(not_uploaded)? {
            BatchColumn::Dense(tensor) if tensor.data_type == DataType::Boolean => {
                on_device(&Tensor { data_type: DataType::UInt8, ..tensor.clone() }, name)
            }
            BatchColumn::Dense(tensor) => on_device(tensor, name),
            _ => {
                Err(Error::invalid("this is not a tensor; use device_lists() or arrow(), or unnest it").in_column(name))
            }
        }
    }

    /// Unpadded lists on the GPU: their items, and the offset of each row among them, with the end last.
    pub fn device_lists<T: Element>(&self, name: &str) -> Result<(DeviceTensor<T>, DeviceTensor<i64>)> {
        match self.placed(name)?.ok_or_else(not_uploaded)? {
            BatchColumn::Ragged(values, offsets) => Ok((on_device(values, name)?, on_device(offsets, name)?)),
            _ => Err(Error::invalid("these are not unpadded lists of numbers; use device_tensor()").in_column(name)),
        }
    }
}
