//! From files, folders, globs and URLs to a sorted list of files.

mod braces;
mod delta;
mod lakes;
mod remote;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::interrupt;
use crate::format::manifest::{self, MANIFEST};
use crate::format::read::partitions::{PartitionKeys, keys_of};
use crate::format::{Format, OpenOptions};
use crate::storage::{Object, Storage, at_once, is_url, shown};

/// Deeper than any dataset; it ends a loop of symbolic links.
const MAX_DEPTH: usize = 32;
/// A Git LFS pointer has three short lines, so larger files need not be looked at.
pub(crate) const MAX_POINTER_BYTES: u64 = 150;
/// The name of the entry that stands for an empty folder. No listed file has it, as hidden files are passed over.
const PLACEHOLDER: &str = ".empty folder";

pub(crate) struct Listing {
    pub(crate) files: Vec<Listed>,
    /// Whether the source is one folder, and no file or pattern.
    pub(crate) is_folder: bool,
}

#[derive(Clone)]
pub(crate) struct Listed {
    pub(crate) path: PathBuf,
    /// `None` for a local file.
    pub(crate) object: Option<Arc<Object>>,
    /// Found in a folder, where other things lie beside the data, rather than asked for.
    pub(crate) in_folder: bool,
    pub(crate) keys: PartitionKeys,
    /// `None` until the file has been looked at, and if it is of no known format.
    pub(crate) format: Option<Format>,
    /// How many parts of the path lead to the dataset, and so say nothing about this file.
    pub(crate) root: usize,
    /// Which part of the path is the folder of its split.
    pub(crate) split_folder: Option<usize>,
    /// The place of its split among those of the folder, if names or a README gave it one.
    pub(crate) split: Option<usize>,
}

fn is_named(part: &Component) -> bool {
    *part != Component::CurDir
}

impl Listed {
    pub(crate) fn new(path: PathBuf, in_folder: bool) -> Self {
        Self {
            path,
            object: None,
            in_folder,
            keys: PartitionKeys::new(),
            format: None,
            root: 0,
            split_folder: None,
            split: None,
        }
    }

    pub(crate) fn remote(object: &Arc<Object>, in_folder: bool) -> Self {
        Self { object: Some(Arc::clone(object)), ..Self::new(object.name.clone(), in_folder) }
    }

    /// The file's first bytes.
    pub(crate) fn start(&self, max_bytes: u64) -> Result<Vec<u8>> {
        let mut start = Vec::new();
        match &self.object {
            Some(object) => return object.read(0..object.size.min(max_bytes)),
            // Opening a pipe would wait for its writer.
            None if !self.path.is_file() => {}
            None => {
                _ = std::fs::File::open(&self.path)
                    .and_then(|file| file.take(max_bytes).read_to_end(&mut start))
                    .in_file(&self.path)?
            }
        }
        Ok(start)
    }

    pub(crate) fn read(&self) -> Result<Vec<u8>> {
        self.start(u64::MAX)
    }

    /// The file at this path from its folder, if there is one.
    pub(crate) fn beside(&self, path: &str) -> Result<Option<Self>> {
        Ok(match &self.object {
            Some(object) => object.beside(path)?.map(|object| Self::remote(&object, false)),
            None => {
                Some(self.path.with_file_name(path)).filter(|path| path.is_file()).map(|path| Self::new(path, false))
            }
        })
    }

    /// 0 if the file cannot be reached, which reading it will report.
    pub(crate) fn size(&self) -> u64 {
        self.object.as_ref().map_or_else(|| self.path.metadata().map_or(0, |file| file.len()), |object| object.size)
    }

