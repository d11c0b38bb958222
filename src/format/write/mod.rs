//! Writers: one file, or a folder of files of limited size.

pub(crate) mod atomic;
mod dictionaries;
mod encoders;
mod examples;
mod lines;
mod options;
mod samples;
mod target;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
pub(crate) use lines::Lines;
pub use options::{Compression, WriteOptions};

use self::encoders::{Encoder, Rows};
use self::samples::Samples;
use self::target::Folder;
use super::Format;
use super::arrays::{Coalescer, batch_bytes};
use crate::base::error::{Error, Result};

type Batches<'a> = &'a mut dyn Iterator<Item = Result<RecordBatch>>;

/// Gives the number of rows written.
pub(crate) fn write(path: &Path, schema: &SchemaRef, batches: Batches, options: &WriteOptions) -> Result<u64> {
    let (compression, separator) = options.settle(path)?;
    match options.format {
        Format::TfRecord => examples::check(schema)?,
        Format::WebDataset => samples::check(schema)?,
        _ => {}
    }
    let start = |file: &File, rows_before: u64| match (file.try_clone()?, options.format) {
        (file, Format::Parquet) => Encoder::parquet(file, schema, compression),
        (file, Format::Arrow) => Encoder::arrow(file, schema),
        (file, Format::Json) => Encoder::rows(file, schema, Rows::Lines(Lines::Json), compression),
        (file, Format::TfRecord) => Encoder::rows(file, schema, Rows::Examples, compression),
        (file, Format::WebDataset) => {
            Encoder::rows(file, schema, Rows::Samples(Samples::after(rows_before)), compression)
        }
        (file, _) => Encoder::rows(
            file,
            schema,
            Rows::Lines(Lines::Csv { separator, escape_formulas: options.escape_formulas }),
            compression,
        ),
    };
    let (mut coalescer, mut rows) = (Coalescer::new(Arc::clone(schema)), 0);
    let mut each_batch = |write: &mut dyn FnMut(&RecordBatch) -> Result<()>| {
        for batch in &mut *batches {
            let batch = batch?;
            rows += batch.num_rows() as u64;
            coalescer.push(batch)?.iter().try_for_each(&mut *write)?;
        }
        coalescer.flush()?.iter().try_for_each(write)
    };
    match options.max_file_size {
        None => target::file(path, &options.storage, |file| {
            let mut encoder = start(file, 0)?;
            each_batch(&mut |batch| encoder.write(batch))?;
            encoder.finish()
        })?,
        Some(most_bytes) => target::folder(path, &options.storage, |folder| {
            let extension = if separator == b'\t' { "tsv" } else { options.format.extension() };
            let suffix = match (options.format, compression) {
                (Format::Parquet, _) => "",
                (_, Compression::Gzip) => ".gz",
                (_, Compression::Zstd) => ".zst",
                _ => "",
            };
            let name = |number: usize| format!("part-{number:05}.{extension}{suffix}");
            let mut parts = Parts { folder, name: &name, start: &start, most_bytes, count: 0, rows: 0, current: None };
            parts.begin()?;
            each_batch(&mut |batch| parts.write(batch))?;
            parts.end()
        })?,
    }
    Ok(rows)
}

struct Parts<'a> {
    folder: Folder<'a>,
    name: &'a dyn Fn(usize) -> String,
    start: &'a dyn Fn(&File, u64) -> Result<Encoder>,
    most_bytes: u64,
    count: usize,
    rows: u64,
    current: Option<Part>,
}

struct Part {
    file: File,
    encoder: Encoder,
    /// The size of its rows in memory.
    given: usize,
}

impl Parts<'_> {
    /// With more, the names would no longer sort in the order of the rows.
    const MOST: usize = 100_000;

    fn begin(&mut self) -> Result<()> {
        self.end()?;
        if self.count == Self::MOST {
            return Err(Error::invalid("this would make more than 100,000 files; raise max_file_size"));
        }
        let file = self.folder.create(&(self.name)(self.count))?;
        (self.current, self.count) =
            (Some(Part { encoder: (self.start)(&file, self.rows)?, file, given: 0 }), self.count + 1);
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        self.current.take().map_or(Ok(()), |part| {
            part.encoder.finish().and_then(|()| self.folder.finish(&(self.name)(self.count - 1), &part.file))
        })
    }

    /// Halves the batch until a half is likely to fit in what is left of the file.
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let part = self.current.as_mut().ok_or_else(|| Error::internal("no file is open"))?;
        let (size, bytes, rows) = (part.encoder.size(&part.file)? as f64, batch_bytes(batch).max(1), batch.num_rows());
        // Until rows have shown how they are encoded, assume that they grow as small numbers do in JSON.
        let growth = if part.given == 0 { 16.0 } else { 1.5 * size / part.given as f64 };
        let (expected, most) = (bytes as f64 * growth, self.most_bytes as f64);
        // The rest is for a footer.
        let room = 0.97 * most - size;
        if expected <= room || (rows == 1 && part.given == 0) {
            (part.given, self.rows) = (part.given + bytes, self.rows + rows as u64);
            return part.encoder.write(batch);
        }
        if part.given > 0 && (rows == 1 || room < most / 32.0) {
            return self.begin().and_then(|()| self.write(batch));
        }
        self.write(&batch.slice(0, rows / 2))?;
        self.write(&batch.slice(rows / 2, rows - rows / 2))
    }
}
