//! How a dataset is written.

use std::path::Path;
use std::str::FromStr;

use super::{Encoding, RowEncoder, WriterSpec};
use crate::base::error::{Error, Result};
use crate::base::on_error::OnError;
use crate::format::Format;
use crate::storage::StorageOptions;

/// How Parquet pages, or whole files of other formats, are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    None,
    /// Quick to decode, and readable everywhere.
    Snappy,
    /// Smaller, and somewhat slower to decode.
    Zstd,
    /// The quickest to decode.
    Lz4,
    /// For old readers.
    Gzip,
    /// Small, and slow.
    Brotli,
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "none" => Self::None,
            "snappy" => Self::Snappy,
            "zstd" => Self::Zstd,
            "lz4" => Self::Lz4,
            "gzip" => Self::Gzip,
            "brotli" => Self::Brotli,
            _ => {
                return Err(Error::invalid(format!("{name:?} is not one of snappy, zstd, lz4, gzip, brotli and none")));
            }
        })
    }
}

/// The options of [`Dataset::write`](crate::Dataset::write).
///
/// ```no_run
/// use arrowfeed::{Compression, Dataset, Format, WriteOptions};
///
/// let shards = WriteOptions::new(Format::Json).compression(Compression::Zstd).max_file_size(100_000_000);
/// Dataset::open("corpus.parquet")?.write("shards", &shards)?;
/// # Ok::<(), arrowfeed::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct WriteOptions {
    pub(crate) format: Format,
    pub(crate) compression: Option<Compression>,
    pub(crate) max_file_size: Option<u64>,
    pub(crate) separator: Option<char>,
    pub(crate) escape_formulas: Option<bool>,
    pub(crate) overwrite: bool,
    pub(crate) on_error: OnError,
    pub(crate) storage: StorageOptions,
}

impl WriteOptions {
    /// Parquet, Arrow, CSV, JSON Lines, TFRecord or WebDataset.
    pub fn new(format: Format) -> Self {
        Self {
            format,
            compression: None,
            max_file_size: None,
            separator: None,
            escape_formulas: None,
            overwrite: false,
            on_error: OnError::Raise,
            storage: StorageOptions::default(),
        }
    }

    /// The default is Snappy for Parquet, and what the name ends in (`.gz`, `.zst`) for the other formats.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// Writes a folder of files of about this many bytes at most, rather than one file.
    pub fn max_file_size(self, bytes: u64) -> Self {
        Self { max_file_size: Some(bytes), ..self }
    }

    /// What separates the cells of CSV. The default is a tab if the name has `.tsv`, and otherwise a comma.
    pub fn separator(self, separator: char) -> Self {
        Self { separator: Some(separator), ..self }
    }

    /// In CSV, puts `'` before text that a spreadsheet would run as a formula. Until this is called either way,
    /// such text is an error.
    pub fn escape_formulas(self, escape_formulas: bool) -> Self {
        Self { escape_formulas: Some(escape_formulas), ..self }
    }

    /// Replaces a folder whatever is in it. By default, only one that arrowfeed wrote in this format is replaced.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    pub(crate) fn replacing(&self) -> super::Replacing {
        super::Replacing { format: self.format, overwrite: self.overwrite }
    }

    /// With [`OnError::Skip`], the rows that cannot be read or computed are left out, with a warning.
    pub fn on_error(self, on_error: OnError) -> Self {
        Self { on_error, ..self }
    }

    /// A setting of the store of a URL, as for [`OpenOptions`](crate::OpenOptions::storage_option).
    pub fn storage_option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.storage.0.push((name.into(), value.into()));
        self
    }

    pub(super) fn writer(&self) -> Result<&'static WriterSpec> {
        self.format.spec().writer.as_ref().ok_or_else(|| {
            let writable = Format::all().filter(|format| format.spec().writer.is_some());
            let names: Vec<_> = writable.map(|format| format.to_string()).collect();
            Error::invalid(format!("{} cannot be written; only {} can be written", self.format, names.join(", ")))
        })
    }

    /// For printing rows in a format in which one follows another.
    pub(crate) fn row_encoder(&self) -> Result<Box<dyn RowEncoder>> {
        match self.writer()?.encoding {
            Encoding::Rows(start) => Ok(start(self, 0)),
            Encoding::Container(_) => Err(Error::internal(format!("{} has no plain rows", self.format))),
        }
    }

    /// These options with the compression and the separator that the name of `path` implies, if they go together.
    pub(super) fn for_path(&self, path: &Path) -> Result<Self> {
        use Compression::{Gzip, Zstd};
        let writer = self.writer()?;
        if !self.storage.0.is_empty() && !crate::storage::is_url(path) {
            return Err(Error::invalid("storage_options= applies to URLs, and this is a path; leave it out"));
        }
        if self.max_file_size == Some(0) {
            return Err(Error::invalid("max_file_size must be more than 0 bytes"));
        }
        let has_separator = self.format.spec().options.contains(&"separator");
        if !has_separator && (self.separator.is_some() || self.escape_formulas == Some(true)) {
            return Err(Error::invalid("separator= and escape_formulas= apply to CSV only"));
        }
        let mut options = self.clone();
        if let Encoding::Rows(_) = writer.encoding {
            if !matches!(self.compression, None | Some(Compression::None | Gzip | Zstd)) {
                return Err(Error::invalid("this format can be compressed with gzip or zstd, or none"));
            }
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
            let has = |extensions: [&str; 2]| name.split('.').skip(1).any(|part| extensions.contains(&part));
            let is_gzip = has(["gz", "gzip"]) || name.ends_with(".tgz");
            options.compression = self.compression.or(is_gzip.then_some(Gzip)).or(has(["zst", "zstd"]).then_some(Zstd));
            options.separator = self.separator.or((has_separator && has(["tsv", "tab"])).then_some('\t'));
        }
        Ok(options)
    }
}
