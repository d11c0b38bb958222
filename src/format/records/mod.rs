//! The record formats of other frameworks. Each file is indexed once, and its records are then read in place.
//!
//! A format says where the parts of each row lie and what it saw in them, and later finds a column's value in a part.

mod cells;
mod datum;
mod index;
pub(super) mod lmdb;
pub(super) mod mds;
pub(super) mod mindrecord;
pub(super) mod protobuf;
pub(super) mod recordio;
mod scanner;
mod seen;
mod source;
pub(super) mod tfrecord;
pub(super) mod webdataset;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::DataType;

use super::copies::{Copies, rewrite};
use super::files::Files;
use super::{Format, plain};
use crate::base::error::{Error, Result};
use crate::cache::Fingerprinter;
use crate::storage::at_once;
use cells::Cell;
use index::Shard;
use scanner::Scanner;
use seen::Seen;

trait Records: Send + Sync + 'static {
    const NAME: &'static str;
    /// How far before a part its record starts, for messages.
    const FRAMING: u64 = 0;

    /// The options that change the index.
    fn variant(&self) -> String {
        String::new()
    }

    fn index(&self, file: &mut Scanner) -> Result<Shard>;

    /// Whether the format states a checksum of the whole file, which is verified before any row of it is read.
    fn has_checksum(&self, _file: usize) -> bool {
        false
    }

    fn verify(&self, _file: &mut Scanner) -> Result<()> {
        Ok(())
    }

    /// A column's value in the part of a row that holds it. `column` is as the row's own file has it.
    fn cell<'a>(&self, column: &Seen, wanted: &DataType, part: &'a [u8]) -> Result<Cell<'a>>;
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::data(format!("{what}; restore the file, or write it again"))
}

/// A little-endian number of `N` bytes.
fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<u64> {
    Some(bytes.get(at..)?.first_chunk::<N>()?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// For names that do not end in their format's extension, such as `train.tfrecord-00000-of-00004`.
pub(super) fn by_name(name: &str) -> Option<Format> {
    let is_numbered = |mark: &str| {
        name.rsplit_once(mark).is_some_and(|(_, rest)| {
            rest.replace("of", "").chars().all(|own| own.is_ascii_digit() || "s-_".contains(own))
        })
    };
    [(".tfrecord", Format::TfRecord), (".mindrecord", Format::MindRecord)]
        .into_iter()
        .find(|own| is_numbered(own.0))
        .map(|own| own.1)
}

/// From the first bytes of a file, decompressed.
pub(super) fn by_content(start: &[u8]) -> Option<Format> {
    let has = |at: usize, mark: &[u8]| start.get(at..).is_some_and(|rest| rest.starts_with(mark));
    let tests = [
        (tfrecord::length(start).is_some(), Format::TfRecord),
        (has(257, b"ustar\0") || has(257, b"ustar  \0"), Format::WebDataset),
        (has(0, &recordio::MAGIC), Format::RecordIo),
        (lmdb::Layout::of(start).is_some(), Format::Lmdb),
        (has(8, b"{\"header_size\""), Format::MindRecord),
    ];
    tests.into_iter().find(|own| own.0).map(|own| own.1)
}

/// Whether this is an index or a lock that goes with a file that `is_listed`.
pub(super) fn is_sidecar(path: &Path, is_listed: impl Fn(&Path) -> bool) -> bool {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("db" | "index") => is_listed(&path.with_extension("")),
        Some("idx") => ["rec", "tar", "tfrecord", ""].iter().any(|own| is_listed(&path.with_extension(own))),
        Some("mdb") => path.ends_with("lock.mdb"),
        _ => false,
    }
}

/// `files`, with each that is compressed, and not already of `format`, read from a copy in the cache.
fn unpacked(files: Files, format: Format) -> Result<Arc<Files>> {
    use crate::base::error::InFile;
    let is_packed = |file: usize| {
        let start = files.read(file, 0..files.size(file).min(512))?;
        Ok(by_content(&start) != Some(format) && plain::is_compressed(&start).in_file(files.path(file))?)
    };
    let packed = at_once((0..files.len()).collect(), is_packed)?;
    unpack(files, (0..packed.len()).filter(|&file| packed[file]).collect())
}

fn unpack(files: Files, packed: Vec<usize>) -> Result<Arc<Files>> {
    let identity = Fingerprinter::new("records unpacked").part(files.fingerprint()).finish();
    let convert = |_, bytes: &[u8], out: &mut dyn Write| plain::unpack(bytes, out);
    rewrite(Arc::new(files), ("Decompressing", identity), packed, Copies::Kept, convert)
}
