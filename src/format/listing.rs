//! From files, folders and globs to a sorted list of files.

use std::path::{Component, Path, PathBuf};

use super::partitions::{Keys, keys_of};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::interrupt;

/// Deeper than any dataset; it ends a loop of symbolic links.
const DEEPEST: usize = 32;

pub(super) struct Listed {
    pub(super) path: PathBuf,
    /// Found in a folder, where other things lie beside the data, rather than asked for.
    pub(super) in_folder: bool,
    pub(super) keys: Keys,
    /// How many parts of the path the user named.
    root: usize,
}

fn is_named(part: &Component) -> bool {
    *part != Component::CurDir
}

impl Listed {
    pub(super) fn new(path: PathBuf, in_folder: bool) -> Self {
        Self { path, in_folder, keys: Keys::new(), root: 0 }
    }

    /// The topmost folder that it is in, below the one that the user named.
    pub(super) fn subfolder(&self) -> Option<&std::ffi::OsStr> {
        Some(self.path.parent()?.components().filter(is_named).nth(self.root)?.as_os_str())
    }
}

pub(super) fn list(source: &Path) -> Result<Vec<Listed>> {
    let pattern = source.to_str().filter(|text| text.contains(['*', '?', '[']));
    let mut named = match pattern {
        _ if source.exists() => vec![source.to_owned()],
        _ if source.to_string_lossy().contains("://") => {
            return Err(Error::invalid("URLs cannot be opened; download the files first").in_file(source));
        }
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
    if found.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, "no file is there; check the path or pattern").in_file(source));
    }
    let is_literal =
        |part: &Component| source.exists() || !part.as_os_str().to_string_lossy().contains(['*', '?', '[']);
    let root = source.components().filter(is_named).take_while(is_literal).count();
    for file in &mut found {
        file.root = root;
        file.keys = keys_of(&file.path.components().filter(is_named).skip(root).collect::<PathBuf>());
    }
    Ok(found)
}

fn expand(pattern: &str) -> Result<Vec<PathBuf>> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(pattern, options).map_err(Error::invalid)?;
    let mut paths: Vec<PathBuf> =
        matches.collect::<Result<_, _>>().map_err(|error| Error::from(error.error()).in_file(error.path()))?;
    // `**/*` matches a folder and its files, which must not be read twice.
    let parents: std::collections::HashSet<PathBuf> =
        paths.iter().flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned).collect();
    paths.retain(|path| !parents.contains(path));
    Ok(paths)
}

fn walk(folder: &Path, depth: usize, found: &mut Vec<Listed>) -> Result<()> {
    if depth > DEEPEST {
        return Err(Error::invalid("the folders nest too deep; look for a symbolic link that loops").in_file(folder));
    }
    interrupt::poll()?;
    if let Some(names) = hugging_face_files(folder)? {
        found.extend(names.into_iter().map(|name| Listed::new(folder.join(name), false)));
        return Ok(());
    }
    let mut items = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>).in_file(folder)?;
    items.sort_by_cached_key(std::fs::DirEntry::file_name);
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
        if !name.starts_with(b"_") || name.contains(&b'=') {
            add(found)?;
            continue;
        }
        // Spark's `_SUCCESS` and `_temporary` are not data, and may be gone or unreadable. A camera's `_DSC1.jpg` is.
        let mut marked = Vec::new();
        add(&mut marked).or_else(|error| if error.kind() == ErrorKind::Interrupted { Err(error) } else { Ok(()) })?;
        found.extend(marked.into_iter().filter(|file| super::media::folder::kind_of(&file.path).is_some()));
    }
    Ok(())
}

/// The data files of a folder that `save_to_disk` wrote. The results of later maps lie beside them.
fn hugging_face_files(folder: &Path) -> Result<Option<Vec<String>>> {
    let read = |name: &str| serde_json::from_slice::<serde_json::Value>(&std::fs::read(folder.join(name)).ok()?).ok();
    if let Some(splits) =
        read("dataset_dict.json").and_then(|mut dict| dict.get_mut("splits").map(serde_json::Value::take))
    {
        return Err(
            Error::invalid(format!("this folder holds the splits {splits}; open the folder of one")).in_file(folder)
        );
    }
    let names = |state: serde_json::Value| {
        let name =
            |file: &serde_json::Value| Some(Path::new(file["filename"].as_str()?).file_name()?.to_str()?.to_owned());
        state["_data_files"].as_array()?.iter().map(name).collect()
    };
    Ok(read("state.json").and_then(names))
}
