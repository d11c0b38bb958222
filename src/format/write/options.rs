//! How a dataset is written.

use std::path::Path;
use std::str::FromStr;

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
    pub(super) format: Format,
    compression: Option<Compression>,
    pub(super) max_file_size: Option<u64>,
    separator: Option<char>,
    pub(super) escape_formulas: Option<bool>,
    overwrite: bool,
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

    /// The compression and the separator for `path`, or why the options do not go together.
    pub(super) fn settle(&self, path: &Path) -> Result<(Compression, u8)> {
        use Compression::{Gzip, Snappy, Zstd};
        use Format::{Arrow, Csv, Json, Parquet, TfRecord, WebDataset};
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let has = |extensions: [&str; 2]| name.split('.').skip(1).any(|part| extensions.contains(&part));
        let named = if has(["gz", "gzip"]) || name.ends_with(".tgz") {
            Some(Gzip)
        } else {
            has(["zst", "zstd"]).then_some(Zstd)
        };
        let problem = match (self.format, self.compression, self.separator) {
            (format, ..) if ![Parquet, Arrow, Json, Csv, TfRecord, WebDataset].contains(&format) => {
                "only Parquet, Arrow, JSON Lines, CSV, TFRecord and WebDataset can be written"
            }
            _ if !self.storage.0.is_empty() && !crate::storage::is_url(path) => {
                "storage_options= applies to URLs, and this is a path; leave it out"
            }
            (TfRecord, stated, _) if stated.or(named) == Some(Zstd) => {
                "TensorFlow does not read zstd; use gzip, or none"
            }
            _ if self.max_file_size == Some(0) => "max_file_size must be more than 0 bytes",
            (format, ..)
                if format != Format::Csv && (self.separator.is_some() || self.escape_formulas == Some(true)) =>
            {
                "separator= and escape_formulas= apply to CSV only"
            }
            (.., Some(mark)) if !mark.is_ascii() || matches!(mark, '"' | '\n' | '\r') => {
                "separator= must be an ASCII character other than a quote or a newline"
            }
            (Format::Parquet, stated, _) => return Ok((stated.unwrap_or(Snappy), b',')),
            (Format::Arrow, None | Some(Compression::None), _) => return Ok((Compression::None, b',')),
            (Format::Arrow, ..) => "Arrow is written uncompressed, so that it can be mapped; use Parquet to compress",
            (_, stated @ (None | Some(Compression::None | Gzip | Zstd)), separator) => {
                let separator = separator.map_or(if has(["tsv", "tab"]) { b'\t' } else { b',' }, |mark| mark as u8);
                return Ok((stated.or(named).unwrap_or(Compression::None), separator));
            }
            _ => "this format can be compressed with gzip or zstd, or none",
        };
        Err(Error::invalid(problem))
    }
}
