//! Where a writer's files go: to a disk, or through a local file to a store.

use std::fs::File;
use std::io::ErrorKind::NotFound;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::buffer::{Buffer, MutableBuffer};
use tempfile::TempPath;

use super::{WriteOptions, atomic};
use crate::base::error::{Error, InFile, Result};
use crate::cache::Cache;
use crate::storage::{Destination, Object, Storage, StorageOptions, is_url, shown};

/// A folder, in which each file appears whole or not at all.
#[derive(Clone)]
pub(crate) struct Place {
    path: PathBuf,
    remote: Option<Destination>,
    /// A folder, and a file in it without which nothing more may be put here.
    permit: Option<(Box<Place>, &'static str)>,
}

/// A file that has no name yet.
pub(super) struct OutputDraft {
    pub(super) file: File,
    aside: Option<TempPath>,
}

/// A finished file. It is read past the cache, as nothing in it is wanted twice.
pub(crate) enum Stored {
    Local(File, PathBuf),
    Remote(Arc<Object>),
}

/// It has no name, so nothing is left if the process dies. The cache's disk is the one that is meant for bulk.
fn scratch() -> Result<File> {
    let cache = Cache::from_env()?;
    let beside = cache.create_root().and_then(|()| tempfile::tempfile_in(cache.root()));
    Ok(beside.or_else(|_| tempfile::tempfile())?)
}

fn destination(url: &Path, options: &StorageOptions) -> Result<Destination> {
    Destination::new(&Storage::for_writing(options)?, &url.to_string_lossy()).in_file(&shown(url))
}

impl Place {
    pub(crate) fn new(path: &Path, options: &StorageOptions) -> Result<Self> {
        match is_url(path) {
            true => Ok(Self { path: path.to_owned(), remote: Some(destination(path, options)?), permit: None }),
            false => Ok(Self { path: std::path::absolute(path).in_file(path)?, remote: None, permit: None }),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn remote(&self) -> Option<&Destination> {
        self.remote.as_ref()
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        Self { path: self.path.join(name), remote: self.remote.as_ref().map(|folder| folder.child(name)), permit: None }
    }

    /// It takes files only while the file `name` is in `folder`.
    pub(crate) fn while_there_is(self, folder: &Self, name: &'static str) -> Self {
        Self { permit: Some((Box::new(folder.clone()), name)), ..self }
    }

    pub(super) fn create(&self) -> Result<OutputDraft> {
        if self.remote.is_some() {
            return Ok(OutputDraft { file: scratch()?, aside: None });
        }
        let (file, aside) = atomic::draft_in(&self.path)?.into_parts();
        Ok(OutputDraft { file, aside: Some(aside) })
    }

    /// Gives the size of the file.
    pub(super) fn finish(&self, OutputDraft { file, aside }: OutputDraft, name: &str) -> Result<u64> {
        let path = shown(&self.path.join(name));
        if let Some((folder, permit)) = &self.permit {
            folder.open(permit).map_err(|error| error.noting("another job may have taken over this folder"))?;
        }
        match (&self.remote, aside) {
            (Some(folder), _) => folder.child(name).put(&file).in_file(&path)?,
            (None, aside) => {
                file.sync_data().in_file(&path)?;
                aside.map(|aside| aside.persist(&path).map_err(|failed| failed.error)).transpose().in_file(&path)?;
            }
        }
        Ok(file.metadata()?.len())
    }

    /// Gives the size of the file.
    pub(crate) fn put(&self, name: &str, write: impl FnOnce(&File) -> Result<()>) -> Result<u64> {
        let draft = self.create()?;
        atomic::naming(&shown(&self.path.join(name)), || write(&draft.file))?;
        self.finish(draft, name)
    }

    /// The names of the files directly in the folder. A folder that does not exist has none.
    pub(crate) fn names(&self) -> Result<Vec<String>> {
        if let Some(folder) = &self.remote {
            let all = folder.contents().in_file(&shown(&self.path))?;
            return Ok(all.into_iter().filter(|name| !name.contains('/')).collect());
        }
        let items = match self.path.read_dir() {
            Err(error) if error.kind() == NotFound => return Ok(Vec::new()),
            items => items.and_then(Iterator::collect::<Result<Vec<_>, _>>).in_file(&self.path)?,
        };
        let files = items.iter().filter(|item| item.file_type().is_ok_and(|kind| kind.is_file()));
        Ok(files.map(|item| item.file_name().to_string_lossy().into_owned()).collect())
    }

    pub(crate) fn open(&self, name: &str) -> Result<Stored> {
        let path = shown(&self.path.join(name));
        match &self.remote {
            Some(folder) => folder.child(name).object().in_file(&path).map(Stored::Remote),
            None => Ok(Stored::Local(File::open(&path).in_file(&path)?, path)),
        }
    }
}

impl Stored {
    pub(crate) fn read(&self, range: Range<u64>) -> Result<Buffer> {
        let (size, path) = (self.size()?, self.path());
        if range.start > range.end || range.end > size {
            return Err(Error::data("this file is cut short; remove it, and run the job again").in_file(path));
        }
        let mut bytes = MutableBuffer::from_len_zeroed((range.end - range.start) as usize);
        match self {
            Self::Local(file, _) => file.read_exact_at(&mut bytes, range.start).in_file(path)?,
            Self::Remote(object) => object.read_uncached(range.start, &mut bytes)?,
        }
        Ok(bytes.into())
    }

    pub(crate) fn size(&self) -> Result<u64> {
        match self {
            Self::Local(file, path) => Ok(file.metadata().in_file(path)?.len()),
            Self::Remote(object) => Ok(object.size),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::Local(_, path) => path,
            Self::Remote(object) => &object.name,
        }
    }
}

fn remotely(path: &Path, options: &StorageOptions, write: impl FnOnce(Destination) -> Result<()>) -> Result<()> {
    let destination = destination(path, options)?;
    atomic::naming(&shown(path), || write(destination))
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

/// `write` is given the start of its files' names.
pub(super) fn folder(
    path: &Path,
    options: &WriteOptions,
    write: impl FnOnce(&Place, &str) -> Result<()>,
) -> Result<()> {
    if !is_url(path) {
        return atomic::folder(path, options.replacing(), |folder| {
            write(&Place::new(folder, &options.storage)?, "part")
        });
    }
    remotely(path, &options.storage, |destination| {
        let place = Place { path: path.to_owned(), remote: Some(destination.clone()), permit: None };
        match options.replacing().overwrite {
            true => destination.replace_folder(|stem| write(&place, stem)),
            false => destination.folder(atomic::is_ours, || write(&place, "part")),
        }
    })
}
