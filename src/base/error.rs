//! The one error type, sorted by what the caller has to change.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use parquet::errors::ParquetError;
use regex::bytes::Regex;

/// The result of anything in arrowfeed that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What has to change for a failed call to succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, folder or tokenizer does not exist.
    NotFound,
    /// No column has the given name.
    Column,
    /// A row number is past the end.
    Index,
    /// An argument, a type or the order of the verbs is wrong.
    Invalid,
    /// A file or a value is damaged, or uses a feature that cannot be read.
    Data,
    /// One array would pass Arrow's 2 GiB limit.
    TooLarge,
    /// The user's own function failed; [`source`](StdError::source) is what it returned.
    Function,
    /// The operating system refused, or the disk or the cache is full.
    Io,
    /// There is no such GPU, it is out of memory, or its driver failed.
    Device,
    /// The work was cancelled.
    Interrupted,
    /// A bug in arrowfeed or in a library under it.
    Internal,
}

/// A failure, with the file, row and column where they are known.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    file: Option<String>,
    row: Option<u64>,
    column: Option<String>,
    /// The failing element and the length of the array that an operator was given.
    element: Option<(usize, usize)>,
    cause: Option<Arc<dyn StdError + Send + Sync>>,
    is_fatal: bool,
}

impl Error {
    /// An error of the given kind, not yet tied to a place.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Details {
            kind,
            message,
            file: None,
            row: None,
            column: None,
            element: None,
            cause: None,
            is_fatal: false,
        }))
    }

    /// Wraps what a user's function failed with, which stays available as the source.
    pub fn function(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        let cause = cause.into();
        let mut error = Self::new(ErrorKind::Function, format!("the function failed: {cause}"));
        error.0.cause = Some(cause.into());
        error
    }

    /// Says that element `index` of a batch of `len` rows was at fault, so that its row can be named.
    pub fn at_element(mut self, index: usize, len: usize) -> Self {
        self.0.element = Some((index, len));
        self
    }

    /// Says that a function's failure is not the fault of a row, so that it is never skipped or replaced.
    pub fn fatal(mut self) -> Self {
        self.0.is_fatal = true;
        self
    }

    pub(crate) fn is_about_a_row(&self) -> bool {
        matches!(self.0.kind, ErrorKind::Data | ErrorKind::Function)
            && !self.0.is_fatal
            && !lacks_memory(&self.0.message)
    }

    /// The message without any place.
    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    /// The message without the file and the row.
    pub(crate) fn reason(&self) -> String {
        Self(Box::new(Details { file: None, row: None, ..(*self.0).clone() })).to_string()
    }

    pub(crate) fn noting(mut self, note: &str) -> Self {
        self.0.message = format!("{} ({note})", self.0.message);
        self
    }

    /// What has to change.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The file at fault.
    pub fn file(&self) -> Option<&str> {
        self.0.file.as_deref()
    }

    /// The row at fault, counted from 0 within its file.
    pub fn row(&self) -> Option<u64> {
        self.0.row
    }

    /// The column that was being read or computed.
    pub fn column(&self) -> Option<&str> {
        self.0.column.as_deref()
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn data(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    pub(crate) fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format!("{message} (this is a bug in arrowfeed: please report it)"))
    }

    /// `what` was asked of a build without this Cargo feature.
    pub(crate) fn needs_feature(feature: &str, what: &str) -> Self {
        Self::invalid(format!(
            "this build of arrowfeed has no {feature} feature, which {what} needs; turn it on in Cargo.toml"
        ))
    }

    pub(crate) fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "interrupted")
    }

    pub(crate) fn out_of_memory() -> Self {
        Self::new(ErrorKind::Io, "there is not enough memory; use smaller batches or fewer threads, or raise the limit")
    }

    pub(crate) fn too_large() -> Self {
        Self::new(ErrorKind::TooLarge, "a column of one batch passes 2 GiB; ask for fewer rows at a time")
    }

    pub(crate) fn no_column<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Self {
        let known: Vec<_> = known.map(|name| format!("{name:?}")).collect();
        Self::new(ErrorKind::Column, format!("there is no column {name:?}; the columns are {}", known.join(", ")))
    }

    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.0.file.get_or_insert_with(|| path.display().to_string());
        self
    }

    pub(crate) fn in_row(mut self, row: u64) -> Self {
        self.0.row.get_or_insert(row);
        self
    }

    pub(crate) fn in_column(mut self, name: &str) -> Self {
        self.0.column.get_or_insert_with(|| name.to_owned());
        self
    }

    /// The failing element, if the operator saw all `len` rows (under `CASE` it sees only some).
    pub(crate) fn element_of(&self, len: usize) -> Option<usize> {
        self.0.element.filter(|&(_, seen)| seen == len).map(|(index, _)| index)
    }

    /// For errors of other crates, which do not tell a wrong plan from a wrong value.
    pub(crate) fn blame_data(mut self) -> Self {
        if self.0.kind == ErrorKind::Invalid {
            self.0.kind = ErrorKind::Data;
        }
        self
    }

    /// Our own error, if another crate only carried it.
    fn carried_by(outer: &(dyn StdError + 'static)) -> Option<Self> {
        std::iter::successors(Some(outer), |&error| error.source()).find_map(|error| error.downcast_ref().cloned())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { file, row, column, message, .. } = &*self.0;
        let row = row.map(|row| format!("row {row}"));
        let column = column.as_ref().map(|name| format!("column {name:?}"));
        let place: Vec<_> = [file.clone(), row, column].into_iter().flatten().collect();
        if place.is_empty() { f.write_str(message) } else { write!(f, "{}: {message}", place.join(", ")) }
    }
}

