//! The dataset and its verbs.

use std::path::PathBuf;
use std::sync::Arc;

use arrowfeed::arrow::array::{AsArray, RecordBatchReader};
use arrowfeed::arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use arrowfeed::host::{self, glance, parse_bytes, plan_from_json, plan_to_json, source_fingerprint};
use arrowfeed::{Batching, Error, ErrorKind, Function, IntoExpr, Packing, PreviewOptions, Sampling};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator};

use crate::errors::{OrRaise, from_function};
use crate::exchange::{BatchExporter, export_schema, import_batch, import_columns, import_schema, import_stream};
use crate::expr::ExprOrSql;
use crate::host::wait;
use crate::loader::{Batches, Loader, Scan};
use crate::options;

#[pyclass(frozen)]
pub(crate) struct Dataset(pub(crate) arrowfeed::Dataset);

fn wrap(result: arrowfeed::Result<arrowfeed::Dataset>) -> PyResult<Dataset> {
    result.or_raise().map(Dataset)
}

fn unwrapped(datasets: &[Py<Dataset>]) -> Vec<&arrowfeed::Dataset> {
    datasets.iter().map(|dataset| &dataset.get().0).collect()
}

fn objects(py: Python<'_>, attached: Vec<host::Attached>) -> Vec<Py<PyAny>> {
    attached.iter().filter_map(|object| Some(object.downcast_ref::<Py<PyAny>>()?.clone_ref(py))).collect()
}

fn indices(batch: &Bound<'_, PyAny>) -> PyResult<Vec<u64>> {
    let columns = import_columns(batch)?;
    let indices = columns.first().and_then(|column| column.as_primitive_opt::<UInt64Type>());
    Ok(indices.ok_or_else(|| PyTypeError::new_err("indices must be uint64"))?.values().to_vec())
}

fn function(
    body: Py<PyAny>,
    name: String,
    inputs: Vec<String>,
    output: Schema,
    key: Option<String>,
    run_id: Option<String>,
) -> Function {
    let function = Function::new(name, inputs, output, move |batch| {
        let called = Python::try_attach(|py| {
            let input = BatchExporter::default().export(py, batch);
            let result = input.and_then(|input| import_columns(&body.bind(py).call1((input,))?));
            result.map_err(|exception| from_function(py, exception, batch.num_rows()))
        });
        // A function that was told to stop has not failed.
        host::check_cancelled()?;
        called.unwrap_or_else(|| Err(Error::new(ErrorKind::Interrupted, "Python is shutting down")))
    });
    match (run_id, key) {
        (Some(run_id), variant) => function.with_temporary_key(&run_id, variant.unwrap_or_default()),
        (None, Some(key)) => function.with_key(&key),
        (None, None) => function,
    }
}

#[pymethods]
impl Dataset {
    #[staticmethod]
    #[pyo3(signature = (sources, **options))]
    fn open(py: Python<'_>, sources: Vec<PathBuf>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let options = options::for_opening(options)?;
        wait(py, || arrowfeed::Dataset::open_with(sources, &options)).map(Self)
    }

    #[staticmethod]
    fn from_arrow(py: Python<'_>, has_arrow_c_stream: &Bound<'_, PyAny>) -> PyResult<Self> {
        let stream = import_stream(has_arrow_c_stream)?;
        wait(py, || arrowfeed::Dataset::from_arrow(stream.schema(), stream.collect::<Result<Vec<_>, _>>()?)).map(Self)
    }

    #[staticmethod]
    fn from_batches(py: Python<'_>, batches: Py<PyIterator>) -> PyResult<Self> {
        let mut raised = None;
        let next = || {
            let batch = Python::attach(|py| batches.bind(py).clone().next().map(|batch| import_batch(&batch?)))?;
            Some(batch.map_err(|exception| {
                raised = Some(exception);
                Error::new(ErrorKind::Function, "the iterator failed")
            }))
        };
        let dataset = wait(py, || arrowfeed::Dataset::from_batches(std::iter::from_fn(next)));
        raised.map_or(dataset.map(Self), Err)
    }

