//! The `metadata.csv`, `.jsonl` or `.parquet` of a folder, which lists its files with more columns.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::datatypes::{DataType, Field};

use super::folder::{LABEL, kind_of, labels, warn_of_skipped};
use super::table::Columns;
use crate::base::error::{Error, ErrorKind, Result};
use crate::format::open::listing::Listed;
use crate::format::schema::cast_exactly;
use crate::format::{Demand, Format, OpenOptions, Source, arrays};

const NAME_COLUMNS: [&str; 4] = ["file_name", "filename", "path", "file"];

pub(crate) fn is_metadata(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().get(..9).is_some_and(|start| start.eq_ignore_ascii_case(b"metadata."))
        && matches!(Format::by_name(path), Some(Format::Csv | Format::Json | Format::Parquet))
        && !name.eq_ignore_ascii_case("metadata.json")
}

fn load(tables: &[Listed], options: &OpenOptions) -> Result<(Arc<dyn Source>, Columns)> {
    let options = OpenOptions {
        format: None,
        names: None,
        split: None,
        config: None,
        columns: None,
        file_column: None,
        ..options.clone()
    };
    let source = crate::format::open::named_tables(tables, &options)?;
    let (fields, rows) = (source.schema().fields().clone(), source.len());
    let readers = Arc::clone(&source).readers(&(0..fields.len()).collect::<Vec<_>>(), Demand::ALL)?;
    let mut columns = Columns::new();
    for (field, reader) in fields.iter().zip(readers) {
        let pieces = if rows == 0 { Vec::new() } else { reader.scan(0..rows)? };
        columns.push((Field::clone(field), arrays::join(field.data_type(), &pieces)?));
    }
    Ok((source, columns))
}

/// The labels in a column, if it holds labels as text.
fn label_texts((field, values): &(Field, ArrayRef)) -> Result<Option<ArrayRef>> {
    let is_text = match field.data_type() {
        DataType::Dictionary(_, values) => values.is_string(),
        other => other.is_string(),
    };
    (field.name() == LABEL && is_text).then(|| cast_exactly(values, &DataType::Utf8View)).transpose()
}

/// The classes in these labels, and in the tables of the other splits.
fn all_classes(labels: &ArrayRef, others: &[Listed], options: &OpenOptions) -> Result<BTreeSet<String>> {
    let mut all = vec![Arc::clone(labels)];
    for table in others.iter().filter(|file| options.names.is_none() && is_metadata(&file.path)) {
        for column in &load(std::slice::from_ref(table), options)?.1 {
            all.extend(label_texts(column)?);
        }
    }
    let classes: BTreeSet<_> = all.iter().flat_map(|texts| texts.as_string_view().iter().flatten()).collect();
    Ok(classes.into_iter().filter(|name| !name.is_empty()).map(str::to_owned).collect())
}

/// The files that `tables` list, in sorted order, and their other columns. Those among `others` are left out.
pub(super) fn read(
    tables: &[Listed],
    present: &[Listed],
    others: &[Listed],
    options: &OpenOptions,
) -> Result<(Vec<Listed>, Columns)> {
    let (source, mut columns) = load(tables, options)?;
    let tables: Vec<_> = tables.iter().map(|table| table.path.clone()).collect();
    let fields = source.schema().fields();
    let is_named = |field: &Field, name: &str| field.name().replace(' ', "_").eq_ignore_ascii_case(name);
    let place = NAME_COLUMNS.iter().find_map(|name| fields.iter().position(|field| is_named(field, name))).ok_or_else(
        || Error::invalid("this needs a column file_name, with the path of each file from here; add one, or open this table by its name and the media files by a glob").in_file(&tables[0]),
    )?;
    let names = cast_exactly(&columns.remove(place).1, &DataType::Utf8View)?;
    let found: HashMap<_, _> = present.iter().map(|file| (&file.path, file)).collect();
    let elsewhere: HashSet<_> = others.iter().map(|file| &file.path).filter(|path| !found.contains_key(path)).collect();
    let locate = |(row, name): (u64, Option<&str>)| {
        let (origin, name) = (source.origin(row), name.unwrap_or_default());
        // A table made on Windows has backslashes.
        let paths =
            [name, &name.trim().replace('\\', "/")].map(|name| origin.file.unwrap_or(&tables[0]).with_file_name(name));
        let missing = || {
            Error::new(ErrorKind::NotFound, format!("there is no file {name:?} beside it; correct or remove the row"))
        };
        // A table in a store must not name the files of this machine.
        let is_local = !crate::storage::is_url(origin.file.unwrap_or(&tables[0]));
        // Nor may a downloaded one name a file outside its folder, unless that is an image or the like.
        let stays_inside = |part: Component| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(&name.trim().replace('\\', "/")).components().all(stays_inside) && kind_of(&paths[1]).is_none() {
            let message =
                format!("{name:?} is outside this folder, and is no media file; move it here, or remove the row");
            return Err(origin.blame(Error::invalid(message)));
        }
        let is_there =
            |path: &PathBuf| found.contains_key(path) || elsewhere.contains(path) || (is_local && path.is_file());
        let path = paths.into_iter().find(is_there);
        path.map(|path| (path.components().collect(), row)).ok_or_else(|| origin.blame(missing()))
    };
    let mut listed: Vec<(PathBuf, u64)> = (0..).zip(names.as_string_view()).map(locate).collect::<Result<_>>()?;
    listed.retain(|(path, _)| !elsewhere.contains(path));
    listed.sort();
    // Splits that are joined come in the order in which they were named.
    if options.split.as_ref().is_some_and(|split| split.contains('+')) {
        let places: HashMap<_, _> = present.iter().map(|file| &file.path).zip(0_usize..).collect();
        listed.sort_by_cached_key(|(path, _)| places.get(path).copied());
    }
    if listed.is_empty() && !present.is_empty() && !others.is_empty() {
        let message = "this lists no file of that split; open the split's folder itself";
        return Err(Error::invalid(message).in_file(&tables[0]));
    }
    let table_of = |listing: &(PathBuf, u64)| source.origin(listing.1).file;
    if let Some(pair) =
        listed.windows(2).find(|pair| pair[0].0 == pair[1].0 && table_of(&pair[0]) != table_of(&pair[1]))
    {
        let (file, other) = (pair[0].0.display(), table_of(&pair[0]).unwrap_or(&tables[0]).display());
        let message = format!("{other} lists {file} too; keep one of the two tables");
        return Err(source.origin(pair[1].1).blame(Error::invalid(message)));
    }
    let known: HashSet<_> = listed.iter().map(|(path, _)| path).collect();
    warn_of_skipped(
        present.iter().map(|file| &file.path).filter(|path| !known.contains(path)),
        "that the metadata does not list",
    );
    let order = UInt64Array::from_iter_values(listed.iter().map(|(_, row)| *row));
    for column in &mut columns {
        let Some(texts) = label_texts(column)? else {
            column.1 = arrow::compute::take(&column.1, &order, None)?;
            continue;
        };
        let (all, texts) = (all_classes(&texts, others, options)?, arrow::compute::take(&texts, &order, None)?);
        let classes = texts.as_string_view().iter().map(|class| class.filter(|name| !name.is_empty()));
        *column = labels(classes, &all, options).map_err(|error| error.in_file(&tables[0]))?;
    }
    let file = |(path, _): (PathBuf, _)| match found.get(&path).filter(|file| file.object.is_some()) {
        Some(&remote) => remote.clone(),
        None => Listed::new(path, false),
    };
    Ok((listed.into_iter().map(file).collect(), columns))
}
