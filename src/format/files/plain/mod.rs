//! Text files as plain UTF-8. Those that are compressed or encoded otherwise are copied into the cache.

mod bad_lines;
mod compression;
mod encoding;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

pub(crate) use bad_lines::BadLines;
pub(crate) use compression::{head, is_compressed, unpack};
pub(crate) use encoding::{MAX_LINE_BYTES, NOT_UTF8, first_invalid};

use self::encoding::Decoding;
use super::Files;
pub(crate) use super::copies::Copies;
use super::copies::rewrite;
use crate::base::error::{InFile, Result};
use crate::base::workers::Workers;
use crate::cache::{Fingerprinter, cached_blob};
use crate::format::OpenOptions;

pub(crate) const COMPRESSED_ENDINGS: [&str; 6] = [".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2"];

/// A file's name in lower case, without the ending of a compression.
pub(crate) fn plain_name(path: &Path) -> String {
    let mut name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let ending = COMPRESSED_ENDINGS.iter().find(|ending| name.ends_with(**ending));
    name.truncate(name.len() - ending.map_or(0, |ending| ending.len()));
    name
}

/// `files`, with each that is compressed or in another encoding read from a copy. The caller checks the UTF-8.
pub(crate) fn as_utf8(files: Arc<Files>, options: &OpenOptions, copies: Copies) -> Result<Arc<Files>> {
    let decoding = Decoding::new(options)?;
    let key = |name| Fingerprinter::new(name).part(files.fingerprint()).debug(decoding).finish();
    let (identity, originals) = (key("as UTF-8"), Arc::clone(&files));
    let needs_copy = move |file| {
        let judge = |bytes: &[u8]| match is_compressed(bytes)? || !decoding.is_utf8(bytes) {
            true => Ok(true),
            false => decoding.check_first_line(bytes).map(|()| false),
        };
        judge(&originals.bytes(file)?).in_file(originals.path(file))
    };
    let verdicts = cached_blob(key("needs a copy"), 0, |blob| {
        blob.keep_if_costly();
        Workers::current()?.map(0..files.len(), needs_copy).try_for_each(|verdict| blob.write(&[verdict?.into()]))
    })?;
    let convert = move |_, bytes: &[u8], out: &mut dyn Write| {
        let mut transcoder = decoding.writer(out);
        unpack(bytes, &mut transcoder).and_then(|()| transcoder.decode(&[], true))
    };
    let changed = (0..files.len()).filter(|&file| verdicts[file] != 0).collect();
    rewrite(files, ("Unpacking", identity), changed, copies, convert)
}

/// The text in about the first `limit` bytes of a file, and whether that is all of it.
pub(crate) fn first_text(files: &Files, file: usize, limit: usize, options: &OpenOptions) -> Result<(Vec<u8>, bool)> {
    let start = files.read(file, 0..files.size(file).min(limit as u64))?;
    is_compressed(&start)?;
    let (content, has_ended) = compression::unpack_start(&start, limit);
    let (mut text, is_whole) = (Vec::new(), has_ended && start.len() as u64 == files.size(file));
    Decoding::new(options)?.writer(&mut text).decode(&content, is_whole)?;
    Ok((text, is_whole))
}

/// Where the text starts: after any byte-order marks.
pub(crate) fn start_of(bytes: &[u8]) -> usize {
    3 * bytes.as_chunks().0.iter().take_while(|&mark| mark == b"\xef\xbb\xbf").count()
}

/// The line of the byte at `at`, counted from 1.
pub(crate) fn line_of(bytes: &[u8], at: usize) -> usize {
    let before = &bytes[..at.min(bytes.len())];
    let newline = if memchr::memchr(b'\n', bytes).is_some() { b'\n' } else { b'\r' };
    1 + memchr::memchr_iter(newline, before).count()
}