    #[staticmethod]
    fn load_plan(
        py: Python<'_>,
        path: PathBuf,
        storage_options: Option<Vec<(String, String)>>,
        hosts: Vec<String>,
    ) -> PyResult<Self> {
        let load = || match storage_options {
            Some(options) => arrowfeed::Dataset::load_plan_for_hosts(path, options, hosts),
            None => arrowfeed::Dataset::load_plan(path),
        };
        wait(py, load).map(Self)
    }

    #[staticmethod]
    fn plan_from_json(
        py: Python<'_>,
        json: &str,
        storage_options: Option<Vec<(String, String)>>,
        hosts: Vec<String>,
    ) -> PyResult<Self> {
        wait(py, || plan_from_json(json, storage_options.as_deref(), &hosts)).map(Self)
    }

    fn with_shared_caches(&self, py: Python<'_>, results: &str, storage: Vec<(String, String)>) -> PyResult<Self> {
        wait(py, || host::with_shared_caches(&self.0, results, storage)).map(Self)
    }

    fn save_plan(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        wait(py, || self.0.save_plan(path))
    }

    fn plan_to_json(&self, py: Python<'_>) -> PyResult<String> {
        wait(py, || plan_to_json(&self.0))
    }

    #[staticmethod]
    fn call(verb: &str, options: &str, inputs: Vec<Py<Self>>) -> PyResult<Self> {
        wrap(host::call_verb(verb, options, &unwrapped(&inputs)))
    }

    fn attach(&self, call: Py<PyAny>, inputs: Vec<Py<Self>>) -> PyResult<Self> {
        wrap(host::attach(&self.0, Arc::new(call), &unwrapped(&inputs)))
    }

    fn attachments(&self, py: Python<'_>, only_unkeyed: bool) -> PyResult<Vec<Py<PyAny>>> {
        Ok(objects(py, host::attachments(&self.0, only_unkeyed).or_raise()?))
    }

    fn pickle(&self, py: Python<'_>) -> PyResult<(String, Vec<Py<PyAny>>)> {
        wait(py, || host::pickle_plan(&self.0)).map(|(json, attached)| (json, objects(py, attached)))
    }

    #[staticmethod]
    fn unpickle(py: Python<'_>, json: &str, remake: Py<PyAny>) -> PyResult<Self> {
        let mut raised = None;
        let call = |place: usize, inputs: Vec<arrowfeed::Dataset>| {
            let made = Python::attach(|py| {
                let made = remake.bind(py).call1((place, inputs.into_iter().map(Self).collect::<Vec<_>>()))?;
                Ok::<_, PyErr>(made.cast::<Self>()?.get().0.clone())
            });
            made.map_err(|exception| {
                raised = Some(exception);
                Error::new(ErrorKind::Function, "a call could not be made again")
            })
        };
        let dataset = wait(py, || host::unpickle_plan(json, call));
        raised.map_or(dataset.map(Self), Err)
    }

    #[staticmethod]
    fn mix(datasets: Vec<Py<Self>>, weights: Vec<f64>, rows: Option<u64>) -> PyResult<Self> {
        wrap(arrowfeed::Dataset::mix(unwrapped(&datasets).into_iter().zip(weights), rows))
    }

    #[pyo3(signature = (condition, on_error = "raise"))]
    fn filter(&self, condition: ExprOrSql, on_error: &str) -> PyResult<Self> {
        wrap(self.0.filter_on_error(condition, on_error.parse().or_raise()?))
    }

    #[pyo3(signature = (body, name, inputs, key, on_error = "raise", run_id = None))]
    fn filter_function(
        &self,
        body: Py<PyAny>,
        name: String,
        inputs: Vec<String>,
        key: Option<String>,
        on_error: &str,
        run_id: Option<String>,
    ) -> PyResult<Self> {
        let output = Schema::new(vec![Field::new("keep", DataType::Boolean, true)]);
        wrap(self.0.filter_on_error(function(body, name, inputs, output, key, run_id), on_error.parse().or_raise()?))
    }

