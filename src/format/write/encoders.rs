//! What a format supplies to be written, and the compressed stream that formats of plain rows share.

use std::fs::File;
use std::io::{Seek, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use flate2::write::GzEncoder;

use super::{Compression, WriteOptions};
use crate::base::error::{Error, Result};
use crate::ops::tensor::is_bfloat16;

/// The part of a format's entry in the registry that writes it.
pub(crate) struct WriterSpec {
    /// Refuses columns and options that the format cannot hold, before any row is made.
    pub(crate) check: fn(&Schema, &WriteOptions) -> Result<()>,
    pub(crate) encoding: Encoding,
}

pub(crate) enum Encoding {
    /// The format lays out its whole file, and does any compressing itself.
    Container(fn(File, &SchemaRef, &WriteOptions) -> Result<Box<dyn Encoder>>),
    /// One row follows another, so the file may be compressed whole. Takes the number of rows in earlier files.
    Rows(fn(&WriteOptions, u64) -> Box<dyn RowEncoder>),
}

/// Writes one file.
pub(crate) trait Encoder {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    /// About the size that `file`, which this writes to, would have if it ended now.
    fn size(&mut self, file: &File) -> Result<u64>;

    fn finish(self: Box<Self>) -> Result<()>;
}

/// Gives the bytes of one file of a format in which one row follows another.
pub(crate) trait RowEncoder {
    fn header(&self, _schema: &Schema) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn rows(&mut self, batch: &RecordBatch) -> Result<Vec<u8>>;

    fn trailer(&self) -> &[u8] {
        &[]
    }
}

/// The `check` of the formats that write numbers as text.
pub(crate) fn refuse_bfloat16(schema: &Schema, _: &WriteOptions) -> Result<()> {
    let Some(field) = schema.fields().iter().find(|field| is_bfloat16(field)) else { return Ok(()) };
    let message = "this format has no bfloat16; make it float32, or write Parquet or Arrow";
    Err(Error::invalid(message).in_column(field.name()))
}

enum Stream {
    Plain(File),
    Gzip(GzEncoder<File>),
    Zstd(zstd::Encoder<'static, File>),
}

impl Stream {
    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(file) => file,
            Self::Gzip(encoder) => encoder,
            Self::Zstd(encoder) => encoder,
        }
    }
}

pub(super) struct RowFile {
    rows: Box<dyn RowEncoder>,
    stream: Stream,
}

impl RowFile {
    pub(super) fn new(
        file: File,
        schema: &Schema,
        rows: Box<dyn RowEncoder>,
        compression: Option<Compression>,
    ) -> Result<Self> {
        let mut stream = match compression {
            Some(Compression::Gzip) => Stream::Gzip(GzEncoder::new(file, flate2::Compression::default())),
            Some(Compression::Zstd) => {
                let mut encoder = zstd::Encoder::new(file, 0)?;
                encoder.include_checksum(true)?;
                Stream::Zstd(encoder)
            }
            _ => Stream::Plain(file),
        };
        stream.writer().write_all(&rows.header(schema)?)?;
        Ok(Self { rows, stream })
    }
}

impl Encoder for RowFile {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(self.stream.writer().write_all(&self.rows.rows(batch)?)?)
    }

    fn size(&mut self, mut file: &File) -> Result<u64> {
        self.stream.writer().flush()?;
        Ok(file.stream_position()?)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.stream.writer().write_all(self.rows.trailer())?;
        match self.stream {
            Stream::Plain(_) => {}
            Stream::Gzip(encoder) => drop(encoder.finish()?),
            Stream::Zstd(encoder) => drop(encoder.finish()?),
        }
        Ok(())
    }
}
