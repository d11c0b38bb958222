//! Iterators over batches.

use arrowfeed::arrow::array::RecordBatch;
use arrowfeed::host::{BatchColumns, answer, ask_elsewhere, owned_batch_at, owned_epoch};
use arrowfeed::{Batch, Epoch, Error, ErrorKind, Result};
use numpy::PyArray1;
use parking_lot::{Mutex, MutexGuard};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::Converters;
use crate::dataset::Dataset;
use crate::errors::OrRaise;
use crate::exchange::BatchExporter;
use crate::handoff::{Copier, Handoff};
use crate::host::wait;

/// Waiting for the lock while holding the GIL could hang, so a second thread is refused, as by a generator.
fn exclusively<T>(state: &Mutex<T>) -> PyResult<MutexGuard<'_, T>> {
    state.try_lock().ok_or_else(|| PyValueError::new_err("this iterator is already running in another thread"))
}

/// Keeps the GIL if a batch is ready: getting it back from a busy thread takes milliseconds.
fn advance<T: Send + 'static>(py: Python<'_>, epoch: &mut Epoch<T>) -> PyResult<Option<T>> {
    match epoch.next_ready() {
        Some(batch) => batch.or_raise().map(Some),
        None => wait(py, || epoch.next().transpose()),
    }
}

pub(crate) enum Batches {
    Epoch(Box<Epoch<Batch>>),
    Chunks(Box<dyn Iterator<Item = Result<RecordBatch>> + Send>),
}

#[pyclass(frozen)]
pub(crate) struct Scan(Mutex<(Batches, BatchExporter)>);

impl Scan {
    pub(crate) fn new(batches: Batches) -> Self {
        Self(Mutex::new((batches, BatchExporter::default())))
    }
}

#[pymethods]
impl Scan {
    fn last_key(&self) -> PyResult<u64> {
        match &exclusively(&self.0)?.0 {
            Batches::Epoch(epoch) => Ok(epoch.last_key()),
            Batches::Chunks(_) => Err(PyValueError::new_err("only a loader's batches have keys")),
        }
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (batches, exporter) = &mut *exclusively(&self.0)?;
        match batches {
            Batches::Epoch(epoch) => advance(py, epoch)?.map(|batch| exporter.export(py, batch.arrow())),
            Batches::Chunks(chunks) => {
                // A traceback keeps this iterator alive, so its workers are stopped here.
                let stopped = || Err(Error::new(ErrorKind::Interrupted, "this iteration has failed; start a new one"));
                let chunk = wait(py, || chunks.next().transpose());
                chunk
                    .inspect_err(|_| *chunks = Box::new(std::iter::repeat_with(stopped)))?
                    .map(|chunk| exporter.export(py, &chunk))
            }
        }
        .transpose()
    }
}

#[pyclass(frozen)]
pub(crate) struct ArrayEpoch {
    epoch: Mutex<(Epoch<BatchColumns>, Option<Handoff>)>,
    converters: Converters,
}

fn to_dict<'a, 'py>(
    py: Python<'py>,
    converters: &Converters,
    handoff: Option<&mut Handoff>,
    columns: BatchColumns,
    upcoming: impl Iterator<Item = &'a BatchColumns>,
) -> PyResult<Bound<'py, PyDict>> {
    let copies = handoff.map(|handoff| handoff.take(py, &columns, upcoming)).transpose()?;
    converters.with_copies(py, columns, &mut copies.into_iter().flatten())
}

#[pymethods]
impl ArrayEpoch {
    fn last_key(&self) -> PyResult<u64> {
        Ok(exclusively(&self.epoch)?.0.last_key())
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let (epoch, handoff) = &mut *exclusively(&self.epoch)?;
        let Some(columns) = advance(py, epoch)? else { return Ok(None) };
        let batch = to_dict(py, &self.converters, handoff.as_mut(), columns, epoch.upcoming());
        batch.map(Some).inspect_err(|_| epoch.undeliver())
    }
}