    fn map(&self, columns: Vec<(String, ExprOrSql)>) -> PyResult<Self> {
        wrap(self.0.map_all(columns))
    }

    #[pyo3(signature = (body, name, inputs, output, key, run_id = None))]
    fn map_function(
        &self,
        body: Py<PyAny>,
        name: String,
        inputs: Vec<String>,
        output: &Bound<'_, PyAny>,
        key: Option<String>,
        run_id: Option<String>,
    ) -> PyResult<Self> {
        wrap(self.0.map_with(function(body, name, inputs, import_schema(output)?, key, run_id)))
    }

    fn cast(&self, fields: &Bound<'_, PyAny>) -> PyResult<Self> {
        wrap(self.0.cast(import_schema(fields)?.fields().iter().map(|field| Field::clone(field))))
    }

    fn sort(&self, keys: Vec<(ExprOrSql, bool)>) -> PyResult<Self> {
        let key = |(key, descending): (ExprOrSql, bool)| Ok(key.into_expr(&self.0.schema())?.sort(!descending, false));
        wrap(keys.into_iter().map(key).collect::<arrowfeed::Result<Vec<_>>>().and_then(|keys| self.0.sort(keys)))
    }

    fn join(&self, right: &Self, on: Vec<(String, String)>, how: &str) -> PyResult<Self> {
        wrap(how.parse().and_then(|how| self.0.join(&right.0, on, how)))
    }

    fn aggregate(&self, keys: Vec<String>, columns: Vec<(String, ExprOrSql)>) -> PyResult<Self> {
        wrap(self.0.group_by(keys).agg(columns))
    }

    #[pyo3(signature = (body, name, inputs, output, key, run_id = None))]
    fn flat_map_function(
        &self,
        body: Py<PyAny>,
        name: String,
        inputs: Vec<String>,
        output: &Bound<'_, PyAny>,
        key: Option<String>,
        run_id: Option<String>,
    ) -> PyResult<Self> {
        wrap(self.0.flat_map(function(body, name, inputs, import_schema(output)?, key, run_id)))
    }

    fn describe(&self, py: Python<'_>) -> PyResult<Self> {
        wait(py, || self.0.describe()).map(Self)
    }

    fn split(&self, fractions: Vec<f64>, seed: u64, stratify: Option<&str>) -> PyResult<Vec<Self>> {
        let parts = stratify
            .map_or_else(|| self.0.split(&fractions, seed), |column| self.0.split_stratified(&fractions, seed, column));
        Ok(parts.or_raise()?.into_iter().map(Self).collect())
    }

    fn sample(&self, count: u64, weights: Option<ExprOrSql>, replace: bool, seed: u64) -> PyResult<Self> {
        let weights = weights.map(|weights| weights.into_expr(&self.0.schema())).transpose().or_raise()?;
        wrap(
            self.0
                .sample(weights.into_iter().fold(Sampling::new(count).replace(replace).seed(seed), Sampling::weights)),
        )
    }

    fn encode_labels(&self, py: Python<'_>, column: &str, names: Option<Vec<String>>) -> PyResult<Self> {
        wait(py, || names.map_or_else(|| self.0.encode_labels(column), |names| self.0.encode_labels_as(column, names)))
            .map(Self)
    }

    fn label_names(&self, column: &str) -> PyResult<Vec<String>> {
        self.0.label_names(column).or_raise()
    }

    fn shuffle(&self, seed: u64, window: Option<&str>) -> PyResult<Self> {
        wrap(window.map_or_else(|| self.0.shuffle(seed), |size| self.0.shuffle_within(seed, parse_bytes(size)?)))
    }

    fn gather(&self, uint64_indices: &Bound<'_, PyAny>) -> PyResult<Self> {
        wrap(self.0.gather(indices(uint64_indices)?))
    }

