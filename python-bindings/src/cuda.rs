//! Arrays on a GPU.

use arrowfeed::arrow::datatypes::DataType;
use arrowfeed::cuda::{self, DeviceMemory, RawStream};
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arrays::to_numpy;
use crate::dlpack;
use crate::errors::OrRaise;
use crate::host::wait;

const NO_SYNCHRONISATION: i64 = -1;
const LEGACY_STREAM: i64 = 1;

#[pyfunction]
pub(crate) fn device_count(py: Python<'_>) -> usize {
    py.detach(cuda::device_count)
}

/// A column of a batch on a GPU. Give it to any `from_dlpack`, which shares its memory and waits for its upload.
#[pyclass(frozen, name = "Array", module = "arrowfeed.cuda")]
pub(crate) struct DeviceArray {
    pub(crate) memory: DeviceMemory,
    pub(crate) data_type: DataType,
    pub(crate) is_bfloat16: bool,
    pub(crate) shape: Vec<usize>,
}

impl DeviceArray {
    fn value_bytes(&self) -> usize {
        self.data_type.primitive_width().unwrap_or(1)
    }

    /// DLPack's code, and NumPy's word for it.
    fn kind(&self) -> (u8, &'static str) {
        match &self.data_type {
            _ if self.is_bfloat16 => (4, "bfloat"),
            DataType::Boolean => (6, "bool"),
            own if own.is_floating() => (2, "float"),
            own if own.is_unsigned_integer() => (1, "uint"),
            _ => (0, "int"),
        }
    }
}

#[pymethods]
impl DeviceArray {
    /// The length of each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    /// The name of the values' type, such as "float32".
    #[getter]
    fn dtype(&self) -> String {
        match self.kind() {
            (_, "bool") => "bool".to_owned(),
            (_, word) => format!("{word}{}", 8 * self.value_bytes()),
        }
    }

    /// The GPU, such as "cuda:0".
    #[getter]
    fn device(&self) -> String {
        format!("cuda:{}", self.memory.device())
    }

    /// Blocks until the values are there.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, || self.memory.wait())
    }

    /// Says that it may be used on other streams than those given to `__dlpack__`, or that those may not last.
    ///
    /// Its memory is then used again only after a wait for the whole GPU, which a thread of the loader's does.
    fn use_on_any_stream(&self) {
        self.memory.with_event();
    }

    /// A copy on the host, with bfloat16 as its bits. It waits for the whole GPU, so it is for tests and debugging.
    fn to_numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let bytes = wait(py, || self.memory.download(self.shape.iter().product::<usize>() * self.value_bytes()))?;
        to_numpy(py, &self.data_type, self.shape.clone(), bytes.into())
    }

    fn __dlpack_device__(&self) -> (i32, usize) {
        (dlpack::CUDA, self.memory.device())
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, usize)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(true) || dl_device.is_some_and(|asked| asked != self.__dlpack_device__()) {
            return Err(PyBufferError::new_err(format!(
                "this is only shared, on {}; copy it afterwards",
                self.device()
            )));
        }
        let address = match stream.unwrap_or(LEGACY_STREAM) {
            NO_SYNCHRONISATION => self.memory.with_event().0,
            // SAFETY: DLPack has the consumer name one of its streams on this GPU.
            stream @ 1.. => unsafe { self.memory.on_stream(stream as RawStream) }.or_raise()?,
            other => {
                let known = "None or 1 (the default stream), 2 (this thread's), a handle, or -1 (no wait)";
                return Err(PyValueError::new_err(format!("stream must be {known}, not {other}")));
            }
        };
        let dtype = dlpack::DataType { code: self.kind().0, bits: 8 * self.value_bytes() as u8, lanes: 1 };
        let is_versioned = max_version.is_some_and(|(major, _)| major >= 1);
        dlpack::capsule(py, (&self.memory, address), dtype, &self.shape, is_versioned)
    }

    #[pyo3(signature = (*_arguments, **_options))]
    fn __array__(&self, _arguments: &Bound<'_, PyTuple>, _options: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        Err(PyTypeError::new_err("this array is on a GPU; give the loader a framework, or call to_numpy() for a copy"))
    }

    fn __len__(&self) -> usize {
        self.shape.first().copied().unwrap_or(0)
    }

    fn __repr__(&self) -> String {
        format!("Array({}{:?}, {})", self.dtype(), self.shape, self.device())
    }
}
