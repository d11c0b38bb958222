//! Text files as plain UTF-8. Those that are compressed or encoded otherwise are copied into the cache.

mod compression;
mod encoding;

use std::io::Write;
use std::sync::Arc;

pub(super) use compression::head;

use super::files::Files;
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::notice::{self, Progress};
use crate::base::workers::Workers;
use crate::cache::{Cache, Claim, DraftFile, Fingerprint, Fingerprinter, cached_blob};

/// Smaller copies leave nothing in the cache.
const MOST_IN_MEMORY: u64 = 4_000_000;

#[derive(Clone, Copy)]
pub(super) enum Copies {
    /// Rows are read from them.
    Kept,
    /// They are parsed once and then removed.
    Temporary,
}

/// `files`, with the bytes of each as valid UTF-8.
pub(super) fn as_utf8(files: Arc<Files>, label: Option<&str>, copies: Copies) -> Result<Arc<Files>> {
    let stated = label.map(encoding::by_label).transpose()?;
    let packed = judge(&files, "compression", |bytes| Ok(compression::is_compressed(bytes)?.into()))?;
    let files = rewrite(files, "Decompressing", &packed, copies, |_, bytes, out| compression::unpack(bytes, out))?;
    let found = judge(&files, &format!("encoding {stated:?}"), move |bytes| encoding::detect(bytes, stated))?;
    if let Some(file) = found.iter().position(|&verdict| verdict == encoding::GUESSED) {
        let path = files.path(file).display();
        notice::warn_once(format!(
            "{path} is not UTF-8, and is read as Windows-1252; if that is wrong, pass encoding="
        ));
    }
    let transcode = move |verdict, bytes: &[u8], out: &mut dyn Write| encoding::transcode(bytes, verdict, stated, out);
    rewrite(
        files,
        &format!("Converting {}to UTF-8", label.map_or(String::new(), |from| format!("{from} "))),
        &found,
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

fn rewrite(
    files: Arc<Files>,
    label: &str,
    verdicts: &[u8],
    copies: Copies,
    convert: impl Fn(u8, &[u8], &mut dyn Write) -> Result<()> + Send + Sync + 'static,
) -> Result<Arc<Files>> {
    let changed: Vec<usize> = (0..files.len()).filter(|&file| verdicts[file] != 0).collect();
    if changed.is_empty() {
        return Ok(files);
    }
    let identity = Fingerprinter::new(label).part(files.fingerprint()).finish();
    if changed.iter().map(|&file| files.size(file)).sum::<u64>() < MOST_IN_MEMORY / 4 {
        let mut room = MOST_IN_MEMORY as usize;
        let copy = |&file: &usize| {
            let mut out = Bounded { bytes: Vec::new(), room: &mut room };
            convert(verdicts[file], &files.bytes(file)?, &mut out)
                .in_file(files.path(file))
                .map(|()| (file, out.bytes.into()))
        };
        match changed.iter().map(copy).collect::<Result<Vec<_>>>() {
            Err(error) if error.kind() == ErrorKind::TooLarge => {}
            small => return files.with_contents(small?, identity).map(Arc::new),
        }
    }
    let key = match copies {
        Copies::Kept => identity,
        Copies::Temporary => Fingerprint::unique(),
    };
    let entry = match Cache::from_env()?.claim(key)? {
        Claim::Ready(entry) => entry,
        Claim::Build(draft) => {
            let (progress, originals) = (Progress::new(label, changed.len() as u64), Arc::clone(&files));
            let tasks = changed.iter().map(|&file| (file, verdicts[file], draft.create(&file.to_string())));
            let copy = move |(file, verdict, out): (usize, u8, Result<DraftFile>)| {
                let mut out = out?;
                convert(verdict, &originals.bytes(file)?, &mut out).in_file(originals.path(file))?;
                progress.advance(1);
                Ok::<_, Error>(out)
            };
            Workers::new(None)?.map(tasks, copy).try_for_each(|out| out?.finish())?;
            draft.publish()?
        }
    };
    files.with_copies(&changed, entry, identity).map(Arc::new)
}

/// Memory that fails to take more than `room` bytes.
struct Bounded<'a> {
    bytes: Vec<u8>,
    room: &'a mut usize,
}

impl Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        *self.room = self.room.checked_sub(bytes.len()).ok_or_else(|| std::io::Error::other(Error::too_large()))?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
