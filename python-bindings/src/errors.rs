//! Errors in both directions.

use std::error::Error as _;
use std::fmt;

use arrowfeed::Error;
use pyo3::exceptions::{
    PyConnectionError, PyException, PyImportError, PyMemoryError, PyNameError, PyOSError, PySyntaxError, PyTimeoutError,
};
use pyo3::prelude::*;

const MODULE: &str = "arrowfeed._errors";

/// An exception of a user's function. Its text is kept, so that showing it needs no GIL.
#[derive(Debug)]
struct Raised {
    exception: PyErr,
    text: String,
}

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Raised {}

/// What another process raised, to be raised here as it is.
#[derive(Debug)]
pub(crate) struct Relayed(pub(crate) PyErr);

impl fmt::Display for Relayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("another process failed")
    }
}

impl std::error::Error for Relayed {}

pub(crate) fn to_python(py: Python<'_>, error: &Error) -> PyErr {
    if let Some(Relayed(exception)) = error.source().and_then(|cause| cause.downcast_ref()) {
        return exception.clone_ref(py);
    }
    let arguments = (format!("{:?}", error.kind()), error.to_string(), error.file(), error.row(), error.column());
    let made = py.import(MODULE).and_then(|errors| errors.call_method1("from_native", arguments));
    let exception = made.map_or_else(|failure| failure, PyErr::from_value);
    if let Some(raised) = error.source().and_then(|cause| cause.downcast_ref::<Raised>()) {
        exception.set_cause(py, Some(raised.exception.clone_ref(py)));
    }
    exception
}

/// What a user's function raised on a batch of `rows` rows.
pub(crate) fn from_function(py: Python<'_>, exception: PyErr, rows: usize) -> Error {
    let marker = py.import(MODULE).and_then(|errors| errors.getattr("RowFailure"));
    let is_marker = marker.is_ok_and(|marker| exception.is_instance(py, &marker));
    let index = is_marker.then(|| exception.value(py).getattr("index").ok()?.extract().ok()).flatten();
    let exception = exception.cause(py).filter(|_| is_marker).unwrap_or(exception);
    // Libraries also raise `OSError` for content that they cannot decode, but then without an error number.
    let is_io = exception.is_instance_of::<PyOSError>(py)
        && exception.value(py).getattr("errno").is_ok_and(|number| !number.is_none());
    let is_io =
        is_io || exception.is_instance_of::<PyConnectionError>(py) || exception.is_instance_of::<PyTimeoutError>(py);
    // These are faults of the program, and would recur on every row.
    let is_bug = exception.is_instance_of::<PyNameError>(py)
        || exception.is_instance_of::<PyImportError>(py)
        || exception.is_instance_of::<PySyntaxError>(py);
    let is_fatal = is_io
        || is_bug
        || exception.is_instance_of::<PyMemoryError>(py)
        || !exception.is_instance_of::<PyException>(py);
    let error = Error::function(Raised { text: exception.to_string(), exception });
    let error = if is_fatal { error.fatal() } else { error };
    index.into_iter().fold(error, |error, index| error.at_element(index, rows))
}

/// For calls that do not wait.
pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| Python::attach(|py| to_python(py, &error.into())))
    }
}
