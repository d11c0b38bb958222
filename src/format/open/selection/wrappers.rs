//! The folders of a media dataset that are no classes: those that wrap all the splits, or all that one split has.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::PathBuf;

use super::{FileSelection, layout};
use crate::base::error::{Error, Result};
use crate::format::OpenOptions;
use crate::format::open::listing::Listed;

/// One data file for each folder that holds any.
fn one_per_folder<'a>(selection: &'a FileSelection, is_data: &dyn Fn(&Listed) -> bool) -> Vec<&'a Listed> {
    let runs = selection.files.chunk_by(Listed::is_beside).chain(selection.others.chunk_by(Listed::is_beside));
    runs.filter_map(|run| run.iter().find(|file| is_data(file))).collect()
}

/// An archive that was unpacked within its own copy has each split twice.
fn refuse_nested_copies(files: &[&Listed]) -> Result<()> {
    let mut seen = HashMap::new();
    for &file in files {
        let Some((depth, name)) = file.folders().find(|folder| Some(folder.0) == file.split_folder) else { continue };
        let (other_depth, other) = *seen.entry(name).or_insert((depth, file));
        if other_depth != depth {
            let (one, other) = (file.leading(depth + 1), other.leading(other_depth + 1));
            let (one, other) = (one.display(), other.display());
            return Err(Error::invalid(format!("{one} and {other} may be copies of one split; open one of the two")));
        }
    }
    Ok(())
}

fn class_of(file: &Listed) -> Option<&OsStr> {
    file.class_folder().map(|(_, name)| name)
}

/// The folders that stand where classes do, have none beside them, and are not classes themselves.
fn find(files: &[&Listed], options: &OpenOptions) -> HashSet<PathBuf> {
    let mut by_parent: HashMap<PathBuf, Vec<&Listed>> = HashMap::new();
    for &file in files {
        let parent = file
            .class_folder()
            .map_or_else(|| file.leading(usize::MAX).with_file_name(""), |(depth, _)| file.leading(depth));
        by_parent.entry(parent).or_default().push(file);
    }
    let (lone, several): (Vec<_>, Vec<_>) =
        by_parent.into_values().partition(|group| group.iter().all(|file| class_of(file) == class_of(group[0])));
    let mut classes: HashSet<&OsStr> = several.iter().flatten().filter_map(|&file| class_of(file)).collect();
    let has_classes = !classes.is_empty();
    classes.extend(options.names.iter().flatten().map(OsStr::new));
    let (mut wrappers, mut unlabelled) = (HashSet::new(), HashSet::new());
    for group in lone {
        let Some((depth, name)) = group[0].class_folder().filter(|(_, name)| !classes.contains(name)) else { continue };
        // `val/images` beside the classes of `train`, or `test/test_images`.
        let is_no_class = has_classes || layout::by_keyword(&name.to_string_lossy(), None).is_some();
        let holds_splits = group.iter().all(|file| file.split_folder > Some(depth));
        let holds_folders = group.iter().all(|file| file.folders().any(|folder| folder.0 > depth));
        if holds_splits || (holds_folders && (is_no_class || group.len() > 1)) {
            wrappers.insert(group[0].leading(depth + 1));
        } else if is_no_class {
            unlabelled.insert(group[0].leading(depth + 1));
        }
    }
    // What lies in a wrapper may yet show the others to be classes.
    if wrappers.is_empty() { unlabelled } else { wrappers }
}

/// Moves the root of each file past such folders.
pub(super) fn skip(
    selection: &mut FileSelection,
    is_data: &dyn Fn(&Listed) -> bool,
    options: &OpenOptions,
) -> Result<()> {
    if selection.is_dataset {
        refuse_nested_copies(&one_per_folder(selection, is_data))?;
    }
    loop {
        let found = find(&one_per_folder(selection, is_data), options);
        if found.is_empty() {
            return Ok(());
        }
        for file in selection.files.iter_mut().chain(&mut selection.others) {
            let past_class = file.class_folder().map(|(depth, _)| depth + 1);
            if let Some(root) = past_class.filter(|&root| found.contains(&file.leading(root))) {
                file.root = root;
            }
        }
    }
}