    pub(crate) fn name(&self) -> std::borrow::Cow<'_, str> {
        self.path.file_name().unwrap_or_default().to_string_lossy()
    }

    pub(crate) fn has_extension(&self, extension: &str) -> bool {
        self.path.extension().is_some_and(|ending| ending == extension)
    }

    /// Whether this is no file, but stands for the empty folder that it is in.
    pub(crate) fn is_placeholder(&self) -> bool {
        self.path.as_os_str().as_encoded_bytes().ends_with(PLACEHOLDER.as_bytes())
    }

    /// The path from the dataset's folder.
    pub(crate) fn relative(&self) -> PathBuf {
        self.path.components().filter(is_named).skip(self.root).collect()
    }

    /// The first `parts` parts of the path.
    pub(crate) fn leading(&self, parts: usize) -> PathBuf {
        self.path.components().filter(is_named).take(parts).collect()
    }

    /// Whether both have the same folders. There may be millions of files, so work on folders is done once for a run.
    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        self.root == other.root && self.path.parent().map(Path::as_os_str) == other.path.parent().map(Path::as_os_str)
    }

    /// The folders between the dataset's and the file, each with its place in the path.
    pub(crate) fn folders(&self) -> impl Iterator<Item = (usize, &OsStr)> {
        let parts = self.path.parent().unwrap_or(Path::new("")).components().filter(is_named);
        parts.map(Component::as_os_str).enumerate().skip(self.root)
    }

    /// The topmost of the file's folders, other than that of its split.
    pub(crate) fn class_folder(&self) -> Option<(usize, &OsStr)> {
        self.folders().find(|(depth, _)| Some(*depth) != self.split_folder)
    }
}

/// Fails if one of these files is what a clone without Git LFS has in place of the data.
pub(crate) fn refuse_pointers(files: Vec<&Listed>) -> Result<()> {
    let check = |file: &Listed| match file.start(MAX_POINTER_BYTES)?.starts_with(b"version https://git-lfs") {
        true => Err(Error::data("this is a Git LFS pointer; fetch the data with `git lfs pull`").in_file(&file.path)),
        false => Ok(()),
    };
    match files.iter().any(|file| file.object.is_some()) {
        true => at_once(files, check).map(drop),
        false => files.into_iter().try_for_each(check),
    }
}

fn local(source: &Path) -> Result<Vec<Listed>> {
    let pattern = source.to_str().filter(|text| text.contains(['*', '?', '[']));
    let mut named = match pattern {
        _ if source.exists() => vec![source.to_owned()],
        Some(pattern) => expand(pattern).in_file(source)?,
        None => source.metadata().map(|_| vec![source.to_owned()]).in_file(source)?,
    };
    named.sort();
    let mut found = Vec::new();
    for path in named {
        match path.is_dir() {
            true => walk(&path, 0, &mut found)?,
            false => found.push(Listed::new(path, false)),
        }
    }
    Ok(found)
}

pub(crate) fn list(source: &Path, storage: &Storage, options: &OpenOptions) -> Result<Listing> {
    let (text, source) = (source.to_str().filter(|_| !source.exists()), &*shown(source));
    let one = |name: &str| {
        let found = if is_url(Path::new(name)) { remote::list(name, storage) } else { local(Path::new(name)) };
        found.and_then(some).in_file(&shown(Path::new(name)))
    };
    let mut found = match text {
        Some(text) => {
            at_once(braces::expand(text)?.unwrap_or_else(|| vec![text.to_owned()]), |name| one(&name))?.concat()
        }
        None => local(source)?,
    };
    found = some(found).in_file(source)?;
    let is_literal =
        |part: &Component| source.exists() || !part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{']);
    let root = source.components().filter(is_named).take_while(is_literal).count();
    for file in &mut found {
        file.root = root;
        if file.path.as_os_str().as_encoded_bytes().contains(&b'=') {
            file.keys = keys_of(&file.relative());
        }
    }
    let is_pattern = root < source.components().filter(is_named).count();
    let is_folder = !is_pattern && found.iter().any(|file| file.relative().file_name().is_some());
    if options.as_version_1 {
        found.retain(|file| !file.in_folder || !lakes::is_in_log(file));
    } else if is_folder || is_pattern {
        // A file that is named is read, whatever table it belongs to.
        lakes::keep_live_files(&mut found, is_folder.then_some(source), storage)?;
        drop_cached_maps(&mut found)?;
    }
    Ok(Listing { files: some(found).in_file(source)?, is_folder })
}

/// A glob of the shards that `save_to_disk` wrote also matches the results of later maps, which lie beside them.
fn drop_cached_maps(found: &mut Vec<Listed>) -> Result<()> {
    let is_cached = |file: &Listed| file.has_extension("arrow") && file.name().starts_with("cache-");
    let mut saved = HashSet::new();
    for run in found.chunk_by(Listed::is_beside).filter(|run| run.iter().any(is_cached) && !run.iter().all(is_cached)) {
        if run[0].beside("state.json")?.is_some() {
            saved.insert(run[0].path.with_file_name(""));
        }
    }
    found.retain(|file| saved.is_empty() || !is_cached(file) || !saved.contains(&file.path.with_file_name("")));
    Ok(())
}

fn some(found: Vec<Listed>) -> Result<Vec<Listed>> {
    if found.iter().all(Listed::is_placeholder) {
        Err(Error::new(ErrorKind::NotFound, "no file is there; check the path or pattern"))
    } else {
        Ok(found)
    }
}

/// Whether a name is of the kind that Spark gives to what is not data.
fn is_marked(name: &[u8]) -> bool {
    name.starts_with(b"_") && !name.contains(&b'=')
}

fn expand(pattern: &str) -> Result<Vec<PathBuf>> {
    // A last `**` stands for all that is in a folder, but would match only its subfolders.
    let pattern = match pattern.strip_suffix("**") {
        Some("") => ".",
        Some(folder) if folder.ends_with('/') => folder,
        _ => pattern,
    };
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(pattern, options).map_err(Error::invalid)?;
    let mut paths: Vec<PathBuf> =
        matches.collect::<Result<_, _>>().map_err(|error| Error::from(error.error()).in_file(error.path()))?;
    // A folder and files within it may both match. Where all of its files do, they stand for it; else it for them.
    if pattern.ends_with("**/*") {
        let parents: HashSet<_> = paths.iter().flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned).collect();
        paths.retain(|path| !parents.contains(path));
    } else {
        let matched: HashSet<_> = paths.iter().cloned().collect();
        paths.retain(|path| !path.ancestors().skip(1).any(|folder| matched.contains(folder)));
    }
    Ok(paths)
}

