//! Writers. A file appears whole or not at all: it is written aside and renamed.

mod dictionaries;

use std::fs::{File, Permissions};
use std::io::BufWriter;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::{DictionaryHandling, FileWriter, IpcWriteOptions};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression as Codec;
use parquet::file::properties::WriterProperties;

use self::dictionaries::Dictionaries;
use super::arrays::{Coalescer, batch_bytes};
use crate::base::error::{Error, InFile, Result, catching};

/// Small enough to decode for one row in tens of microseconds, large enough to compress.
const PAGE_BYTES: usize = 32 << 10;
const ROW_GROUP_BYTES: usize = 64 << 20;

/// How Parquet pages are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    None,
    /// Quick to decode, and readable everywhere.
    #[default]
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

pub(crate) type Batches<'a> = &'a mut dyn Iterator<Item = Result<RecordBatch>>;

pub(crate) fn parquet(path: &Path, schema: &SchemaRef, batches: Batches, compression: Compression) -> Result<()> {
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
    atomically(path, |file| {
        let mut writer = ArrowWriter::try_new(file, Arc::clone(schema), Some(properties.build()))?;
        coalesced(schema, batches, &mut |batch| {
            // A page can only end between two writes.
            let step = (PAGE_BYTES * batch.num_rows() / batch_bytes(&batch).max(1)).max(1);
            for start in (0..batch.num_rows()).step_by(step) {
                writer.write(&batch.slice(start, step.min(batch.num_rows() - start)))?;
            }
            Ok(if writer.in_progress_size() >= ROW_GROUP_BYTES { writer.flush() } else { Ok(()) }?)
        })?;
        Ok(writer.close().map(drop)?)
    })
}

pub(crate) fn arrow(path: &Path, schema: &SchemaRef, batches: Batches) -> Result<()> {
    let options = IpcWriteOptions::default().with_dictionary_handling(DictionaryHandling::Delta);
    atomically(path, |file| {
        let mut writer = FileWriter::try_new_with_options(BufWriter::new(file), schema, options)?;
        let mut dictionaries = Dictionaries::default();
        coalesced(schema, batches, &mut |batch| Ok(writer.write(&dictionaries.unify(&batch)?)?))?;
        Ok(writer.into_inner()?.into_inner().map(drop).map_err(|error| error.into_error())?)
    })
}

fn coalesced(schema: &SchemaRef, batches: Batches, write: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
    let mut coalescer = Coalescer::new(Arc::clone(schema));
    for batch in batches {
        coalescer.push(batch?)?.into_iter().try_for_each(&mut *write)?;
    }
    coalescer.flush()?.into_iter().try_for_each(write)
}

fn atomically(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    // Through a symbolic link, the file that it points to is replaced.
    let target = path.canonicalize().or_else(|_| std::path::absolute(path)).in_file(path)?;
    let existing = target.metadata().ok();
    let is_file = existing.as_ref().is_none_or(std::fs::Metadata::is_file);
    let folder = target.parent().filter(|_| is_file);
    let folder =
        folder.ok_or_else(|| Error::invalid("this is not a regular file; name a file to write")).in_file(path)?;
    std::fs::create_dir_all(folder).in_file(folder)?;
    let permissions = existing.map_or(Permissions::from_mode(0o666), |file| file.permissions());
    let aside =
        tempfile::Builder::new().prefix(".arrowfeed-").permissions(permissions).tempfile_in(folder).in_file(path)?;
    catching(Error::invalid, || write(aside.as_file())).map_err(|error| match error.row() {
        Some(_) => error,
        None => error.in_file(path),
    })?;
    aside.as_file().sync_data().in_file(path)?;
    aside.persist(&target).map(drop).map_err(|failed| failed.error).in_file(path)
}
