//! What the user may state about files, where their content does not settle it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::OnceLock;

use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::on_error::OnError;
use crate::format::Format;
use crate::storage::StorageOptions;

/// The options of [`Dataset::open_with`](crate::Dataset::open_with). Whatever is not stated is found from the files.
///
/// ```no_run
/// use arrowfeed::{Dataset, OpenOptions};
///
/// let options = OpenOptions::default().separator(';').decimal(',').day_first(true);
/// let sales = Dataset::open_with(["sales.csv"], &options)?;
/// # Ok::<(), arrowfeed::Error>(())
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OpenOptions {
    pub(crate) format: Option<Format>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) split: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) config: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) columns: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) file_column: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) on_error: Option<OnError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) escape: Option<char>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) skip_blank_lines: Option<bool>,
    pub(crate) encoding: Option<String>,
    pub(crate) separator: Option<char>,
    #[serde(deserialize_with = "stated", skip_serializing_if = "Option::is_none")]
    pub(crate) quote: Option<Option<char>>,
    pub(crate) header: Option<bool>,
    pub(crate) names: Option<Vec<String>>,
    pub(crate) skip_rows: Option<usize>,
    pub(crate) decimal: Option<char>,
    pub(crate) day_first: Option<bool>,
    pub(crate) null_values: Option<Vec<String>>,
    #[serde(with = "crate::format::embedded::fields", skip_serializing_if = "Vec::is_empty")]
    pub(crate) types: Vec<Field>,
    pub(crate) field: Option<String>,
    pub(crate) dtype: Option<String>,
    pub(crate) row_length: Option<u64>,
    pub(crate) images: Option<PathBuf>,
    pub(crate) per_file: Option<bool>,
    pub(crate) arrays: Option<Vec<String>>,
    pub(crate) mmap: Option<bool>,
    /// Whether files are chosen and labelled, and JSON objects typed, as they were for a plan of version 1.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) as_version_1: bool,
    /// The keys of partitions, which are read from the files only if those have them.
    #[serde(skip)]
    pub(crate) partition_keys: Vec<String>,
    #[serde(skip)]
    pub(crate) storage: StorageOptions,
    #[serde(skip)]
    pub(crate) by_name: ByName,
}

/// `columns` and `types` by name, so that asking about each column of a wide table takes linear time in all. It is
/// built on first use, and a copy starts empty, as its options may still be changed.
#[derive(Default)]
pub(crate) struct ByName {
    columns: OnceLock<HashSet<String>>,
    types: OnceLock<HashMap<String, usize>>,
}

impl Clone for ByName {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// Cache keys cover the options as `Debug` shows them, so this shows nothing that varies.
impl fmt::Debug for ByName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Tells a stated null from an option that was left out.
fn stated<'a, D: serde::Deserializer<'a>>(input: D) -> Result<Option<Option<char>>, D::Error> {
    Option::deserialize(input).map(Some)
}

impl OpenOptions {
    /// The format, which is otherwise found from each file's content and name.
    pub fn format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// One split of a folder or a Hub repository, such as `"train"`. `"train+test"` joins two, and `"all"` reads all.
    pub fn split(self, name: impl Into<String>) -> Self {
        Self { split: Some(name.into()), ..self }
    }

    /// One of the configurations that the README of a folder or a Hub repository declares.
    pub fn config(self, name: impl Into<String>) -> Self {
        Self { config: Some(name.into()), ..self }
    }

    /// The columns to read, in this order. Other columns of CSV and JSON are not parsed.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(names.into_iter().map(Into::into).collect()), by_name: ByName::default(), ..self }
    }

    /// Adds a column of this name, with the path of each row's file.
    pub fn file_column(self, name: impl Into<String>) -> Self {
        Self { file_column: Some(name.into()), ..self }
    }

    /// With [`OnError::Skip`], bad lines of CSV, JSON Lines and text are left out, and a warning counts them.
    pub fn on_error(self, on_error: OnError) -> Self {
        Self { on_error: Some(on_error).filter(|&stated| stated != OnError::Raise), ..self }
    }

