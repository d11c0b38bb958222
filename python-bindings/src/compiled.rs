//! Compiled functions.

use std::path::PathBuf;

use arrowfeed::host::{compiled_from_json, compiled_to_json, into_columns};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::Converters;
use crate::errors::OrRaise;
use crate::exchange::{BatchExporter, export_schema, import_batch, import_schema};
use crate::expr::ExprOrSql;
use crate::host::wait;
use crate::options::Padding;

#[pyclass(frozen)]
pub(crate) struct Compiled(arrowfeed::Compiled);

#[pymethods]
impl Compiled {
    #[new]
    fn new(schema: &Bound<'_, PyAny>, seed: Option<u64>, columns: Vec<(String, ExprOrSql)>) -> PyResult<Self> {
        let schema = import_schema(schema)?.into();
        let compiled = match seed {
            Some(seed) => arrowfeed::Compiled::seeded(schema, seed, columns),
            None => arrowfeed::Compiled::new(schema, columns),
        };
        compiled.or_raise().map(Self)
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        wait(py, || arrowfeed::Compiled::load(path)).map(Self)
    }

    #[staticmethod]
    fn from_json(py: Python<'_>, json: &str) -> PyResult<Self> {
        wait(py, || compiled_from_json(json)).map(Self)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        wait(py, || self.0.save(path))
    }

    fn to_json(&self, py: Python<'_>) -> PyResult<String> {
        wait(py, || compiled_to_json(&self.0))
    }

    fn unnest(&self, name: &str, prefix: &str) -> PyResult<Self> {
        self.0.unnest(name, prefix).or_raise().map(Self)
    }

    fn pad(&self, padding: Padding) -> PyResult<Self> {
        self.0.pad(padding.of(arrowfeed::Batching::new(1))).or_raise().map(Self)
    }

    fn input_schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        export_schema(py, &self.0.input_schema())
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        export_schema(py, &self.0.schema())
    }

    fn arrow<'py>(&self, py: Python<'py>, batch: &Bound<'_, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let batch = import_batch(batch)?;
        BatchExporter::default().export(py, wait(py, || self.0.run(&batch))?.arrow())
    }

    fn arrays<'py>(
        &self,
        py: Python<'py>,
        batch: &Bound<'_, PyAny>,
        convert: Option<Py<PyAny>>,
        ragged: Py<PyAny>,
        other: Py<PyAny>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let batch = import_batch(batch)?;
        Converters { convert, ragged, other }.to_dict(py, wait(py, || into_columns(self.0.run(&batch)?))?)
    }
}
