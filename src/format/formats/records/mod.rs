//! The record formats of other frameworks. Each file is indexed once, and its records are then read in place.
//!
//! A format says where the parts of each row lie and what it saw in them, and later finds a column's value in a part.

mod cells;
mod datum;
mod index;
pub(crate) mod lmdb;
pub(crate) mod mds;
pub(crate) mod mindrecord;
mod protobuf;
pub(crate) mod recordio;
mod scanner;
mod seen;
mod source;
pub(crate) mod tfrecord;
pub(crate) mod webdataset;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::DataType;

use super::spec::{FormatSpec, Opener};
use crate::base::error::{Error, Result};
use crate::cache::Fingerprinter;
use crate::format::files::copies::{Copies, rewrite};
use crate::format::files::{Files, plain};
use crate::storage::at_once;
use cells::Cell;
use index::FileRecords;
use scanner::Scanner;
use seen::SeenColumn;

trait Records: Send + Sync + 'static {
    const NAME: &'static str;
    /// How far before a part its record starts, for messages.
    const FRAMING: u64 = 0;

    /// The options that change the index.
    fn variant(&self) -> String {
        String::new()
    }

    fn index(&self, file: &mut Scanner) -> Result<FileRecords>;

    /// Whether the format states a checksum of the whole file, which is verified before any row of it is read.
    fn has_checksum(&self, _file: usize) -> bool {
        false
    }

    fn verify(&self, _file: &mut Scanner) -> Result<()> {
        Ok(())
    }

    /// A column's value in the part of a row that holds it. `column` is as the row's own file has it.
    fn cell<'a>(&self, column: &SeenColumn, wanted: &DataType, part: &'a [u8]) -> Result<Cell<'a>>;
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::data(format!("{what}; restore the file, or write it again"))
}

/// A little-endian number of `N` bytes.
fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<u64> {
    Some(bytes.get(at..)?.first_chunk::<N>()?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// What the entries of all record formats share.
const fn spec(name: &'static str, open: Opener) -> FormatSpec {
    FormatSpec { may_be_compressed: true, options: &["types"], ..FormatSpec::new(name, open) }
}

fn has_at(bytes: &[u8], at: usize, mark: &[u8]) -> bool {
    bytes.get(at..).is_some_and(|rest| rest.starts_with(mark))
}

/// Whether this is an index or a lock that goes with a file that `is_listed`.
pub(crate) fn is_sidecar(path: &Path, is_listed: impl Fn(&Path) -> bool) -> bool {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("db" | "index") => is_listed(&path.with_extension("")),
        Some("idx") => ["rec", "tar", "tfrecord", ""].iter().any(|data| is_listed(&path.with_extension(data))),
        Some("mdb") => path.ends_with("lock.mdb"),
        _ => false,
    }
}

/// `files`, with each that is compressed, and not already of `format`, read from a copy in the cache.
fn unpacked(files: Files, format: &FormatSpec) -> Result<Arc<Files>> {
    use crate::base::error::InFile;
    let is_packed = |file: usize| {
        let start = files.read(file, 0..files.size(file).min(512))?;
        Ok(!(format.has_signature)(&start) && plain::is_compressed(&start).in_file(files.path(file))?)
    };
    let packed = at_once((0..files.len()).collect(), is_packed)?;
    unpack(files, (0..packed.len()).filter(|&file| packed[file]).collect())
}

fn unpack(files: Files, packed: Vec<usize>) -> Result<Arc<Files>> {
    let identity = Fingerprinter::new("records unpacked").part(files.fingerprint()).finish();
    let convert = |_, bytes: &[u8], out: &mut dyn Write| plain::unpack(bytes, out);
    rewrite(Arc::new(files), ("Decompressing", identity), packed, Copies::Kept, convert)
}