    /// What stands before a quote that is text in a cell of CSV. Spark writes a backslash.
    pub fn escape(self, escape: char) -> Self {
        Self { escape: Some(escape), ..self }
    }

    /// Whether the empty lines in CSV of one column are left out, or are nulls.
    pub fn skip_blank_lines(self, skip: bool) -> Self {
        Self { skip_blank_lines: Some(skip), ..self }
    }

    /// The encoding of CSV, JSON or text, such as `"shift_jis"`. The default is UTF-8. A byte-order mark outranks both.
    pub fn encoding(self, label: impl Into<String>) -> Self {
        Self { encoding: Some(label.into()), ..self }
    }

    /// What separates the cells of CSV.
    pub fn separator(self, separator: char) -> Self {
        Self { separator: Some(separator), ..self }
    }

    /// What encloses a cell of CSV. With `None`, quotes are ordinary text.
    pub fn quote(self, quote: Option<char>) -> Self {
        Self { quote: Some(quote), ..self }
    }

    /// Whether the first row of CSV names the columns.
    pub fn header(self, header: bool) -> Self {
        Self { header: Some(header), ..self }
    }

    /// Names for the columns of CSV. The first row is then data, unless [`header`](Self::header) says otherwise.
    ///
    /// For a folder of images, the names of its classes in their order.
    pub fn names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { names: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// How many lines come before the table in CSV.
    pub fn skip_rows(self, lines: usize) -> Self {
        Self { skip_rows: Some(lines), ..self }
    }

    /// The decimal mark in CSV: `'.'` or `','`. The other one may group thousands.
    pub fn decimal(self, mark: char) -> Self {
        Self { decimal: Some(mark), ..self }
    }

    /// Whether `01/02/2024` in CSV is in February.
    pub fn day_first(self, day_first: bool) -> Self {
        Self { day_first: Some(day_first), ..self }
    }

    /// The cells of CSV that are null in every column, in place of the usual markers.
    pub fn null_values(self, markers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { null_values: Some(markers.into_iter().map(Into::into).collect()), ..self }
    }

    /// The type of a column of CSV, JSON or a record format, or of a partition key. In JSON, `"a.b"` is the field `b` of `a`.
    pub fn column_type(mut self, name: impl Into<String>, data_type: DataType) -> Self {
        self.types.push(Field::new(name, data_type, true));
        Self { by_name: ByName::default(), ..self }
    }

    /// Keeps a column of a JSON file as JSON text, whatever its values are.
    pub fn json_column(mut self, name: &str) -> Self {
        self.types.push(crate::ops::json::field(name));
        Self { by_name: ByName::default(), ..self }
    }

    /// The key under which a JSON file's one object holds the array of rows, or the name of a database in LMDB.
    ///
    /// With `"*"`, each value of the object is a row. With `""`, the object is one row.
    pub fn field(self, key: impl Into<String>) -> Self {
        Self { field: Some(key.into()), ..self }
    }

    /// The type of raw tokens, by NumPy's name for it, such as `"uint16"`.
    pub fn dtype(self, name: impl Into<String>) -> Self {
        Self { dtype: Some(name.into()), ..self }
    }

    /// How many raw tokens make a row. The default is 2,048.
    pub fn row_length(self, tokens: u64) -> Self {
        Self { row_length: Some(tokens), ..self }
    }

    /// The folder of the images that a COCO file names.
    pub fn images(self, folder: impl Into<PathBuf>) -> Self {
        Self { images: Some(folder.into()), ..self }
    }

    /// Whether each NumPy file is one row, with its `path`, and not a row for each place along its first axis.
    pub fn per_file(self, per_file: bool) -> Self {
        Self { per_file: Some(per_file), ..self }
    }

    /// The arrays of `.npz` files to read. The default is all.
    pub fn arrays(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { arrays: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// With `false`, local files are read and never mapped: for network file systems, and files that others may cut.
    pub fn mmap(self, mmap: bool) -> Self {
        Self { mmap: Some(mmap), ..self }
    }

    /// A setting of the store of a URL, such as `"endpoint_url"`, `"region"`, `"profile"` or `"anonymous"`.
    pub fn storage_option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.storage.0.push((name.into(), value.into()));
        self
    }

    pub(crate) fn skips_bad_lines(&self) -> Result<bool> {
        self.on_error.unwrap_or_default().skips()
    }

    /// The options for the files' own columns, beside those that their paths give.
    pub(crate) fn beside_keys<'a>(&self, keys: impl Iterator<Item = &'a String>) -> Self {
        let partition_keys = keys.collect::<BTreeSet<_>>().into_iter().cloned().collect();
        let mut options = Self { partition_keys, ..self.clone() };
        let is_stored = |name: &String| self.file_column.as_ref() != Some(name);
        options.types.retain(|field| is_stored(field.name()) && !options.partition_keys.contains(field.name()));
        options.columns.iter_mut().for_each(|names| names.retain(is_stored));
        options
    }

    /// The names in `columns` that the files must have.
    pub(crate) fn required_columns(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().flatten().filter(|name| !self.partition_keys.contains(name))
    }

    pub(crate) fn wants(&self, column: &str) -> bool {
        let Some(names) = &self.columns else { return true };
        self.by_name.columns.get_or_init(|| names.iter().cloned().collect()).contains(column)
    }

    pub(crate) fn field_of(&self, name: &str) -> Option<&Field> {
        let places =
            self.by_name.types.get_or_init(|| self.types.iter().map(|field| field.name().clone()).zip(0..).collect());
        places.get(name).map(|&place| &self.types[place])
    }

    pub(crate) fn type_of(&self, name: &str) -> Option<&DataType> {
        self.field_of(name).map(Field::data_type)
    }

    /// Refuses an option that would otherwise be ignored.
    pub(crate) fn check(&self, format: Format) -> Result<()> {
        let stated = [
            ("encoding", self.encoding.is_some()),
            ("on_error", self.on_error.is_some()),
            ("escape", self.escape.is_some()),
            ("skip_blank_lines", self.skip_blank_lines.is_some()),
            ("separator", self.separator.is_some()),
            ("quote", self.quote.is_some()),
            ("header", self.header.is_some()),
            ("names", self.names.is_some()),
            ("skip_rows", self.skip_rows.is_some()),
            ("decimal", self.decimal.is_some()),
            ("day_first", self.day_first.is_some()),
            ("null_values", self.null_values.is_some()),
            ("types", !self.types.is_empty()),
            ("field", self.field.is_some()),
            ("dtype", self.dtype.is_some()),
            ("row_length", self.row_length.is_some()),
            ("images", self.images.is_some()),
            ("per_file", self.per_file.is_some()),
            ("arrays", self.arrays.is_some()),
        ];
        if let Some((name, _)) =
            stated.iter().find(|(name, is_stated)| *is_stated && !format.spec().options.contains(name))
        {
            return Err(Error::invalid(format!("{name}= does not apply to {format}; leave it out, or state format=")));
        }
        let is_unfit = |mark: char| !mark.is_ascii() || matches!(mark, '\n' | '\r');
        let (separator, quote) = (self.separator, self.quote.unwrap_or(Some('"')));
        if separator.into_iter().chain(quote).any(is_unfit) || (quote.is_some() && separator == quote) {
            return Err(Error::invalid("separator= and quote= must be two different ASCII characters, not newlines"));
        }
        if self.escape.is_some_and(|mark| is_unfit(mark) || Some(mark) == separator) {
            return Err(Error::invalid("escape= must be an ASCII character other than a newline or the separator"));
        }
        if self.decimal.is_some_and(|mark| !matches!(mark, '.' | ',')) {
            return Err(Error::invalid("decimal= must be \".\" or \",\""));
        }
        Ok(())
    }
}
