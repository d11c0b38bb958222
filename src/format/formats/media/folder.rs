//! A file for each row, with labels from the subfolders or from a table beside them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::Field;

use super::metadata;
use super::table::{MediaSource, column};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::notice;
use crate::base::size::counted;
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::open::listing::Listed;
use crate::format::open::selection::{notes, split_named, version_1};
use crate::format::schema::LABEL_NAMES;
use crate::format::{OpenOptions, Source};

pub(crate) static FORMAT: FormatSpec = FormatSpec {
    // Those of CSV and JSON, which are handed on to the table of metadata.
    options: &[
        "encoding",
        "on_error",
        "escape",
        "skip_blank_lines",
        "separator",
        "quote",
        "header",
        "names",
        "skip_rows",
        "decimal",
        "day_first",
        "null_values",
        "types",
        "field",
    ],
    ..FormatSpec::new("folder", Opener::Listing { is_data: |file| kind_of(&file.path).is_some(), open })
};

pub(super) const LABEL: &str = "label";

/// The name of the column, and the extensions of its files.
const KINDS: [(&str, &str); 3] = [
    (
        "image",
        "jpg jpeg jpe jfif png apng webp tif tiff bmp dib gif pbm pgm ppm pnm jp2 j2k jpx jpf avif heic heif jxl",
    ),
    ("audio", "wav flac mp3 ogg oga opus m4a aac aif aiff"),
    ("video", "mp4 m4v mov mkv webm avi mpg mpeg ts m2ts flv wmv ogv 3gp"),
];

pub(crate) fn kind_of(path: &Path) -> Option<&'static str> {
    let extension = path.extension()?;
    let kind = KINDS.iter().find(|(_, known)| known.split(' ').any(|known| extension.eq_ignore_ascii_case(known)));
    kind.map(|(name, _)| *name)
}

fn commonest_kind<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Option<&'static str> {
    let kinds: Vec<_> = paths.filter_map(|path| kind_of(path)).collect();
    let count = |name: &&str| kinds.iter().filter(|kind| *kind == name).count();
    KINDS.into_iter().rev().map(|(name, _)| name).max_by_key(count).filter(|_| !kinds.is_empty())
}

pub(crate) fn warn_of_skipped<'a>(mut skipped: impl Iterator<Item = &'a PathBuf>, why: &str) {
    if let Some(first) = skipped.next() {
        let count = counted(1 + skipped.count() as u64, "file");
        notice::warn_once(format!("skipped {count} {why}, such as {}", first.display()));
    }
}

/// The classes that only other splits have files of, and those whose folders are empty.
fn absent_classes<'a>(others: impl Iterator<Item = &'a Listed>, kind: &str) -> BTreeSet<String> {
    let mut classes = BTreeSet::new();
    for file in others {
        let Some((depth, class)) = file.class_folder() else { continue };
        let is_empty_class = file.is_placeholder() && file.folders().last().is_some_and(|last| last.0 == depth);
        if is_empty_class && file.split_folder.is_none() {
            let folder = file.leading(depth + 1);
            let folder = folder.display();
            notice::warn_once(format!(
                "the empty folder {folder} counts as a class; names= says which the classes are"
            ));
        }
        if is_empty_class || kind_of(&file.path) == Some(kind) {
            classes.insert(class);
        }
    }
    classes.into_iter().map(|class| class.to_string_lossy().into_owned()).collect()
}

