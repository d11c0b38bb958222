//! Writing Parquet in small pages, so that a shuffle can read its rows in place.

use std::fs::File;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression as Codec;
use parquet::file::properties::WriterProperties;

use crate::base::error::{Error, Result};
use crate::format::arrays::cut_by_bytes;
use crate::format::schema::contains;
use crate::format::write::{Compression, Encoder, Encoding, WriteOptions, WriterSpec};

pub(super) const WRITER: WriterSpec = WriterSpec { check, encoding: Encoding::Container(start) };

/// Small enough to decode for one row in tens of microseconds, large enough to compress.
const PAGE_BYTES: usize = 32 << 10;
/// A row group is held in memory until it is whole.
const ROW_GROUP_BYTES: usize = 64 << 20;

fn check(schema: &Schema, _: &WriteOptions) -> Result<()> {
    let is_empty_struct = |inner: &DataType| matches!(inner, DataType::Struct(members) if members.is_empty());
    let Some(field) = schema.fields().iter().find(|field| contains(field.data_type(), is_empty_struct)) else {
        return Ok(());
    };
    let message = "Parquet cannot hold an object with no keys; drop this column, or write Arrow or JSON";
    Err(Error::invalid(message).in_column(field.name()))
}

fn start(file: File, schema: &SchemaRef, options: &WriteOptions) -> Result<Box<dyn Encoder>> {
    let codec = match options.compression.unwrap_or(Compression::Snappy) {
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
    Ok(Box::new(ParquetFile(ArrowWriter::try_new(file, Arc::clone(schema), Some(properties.build()))?)))
}

struct ParquetFile(ArrowWriter<File>);

impl Encoder for ParquetFile {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        // A page can only end between two writes.
        cut_by_bytes(batch, PAGE_BYTES).try_for_each(|page| self.0.write(&page))?;
        if self.0.in_progress_size() >= ROW_GROUP_BYTES {
            self.0.flush()?;
        }
        Ok(())
    }

    fn size(&mut self, _: &File) -> Result<u64> {
        Ok((self.0.bytes_written() + self.0.in_progress_size()) as u64)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.0.close().map(drop)?)
    }
}
