//! Delta, Iceberg and Hudi tables, whose folders also hold the files of rows that were deleted or replaced.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::{Listed, delta};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::storage::{Storage, at_once};

const DELTA_LOG: &str = "_delta_log";
const HUDI_LOG: &str = ".hoodie";

/// Whether a folder of this name marks a table.
pub(super) fn is_log(name: &str) -> bool {
    name == DELTA_LOG || name == HUDI_LOG
}

pub(super) fn is_in_log(file: &Listed) -> bool {
    file.folders().any(|(_, name)| name.to_str().is_some_and(is_log))
}

/// The first of `folder` and those above it that is not named like a partition.
fn above_partitions(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| !folder.file_name().unwrap_or_default().as_encoded_bytes().contains(&b'='))
}

fn is_iceberg_metadata(file: &Listed) -> bool {
    file.path.parent().is_some_and(|folder| folder.ends_with("metadata"))
        && file.name().contains(".metadata.json")
        && file.name().trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit())
}

/// The files in `folder`, if there is such a folder.
fn files_in(folder: &Path, is_remote: bool, storage: &Storage) -> Result<Vec<Listed>> {
    if is_remote {
        let found = storage.list(&folder.to_string_lossy())?;
        return Ok(found.iter().map(|entry| Listed::remote(&entry.object, true)).collect());
    }
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let items = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>).in_file(folder)?;
    Ok(items.iter().map(|item| Listed::new(item.path(), true)).collect())
}

/// Tables put a UUID, and so several hyphens, in each name, and a web server cannot be listed.
fn may_be_of_table(file: &Listed) -> bool {
    let is_on_web = ["http:", "https:"].iter().any(|scheme| file.path.starts_with(scheme));
    file.name().matches('-').count() > 2 && !file.name().contains("-of-") && !is_on_web
}

/// The folders that may be tables, although the listing does not show it. Each costs requests in a store, so only
/// files that are named as these tables name theirs count there, and only the folder above their partitions.
fn candidates<'a>(files: &'a [Listed], opened: Option<&Path>) -> BTreeSet<&'a Path> {
    let mut folders = BTreeSet::new();
    for file in files.iter().filter(|file| file.has_extension("parquet")) {
        let mut above = file.path.ancestors().skip(1);
        if file.object.is_none() {
            // What the path has before a `.` or `..` is not above the file.
            _ = above.all(|folder| folders.insert(folder) && folder.file_name().is_some());
        } else if may_be_of_table(file) {
            let table = above.next().and_then(above_partitions);
            let is_unseen =
                |table: &&Path| table.ends_with("data") || opened.is_none_or(|root| !table.starts_with(root));
            folders.extend(table.filter(is_unseen));
        }
    }
    folders
}

fn refusal(kind: &str, reader: &str, table: &Path) -> Error {
    let message = format!(
        "this is an {kind} table, which cannot be read, as its folder also holds deleted rows; read it with {reader}, and pass the result to from_arrow or write it as Parquet"
    );
    Error::invalid(message).in_file(table)
}

/// Leaves out what Delta tables have removed, and refuses other tables. `opened` is the folder that was named, if any.
pub(super) fn keep_live_files(files: &mut Vec<Listed>, opened: Option<&Path>, storage: &Storage) -> Result<()> {
    let is_remote = files.iter().any(|file| file.object.is_some());
    let mut logs: Vec<Listed> = Vec::new();
    // A store lists the logs with the rest, and a glob may match them anywhere.
    if is_remote || opened.is_none() {
        logs.extend(files.extract_if(.., |file| is_in_log(file)));
    }
    let folders = candidates(files, opened);
    if is_remote || !folders.is_empty() {
        logs.extend(files.iter().filter(|file| is_iceberg_metadata(file)).cloned());
    }
    let mut wanted: Vec<PathBuf> = Vec::new();
    for folder in folders {
        wanted.extend([folder.join(DELTA_LOG), folder.join(HUDI_LOG)]);
        wanted.extend(folder.ends_with("data").then(|| folder.with_file_name("metadata")));
    }
    let look = |folder: PathBuf| match files_in(&folder, is_remote, storage) {
        // Whoever may read a partition need not be allowed to list what lies above it.
        Err(error) if is_remote && error.kind() != ErrorKind::Interrupted => Ok(Vec::new()),
        found => found,
    };
    let found = if is_remote { at_once(wanted, look)? } else { wanted.into_iter().map(look).collect::<Result<_>>()? };
    logs.extend(found.into_iter().flatten());
    logs.sort_by(|a, b| a.path.cmp(&b.path));
    logs.dedup_by(|a, b| a.path == b.path);
    let of_delta: Vec<_> =
        logs.extract_if(.., |file| file.path.parent().is_some_and(|folder| folder.ends_with(DELTA_LOG))).collect();
    let mut delta_tables = HashSet::new();
    for log in of_delta.chunk_by(|a, b| a.path.parent() == b.path.parent()) {
        let table = log[0].path.ancestors().nth(2).unwrap_or(Path::new(""));
        delta::keep_live_files(table, log, files, opened).in_file(table)?;
        delta_tables.insert(table);
    }
    // A symbolic link to a partition hides the table above it.
    for run in files.chunk_by(Listed::is_beside).filter(|_| !is_remote) {
        let Some(file) = run.iter().find(|file| file.has_extension("parquet")) else { continue };
        if !file.path.ancestors().any(|folder| delta_tables.contains(folder))
            && let Some(Ok(real)) = file.path.parent().map(Path::canonicalize)
            && above_partitions(&real).is_some_and(|table| table != real && table.join(DELTA_LOG).is_dir())
        {
            let real = real.display();
            let message = format!("this lies in a Delta table, which may have removed it; open {real} instead");
            return Err(Error::invalid(message).in_file(&file.path));
        }
    }
    for file in &logs {
        let of_hudi = file.path.ancestors().find(|folder| folder.ends_with(HUDI_LOG));
        let Some(table) = of_hudi.or(file.path.parent().filter(|_| is_iceberg_metadata(file))).and_then(Path::parent)
        else {
            continue;
        };
        // A Delta table may keep the metadata of the other two as well, for their readers.
        if !delta_tables.contains(table) {
            let (kind, reader) = if of_hudi.is_some() { ("Apache Hudi", "Spark") } else { ("Iceberg", "pyiceberg") };
            return Err(refusal(kind, reader, table));
        }
    }
    Ok(())
}
