//! Which folders a writer may replace: those that it wrote, in that format, and that nobody has changed since.

use std::path::Path;

use xxhash_rust::xxh3::Xxh3;

use crate::base::error::{Error, InFile, Result};
use crate::format::Format;

/// Starts the name of an empty folder, which ends in a digest of the other names and sizes. A hidden file would be
/// read by DuckDB's `*`. The name is part of the stored format.
const SEAL: &str = ".written-by-arrowfeed-";

/// What a write may replace.
#[derive(Clone, Copy)]
pub(crate) struct Replacing {
    pub(crate) format: Format,
    pub(crate) overwrite: bool,
}

fn seal_name(folder: &Path, format: Format) -> Result<String> {
    let mut files = Vec::new();
    for item in folder.read_dir()? {
        let item = item?;
        if !item.file_name().as_encoded_bytes().starts_with(SEAL.as_bytes()) {
            files.push((item.file_name(), item.metadata()?.len()));
        }
    }
    files.sort();
    let mut hasher = Xxh3::new();
    for (name, size) in files {
        hasher.update(name.as_encoded_bytes());
        hasher.update(&size.to_le_bytes());
    }
    Ok(format!("{SEAL}{format}-{:016x}", hasher.digest()))
}

impl Replacing {
    /// Marks a finished folder as ours.
    pub(super) fn seal(self, folder: &Path) -> Result<()> {
        Ok(std::fs::create_dir(folder.join(seal_name(folder, self.format)?))?)
    }

    /// Fails unless a folder may be put at `path`.
    pub(crate) fn check(self, path: &Path) -> Result<()> {
        let Ok(folder) = path.canonicalize() else { return Ok(()) };
        let holds = |inner: Option<std::path::PathBuf>| inner.is_some_and(|inner| inner.starts_with(&folder));
        let problem = match folder.read_dir().map(|mut items| items.next().is_none()) {
            Err(_) => "this exists and is not a folder; name a new folder".to_owned(),
            Ok(true) => return Ok(()),
            _ if folder.join(seal_name(&folder, self.format).in_file(path)?).exists() => return Ok(()),
            _ if !self.overwrite => format!(
                "this folder has files that were not written as its {} parts by arrowfeed; \
                 name a new folder, or pass overwrite=True to replace all that is in it",
                self.format
            ),
            _ if holds(std::env::current_dir().ok()) || holds(dirs::home_dir()) => {
                "replacing this would remove the working or the home folder; name a folder within it".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(problem).in_file(path))
    }
}
