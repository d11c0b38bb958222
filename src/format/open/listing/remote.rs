//! The files at a URL, by the same rules as those on a disk.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::{Listed, PLACEHOLDER, is_marked, lakes, saved_files};
use crate::base::error::{Error, ErrorKind, Result};
use crate::format::manifest::{self, MANIFEST};
use crate::storage::Storage;

pub(super) fn list(url: &str, storage: &Storage) -> Result<Vec<Listed>> {
    let mut found = storage.list(url)?;
    for list in found.iter().filter(|entry| !entry.within.is_empty() && entry.object.name.ends_with(MANIFEST)) {
        let folder = list.object.name.with_file_name("");
        let beside = found.iter().filter(|entry| entry.object.name.parent() == Some(&folder));
        let sizes =
            beside.filter_map(|entry| Some((entry.object.name.file_name()?.to_str()?.to_owned(), entry.object.size)));
        manifest::check(&folder, &Listed::remote(&list.object, true).read()?, sizes.collect())?;
    }
    // Git keeps no empty folder, so people put a hidden file in it.
    let is_keeper = |within: &str| within.ends_with("/.gitkeep") || within.ends_with("/.keep");
    let keepers = found.iter().filter(|entry| is_keeper(&entry.within) && !entry.within.starts_with(['.', '_']));
    let kept: Vec<_> = keepers.map(|entry| entry.object.name.with_file_name(PLACEHOLDER)).collect();
    found.retain(|entry| {
        let parts = || entry.within.split('/');
        parts().any(lakes::is_log)
            || !parts().any(|part| part.starts_with('.') || part == "__MACOSX")
                && (!parts().any(|part| is_marked(part.as_bytes()))
                    || crate::format::formats::media::folder::kind_of(&entry.object.name).is_some())
    });
    let mut listed: Vec<_> =
        found.iter().map(|entry| Listed::remote(&entry.object, !entry.within.is_empty())).collect();
    let is_a_state = |file: &&Listed| file.in_folder && file.path.ends_with("state.json");
    let folders: Vec<_> =
        listed.iter().filter(is_a_state).filter_map(|file| file.path.parent().map(Path::to_owned)).collect();
    if !folders.is_empty() {
        listed = only_saved_files(listed, &folders)?;
    }
    if !kept.is_empty() {
        let used: HashSet<_> = listed.iter().flat_map(|file| file.path.ancestors()).collect();
        let empty = kept.into_iter().filter(|path| path.parent().is_some_and(|folder| !used.contains(folder)));
        let empty: Vec<_> = empty.map(|path| Listed::new(path, true)).collect();
        listed.extend(empty);
    }
    Ok(listed)
}

/// Without the files below each of `folders` that its `state.json` does not list, if datasets wrote that.
fn only_saved_files(mut listed: Vec<Listed>, folders: &[PathBuf]) -> Result<Vec<Listed>> {
    let by_path: HashMap<&Path, &Listed> = listed.iter().map(|file| (&*file.path, file)).collect();
    let (mut saved_folders, mut saved) = (HashSet::new(), HashSet::new());
    for folder in folders {
        let read = |name: &str| by_path.get(&*folder.join(name)).map(|file| file.read()).transpose();
        let Some(names) = saved_files(read)? else { continue };
        for path in names.iter().map(|name| folder.join(name)) {
            if !by_path.contains_key(&*path) {
                let message = "state.json lists this, but it is not there; copy the folder again";
                return Err(Error::new(ErrorKind::NotFound, message).in_file(&path));
            }
            saved.insert(path);
        }
        saved_folders.insert(&**folder);
    }
    listed.retain(|file| {
        saved.contains(&file.path) || !file.path.ancestors().any(|folder| saved_folders.contains(folder))
    });
    Ok(listed)
}
