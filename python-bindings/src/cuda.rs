//! Arrays on a GPU, and the frameworks' allocators.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::Arc;

use arrowfeed::arrow::buffer::Buffer;
use arrowfeed::arrow::datatypes::{DataType, Field};
use arrowfeed::cuda::{self, DeviceMemory, RawStream};
use arrowfeed::host::PinnedAllocator;
use arrowfeed::{Error, ErrorKind};
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arrays::to_numpy;
use crate::dlpack;
use crate::errors::{OrRaise, Relayed};
use crate::host::wait;

const NO_SYNCHRONISATION: i64 = -1;
const LEGACY_STREAM: i64 = 1;

#[pyfunction]
pub(crate) fn device_count(py: Python<'_>) -> usize {
    py.detach(cuda::device_count)
}

#[pyfunction]
pub(crate) fn offer_cuda_libraries(folders: Vec<PathBuf>) {
    arrowfeed::host::offer_cuda_libraries(folders);
}

pub(crate) fn free_cached_memory() {
    // If this fails, the shortage that led here is reported.
    Python::try_attach(|py| {
        drop(py.import("arrowfeed.loader._handoff").and_then(|module| module.call_method0("free_cached_memory")))
    });
}

/// `allocate` is that of `_handoff.TorchPinned`.
pub(crate) fn pinned_allocator(allocate: Py<PyAny>) -> PinnedAllocator {
    let allocate = move |len| {
        let made = Python::try_attach(|py| allocate.call1(py, (len,))?.extract::<(usize, Py<PyAny>)>(py));
        let made = made.ok_or_else(|| Error::new(ErrorKind::Interrupted, "Python is shutting down"))?;
        let (address, owner) = made.map_err(|exception| Error::function(Relayed(exception)).fatal())?;
        let start = NonNull::new(address as *mut u8).unwrap_or(NonNull::dangling());
        // SAFETY: the owner keeps those bytes.
        Ok(unsafe { Buffer::from_custom_allocation(start, len, Arc::new(AssertUnwindSafe(owner))) })
    };
    // SAFETY: a new tensor is aligned, and nothing else uses it.
    unsafe { PinnedAllocator::new(allocate) }
}

/// A column of a batch on a GPU. Give it to any `from_dlpack`, which shares its memory and waits for its upload.
#[pyclass(frozen, name = "Array", module = "arrowfeed.cuda")]
#[derive(Clone)]
pub(crate) struct DeviceArray {
    memory: DeviceMemory,
    data_type: DataType,
    dtype: dlpack::DataType,
    shape: Vec<usize>,
    /// Whether a consumer is known to use it only on the stream that it names.
    is_for_a_copy: bool,
}

impl DeviceArray {
    pub(crate) fn new(memory: DeviceMemory, field: &Field, data_type: DataType, shape: Vec<usize>) -> Self {
        Self { memory, dtype: dlpack::DataType::of(field, &data_type), data_type, shape, is_for_a_copy: false }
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
        self.dtype.name()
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

    /// Has its memory freed rather than used again, so that work on any stream may outlast it. `__dlpack__` does so too.
    fn use_on_any_stream(&self) {
        self.memory.with_event();
    }

    /// The same array, for a consumer that reads it only on the stream that it names.
    fn _for_a_copy(&self) -> Self {
        Self { is_for_a_copy: true, ..self.clone() }
    }

    /// Says that the streams given to `__dlpack__` have queued all their work on it.
    fn _release_streams(&self) {
        self.memory.release_streams();
    }

    /// A copy on the host, with bfloat16 as its bits, for tests and debugging. After `__dlpack__`, it waits for the GPU.
    fn to_numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let bytes = wait(py, || self.memory.download(self.shape.iter().product::<usize>() * self.dtype.bytes()))?;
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
        // A consumer may go on to use other streams than the one that it names, as JAX always does.
        if !self.is_for_a_copy {
            self.use_on_any_stream();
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
        let is_versioned = max_version.is_some_and(|(major, _)| major >= 1);
        dlpack::capsule(py, (&self.memory, address), self.dtype, &self.shape, None, is_versioned)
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
