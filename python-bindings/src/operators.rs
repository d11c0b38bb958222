//! Every operator of the registry as one function, and the tokenizers that operators take.

use std::path::PathBuf;

use arrowfeed::host::{self, Settings};
use arrowfeed::volume::Setting;
use arrowfeed::{random, text};
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::expr::Expr;
use crate::host::wait;

#[pyclass(frozen)]
pub(crate) struct Tokenizer(text::Tokenizer);

#[pymethods]
impl Tokenizer {
    #[staticmethod]
    fn load(py: Python<'_>, path_or_name: PathBuf) -> PyResult<Self> {
        wait(py, || text::Tokenizer::load(path_or_name)).map(Self)
    }

    #[staticmethod]
    fn from_json(py: Python<'_>, json: String) -> PyResult<Self> {
        wait(py, || text::Tokenizer::from_json(json)).map(Self)
    }

    fn settings(&self, py: Python<'_>, for_chats: bool) -> PyResult<String> {
        if for_chats { wait(py, || self.0.settings_json()) } else { Ok(self.0.settings_in_use()) }
    }

    fn with_settings(&self, json: &str) -> PyResult<Self> {
        self.0.with_settings(json).or_raise().map(Self)
    }

    fn to_json(&self) -> &str {
        self.0.to_json()
    }
}

#[derive(FromPyObject)]
pub(crate) enum Value {
    Word(String),
    Number(f64),
    Expr(Expr),
    Several(Vec<Value>),
}

impl From<Value> for Setting {
    fn from(value: Value) -> Self {
        match value {
            Value::Word(word) => word.as_str().into(),
            Value::Number(number) => number.into(),
            Value::Expr(expr) => expr.0.into(),
            Value::Several(values) => values.into_iter().collect(),
        }
    }
}

#[pyfunction]
pub(crate) fn operator(
    py: Python<'_>,
    name: &str,
    names: Vec<String>,
    values: Vec<Value>,
    tokenizer: Option<&Tokenizer>,
) -> PyResult<Expr> {
    let mut settings: Settings = names.into_iter().zip(values.into_iter().map(Setting::from)).collect();
    if let Some(tokenizer) = tokenizer {
        settings = settings.with_tokenizer(&tokenizer.0);
    }
    // A chat template may have to be downloaded.
    wait(py, || host::call_operator(name, settings)).map(Expr)
}

#[pyfunction]
pub(crate) fn operators_json() -> String {
    host::operators_json()
}

#[pyfunction]
pub(crate) fn random_bits() -> Expr {
    Expr(random::bits())
}
