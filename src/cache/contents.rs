//! The list of an entry's files, which shows when a cleaner or a full disk has removed or cut one.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use super::unsynced::CHECKSUMS;

/// In every entry. It holds the list, readers lock it, and its time is the last use.
pub(super) const MARKER: &str = "in-use";

/// The size of each file, by name.
pub(super) type Contents = BTreeMap<String, u64>;

/// Writes the marker of a finished folder. It need not reach the disk, as an entry without it is only built again.
pub(super) fn record(folder: &Path) -> io::Result<Contents> {
    let mut contents = Contents::new();
    for file in folder.read_dir()? {
        let file = file?;
        contents.insert(file.file_name().to_string_lossy().into_owned(), file.metadata()?.len());
    }
    // The checksums are removed once they have been verified.
    contents.retain(|name, _| name != MARKER && name != CHECKSUMS);
    fs::write(folder.join(MARKER), serde_json::to_vec(&contents)?)?;
    Ok(contents)
}

/// `None` unless the entry has all its files, in their full sizes.
pub(super) fn verified(folder: &Path) -> Option<Contents> {
    let contents: Contents = serde_json::from_slice(&fs::read(folder.join(MARKER)).ok()?).ok()?;
    let is_intact = |(name, &size): (&String, &u64)| folder.join(name).metadata().is_ok_and(|file| file.len() == size);
    contents.iter().all(is_intact).then_some(contents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_missing_or_cut_file_shows() {
        for name in ["a", "b", MARKER] {
            let folder = tempfile::tempdir().unwrap();
            let folder = folder.path();
            fs::write(folder.join("a"), "one").unwrap();
            fs::write(folder.join("b"), "three").unwrap();
            record(folder).unwrap();
            assert_eq!(verified(folder), Some([("a".to_owned(), 3), ("b".to_owned(), 5)].into()));
            fs::write(folder.join(name), "").unwrap();
            assert_eq!(verified(folder), None);
            fs::remove_file(folder.join(name)).unwrap();
            assert_eq!(verified(folder), None);
        }
    }
}