    #[pyo3(signature = (length, shift, mode = "split", pad_id = 0, overflow = "error", counts = None))]
    fn pack(
        &self,
        length: usize,
        shift: bool,
        mode: &str,
        pad_id: i64,
        overflow: &str,
        counts: Option<&str>,
    ) -> PyResult<Self> {
        let packing = options::for_packing(Packing::new(length).shift(shift).pad_id(pad_id), mode, overflow)?;
        wrap(self.0.pack(counts.into_iter().fold(packing, Packing::counts)))
    }

    #[pyo3(signature = (size, drop_last, padding, flatten = false, by_tokens = None))]
    fn batch(
        &self,
        size: usize,
        drop_last: bool,
        padding: options::Padding,
        flatten: bool,
        by_tokens: Option<(String, u64)>,
    ) -> PyResult<Self> {
        let batching = by_tokens
            .map_or(Batching::new(size), |(column, budget)| Batching::by_tokens(column, budget).max_size(size));
        wrap(self.0.batch(padding.of(batching.flatten(flatten).drop_last(drop_last))))
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        export_schema(py, &self.0.schema())
    }

    fn device(&self) -> Option<&str> {
        self.0.device()
    }

    fn batch_size(&self) -> Option<usize> {
        self.0.batch_size()
    }

    fn batching_flags(&self) -> Option<(bool, bool)> {
        host::batching_flags(&self.0)
    }

    fn varies_by_epoch(&self) -> bool {
        host::varies_by_epoch(&self.0)
    }

    fn source_fingerprint(&self, py: Python<'_>) -> String {
        py.detach(|| source_fingerprint(&self.0))
    }

    fn len(&self, py: Python<'_>) -> PyResult<u64> {
        wait(py, || self.0.len())
    }

    #[pyo3(signature = (uint64_indices, epoch = 0))]
    fn take<'py>(
        &self,
        py: Python<'py>,
        uint64_indices: &Bound<'_, PyAny>,
        epoch: u64,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (indices, mut exporter) = (indices(uint64_indices)?, BatchExporter::default());
        wait(py, || self.0.take_in_epoch(&indices, epoch))?.iter().map(|batch| exporter.export(py, batch)).collect()
    }

    fn scan(&self, py: Python<'_>) -> PyResult<Scan> {
        Ok(Scan::new(Batches::Chunks(Box::new(wait(py, || self.0.iter())?))))
    }

    fn explain(&self, py: Python<'_>, analyze: bool) -> PyResult<String> {
        wait(py, || if analyze { self.0.explain_analyze() } else { self.0.explain() })
    }

    fn explain_plans(&self, py: Python<'_>) -> PyResult<String> {
        wait(py, || self.0.explain_plans())
    }

    fn show(&self, py: Python<'_>, rows: u64, width: usize) -> PyResult<String> {
        wait(py, || self.0.show(rows, width))
    }

    fn preview(&self, py: Python<'_>, path: PathBuf, rows: u64, column: Option<String>, size: usize) -> PyResult<()> {
        let options = column.into_iter().fold(PreviewOptions::default().rows(rows).size(size), PreviewOptions::column);
        wait(py, || self.0.preview_with(path, &options).map(drop))
    }

    fn glance(&self, py: Python<'_>, html: bool, width: usize) -> PyResult<String> {
        wait(py, || Ok(glance(&self.0, html, width)))
    }

    #[pyo3(signature = (path, format, **options))]
    fn write(&self, py: Python<'_>, path: PathBuf, format: &str, options: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        let options = options::for_writing(format, options)?;
        wait(py, || self.0.write(path, &options).map(drop))
    }

    #[pyo3(signature = (threads, prefetch_bytes, **options))]
    fn loader(
        &self,
        py: Python<'_>,
        threads: Option<usize>,
        prefetch_bytes: Option<&str>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Loader> {
        let builder = threads
            .into_iter()
            .fold(options::for_loading(self.0.loader(), options)?, |builder, threads| builder.threads(threads));
        let prefetch = prefetch_bytes.map(parse_bytes).transpose().or_raise()?;
        wait(py, || prefetch.into_iter().fold(builder, |builder, bytes| builder.prefetch(bytes)).build()).map(Loader)
    }
}