/// `others` are the files of the splits that were not chosen.
fn open(files: Vec<Listed>, others: &[Listed], options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let kind = commonest_kind(files.iter().map(|file| &file.path));
    let is_note: fn(&Path) -> bool = if options.as_version_1 { version_1::is_note } else { notes::is_note };
    // Where no name says what the files are, the user has, by stating the format.
    let is_wanted = |file: &Listed| match kind {
        Some(_) => kind_of(&file.path) == kind,
        None => !is_note(&file.path) && !file.is_placeholder() && !metadata::is_metadata(&file.path),
    };
    let (files, rest): (Vec<_>, Vec<_>) = files.into_iter().partition(is_wanted);
    let (tables, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|file| metadata::is_metadata(&file.path));
    if !tables.is_empty() {
        let (listed, mut columns) = metadata::read(&tables, &files, others, options)?;
        let kind = commonest_kind(listed.iter().map(|file| &file.path)).unwrap_or("image");
        for (field, _) in columns.iter_mut().filter(|(field, _)| field.name() == "path" || field.name() == kind) {
            *field = field.clone().with_name(format!("metadata_{}", field.name()));
        }
        return Ok(Arc::new(MediaSource::new("folder", &listed, columns, kind)?));
    }
    OpenOptions { names: None, ..options.clone() }.check(crate::format::Format::Arrow).map_err(|_| {
        Error::invalid("the options of CSV and JSON apply to a folder only if it has a metadata.csv or metadata.jsonl")
    })?;
    let kind = kind.unwrap_or("image");
    // Images beside recordings are their covers, but recordings beside anything are data.
    let is_recording = |file: &&Listed| file.in_folder && kind_of(&file.path).is_some_and(|medium| medium != "image");
    if let Some(file) = rest.iter().find(is_recording).filter(|_| options.format.is_none() && !options.as_version_1) {
        let message = format!(
            "most files here are {kind} files, but this is not; pass format=\"folder\" to read only those, or open a glob"
        );
        return Err(Error::invalid(message).in_file(&file.path));
    }
    let skipped = rest.iter().filter(|file| !file.is_placeholder() && !is_note(&file.path)).map(|file| &file.path);
    warn_of_skipped(skipped, &format!("not named like {kind} files (to read those, open them by name)"));
    if files.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, "no image, audio or video is there; check the path"));
    }
    let classes: Vec<_> = files.iter().map(|file| Some(file.class_folder()?.1.to_string_lossy())).collect();
    // A glob leaves the folders of splits as classes, if there are none within them.
    if files[0].split_folder.is_none() && classes.iter().all(|class| class.as_deref().and_then(split_named).is_some()) {
        let example = files[0].path.display();
        notice::warn_once(format!(
            "the labels of files such as {example} are the names of splits; to choose among those, open the folder with split="
        ));
    } else if let Some(only) = classes[0].as_ref().filter(|_| others.is_empty())
        && files[0].path.parent() != files[files.len() - 1].path.parent()
        && classes.iter().all(|class| *class == classes[0])
    {
        notice::warn_once(format!("every file has the label {only:?}; if the classes are within that folder, open it"));
    }
    let has_labels = classes.iter().any(Option::is_some);
    // An empty folder beside one that wraps the classes is not among them.
    let is_among_classes =
        |file: &&Listed| file.is_placeholder() && (file.split_folder.is_some() || file.root == files[0].root);
    let absent = || match options.names {
        Some(_) => BTreeSet::new(),
        None => absent_classes(others.iter().chain(rest.iter().filter(is_among_classes)), kind),
    };
    let labels = has_labels.then(|| labels(classes.iter().map(Option::as_deref), &absent(), options)).transpose();
    let labels = labels.map_err(|error| match error.element_of(files.len()) {
        Some(file) => error.in_file(&files[file].path),
        None => error,
    })?;
    Ok(Arc::new(MediaSource::new("folder", &files, Vec::from_iter(labels), kind)?))
}

/// Numbers the classes, and the `absent` ones with them, in sorted order, unless the options give them one.
pub(super) fn labels<'a>(
    classes: impl ExactSizeIterator<Item = Option<&'a str>> + Clone,
    absent: &BTreeSet<String>,
    options: &OpenOptions,
) -> Result<(Field, ArrayRef)> {
    let sorted = || {
        let mut all = absent.clone();
        all.extend(classes.clone().flatten().collect::<BTreeSet<_>>().into_iter().map(str::to_owned));
        all.into_iter().collect()
    };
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
