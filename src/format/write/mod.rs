//! Writers: one file, or a folder of files of limited size.

pub(crate) mod atomic;
mod dictionaries;
mod encoders;
mod examples;
mod formulas;
mod lines;
mod options;
mod ownership;
mod place;
mod samples;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
pub(crate) use lines::Lines;
pub use options::{Compression, WriteOptions};
pub(crate) use ownership::Replacing;
pub(crate) use place::Place;

use self::encoders::{Encoder, Rows};
use self::place::Draft;
use self::samples::Samples;
use super::arrays::{Coalescer, batch_bytes};
use super::manifest::Written;
use super::schema::contains;
use super::{Format, features};
use crate::base::error::{Error, Result};
use crate::ops::tensor::is_bfloat16;

/// Takes the rows to write.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;
pub(crate) type Feed<'a> = &'a mut dyn FnMut(Sink) -> Result<()>;

/// Options that have been checked against the columns and the name of the output.
pub(crate) struct Writer {
    schema: SchemaRef,
    options: WriteOptions,
    compression: Compression,
    separator: u8,
}

/// Gives the number of rows written.
pub(crate) fn write(path: &Path, schema: SchemaRef, options: &WriteOptions, feed: Feed) -> Result<u64> {
    let (writer, mut rows) = (Writer::new(path, schema, options)?, 0);
    let mut counted = |sink: Sink| {
        feed(&mut |batch| {
            rows += batch.num_rows() as u64;
            sink(batch)
        })
    };
    match options.max_file_size {
        None => place::file(path, &options.storage, |file| writer.file(file, &mut counted)),
        Some(_) => place::folder(path, options, |folder, stem| writer.parts(folder, stem, 0, &mut counted).map(drop)),
    }?;
    Ok(rows)
}

impl Writer {
    pub(crate) fn new(path: &Path, schema: SchemaRef, options: &WriteOptions) -> Result<Self> {
        let (compression, separator) = options.settle(path)?;
        let schema = Arc::new(features::stored_schema(&schema));
        let is_empty_struct = |own: &DataType| matches!(own, DataType::Struct(members) if members.is_empty());
        match options.format {
            Format::Parquet
                if let Some(field) = schema.fields().iter().find(|own| contains(own.data_type(), is_empty_struct)) =>
            {
                let message = "Parquet cannot hold an object with no keys; drop this column, or write Arrow or JSON";
                return Err(Error::invalid(message).in_column(field.name()));
            }
            Format::TfRecord => examples::check(&schema)?,
            Format::WebDataset => samples::check(&schema)?,
            Format::Csv | Format::Json if let Some(field) = schema.fields().iter().find(|own| is_bfloat16(own)) => {
                let message = "this format has no bfloat16; make it float32, or write Parquet or Arrow";
                return Err(Error::invalid(message).in_column(field.name()));
            }
            _ => {}
        }
        Ok(Self { schema, options: options.clone(), compression, separator })
    }

    fn start(&self, file: &File, rows_before: u64) -> Result<Encoder> {
        let (file, &Self { ref schema, compression, separator, .. }) = (file.try_clone()?, self);
        let rows = match self.options.format {
            Format::Parquet => return Encoder::parquet(file, schema, compression),
            Format::Arrow => return Encoder::arrow(file, schema),
            Format::Json => Rows::Lines(Lines::Json),
            Format::TfRecord => Rows::Examples,
            Format::WebDataset => Rows::Samples(Samples::after(rows_before)),
            _ => Rows::Lines(Lines::Csv { separator, escape_formulas: self.options.escape_formulas }),
        };
        Encoder::rows(file, schema, rows, compression)
    }

    fn coalesced(&self, feed: Feed, write: &mut dyn FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        let mut coalescer = Coalescer::new(Arc::clone(&self.schema));
        feed(&mut |batch| coalescer.push(features::as_stored(&batch)?)?.iter().try_for_each(&mut *write))?;
        coalescer.flush()?.iter().try_for_each(write)
    }

    pub(crate) fn file(&self, file: &File, feed: Feed) -> Result<()> {
        let mut encoder = self.start(file, 0)?;
        self.coalesced(feed, &mut |batch| encoder.write(batch))?;
        encoder.finish()
    }

    /// One file or more, whose names are `stem`, a number and the format's extension.
    pub(crate) fn parts(&self, folder: &Place, stem: &str, rows_before: u64, feed: Feed) -> Result<Vec<Written>> {
        let mut parts = Parts { writer: self, folder, stem, rows: rows_before, written: Vec::new(), current: None };
        parts.begin()?;
        self.coalesced(feed, &mut |batch| parts.write(batch))?;
        parts.end().map(|()| parts.written)
    }

    fn extension(&self) -> String {
        let own = if self.separator == b'\t' { "tsv" } else { self.options.format.extension() };
        match (self.options.format, self.compression) {
            (Format::Parquet, _) => own.to_owned(),
            (_, Compression::Gzip) => format!("{own}.gz"),
            (_, Compression::Zstd) => format!("{own}.zst"),
            _ => own.to_owned(),
        }
    }
}

struct Parts<'a> {
    writer: &'a Writer,
    folder: &'a Place,
    stem: &'a str,
    rows: u64,
    written: Vec<Written>,
    current: Option<Part>,
}

struct Part {
    draft: Draft,
    rows_before: u64,
    encoder: Encoder,
    /// The size of its rows in memory.
    given: usize,
}

impl Parts<'_> {
    /// With more, the names would no longer sort in the order of the rows.
    const MOST: usize = 100_000;

    fn begin(&mut self) -> Result<()> {
        self.end()?;
        if self.written.len() == Self::MOST {
            return Err(Error::invalid("this would make more than 100,000 files; raise max_file_size"));
        }
        let draft = self.folder.create()?;
        self.current =
            Some(Part { encoder: self.writer.start(&draft.file, self.rows)?, draft, rows_before: self.rows, given: 0 });
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        let Some(Part { draft, encoder, rows_before, .. }) = self.current.take() else { return Ok(()) };
        let name = format!("{}-{:05}.{}", self.stem, self.written.len(), self.writer.extension());
        let bytes = encoder.finish().and_then(|()| self.folder.finish(draft, &name))?;
        self.written.push(Written { name, rows: self.rows - rows_before, bytes });
        Ok(())
    }

    /// Halves the batch until a half is likely to fit in what is left of the file.
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let part = self.current.as_mut().ok_or_else(|| Error::internal("no file is open"))?;
        let (size, bytes, rows) =
            (part.encoder.size(&part.draft.file)? as f64, batch_bytes(batch).max(1), batch.num_rows());
        // Until rows have shown how they are encoded, assume that they grow as small numbers do in JSON.
        let growth = if part.given == 0 { 16.0 } else { 1.5 * size / part.given as f64 };
        let (expected, most) = (bytes as f64 * growth, self.writer.options.max_file_size.unwrap_or(u64::MAX) as f64);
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
