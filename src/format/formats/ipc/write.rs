//! Writing Arrow's file layout, uncompressed so that it can be mapped.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::{DictionaryHandling, FileWriter, IpcWriteOptions};

use super::dictionaries::Dictionaries;
use crate::base::error::{Error, Result};
use crate::format::write::{Compression, Encoder, Encoding, WriteOptions, WriterSpec};

pub(super) const WRITER: WriterSpec = WriterSpec { check, encoding: Encoding::Container(start) };

fn check(_: &Schema, options: &WriteOptions) -> Result<()> {
    match options.compression {
        None | Some(Compression::None) => Ok(()),
        _ => Err(Error::invalid("Arrow is written uncompressed, so that it can be mapped; use Parquet to compress")),
    }
}

fn start(file: File, schema: &SchemaRef, _: &WriteOptions) -> Result<Box<dyn Encoder>> {
    let options = IpcWriteOptions::default().with_dictionary_handling(DictionaryHandling::Delta);
    let writer = FileWriter::try_new_with_options(BufWriter::new(file), schema, options)?;
    Ok(Box::new(ArrowFile { writer, dictionaries: Dictionaries::default() }))
}

struct ArrowFile {
    writer: FileWriter<BufWriter<File>>,
    dictionaries: Dictionaries,
}

impl Encoder for ArrowFile {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(self.writer.write(&self.dictionaries.unify(batch)?)?)
    }

    fn size(&mut self, mut file: &File) -> Result<u64> {
        self.writer.flush()?;
        Ok(file.stream_position()?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.writer.into_inner()?.flush()?)
    }
}
