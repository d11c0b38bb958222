//! Text files as plain UTF-8. Those that are compressed or encoded otherwise are copied into the cache.

mod compression;
mod encoding;

use std::io::Write;
use std::sync::Arc;

pub(super) use compression::{head, is_compressed, unpack};

pub(super) use super::copies::Copies;
use super::copies::rewrite;
use super::files::Files;
use crate::base::error::{InFile, Result};
use crate::base::notice;
use crate::base::workers::Workers;
use crate::cache::{Fingerprinter, cached_blob};

/// `files`, with the bytes of each as valid UTF-8.
pub(super) fn as_utf8(files: Arc<Files>, label: Option<&str>, copies: Copies) -> Result<Arc<Files>> {
    let stated = label.map(encoding::by_label).transpose()?;
    let packed = judge(&files, "compression", |bytes| Ok(compression::is_compressed(bytes)?.into()))?;
    let files = amend(files, "Decompressing", packed, copies, |_, bytes, out| compression::unpack(bytes, out))?;
    let found = judge(&files, &format!("encoding {stated:?}"), move |bytes| encoding::detect(bytes, stated))?;
    if let Some(file) = found.iter().position(|&verdict| verdict == encoding::GUESSED) {
        let path = files.path(file).display();
        notice::warn_once(format!(
            "{path} is not UTF-8, and is read as Windows-1252; if that is wrong, pass encoding="
        ));
    }
    let transcode = move |verdict, bytes: &[u8], out: &mut dyn Write| encoding::transcode(bytes, verdict, stated, out);
    amend(
        files,
        &format!("Converting {}to UTF-8", label.map_or(String::new(), |from| format!("{from} "))),
        found,
        copies,
        transcode,
    )
}

/// Where the text starts: after any byte-order marks.
pub(super) fn start_of(bytes: &[u8]) -> usize {
    3 * bytes.as_chunks().0.iter().take_while(|&mark| mark == b"\xef\xbb\xbf").count()
}

/// The line of the byte at `at`, counted from 1.
pub(super) fn line_of(bytes: &[u8], at: usize) -> usize {
    let before = &bytes[..at.min(bytes.len())];
    let newline = if memchr::memchr(b'\n', bytes).is_some() { b'\n' } else { b'\r' };
    1 + memchr::memchr_iter(newline, before).count()
}

/// A verdict on each file, remembered if finding it took long. 0 means that nothing has to change.
fn judge(
    files: &Arc<Files>,
    question: &str,
    verdict: impl Fn(&[u8]) -> Result<u8> + Send + Sync + 'static,
) -> Result<Vec<u8>> {
    let (key, files) = (Fingerprinter::new(question).part(files.fingerprint()).finish(), Arc::clone(files));
    let blob = cached_blob(key, 0, |blob| {
        blob.keep_if_costly();
        Workers::new(None)?
            .map(0..files.len(), move |file| verdict(&files.bytes(file)?).in_file(files.path(file)))
            .try_for_each(|verdict| blob.write(&[verdict?]))
    })?;
    Ok(blob.to_vec())
}

fn amend(
    files: Arc<Files>,
    label: &str,
    verdicts: Vec<u8>,
    copies: Copies,
    convert: impl Fn(u8, &[u8], &mut dyn Write) -> Result<()> + Send + Sync + 'static,
) -> Result<Arc<Files>> {
    let changed: Vec<usize> = (0..files.len()).filter(|&file| verdicts[file] != 0).collect();
    let identity = Fingerprinter::new(label).part(files.fingerprint()).finish();
    rewrite(files, (label, identity), changed, copies, move |file, bytes, out| convert(verdicts[file], bytes, out))
}
