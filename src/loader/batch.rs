//! A batch, and its columns as tensors.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{ArrowNativeType, DataType, Field};

use super::columns::{BatchColumn, BatchColumns, Memory, Tensor};
use crate::base::error::{Error, Result};
use crate::exec::batching::PADDED;
use crate::exec::nodes::flatten::WHOLE_BATCH;
use crate::expr::index_of;
use crate::format::arrays::Lists;
use crate::ops::tensor::{self, Stated, Tensors};

mod sealed {
    pub trait Sealed {}
}

/// A number type that a tensor can hold. Other crates cannot add to them.
pub trait Element: ArrowNativeType + sealed::Sealed {
    /// The Arrow type of such numbers.
    const DATA_TYPE: DataType;
}

macro_rules! elements {
    ($($native:ty => $arrow:ident),*) => {
        $(impl sealed::Sealed for $native {})*
        $(impl Element for $native { const DATA_TYPE: DataType = DataType::$arrow; })*
    };
}
elements!(i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64, u8 => UInt8, u16 => UInt16, u32 => UInt32, u64 => UInt64);
elements!(half::f16 => Float16, f32 => Float32, f64 => Float64);

/// The rows of one step.
#[derive(Clone, Debug)]
pub struct Batch {
    pub(super) arrow: RecordBatch,
    /// All columns, if their numbers were put in pinned memory or on a GPU.
    pub(super) placed: Option<BatchColumns>,
}

pub(super) fn check_type<T: Element>(found: &DataType, name: &str) -> Result<()> {
    let wrong = || Error::invalid(format!("the values are {found}, not {}; ask for that, or cast", T::DATA_TYPE));
    if *found == T::DATA_TYPE { Ok(()) } else { Err(wrong().in_column(name)) }
}

impl Batch {
    pub(crate) fn on_host(arrow: RecordBatch) -> Self {
        Self { arrow, placed: None }
    }

    /// The batch as Arrow arrays. After `to_device`, it has only the columns that stay on the host, such as strings.
    pub fn arrow(&self) -> &RecordBatch {
        &self.arrow
    }

    pub(super) fn placed(&self, name: &str) -> Result<Option<&BatchColumn>> {
        let Some(columns) = &self.placed else { return Ok(None) };
        let found = columns.iter().find(|(field, _)| field.name() == name).map(|(_, column)| Some(column));
        found.ok_or_else(|| Error::no_column(name, columns.iter().map(|(field, _)| field.name())))
    }

    /// A column's values in row-major order, and its shape, which starts with the number of rows.
    ///
    /// Fails if the column does not hold `T`, has a null, or is a list that was neither packed nor padded.
    pub fn tensor<T: Element>(&self, name: &str) -> Result<(&[T], Vec<usize>)> {
        let refuse = |problem: String| Err(Error::invalid(problem).in_column(name));
        match self.placed(name)? {
            Some(BatchColumn::Dense(Tensor { data_type, shape, memory: Memory::Host(pinned) })) => {
                return check_type::<T>(data_type, name).map(|()| (pinned.typed_data(), shape.clone()));
            }
            Some(_) if self.arrow.column_by_name(name).is_none() => {
                return refuse("this is on the GPU; use device_tensor()".to_owned());
            }
            _ => {}
        }
        let index = index_of(self.arrow.schema_ref(), name)?;
        let field = self.arrow.schema_ref().field(index);
        let column = self.arrow.column(index);
        let Some(Dense { values, shape }) = dense(field, column).map_err(|error| error.in_column(name))? else {
            return refuse(format!(
                "{} is not a tensor; pad or pack lists, give images one size, or use arrow()",
                field.data_type()
            ));
        };
        check_type::<T>(values.data_type(), name)?;
        let data = values.to_data();
        let values = &data.buffer::<T>(0)[..values.len()];
        // SAFETY: `dense` only slices the column, so these values lie in buffers that `self` keeps alive.
        Ok((unsafe { std::slice::from_raw_parts(values.as_ptr(), values.len()) }, shape))
    }
}

/// Numbers or booleans without nulls, in row-major order.
pub(super) struct Dense {
    pub(super) values: ArrayRef,
    pub(super) shape: Vec<usize>,
}

/// `None` unless the column holds tensors of numbers whose shapes may differ.
pub(super) fn variable_tensors(field: &Field, column: &ArrayRef) -> Result<Option<Tensors>> {
    let is_number = |stated: Stated| stated.values.is_integer() || stated.values.is_floating();
    if !(tensor::is_variable(field) && Stated::of(field)?.is_some_and(is_number)) {
        return Ok(None);
    }
    refuse_nulls(column, column.len())?;
    Tensors::new(field, column).map(Some)
}

/// `None` if the column's rows do not all have one shape of numbers.
pub(super) fn dense(field: &Field, column: &ArrayRef) -> Result<Option<Dense>> {
    if let DataType::List(item) = field.data_type()
        && field.metadata().contains_key(WHOLE_BATCH)
    {
        return dense(item, &Lists::new(column)?.items_of(1));
    }
    if let Some(tensors) = variable_tensors(field, column)? {
        let shape = tensors.common_shape().map(|shape| [&[column.len()], shape].concat());
        return Ok(shape.map(|shape| Dense { values: tensors.values, shape }));
    }
    let is_padded = field.metadata().contains_key(PADDED) && matches!(field.data_type(), DataType::List(_));
    let mut levels = vec![Arc::clone(column)];
    let mut shape = vec![column.len()];
    loop {
        let level = &levels[levels.len() - 1];
        let size = match level.data_type() {
            DataType::FixedSizeList(_, size) => *size as usize,
            DataType::List(_) if is_padded && levels.len() == 1 => {
                let lists = Lists::new(level)?;
                let stated = || field.metadata().get(PADDED).and_then(|width| width.parse().ok()).unwrap_or(0);
                let width = if level.is_empty() { stated() } else { lists.range(0).len() };
                if (0..level.len()).any(|row| lists.range(row).len() != width) {
                    return Ok(None);
                }
                width
            }
            other if crate::format::schema::is_number(other) => break,
            _ => return Ok(None),
        };
        shape.push(size);
        levels.push(Lists::new(level)?.items_of(level.len()));
    }
    levels.iter().try_for_each(|level| refuse_nulls(level, column.len()))?;
    if let Some(stated) = Stated::of(field)?.filter(|_| shape.len() == 2) {
        shape.splice(1.., stated.shape.into_iter().flatten());
    }
    Ok(levels.pop().map(|values| Dense { values, shape }))
}

/// `array` has an equal share of its elements in each of `rows` rows.
pub(super) fn refuse_nulls(array: &dyn Array, rows: usize) -> Result<()> {
    let first =
        array.nulls().filter(|nulls| nulls.null_count() > 0).and_then(|nulls| nulls.iter().position(|valid| !valid));
    let message = "a null has no place in an array of numbers; filter it out, replace it with coalesce(), \
                   or use framework=\"arrow\"";
    first.map_or(Ok(()), |index| Err(Error::data(message).at_element(index * rows / array.len(), rows)))
}
