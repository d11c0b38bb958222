//! The folder of a write: where its unfinished work lies, and how the finished parts appear all at once.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use super::TOKEN;
use super::receipts::put_manifest;
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::cache::Fingerprint;
use crate::format::manifest::{MANIFEST, Manifest};
use crate::format::write::atomic::{self, WORK};
use crate::format::write::{Place, Replacing, WriteOptions};
use crate::storage::shown;

pub(super) enum Target {
    /// The work lies in a hidden folder beside it.
    Local { path: PathBuf, beside: PathBuf, replacing: Replacing, _lock: File },
    /// A store cannot rename, so the parts go straight there, under a mark that stops readers.
    Remote(Place),
}

impl Target {
    /// Also gives the job's own folder. What an unfinished run of the same job left is kept, and any other's removed.
    pub(super) fn begin(path: &Path, job: Fingerprint, options: &WriteOptions) -> Result<(Self, Place)> {
        let (storage, replacing) = (&options.storage, options.replacing());
        let (place, job) = (Place::new(path, storage)?, job.to_string());
        if let Some(folder) = place.remote() {
            let work = place.child(WORK).child(&job);
            match work.open(TOKEN) {
                // After any other failure, there may be finished parts to keep.
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                Err(_) => folder.begin_folder(atomic::is_ours).in_file(&shown(path))?,
                Ok(_) => {}
            }
            return Ok((Self::Remote(place), work));
        }
        replacing.check(path)?;
        let (path, parent) = atomic::resolve(path)?;
        let beside = parent.join(format!(".{}.unfinished", path.file_name().unwrap_or_default().to_string_lossy()));
        let lock = fs::create_dir_all(&beside).and_then(|()| File::create(beside.join("lock"))).in_file(&beside)?;
        // A file system without locks is no reason to refuse.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(
                Error::invalid("another process is writing this folder; let one of them write it").in_file(&path)
            );
        }
        for item in beside.read_dir().in_file(&beside)?.flatten().filter(|item| item.file_name() != *job) {
            let _ = fs::remove_dir_all(item.path());
        }
        let work = Place::new(&beside.join(job), storage)?;
        Ok((Self::Local { path, beside, replacing, _lock: lock }, work))
    }

    /// Where the tasks put the parts, unless that is within the job's folder.
    pub(super) fn output(&self) -> Option<&Place> {
        if let Self::Remote(place) = self { Some(place) } else { None }
    }

    /// The files lie in `output`.
    pub(super) fn publish(&self, output: &Place, manifest: &Manifest) -> Result<()> {
        put_manifest(output, manifest)?;
        let names: HashSet<_> = manifest.files.iter().map(|file| file.name.as_str()).chain([MANIFEST]).collect();
        match self {
            Self::Remote(place) => place.remote().iter().try_for_each(|folder| {
                folder.end_folder(|name| atomic::is_ours(name) && !names.contains(name)).in_file(&shown(place.path()))
            }),
            Self::Local { path, beside, replacing, .. } => {
                // A link leaves the part for a rerun, should this fail.
                let place = |from: PathBuf, to: PathBuf| fs::hard_link(&from, &to).or_else(|_| fs::rename(&from, &to));
                atomic::folder(path, *replacing, |new| {
                    names.iter().try_for_each(|name| Ok(place(output.path().join(name), new.join(name))?))
                })?;
                // The output is whole, so this is no failure of the write.
                let _ = fs::remove_dir_all(beside);
                Ok(())
            }
        }
    }
}