fn walk(folder: &Path, depth: usize, found: &mut Vec<Listed>) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::invalid("the folders nest too deep; look for a symbolic link that loops").in_file(folder));
    }
    interrupt::poll()?;
    if let Some(names) = saved_files(|name| Ok(std::fs::read(folder.join(name)).ok()))? {
        found.extend(names.into_iter().map(|name| Listed::new(folder.join(name), false)));
        return Ok(());
    }
    let mut items = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>).in_file(folder)?;
    items.sort_by_cached_key(std::fs::DirEntry::file_name);
    if items.iter().any(|item| item.file_name() == MANIFEST) {
        let size =
            |item: &std::fs::DirEntry| Some((item.file_name().into_string().ok()?, item.path().metadata().ok()?.len()));
        manifest::check(
            folder,
            &std::fs::read(folder.join(MANIFEST)).unwrap_or_default(),
            items.iter().filter_map(size).collect(),
        )?;
    }
    let before = found.len();
    for item in &items {
        let (name, path) = (item.file_name(), item.path());
        let name = name.as_encoded_bytes();
        if name.starts_with(b".") || name == b"__MACOSX" {
            continue;
        }
        let add = |found: &mut Vec<Listed>| {
            if !item.file_type().is_ok_and(|kind| kind.is_file()) && path.is_dir() {
                return walk(&path, depth + 1, found);
            }
            found.push(Listed::new(path, true));
            Ok(())
        };
        if !is_marked(name) {
            add(found)?;
            continue;
        }
        // Spark's `_SUCCESS` and `_temporary` are not data, and may be gone or unreadable. A camera's `_DSC1.jpg` is.
        let mut marked = Vec::new();
        add(&mut marked).or_else(|error| if error.kind() == ErrorKind::Interrupted { Err(error) } else { Ok(()) })?;
        found.extend(
            marked.into_iter().filter(|file| crate::format::formats::media::folder::kind_of(&file.path).is_some()),
        );
    }
    if depth > 0 && found[before..].iter().all(Listed::is_placeholder) {
        found.push(Listed::new(folder.join(PLACEHOLDER), true));
    }
    Ok(())
}

/// The data files of a folder that Hugging Face's `save_to_disk` wrote. The results of later maps lie beside them.
fn saved_files(read: impl Fn(&str) -> Result<Option<Vec<u8>>>) -> Result<Option<Vec<String>>> {
    let read = |name: &str| read(name).map(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes?).ok());
    let names = |state: serde_json::Value| {
        let name =
            |file: &serde_json::Value| Some(Path::new(file["filename"].as_str()?).file_name()?.to_str()?.to_owned());
        state["_data_files"].as_array()?.iter().map(name).collect()
    };
    Ok(read("state.json")?.and_then(names))
}
