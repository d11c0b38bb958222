//! Living inside an interpreter: its lock, its signals, its console and its exit.

use std::cell::RefCell;
use std::time::Duration;

use arrowfeed::host::{self, Console};
use pyo3::prelude::*;

use crate::errors::{OrRaise, to_python};

thread_local! {
    /// What a signal handler raised while this thread waited.
    static SIGNALLED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
    /// The lock of the user's function that this thread is running.
    static HELD: RefCell<Option<Py<PyAny>>> = const { RefCell::new(None) };
}

fn wants_stop() -> bool {
    if SIGNALLED.with_borrow(Option::is_none) {
        SIGNALLED.set(Python::try_attach(|py| py.check_signals().err()).flatten());
    }
    SIGNALLED.with_borrow(Option::is_some)
}

/// Runs `work` without the GIL, and ends its waits on Ctrl-C.
pub(crate) fn wait<T: Send>(py: Python<'_>, work: impl FnOnce() -> arrowfeed::Result<T> + Send) -> PyResult<T> {
    // A function that reads another dataset must let that one's functions run.
    let held = HELD.take();
    if let Some(lock) = &held {
        lock.call_method0(py, "release")?;
    }
    let result = py.detach(|| host::interruptible(wants_stop, work));
    let signal = SIGNALLED.take();
    if let Some(lock) = held {
        let acquired = lock.call_method0(py, "acquire");
        HELD.set(Some(lock));
        acquired?;
    }
    match signal {
        Some(signal) => Err(signal),
        None => result.map_err(|error| to_python(py, &error)),
    }
}

/// Has this thread's waits release `lock` first and acquire it last. Returns the lock that was set before.
#[pyfunction]
pub(crate) fn release_in_waits(lock: Option<Py<PyAny>>) -> Option<Py<PyAny>> {
    HELD.replace(lock)
}

#[pyfunction]
pub(crate) fn check_cancelled() -> PyResult<()> {
    host::check_cancelled().or_raise()
}

#[pyfunction]
pub(crate) fn shut_down(py: Python<'_>) {
    py.detach(|| host::shut_down(Duration::from_millis(500)));
}

#[pyfunction]
pub(crate) fn run_command_line(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| host::run_command_line(arguments))
}

struct PythonConsole;

impl PythonConsole {
    fn call(function: &str, text: &str) {
        Python::try_attach(|py| {
            let outcome = py.import("arrowfeed._console").and_then(|console| console.call_method1(function, (text,)));
            // A warning turned into an error, or a Ctrl-C that landed in there, ends this thread's wait.
            if let Err(raised) = outcome {
                SIGNALLED.set(Some(raised));
            }
        });
    }
}

impl Console for PythonConsole {
    fn warn(&self, message: &str) {
        Self::call("warn", message);
    }

    fn progress(&self, text: &str) {
        Self::call("progress", text);
    }
}

pub(crate) fn install_console() {
    host::set_console(Box::new(PythonConsole));
}

#[pyfunction]
pub(crate) fn offer_ffmpeg(folder: std::path::PathBuf) {
    arrowfeed::host::offer_ffmpeg(folder);
}
