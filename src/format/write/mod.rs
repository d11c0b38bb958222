//! Writers: one file, or a folder of files of limited size.

pub(crate) mod atomic;
mod encoders;
pub(crate) mod manifest;
mod options;
mod ownership;
mod place;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
pub(crate) use encoders::{Encoder, Encoding, RowEncoder, WriterSpec, refuse_bfloat16};
pub use options::{Compression, WriteOptions};
pub(crate) use ownership::Replacing;
pub(crate) use place::Place;

use self::encoders::RowFile;
use self::manifest::Written;
use self::place::OutputDraft;
use crate::base::error::{Error, Result};
use crate::format::arrays::{Coalescer, batch_bytes, cut_by_bytes};
use crate::format::features;

/// An encoder holds its output for one batch in memory, which as text may be many times the batch. So it is given no
/// more than about this at a time.
const MAX_STEP_BYTES: usize = 16 << 20;

/// Takes the rows to write.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;
pub(crate) type Feed<'a> = &'a mut dyn FnMut(Sink) -> Result<()>;

/// Options that have been checked against the columns and the name of the output.
pub(crate) struct Writer {
    schema: SchemaRef,
    options: WriteOptions,
    spec: &'static WriterSpec,
}

/// Gives the number of rows written.
pub(crate) fn write(path: &Path, schema: SchemaRef, options: &WriteOptions, feed: Feed) -> Result<u64> {
    let writer = Writer::new(path, schema, options)?;
    let mut rows = 0;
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
        let options = options.for_path(path)?;
        let spec = options.writer()?;
        let schema = Arc::new(features::stored_schema(&schema));
        (spec.check)(&schema, &options)?;
        Ok(Self { schema, options, spec })
    }

    fn start(&self, file: &File, rows_before: u64) -> Result<Box<dyn Encoder>> {
        let Self { schema, options, spec } = self;
        let file = file.try_clone()?;
        match spec.encoding {
            Encoding::Container(start) => start(file, schema, options),
            Encoding::Rows(start) => {
                Ok(Box::new(RowFile::new(file, schema, start(options, rows_before), options.compression)?))
            }
        }
    }

    /// Shows `write` the rows of `feed` in batches that are neither tiny nor huge.
    fn in_steps(&self, feed: Feed, write: &mut dyn FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        let mut coalescer = Coalescer::new(Arc::clone(&self.schema));
        feed(&mut |batch| {
            cut_by_bytes(&batch, MAX_STEP_BYTES)
                .try_for_each(|step| coalescer.push(features::as_stored(&step)?)?.iter().try_for_each(&mut *write))
        })?;
        coalescer.flush()?.iter().try_for_each(write)
    }

    pub(crate) fn file(&self, file: &File, feed: Feed) -> Result<()> {
        let mut encoder = self.start(file, 0)?;
        self.in_steps(feed, &mut |batch| encoder.write(batch))?;
        encoder.finish()
    }

    /// One file or more, whose names are `stem`, a number and the format's extension.
    pub(crate) fn parts(&self, folder: &Place, stem: &str, rows_before: u64, feed: Feed) -> Result<Vec<Written>> {
        let mut parts = Parts { writer: self, folder, stem, rows: rows_before, written: Vec::new(), current: None };
        parts.begin()?;
        self.in_steps(feed, &mut |batch| parts.write(batch))?;
        parts.end().map(|()| parts.written)
    }

    fn extension(&self) -> String {
        let plain = if self.options.separator == Some('\t') { "tsv" } else { self.options.format.extension() };
        match (&self.spec.encoding, self.options.compression) {
            (Encoding::Rows(_), Some(Compression::Gzip)) => format!("{plain}.gz"),
            (Encoding::Rows(_), Some(Compression::Zstd)) => format!("{plain}.zst"),
            _ => plain.to_owned(),
        }
    }
}

/// A folder of files being written, of which one is open.
struct Parts<'a> {
    writer: &'a Writer,
    folder: &'a Place,
    stem: &'a str,
    rows: u64,
    written: Vec<Written>,
    current: Option<OpenFile>,
}

struct OpenFile {
    draft: OutputDraft,
    rows_before: u64,
    encoder: Box<dyn Encoder>,
    /// The size of its rows in memory.
    given: usize,
}

impl Parts<'_> {
    /// With more, the names would no longer sort in the order of the rows.
    const MAX_FILES: usize = 100_000;

    fn begin(&mut self) -> Result<()> {
        self.end()?;
        if self.written.len() == Self::MAX_FILES {
            return Err(Error::invalid("this would make more than 100,000 files; raise max_file_size"));
        }
        let draft = self.folder.create()?;
        self.current = Some(OpenFile {
            encoder: self.writer.start(&draft.file, self.rows)?,
            draft,
            rows_before: self.rows,
            given: 0,
        });
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        let Some(OpenFile { draft, encoder, rows_before, .. }) = self.current.take() else { return Ok(()) };
        let name = format!("{}-{:05}.{}", self.stem, self.written.len(), self.writer.extension());
        let bytes = encoder.finish().and_then(|()| self.folder.finish(draft, &name))?;
        self.written.push(Written { name, rows: self.rows - rows_before, bytes });
        Ok(())
    }

    /// Halves the batch until a half is likely to fit in what is left of the file.
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let part = self.current.as_mut().ok_or_else(|| Error::internal("no file is open"))?;
        let size = part.encoder.size(&part.draft.file)? as f64;
        let bytes = batch_bytes(batch).max(1);
        let rows = batch.num_rows();
        // Until rows have shown how they are encoded, assume that they grow as small numbers do in JSON. After that,
        // allow for rows that compress worse than the earlier ones.
        let growth = if part.given == 0 { 16.0 } else { 1.5 * size / part.given as f64 };
        let expected = bytes as f64 * growth;
        let limit = self.writer.options.max_file_size.unwrap_or(u64::MAX) as f64;
        // The last 3% are for a footer.
        let room = 0.97 * limit - size;
        if expected <= room || (rows == 1 && part.given == 0) {
            part.given += bytes;
            self.rows += rows as u64;
            return part.encoder.write(batch);
        }
        // Filling the last 32nd of a file would take many tiny writes.
        if part.given > 0 && (rows == 1 || room < limit / 32.0) {
            return self.begin().and_then(|()| self.write(batch));
        }
        self.write(&batch.slice(0, rows / 2))?;
        self.write(&batch.slice(rows / 2, rows - rows / 2))
    }
}
