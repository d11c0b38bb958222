//! Columns as arrays and lists.

use arrowfeed::arrow::array::{Array, ArrayRef, AsArray};
use arrowfeed::arrow::buffer::Buffer;
use arrowfeed::arrow::datatypes::{DataType, Field};
use arrowfeed::host::{BatchColumn, BatchColumns, Memory, Tensor};
use numpy::ndarray::ArrayViewD;
use numpy::{Element, PyArrayDyn};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PySlice};

use crate::cuda::DeviceArray;
use crate::exchange::export_array;

/// Keeps an array's memory, and returns it to the pool with the array's last reference.
#[pyclass(frozen)]
struct Kept(#[allow(dead_code, reason = "held for its drop")] Buffer);

fn view<T: Element>(py: Python<'_>, shape: Vec<usize>, buffer: Buffer) -> PyResult<Bound<'_, PyAny>> {
    let fits = shape.iter().product::<usize>() * size_of::<T>() <= buffer.len();
    let start = if buffer.is_empty() { std::ptr::dangling() } else { buffer.as_ptr().cast::<T>() };
    if !fits || !start.is_aligned() {
        return Err(pyo3::exceptions::PySystemError::new_err("a tensor does not fit its buffer"));
    }
    let memory = Bound::new(py, Kept(buffer))?.into_any();
    // SAFETY: the buffer is large enough and aligned, nothing else can see it, and `memory` keeps it in place.
    Ok(unsafe { PyArrayDyn::borrow_from_array(&ArrayViewD::from_shape_ptr(shape, start), memory) }.into_any())
}

pub(crate) fn to_numpy<'py>(
    py: Python<'py>,
    data_type: &DataType,
    shape: Vec<usize>,
    buffer: Buffer,
) -> PyResult<Bound<'py, PyAny>> {
    match data_type {
        DataType::Boolean => view::<bool>(py, shape, buffer),
        DataType::Int8 => view::<i8>(py, shape, buffer),
        DataType::Int16 => view::<i16>(py, shape, buffer),
        DataType::Int32 => view::<i32>(py, shape, buffer),
        DataType::Int64 => view::<i64>(py, shape, buffer),
        DataType::UInt8 => view::<u8>(py, shape, buffer),
        DataType::UInt16 => view::<u16>(py, shape, buffer),
        DataType::UInt32 => view::<u32>(py, shape, buffer),
        DataType::UInt64 => view::<u64>(py, shape, buffer),
        DataType::Float16 => view::<u16>(py, shape, buffer)?.call_method1("view", ("float16",)),
        DataType::Float32 => view::<f32>(py, shape, buffer),
        DataType::Float64 => view::<f64>(py, shape, buffer),
        other => Err(pyo3::exceptions::PySystemError::new_err(format!("a tensor of {other}"))),
    }
}

fn to_array<'py>(py: Python<'py>, field: &Field, tensor: Tensor) -> PyResult<Bound<'py, PyAny>> {
    let Tensor { data_type, shape, memory } = tensor;
    match memory {
        Memory::Host(buffer) => to_numpy(py, &data_type, shape, buffer),
        Memory::Device(memory) => Ok(Bound::new(py, DeviceArray::new(memory, field, data_type, shape))?.into_any()),
    }
}

/// How the Python side wants its columns.
pub(crate) struct Converters {
    pub(crate) convert: Option<Py<PyAny>>,
    pub(crate) ragged: Py<PyAny>,
    pub(crate) other: Py<PyAny>,
}

impl Converters {
    pub(crate) fn to_dict<'py>(&self, py: Python<'py>, columns: BatchColumns) -> PyResult<Bound<'py, PyDict>> {
        self.with_copies(py, columns, &mut std::iter::empty())
    }

    /// Like [`to_dict`](Self::to_dict), but `copies` stand for its tensors, as far as there are any.
    pub(crate) fn with_copies<'py>(
        &self,
        py: Python<'py>,
        columns: BatchColumns,
        copies: &mut dyn Iterator<Item = Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let converted = |array| match &self.convert {
            Some(convert) => convert.bind(py).call1((array,)),
            None => Ok(array),
        };
        let batch = PyDict::new(py);
        for (field, column) in columns {
            let mut array = |tensor| copies.next().map_or_else(|| converted(to_array(py, &field, tensor)?), Ok);
            let value = match column {
                BatchColumn::Dense(tensor) => array(tensor)?,
                BatchColumn::Ragged(values, offsets) => {
                    self.ragged.bind(py).call1((array(values)?, array(offsets)?))?
                }
                BatchColumn::Tensors(values, shapes) => {
                    let (values, list, mut end) = (to_array(py, &field, values)?, PyList::empty(py), 0);
                    for shape in shapes {
                        let start = end;
                        end += shape.iter().product::<usize>() as isize;
                        let row_values = values.get_item(PySlice::new(py, start, end, 1))?;
                        list.append(converted(row_values.call_method1("reshape", (shape,))?)?)?;
                    }
                    list.into_any()
                }
                BatchColumn::List(tensors) => {
                    PyList::new(py, tensors.into_iter().map(array).collect::<PyResult<Vec<_>>>()?)?.into_any()
                }
                BatchColumn::Fields(columns) => self.with_copies(py, columns, copies)?.into_any(),
                BatchColumn::Number(number) => number.into_pyobject(py)?.into_any(),
                BatchColumn::Other(values) => self.objects(py, &field, &values)?,
            };
            batch.set_item(field.name(), value)?;
        }
        Ok(batch)
    }

    fn objects<'py>(&self, py: Python<'py>, field: &Field, values: &ArrayRef) -> PyResult<Bound<'py, PyAny>> {
        let bytes = |value: Option<&[u8]>| value.map(|value| PyBytes::new(py, value));
        let other = || self.other.bind(py).call1((export_array(py, field, values)?,));
        let list = match values.data_type() {
            _ if field.extension_type_name() == Some("arrow.json") => return other(),
            DataType::Utf8 => PyList::new(py, values.as_string::<i32>()),
            DataType::LargeUtf8 => PyList::new(py, values.as_string::<i64>()),
            DataType::Utf8View => PyList::new(py, values.as_string_view()),
            DataType::Binary => PyList::new(py, values.as_binary::<i32>().iter().map(bytes)),
            DataType::LargeBinary => PyList::new(py, values.as_binary::<i64>().iter().map(bytes)),
            DataType::BinaryView => PyList::new(py, values.as_binary_view().iter().map(bytes)),
            _ => return other(),
        };
        Ok(list?.into_any())
    }
}
