//! The writers.

use std::path::Path;

use super::Dataset;
use crate::base::error::Result;
use crate::format::Format;
use crate::format::write::{self, WriteOptions};

impl Dataset {
    /// Writes epoch 0, and gives the number of rows.
    ///
    /// The file or folder appears whole or not at all, and may replace one that this dataset reads. `path` may
    /// be a URL of S3, Google Cloud Storage or Azure, where a folder must be new.
    pub fn write(&self, path: impl AsRef<Path>, options: &WriteOptions) -> Result<u64> {
        let mut batches = self.chunks(Some("Writing"), options.on_error.skips()?)?;
        write::write(path.as_ref(), self.schema(), options, &mut |sink| batches.try_for_each(|batch| sink(batch?)))
    }

    /// Writes Parquet, with small pages and a page index, so that it is cheap to shuffle.
    pub fn write_parquet(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path, &WriteOptions::new(Format::Parquet)).map(drop)
    }

    /// Writes an uncompressed Arrow IPC file, the fastest to read.
    pub fn write_arrow(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path, &WriteOptions::new(Format::Arrow)).map(drop)
    }

    /// Writes JSON Lines, compressed if the name ends in `.gz` or `.zst`.
    pub fn write_jsonl(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path, &WriteOptions::new(Format::Json)).map(drop)
    }

    /// Writes CSV with a header. Lists and structs are written as JSON.
    pub fn write_csv(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path, &WriteOptions::new(Format::Csv)).map(drop)
    }

    /// Writes TFRecord: an `Example` for each row, or with lists of lists, a `SequenceExample`.
    pub fn write_tfrecord(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path, &WriteOptions::new(Format::TfRecord)).map(drop)
    }

    /// Writes a tar file with a member for each value. The keys are the column `__key__`, or else numbers.
    pub fn write_webdataset(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path, &WriteOptions::new(Format::WebDataset)).map(drop)
    }
}
