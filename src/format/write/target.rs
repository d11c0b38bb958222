//! Where a writer's files go: to a disk, or through a local file to a store.

use std::fs::File;
use std::path::Path;

use super::atomic;
use crate::base::error::{Error, InFile, Result, catching};
use crate::cache::Cache;
use crate::storage::{Destination, Storage, StorageOptions, is_url, shown};

pub(super) enum Folder<'a> {
    Local(&'a Path),
    Remote(&'a Destination),
}

/// It has no name, so nothing is left if the process dies. The cache's disk is the one that is meant for bulk.
fn scratch() -> Result<File> {
    let cache = Cache::from_env()?;
    let beside = std::fs::create_dir_all(cache.root()).and_then(|()| tempfile::tempfile_in(cache.root()));
    Ok(beside.or_else(|_| tempfile::tempfile())?)
}

impl Folder<'_> {
    pub(super) fn create(&self, name: &str) -> Result<File> {
        if let Self::Local(folder) = self { Ok(File::create(folder.join(name))?) } else { scratch() }
    }

    pub(super) fn finish(&self, name: &str, file: &File) -> Result<()> {
        if let Self::Remote(folder) = self { folder.child(name).put(file) } else { Ok(file.sync_data()?) }
    }
}

fn remotely(path: &Path, options: &StorageOptions, write: impl FnOnce(Destination) -> Result<()>) -> Result<()> {
    let destination =
        Destination::new(&Storage::for_writing(options)?, &path.to_string_lossy()).in_file(&shown(path))?;
    catching(Error::invalid, || write(destination))
        .map_err(|error| if error.row().is_some() { error } else { error.in_file(&shown(path)) })
}

pub(super) fn file(path: &Path, options: &StorageOptions, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    if !is_url(path) {
        return atomic::file(path, write);
    }
    remotely(path, options, |destination| {
        let file = scratch()?;
        write(&file).and_then(|()| destination.put(&file))
    })
}

pub(super) fn folder(path: &Path, options: &StorageOptions, write: impl FnOnce(Folder) -> Result<()>) -> Result<()> {
    if !is_url(path) {
        return atomic::folder(path, |folder| write(Folder::Local(folder)));
    }
    remotely(path, options, |destination| {
        destination.folder(atomic::is_named_as_a_part, || write(Folder::Remote(&destination)))
    })
}
