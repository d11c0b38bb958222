//! A file or a folder appears whole or not at all: it is written aside and renamed.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::base::error::{Error, InFile, Result, catching};
use crate::format::Format;

/// What `path` stands for, and the folder that it is in. Through a symbolic link, its target is replaced.
fn resolve(path: &Path) -> Result<(PathBuf, PathBuf)> {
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

fn naming(path: &Path, write: impl FnOnce() -> Result<()>) -> Result<()> {
    catching(Error::invalid, write).map_err(|error| if error.row().is_some() { error } else { error.in_file(path) })
}

pub(crate) fn file(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let (target, folder) = resolve(path)?;
    let existing = target.metadata().ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return Err(Error::invalid("this is not a regular file; name a file to write").in_file(path));
    }
    let draft = aside(existing.map_or(Permissions::from_mode(0o666), |file| file.permissions()))
        .tempfile_in(folder)
        .in_file(path)?;
    naming(path, || write(draft.as_file()))?;
    draft.as_file().sync_data().in_file(path)?;
    draft.persist(&target).map(drop).map_err(|failed| failed.error).in_file(path)
}

pub(super) fn is_named_as_a_part(name: &str) -> bool {
    let number = name.strip_prefix("part-").and_then(|rest| rest.split_once('.')).map(|name| name.0);
    number.is_some_and(|number| number.parse::<u32>().is_ok()) && Format::by_name(Path::new(name)).is_some()
}

fn is_a_part(path: &Path) -> bool {
    path.is_file() && path.file_name().and_then(|name| name.to_str()).is_some_and(is_named_as_a_part)
}

/// Replaces only a folder that holds nothing but parts.
pub(super) fn folder(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let (target, parent) = resolve(path)?;
    let check =
        || match target.read_dir().map(|mut items| items.all(|item| item.is_ok_and(|item| is_a_part(&item.path())))) {
            Ok(true) => Ok(()),
            _ if !target.exists() => Ok(()),
            _ => Err(Error::invalid("this exists and is not a folder of parts alone; name a new folder").in_file(path)),
        };
    check()?;
    let (holder, mode) =
        (aside(Permissions::from_mode(0o777)).tempdir_in(parent).in_file(path)?, target.metadata().ok());
    let (new, old) = (holder.path().join("new"), holder.path().join("old"));
    fs::create_dir(&new).in_file(path)?;
    naming(path, || write(&new))?;
    check()?;
    if let Some(existing) = mode {
        fs::set_permissions(&new, existing.permissions()).and_then(|()| fs::rename(&target, &old)).in_file(path)?;
    }
    fs::rename(&new, &target).inspect_err(|_| drop(fs::rename(&old, &target))).in_file(path)
}
