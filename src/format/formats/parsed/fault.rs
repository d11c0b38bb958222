//! What is wrong at a byte of a file. Lines are counted only once something is.

use crate::base::error::Error;
use crate::format::files::{Files, plain};

/// Ends the message of a fault that concerns one line alone.
pub(super) const OR_SKIP: &str = ", or pass on_error=\"skip\"";

/// A byte of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TextPosition {
    pub(super) file: usize,
    pub(super) at: usize,
}

#[derive(Clone)]
pub(super) struct Fault {
    pub(super) at: usize,
    pub(super) message: String,
    pub(super) column: Option<String>,
    pub(super) cause: Cause,
}

/// For the callers that can do something about a fault.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    /// A quoted cell goes on to the end of the bytes.
    UnclosedQuote,
    EscapedQuote,
    Other,
}

pub(super) type Parse<T> = Result<T, Box<Fault>>;

#[cold]
pub(super) fn fault<T>(at: usize, message: impl Into<String>) -> Parse<T> {
    Err(Box::new(Fault::new(at, message, None)))
}

/// Fails unless the bytes of `range` are UTF-8.
pub(super) fn check_utf8(bytes: &[u8], range: std::ops::Range<usize>) -> Parse<()> {
    plain::first_invalid(&bytes[range.clone()]).map_or(Ok(()), |at| fault(range.start + at, plain::NOT_UTF8))
}

/// Fails if the work is no longer wanted, in which case nobody sees the fault.
pub(super) fn check_cancelled(at: usize) -> Parse<()> {
    crate::base::interrupt::check_cancelled().or_else(|error| fault(at, error.to_string()))
}

impl Fault {
    pub(super) fn new(at: usize, message: impl Into<String>, column: Option<&str>) -> Self {
        Self { at, message: message.into(), column: column.map(str::to_owned), cause: Cause::Other }
    }

    /// Says that this happened in, or somewhere inside, the column `name`.
    pub(super) fn within(mut self: Box<Self>, name: &str) -> Box<Self> {
        self.column = Some(self.column.map_or_else(|| name.to_owned(), |inner| format!("{name}.{inner}")));
        self
    }

    pub(super) fn located(&self, files: &Files, file: usize) -> Error {
        let line = files.bytes(file).map_or(0, |bytes| plain::line_of(&bytes, self.at));
        let error = Error::data(format!("line {line}: {}", self.message));
        match &self.column {
            Some(name) => error.in_column(name).in_file(files.path(file)),
            None => error.in_file(files.path(file)),
        }
    }

    /// For the report of skipped lines.
    pub(super) fn reason(self) -> String {
        self.column
            .iter()
            .fold(self.message.replace(OR_SKIP, ""), |message, name| format!("column {name:?}: {message}"))
    }
}
