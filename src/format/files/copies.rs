//! Files that are read through a converted copy, which is in memory if it is small, and else in the cache.

use std::io::Write;
use std::sync::Arc;

use super::Files;
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::cache::{Cache, Claim, DraftFile, Fingerprint};

/// Smaller copies are made again in milliseconds, so they leave nothing in the cache.
const MAX_IN_MEMORY_BYTES: u64 = 4_000_000;

#[derive(Clone, Copy)]
pub(crate) enum Copies {
    /// Rows are read from them.
    Kept,
    /// They are parsed once and then removed.
    Temporary,
}

/// `files`, with each of `changed` as `convert` writes it from its number and its bytes. `identity` covers all that.
pub(crate) fn rewrite(
    files: Arc<Files>,
    (label, identity): (&str, Fingerprint),
    changed: Vec<usize>,
    copies: Copies,
    convert: impl Fn(usize, &[u8], &mut dyn Write) -> Result<()> + Send + Sync + 'static,
) -> Result<Arc<Files>> {
    if changed.is_empty() {
        return Ok(files);
    }
    if changed.iter().map(|&file| files.size(file)).sum::<u64>() < MAX_IN_MEMORY_BYTES / 4 {
        let mut room = MAX_IN_MEMORY_BYTES as usize;
        let copy = |&file: &usize| {
            let mut out = Bounded { bytes: Vec::new(), room: &mut room };
            convert(file, &files.bytes(file)?, &mut out).in_file(files.path(file)).map(|()| (file, out.bytes.into()))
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
            let draft = if key.is_lasting() { draft } else { draft.without_waiting() };
            let (progress, originals) = (Progress::new(label, changed.len() as u64), Arc::clone(&files));
            let tasks = changed.iter().map(|&file| (file, draft.create(&file.to_string())));
            let copy = move |(file, out): (usize, Result<DraftFile>)| {
                let mut out = out?;
                convert(file, &originals.bytes(file)?, &mut out).in_file(originals.path(file))?;
                progress.advance(1);
                Ok::<_, Error>(out)
            };
            Workers::current()?.map(tasks, copy).try_for_each(|out| out?.finish())?;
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
