//! The two ends of work on a cluster. Python carries what goes between them.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::Arc;

use arrowfeed::arrow::buffer::Buffer;
use arrowfeed::host::{self, Ask};
use arrowfeed::{Error, ErrorKind};
use numpy::PyReadonlyArray1;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::dataset::Dataset;
use crate::errors::{OrRaise, Relayed};
use crate::host::wait;
use crate::options;

/// `None` once it is closed, which lets go of its locks.
#[pyclass(frozen)]
pub(crate) struct Job(Mutex<Option<host::Job>>);

fn closed() -> Error {
    Error::new(ErrorKind::Internal, "this job is closed")
}

#[pymethods]
impl Job {
    #[staticmethod]
    #[pyo3(signature = (dataset, path, format, **options))]
    fn write(
        py: Python<'_>,
        dataset: &Dataset,
        path: PathBuf,
        format: &str,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let options = options::for_writing(format, options)?;
        wait(py, || host::Job::write(&dataset.0, &path, &options)).map(|job| Self(Some(job).into()))
    }

    #[staticmethod]
    fn cache(
        py: Python<'_>,
        dataset: &Dataset,
        folder: Option<PathBuf>,
        storage: Vec<(String, String)>,
    ) -> PyResult<Self> {
        wait(py, || host::Job::cache(&dataset.0, folder.as_deref(), storage)).map(|job| Self(Some(job).into()))
    }

    fn next_stage(&self, py: Python<'_>) -> PyResult<Option<(String, Vec<usize>)>> {
        wait(py, || self.0.lock().as_mut().ok_or_else(closed)?.next_stage())
    }

    fn advance(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, || self.0.lock().as_ref().map(host::Job::advance).ok_or_else(closed))
    }

    fn finish(&self, py: Python<'_>, dataset: &Dataset) -> PyResult<(Dataset, String)> {
        let (cached, results) = wait(py, || self.0.lock().take().ok_or_else(closed)?.finish(&dataset.0))?;
        Ok((Dataset(cached), results))
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.0.lock().take()));
    }
}

#[pyclass(frozen)]
pub(crate) struct Worker(Arc<host::Worker>);

#[pymethods]
impl Worker {
    #[new]
    #[pyo3(signature = (dataset, path, format, **options))]
    fn new(dataset: &Dataset, path: PathBuf, format: &str, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        host::Worker::new(&dataset.0, &path, options::for_writing(format, options)?).or_raise().map(Self)
    }

    fn run(&self, py: Python<'_>, brief: &str, part: usize) -> PyResult<()> {
        wait(py, || self.0.run(brief, part))
    }
}

/// The bytes stay where the host has them, which may be shared memory.
fn shared(bytes: &PyReadonlyArray1<'_, u8>) -> PyResult<Buffer> {
    let (all, owner) = (bytes.as_slice()?, AssertUnwindSafe(bytes.as_any().clone().unbind()));
    // SAFETY: the array keeps these bytes in place, and nothing writes to it.
    Ok(unsafe { Buffer::from_custom_allocation(NonNull::from(all).cast(), all.len(), Arc::new(owner)) })
}

pub(crate) fn asking(ask: Py<PyAny>) -> Ask {
    Box::new(move |question| {
        let answer = Python::try_attach(|py| {
            let (bytes, replaced) = ask.bind(py).call1((question,))?.extract()?;
            Ok((shared(&bytes)?, replaced))
        });
        // A question that was withdrawn has not failed.
        host::check_cancelled()?;
        let answer = answer.ok_or_else(|| Error::new(ErrorKind::Interrupted, "Python is shutting down"))?;
        answer.map_err(|exception| Error::function(Relayed(exception)).fatal())
    })
}
