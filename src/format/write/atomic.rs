//! A file or a folder appears whole or not at all: it is written aside and renamed.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use super::Replacing;
use crate::base::error::{Error, InFile, Result, catching};
use crate::format::Format;
use crate::format::manifest::MANIFEST;

/// In a store, a cluster keeps its unfinished work in this folder of the output.
pub(crate) const WORK: &str = "_work";

/// What `path` stands for, and the folder that it is in. Through a symbolic link, its target is replaced.
pub(crate) fn resolve(path: &Path) -> Result<(PathBuf, PathBuf)> {
    let target = path.canonicalize().or_else(|_| std::path::absolute(path)).in_file(path)?;
    let folder = target.parent().unwrap_or(&target).to_owned();
    fs::create_dir_all(&folder).in_file(&folder)?;
    Ok((target, folder))
}

fn aside(mode: Permissions) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".arrowfeed-").permissions(mode);
    builder
}

pub(super) fn naming(path: &Path, write: impl FnOnce() -> Result<()>) -> Result<()> {
    catching(Error::invalid, write).map_err(|error| if error.row().is_some() { error } else { error.in_file(path) })
}

pub(super) fn draft_in(folder: &Path) -> Result<tempfile::NamedTempFile> {
    fs::create_dir_all(folder).and_then(|()| aside(Permissions::from_mode(0o666)).tempfile_in(folder)).in_file(folder)
}

/// Gives what replaces a file or a folder its group, its owner where that is allowed, and its mode.
fn inherit_access(new: &Path, existing: &fs::Metadata) -> std::io::Result<()> {
    let has_group = chown(new, None, Some(existing.gid())).is_ok();
    let _ = chown(new, Some(existing.uid()), None);
    // The rights of one group must not pass to another.
    fs::set_permissions(new, Permissions::from_mode(existing.mode() & if has_group { 0o7777 } else { 0o7707 }))
}

pub(crate) fn file(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let (target, folder) = resolve(path)?;
    let existing = target.metadata().ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file())
        || path.as_os_str().as_encoded_bytes().ends_with(b"/")
    {
        let message = "this is not a regular file; name a file to write, or give a writer max_file_size for a folder";
        return Err(Error::invalid(message).in_file(path));
    }
    let draft = aside(Permissions::from_mode(if existing.is_some() { 0o600 } else { 0o666 }));
    let draft = draft.tempfile_in(folder).in_file(path)?;
    naming(path, || write(draft.as_file()))?;
    existing.map(|existing| inherit_access(draft.path(), &existing)).transpose().in_file(path)?;
    draft.as_file().sync_data().in_file(path)?;
    draft.persist(&target).map(drop).map_err(|failed| failed.error).in_file(path)
}

/// Whether a writer would give a file this path within its folder.
pub(crate) fn is_ours(name: &str) -> bool {
    let numbers = name.strip_prefix("part-").and_then(|rest| rest.split_once('.')).map(|name| name.0);
    let is_a_part = numbers.is_some_and(|numbers| numbers.split('-').all(|number| number.parse::<u32>().is_ok()));
    match name.split_once('/') {
        Some((folder, _)) => folder == WORK,
        None => name == MANIFEST || (is_a_part && Format::by_name(Path::new(name)).is_some()),
    }
}

/// Swaps two folders in one step, if the file system can. Between two renames, a kill would leave neither in place.
fn exchanged(one: &Path, other: &Path) -> bool {
    let [Ok(one), Ok(other)] = [one, other].map(|path| CString::new(path.as_os_str().as_bytes())) else { return false };
    let (one, other) = (one.as_ptr(), other.as_ptr());
    // SAFETY: both paths end in a zero, and live until the call returns.
    unsafe {
        cfg_select! {
            target_os = "linux" => {
                libc::syscall(libc::SYS_renameat2, libc::AT_FDCWD, one, libc::AT_FDCWD, other, libc::RENAME_EXCHANGE) == 0
            }
            target_os = "macos" => libc::renamex_np(one, other, libc::RENAME_SWAP) == 0,
            _ => false,
        }
    }
}

pub(crate) fn folder(path: &Path, replacing: Replacing, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let (target, parent) = resolve(path)?;
    replacing.check(path)?;
    let (holder, mode) =
        (aside(Permissions::from_mode(0o777)).tempdir_in(parent).in_file(path)?, target.metadata().ok());
    let (new, old) = (holder.path().join("new"), holder.path().join("old"));
    fs::create_dir(&new).in_file(path)?;
    naming(path, || write(&new))?;
    replacing.seal(&new).in_file(path)?;
    replacing.check(path)?;
    if let Some(existing) = mode {
        inherit_access(&new, &existing).in_file(path)?;
        if exchanged(&new, &target) {
            return Ok(());
        }
        fs::rename(&target, &old).in_file(path)?;
    }
    let placed = fs::rename(&new, &target).in_file(path);
    if placed.is_err() && old.exists() && fs::rename(&old, &target).is_err() {
        let kept = holder.keep().join("old");
        return placed.map_err(|error| error.noting(&format!("its earlier contents are in {}", kept.display())));
    }
    placed
}
