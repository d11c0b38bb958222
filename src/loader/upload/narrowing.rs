//! For JAX, which would wrap numbers of 64 bits around without a word. The host narrows them, as only it can check.

use arrow::buffer::Buffer;
use arrow::datatypes::{ArrowNativeType, DataType, FieldRef};

use crate::base::error::{Error, Result};
use crate::base::notice::warn_once;
use crate::loader::columns::Tensor;
use crate::plan::rules::device::Value;

const X64: &str = "call jax.config.update(\"jax_enable_x64\", True)";

pub(super) fn refuse_wide_casts((field, value): &(FieldRef, Value)) -> Result<()> {
    let is_wide = value.involves(|value| matches!(value, Value::Widened(_, to) if to.primitive_width() == Some(8)));
    let refusal = || Error::invalid(format!("JAX would narrow this again; cast to 32 bits, or {X64}"));
    if is_wide { Err(refusal().in_column(field.name())) } else { Ok(()) }
}

/// The names of the preloaded columns that JAX gets as they are, rather than through a cast.
pub(super) fn given_as_kept(outputs: &[(FieldRef, Value)]) -> Vec<String> {
    let name = |(_, value): &(FieldRef, Value)| match value {
        Value::Kept(field) | Value::Padded { lists: field, value: Some(_), .. } => Some(field.name().clone()),
        _ => None,
    };
    outputs.iter().filter_map(name).collect()
}

pub(super) fn narrowed(tensor: Tensor<Buffer>, column: &str) -> Result<Tensor<Buffer>> {
    fn each<W: ArrowNativeType, N: ArrowNativeType>(wide: &Buffer, narrow: impl Fn(W) -> Option<N>) -> Result<Buffer> {
        let unfit = |value: W| Error::data(format!("{value:?} does not fit the 32 bits that JAX uses; {X64}"));
        let values = wide.typed_data::<W>().iter().map(|&value| narrow(value).ok_or_else(|| unfit(value)));
        values.collect::<Result<Vec<_>>>().map(Buffer::from_vec)
    }
    let (data_type, memory) = match tensor.data_type {
        DataType::Int64 => (DataType::Int32, each(&tensor.memory, |value: i64| i32::try_from(value).ok())?),
        DataType::UInt64 => (DataType::UInt32, each(&tensor.memory, |value: u64| u32::try_from(value).ok())?),
        DataType::Float64 => {
            let narrow = |value: f64| Some(value as f32).filter(|narrow| narrow.is_finite() || !value.is_finite());
            (DataType::Float32, each(&tensor.memory, narrow)?)
        }
        _ => return Ok(tensor),
    };
    warn_once(format!("JAX gets {column:?} in 32 bits, not 64; cast() to 32 bits yourself, or {X64}"));
    Ok(Tensor { data_type, memory, ..tensor })
}
