//! One file being written, in any format.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::{DictionaryHandling, FileWriter, IpcWriteOptions};
use flate2::write::GzEncoder;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression as Codec;
use parquet::file::properties::WriterProperties;

use super::dictionaries::Dictionaries;
use super::samples::{self, Samples};
use super::{Compression, Lines, examples};
use crate::base::error::Result;
use crate::format::arrays::batch_bytes;

/// Small enough to decode for one row in tens of microseconds, large enough to compress.
const PAGE_BYTES: usize = 32 << 10;
const ROW_GROUP_BYTES: usize = 64 << 20;

pub(super) enum Encoder {
    Parquet(Box<ArrowWriter<File>>),
    Arrow(Box<FileWriter<BufWriter<File>>>, Dictionaries),
    Rows(Rows, Box<Stream>),
}

/// The formats that are one row after another.
pub(super) enum Rows {
    Lines(Lines),
    Examples,
    Samples(Samples),
}

pub(super) enum Stream {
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

impl Encoder {
    pub(super) fn parquet(file: File, schema: &SchemaRef, compression: Compression) -> Result<Self> {
        let codec = match compression {
            Compression::None => Codec::UNCOMPRESSED,
            Compression::Snappy => Codec::SNAPPY,
            Compression::Zstd => Codec::ZSTD(Default::default()),
            Compression::Lz4 => Codec::LZ4_RAW,
            Compression::Gzip => Codec::GZIP(Default::default()),
            Compression::Brotli => Codec::BROTLI(Default::default()),
        };
        let properties = WriterProperties::builder()
            .set_compression(codec)
            .set_data_page_size_limit(PAGE_BYTES)
            .set_dictionary_page_size_limit(PAGE_BYTES)
            .set_write_batch_size(256);
        Ok(Self::Parquet(Box::new(ArrowWriter::try_new(file, Arc::clone(schema), Some(properties.build()))?)))
    }

    pub(super) fn arrow(file: File, schema: &SchemaRef) -> Result<Self> {
        let options = IpcWriteOptions::default().with_dictionary_handling(DictionaryHandling::Delta);
        Ok(Self::Arrow(
            Box::new(FileWriter::try_new_with_options(BufWriter::new(file), schema, options)?),
            Dictionaries::default(),
        ))
    }

    pub(super) fn rows(file: File, schema: &SchemaRef, rows: Rows, compression: Compression) -> Result<Self> {
        let mut stream = match compression {
            Compression::Gzip => Stream::Gzip(GzEncoder::new(file, flate2::Compression::default())),
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(file, 0)?;
                encoder.include_checksum(true)?;
                Stream::Zstd(encoder)
            }
            _ => Stream::Plain(file),
        };
        if let Rows::Lines(lines) = rows {
            stream.writer().write_all(&lines.header(schema)?)?;
        }
        Ok(Self::Rows(rows, Box::new(stream)))
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match self {
            Self::Parquet(writer) => {
                // A page can only end between two writes.
                let step = (PAGE_BYTES * batch.num_rows() / batch_bytes(batch).max(1)).max(1);
                for start in (0..batch.num_rows()).step_by(step) {
                    writer.write(&batch.slice(start, step.min(batch.num_rows() - start)))?;
                }
                if writer.in_progress_size() >= ROW_GROUP_BYTES {
                    writer.flush()?;
                }
            }
            Self::Arrow(writer, dictionaries) => writer.write(&dictionaries.unify(batch)?)?,
            Self::Rows(rows, stream) => stream.writer().write_all(&match rows {
                Rows::Lines(lines) => lines.rows(batch),
                Rows::Examples => examples::records(batch),
                Rows::Samples(samples) => samples.members(batch),
            }?)?,
        }
        Ok(())
    }

    /// About the size that `file`, which this writes to, would have if it ended now.
    pub(super) fn size(&mut self, mut file: &File) -> Result<u64> {
        match self {
            Self::Parquet(writer) => return Ok((writer.bytes_written() + writer.in_progress_size()) as u64),
            Self::Arrow(writer, _) => writer.flush()?,
            Self::Rows(_, stream) => stream.writer().flush()?,
        }
        Ok(file.stream_position()?)
    }

    pub(super) fn finish(mut self) -> Result<()> {
        if let Self::Rows(Rows::Samples(_), stream) = &mut self {
            stream.writer().write_all(&samples::END)?;
        }
        match self {
            Self::Parquet(writer) => drop(writer.close()?),
            Self::Arrow(writer, _) => writer.into_inner()?.flush()?,
            Self::Rows(_, stream) => match *stream {
                Stream::Plain(_) => {}
                Stream::Gzip(encoder) => drop(encoder.finish()?),
                Stream::Zstd(encoder) => drop(encoder.finish()?),
            },
        }
        Ok(())
    }
}
