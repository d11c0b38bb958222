//! A file for each row, with labels from the subfolders or from a table beside them.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::Field;

use super::metadata;
use super::table::{Table, column};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::notice;
use crate::base::size::counted;
use crate::format::listing::Listed;
use crate::format::open::is_a_note;
use crate::format::schema::LABEL_NAMES;
use crate::format::{OpenOptions, Source};

pub(super) const LABEL: &str = "label";
const SPLITS: [&str; 9] = ["train", "training", "val", "valid", "validation", "test", "testing", "dev", "eval"];

/// The name of the column, and the extensions of its files.
const KINDS: [(&str, &str); 3] = [
    (
        "image",
        "jpg jpeg jpe jfif png apng webp tif tiff bmp dib gif pbm pgm ppm pnm jp2 j2k jpx jpf avif heic heif jxl",
    ),
    ("audio", "wav flac mp3 ogg oga opus m4a aac aif aiff"),
    ("video", "mp4 m4v mov mkv webm avi mpg mpeg ts m2ts flv wmv ogv 3gp"),
];

pub(in crate::format) fn kind_of(path: &Path) -> Option<&'static str> {
    let extension = path.extension()?;
    let kind = KINDS.iter().find(|(_, known)| known.split(' ').any(|known| extension.eq_ignore_ascii_case(known)));
    kind.map(|(name, _)| *name)
}

fn commonest_kind<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Option<&'static str> {
    let kinds: Vec<_> = paths.filter_map(|path| kind_of(path)).collect();
    let count = |name: &&str| kinds.iter().filter(|kind| *kind == name).count();
    KINDS.into_iter().rev().map(|(name, _)| name).max_by_key(count).filter(|_| !kinds.is_empty())
}

pub(super) fn warn_of_skipped<'a>(mut skipped: impl Iterator<Item = &'a PathBuf>, why: &str) {
    if let Some(first) = skipped.next() {
        let count = counted(1 + skipped.count() as u64, "file");
        notice::warn_once(format!("skipped {count} {why}, such as {}", first.display()));
    }
}

pub(in crate::format) fn open(files: Vec<Listed>, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let (tables, files): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| metadata::is_metadata(&file.path));
    let kind = commonest_kind(files.iter().map(|file| &file.path));
    // Where no name says what the files are, the user has, by stating the format.
    let is_wanted = |file: &Listed| if kind.is_some() { kind_of(&file.path) == kind } else { !is_a_note(&file.path) };
    let (files, others): (Vec<_>, Vec<_>) = files.into_iter().partition(is_wanted);
    if !tables.is_empty() {
        let (listed, notes) = metadata::read(&tables, &files, options)?;
        return Ok(Arc::new(Table::new(
            "folder",
            &listed,
            notes,
            commonest_kind(listed.iter().map(|file| &file.path)).unwrap_or("image"),
        )?));
    }
    OpenOptions { names: None, ..options.clone() }.check(crate::format::Format::Arrow).map_err(|_| {
        Error::invalid("the options of CSV and JSON apply to a folder only if it has a metadata.csv or metadata.jsonl")
    })?;
    let kind = kind.unwrap_or("image");
    let skipped = others.iter().map(|file| &file.path).filter(|path| !is_a_note(path));
    warn_of_skipped(skipped, &format!("not named like {kind} files (to read those, open them by name)"));
    if files.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, "no picture, sound or video is there; check the path"));
    }
    let classes: Vec<_> = files.iter().map(|file| file.subfolder().map(|name| name.to_string_lossy())).collect();
    let is_split =
        |class: &Option<Cow<str>>| class.as_ref().is_some_and(|name| SPLITS.contains(&&*name.to_lowercase()));
    let (first, last) = (&files[0].path, &files[files.len() - 1].path);
    if classes.iter().all(is_split) {
        let example = first.display();
        notice::warn_once(format!(
            "the labels of files such as {example} are the names of splits; open the folder of one"
        ));
    } else if let Some(only) = classes[0].as_ref().filter(|_| first.parent() != last.parent())
        && classes.iter().all(|class| *class == classes[0])
    {
        notice::warn_once(format!("every file has the label {only:?}; if the classes are within that folder, open it"));
    }
    let has_labels = classes.iter().any(Option::is_some);
    let labels = has_labels.then(|| labels(classes.iter().map(Option::as_deref), options)).transpose();
    let labels = labels.map_err(|error| match error.element_of(files.len()) {
        Some(file) => error.in_file(&files[file].path),
        None => error,
    })?;
    Ok(Arc::new(Table::new("folder", &files, Vec::from_iter(labels), kind)?))
}

/// Numbers the classes in sorted order, unless the options give them one.
pub(super) fn labels<'a>(
    classes: impl ExactSizeIterator<Item = Option<&'a str>> + Clone,
    options: &OpenOptions,
) -> Result<(Field, ArrayRef)> {
    let sorted = || classes.clone().flatten().collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect();
    let (names, rows): (Vec<String>, _) = (options.names.clone().unwrap_or_else(sorted), classes.len());
    let numbers: HashMap<_, _> = names.iter().map(String::as_str).zip(0_i64..).collect();
    if numbers.len() < names.len() {
        return Err(Error::invalid("a class is in names twice; remove one"));
    }
    let number = |(row, class): (usize, Option<&str>)| {
        let unknown =
            |name| Error::invalid(format!("the class {name:?} is not in names; add it")).at_element(row, rows);
        class.map(|name| numbers.get(name).copied().ok_or_else(|| unknown(name))).transpose()
    };
    let (mut field, values) = column(LABEL, classes.enumerate().map(number).collect::<Result<Int64Array>>()?);
    field.metadata_mut().insert(LABEL_NAMES, serde_json::Value::from(names).to_string());
    Ok((field, values))
}