// `main` prints a returned error with `Debug`, so that has to be readable too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::from(&error)
    }
}

#[doc(hidden)]
impl From<&io::Error> for Error {
    fn from(error: &io::Error) -> Self {
        use io::ErrorKind as Io;
        if let Some(carried) = error.get_ref().and_then(|inner| Self::carried_by(inner)) {
            return carried;
        }
        match error.kind() {
            Io::NotFound => Self::new(ErrorKind::NotFound, "no such file or folder"),
            Io::StorageFull | Io::QuotaExceeded => {
                Self::new(ErrorKind::Io, "the disk is full; free some space, or write or cache on another disk")
            }
            Io::OutOfMemory => Self::out_of_memory(),
            Io::UnexpectedEof | Io::InvalidData => Self::data(format!("the data is damaged or cut short ({error})")),
            _ => Self::new(ErrorKind::Io, error),
        }
    }
}

#[doc(hidden)]
impl From<&ArrowError> for Error {
    fn from(error: &ArrowError) -> Self {
        Self::carried_by(error).unwrap_or_else(|| match error {
            ArrowError::IoError(_, cause) => cause.into(),
            ArrowError::OffsetOverflowError(_) => Self::too_large(),
            _ => Self::invalid(error),
        })
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::from(&error)
    }
}

#[doc(hidden)]
impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        let io = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        Self::carried_by(&error).or(io.map(Self::from)).unwrap_or_else(|| Self::data(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::carried_by(&error).unwrap_or_else(|| match error.find_root() {
            DataFusionError::ArrowError(cause, _) => (&**cause).into(),
            DataFusionError::IoError(cause) => cause.into(),
            root @ DataFusionError::SchemaError(problem, _)
                if matches!(**problem, SchemaError::AmbiguousReference { .. }) =>
            {
                Self::new(
                    ErrorKind::Column,
                    format!("{}; put its table before it, or join in a subquery", root.message()),
                )
            }
            root @ DataFusionError::SchemaError(..) => Self::new(ErrorKind::Column, root.message()),
            DataFusionError::SQL(cause, _) if **cause == ParserError::RecursionLimitExceeded => Self::invalid(
                "this SQL nests deeper than the limit of 45 levels, where a subquery counts as two; split it up",
            ),
            DataFusionError::SQL(cause, _) => Self::invalid(format!("this is not valid SQL: {cause}")),
            root => Self::invalid(root.message()),
        })
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// Names the file of a failure.
pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<Error>> InFile<T> for Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|error| error.into().in_file(path))
    }
}

/// Runs `work`, turning a panic into the error that `describe` makes of its message.
///
/// Decoders and tokenizers of other crates panic on some bad input.
pub(crate) fn catching<T>(describe: impl FnOnce(String) -> Error, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic_message(&*panic);
        Err(if lacks_memory(&message) { Error::out_of_memory() } else { describe(message) })
    })
}

/// Whether a failure says that an allocation was refused. Arrow, the codecs and PyTorch tell so only in words.
fn lacks_memory(message: &str) -> bool {
    // Quoted text is a row's own, which may speak of anything.
    static QUOTED_OR_WORDS: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let words = concat!(
            "(?:failed|unable) to allocate|allocate memory|alloc(?:ation)?.(?:error|failed)|bad_alloc|",
            r"(?:out of|not enough) memory|\boom when|resource.?exhausted"
        );
        Regex::new(&format!(r#"(?is-u)\B'.*'\B|".*"|({words})"#)).ok()
    });
    QUOTED_OR_WORDS.iter().flat_map(|regex| regex.captures_iter(message.as_bytes())).any(|found| found.get(1).is_some())
}

fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic without a message").to_owned()
}
