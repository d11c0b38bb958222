//! Whether the tables that a split's name brought together are parts of one table, and number classes as the others do.

use std::collections::{BTreeSet, HashMap, HashSet};

use arrow::datatypes::{Schema, SchemaRef};

use super::FileSelection;
use super::formats::series;
use super::notes::words;
use crate::base::error::{Error, ErrorKind, Result};
use crate::format::files::plain;
use crate::format::open::listing::Listed;
use crate::format::open::named_tables;
use crate::format::schema::places_by_name;
use crate::format::{Format, OpenOptions, class_names};

/// Each costs a read, and a split with more kinds of name than this is a collection, not a pair of tables.
const MAX_SERIES: usize = 8;
/// Holds the header of CSV, or the first rows of JSON.
const MAX_START_BYTES: u64 = 256 << 10;
const LABEL_WORDS: [&str; 5] = ["y", "label", "labels", "target", "targets"];

/// The few files that are looked into.
pub(crate) struct SplitSample {
    /// For each chosen split, the first file of each series of names.
    splits: Vec<Vec<Listed>>,
    /// A file of the first split, if that was not chosen.
    reference: Option<Listed>,
}

/// `None` if the file cannot be read: the error belongs to whoever asks for its rows.
fn stored_schema(file: &Listed) -> Result<Option<SchemaRef>> {
    match named_tables(std::slice::from_ref(file), &OpenOptions::default()) {
        Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
        opened => Ok(opened.ok().map(|source| source.schema().clone())),
    }
}

/// Those columns of `schema` that a file is seen to have. Text is not parsed again, so it may show none.
fn columns_in<'a>(file: &Listed, schema: &'a Schema, format: Format) -> Result<BTreeSet<&'a str>> {
    let names = schema.fields().iter().map(|field| field.name().as_str());
    if matches!(format, Format::Parquet | Format::Arrow) {
        let Some(stored) = stored_schema(file)? else { return Ok(BTreeSet::new()) };
        let places = places_by_name(stored.fields());
        return Ok(names.filter(|name| places.contains_key(name)).collect());
    }
    let start = plain::head(file.start(MAX_START_BYTES)?);
    let text = String::from_utf8_lossy(&start[plain::start_of(&start)..]);
    let seen: HashSet<&str> = match format {
        Format::Csv => text.lines().take(1).flat_map(|line| line.split([',', ';', '\t', '|', '"'])).collect(),
        Format::Json => text.split("\":").filter_map(|before| before.rsplit('"').next()).collect(),
        _ => HashSet::new(),
    };
    Ok(names.filter(|name| seen.contains(name)).collect())
}

fn is_named_labels(file: &Listed) -> bool {
    words(&file.relative().to_string_lossy().to_ascii_lowercase()).any(|word| LABEL_WORDS.contains(&word))
}

fn check_columns(files: &[Listed], schema: &Schema, format: Format) -> Result<()> {
    let [first, rest @ ..] = files else { return Ok(()) };
    let ours = columns_in(first, schema, format)?;
    for file in rest {
        let theirs = columns_in(file, schema, format)?;
        let shared = ours.intersection(&theirs).count();
        // Two tables that describe the same rows share a key at most.
        let are_apart = shared <= 1 && ours.len().min(theirs.len()) > shared;
        if are_apart || (is_named_labels(first) != is_named_labels(file) && (ours != theirs || ours.is_empty())) {
            let first = first.path.display();
            let message = format!(
                "this and {first} are named like one split, but seem to hold different columns, not more rows; open each by its name, or a glob of both to stack them"
            );
            return Err(Error::invalid(message).in_file(&file.path));
        }
    }
    Ok(())
}

/// The number of each class, by the path of its column and its name.
fn class_numbers(schema: &Schema) -> Vec<((String, String), usize)> {
    let mut numbers = Vec::new();
    for (path, field) in schema.fields().iter().flat_map(|field| class_names::within(field, field.name())) {
        let names = class_names::listed(field).map(|listed| class_names::parsed(listed)).unwrap_or_default();
        numbers.extend(names.into_iter().map(|name| (path.clone(), name)).zip(0..));
    }
    numbers
}

fn check_classes(reference: &Listed, schema: &Schema) -> Result<()> {
    let ours: HashMap<_, _> = class_numbers(schema).into_iter().collect();
    let Some(stored) = (if ours.is_empty() { None } else { stored_schema(reference)? }) else { return Ok(()) };
    let theirs: HashMap<_, _> = class_numbers(&stored).into_iter().collect();
    let differing = ours.iter().filter(|(class, number)| theirs.get(*class).is_some_and(|other| other != *number));
    let Some(((path, name), number)) = differing.min() else { return Ok(()) };
    let reference = reference.path.display();
    let message = format!(
        "the class {name:?} is {number} in this split, but not in {reference}; open this split's files by a glob, and renumber them with encode_labels(names=...) and that file's label_names"
    );
    Err(Error::invalid(message).in_column(path))
}

impl SplitSample {
    pub(crate) fn of(selection: &FileSelection) -> Self {
        let (mut splits, mut seen) = (Vec::<Vec<Listed>>::new(), HashSet::new());
        for file in selection.files.iter().filter(|file| file.keys.is_empty()) {
            let Some(split) = file.split else { continue };
            splits.resize(splits.len().max(split + 1), Vec::new());
            if splits[split].len() < MAX_SERIES && seen.insert((split, series(&file.relative().to_string_lossy()))) {
                splits[split].push(file.clone());
            }
        }
        splits.retain(|files| files.len() > 1);
        let has_classes = |file: &&Listed| matches!(Format::by_name(&file.path), Some(Format::Parquet | Format::Arrow));
        let reference = selection.others.iter().filter(has_classes).find(|file| file.split == Some(0)).cloned();
        Self { splits, reference }
    }

    /// `schema` is that of all the chosen files.
    pub(crate) fn check(&self, schema: &Schema, format: Format) -> Result<()> {
        if matches!(format, Format::Csv | Format::Json | Format::Text | Format::Parquet | Format::Arrow) {
            self.splits.iter().try_for_each(|files| check_columns(files, schema, format))?;
        }
        self.reference.iter().try_for_each(|file| check_classes(file, schema))
    }
}