#[pyclass(frozen)]
pub(crate) struct Loader(pub(crate) arrowfeed::Loader);

#[pymethods]
impl Loader {
    fn len(&self) -> u64 {
        self.0.len()
    }

    fn ranks(&self) -> (u64, u64) {
        (self.0.rank(), self.0.world_size())
    }

    fn set_epoch(&self, epoch: u64) {
        self.0.set_epoch(epoch);
    }

    fn next_epoch(&self) -> u64 {
        self.0.next_epoch()
    }

    fn state(&self, py: Python<'_>) -> PyResult<String> {
        wait(py, || Ok(self.0.state()?.to_string()))
    }

    fn load_state(&self, py: Python<'_>, json: &str) -> PyResult<()> {
        wait(py, || self.0.load_state(&json.parse()?))
    }

    fn arrow_epoch(&self, epoch: Option<u64>) -> Scan {
        epoch.inspect(|&epoch| self.0.set_epoch(epoch));
        Scan::new(Batches::Epoch(Box::new(self.0.iter())))
    }

    #[pyo3(signature = (ragged, other, convert = None, gpu = None, copier = None))]
    fn array_epoch(
        &self,
        ragged: Py<PyAny>,
        other: Py<PyAny>,
        convert: Option<Py<PyAny>>,
        gpu: Option<usize>,
        copier: Option<Copier>,
    ) -> ArrayEpoch {
        let epoch = Mutex::new((owned_epoch(&self.0, gpu), copier.map(Handoff::new)));
        ArrayEpoch { epoch, converters: Converters { convert, ragged, other } }
    }

    fn arrow_at<'py>(&self, py: Python<'py>, step: u64, epoch: u64) -> PyResult<Bound<'py, PyAny>> {
        BatchExporter::default().export(py, wait(py, || self.0.batch_at(step, epoch))?.arrow())
    }

    #[pyo3(signature = (step, ragged, other, epoch = 0, convert = None, gpu = None, copier = None))]
    #[allow(clippy::too_many_arguments, reason = "one for each keyword")]
    fn arrays_at<'py>(
        &self,
        py: Python<'py>,
        step: u64,
        ragged: Py<PyAny>,
        other: Py<PyAny>,
        epoch: u64,
        convert: Option<Py<PyAny>>,
        gpu: Option<usize>,
        copier: Option<Copier>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let columns = wait(py, || owned_batch_at(&self.0, step, epoch, gpu))?;
        let converters = Converters { convert, ragged, other };
        to_dict(py, &converters, copier.map(Handoff::new).as_mut(), columns, std::iter::empty())
    }

    fn ask_elsewhere(&self, ask: Py<PyAny>, processes: usize, threads: usize) {
        ask_elsewhere(&self.0, crate::cluster::asking(ask), processes, threads);
    }

    fn answer<'py>(&self, py: Python<'py>, question: [u64; 3]) -> PyResult<(Bound<'py, PyArray1<u8>>, String)> {
        wait(py, || answer(&self.0, question)).map(|(batch, replaced)| (PyArray1::from_vec(py, batch), replaced))
    }

    fn key_at(&self, step: u64, epoch: u64) -> u64 {
        self.0.key_at(step, epoch)
    }

    fn lineage(&self, py: Python<'_>, epoch: u64) -> PyResult<Dataset> {
        wait(py, || self.0.lineage(epoch)).map(Dataset)
    }

    fn errors(&self) -> PyResult<Dataset> {
        self.0.errors().or_raise().map(Dataset)
    }

    fn stats(&self) -> (u64, f64, Vec<(String, f64)>, u64, u64) {
        let stats = self.0.stats();
        (
            stats.batches,
            stats.waited.as_secs_f64(),
            stats.stages.into_iter().map(|(name, time)| (name, time.as_secs_f64())).collect(),
            stats.pinned_bytes,
            stats.copied_bytes,
        )
    }
}
