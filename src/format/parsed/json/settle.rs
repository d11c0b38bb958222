//! From what the values of JSON are like to columns: what stays JSON text, and what the user has to settle.

use std::collections::BTreeSet;

use super::shape::{Kind, Object, Shape};
use crate::format::parsed::{Fault, Place};

/// A struct takes 4 to 8 bytes for each member of each row, filled or not, and a value takes 10 or more in the file.
/// So with this many cells for each value, the arrays are still under about 25 times the file.
const MAX_CELLS_PER_VALUE: u64 = 32;
const HARMLESS_CELLS: u64 = 100_000;
/// If more paths have conflicts, the remedy names their columns.
const MAX_PATHS_NAMED: usize = 8;

struct Cells {
    all: u64,
    filled: u64,
}

impl Cells {
    fn are_sparse(&self, rows: u64) -> bool {
        self.all > HARMLESS_CELLS.max(MAX_CELLS_PER_VALUE * (self.filled + rows))
    }
}

/// Keeps as JSON the objects whose keys are data, and counts the cells that are left in `rows` values of `shape`.
fn compact(shape: &mut Shape, rows: u64) -> Cells {
    match &mut shape.kind {
        Kind::List(item) => _ = compact(item, item.values),
        Kind::Object(object) => match compact_members(object, rows) {
            cells if cells.are_sparse(rows) => shape.kind = Kind::Json,
            cells => return cells,
        },
        _ => {}
    }
    Cells { all: rows, filled: shape.values }
}

fn compact_members(object: &mut Object, rows: u64) -> Cells {
    let members = object.members.iter_mut().map(|member| compact(member, rows));
    members
        .fold(Cells { all: 0, filled: 0 }, |sum, own| Cells { all: sum.all + own.all, filled: sum.filled + own.filled })
}

/// Keeps sparse objects as JSON, and says whether the rows themselves have far more columns than values.
pub(super) fn compact_rows(rows: &mut Shape) -> bool {
    match &mut rows.kind {
        Kind::Object(object) => compact_members(object, rows.values).are_sparse(rows.values),
        _ => {
            compact(rows, rows.values);
            false
        }
    }
}

/// Whether each file is one object whose keys look like the ids of records, or like the columns that pandas saves.
pub(super) fn is_keyed(rows: &Shape, files: usize) -> bool {
    let Kind::Object(Object { members, .. }) = &rows.kind else { return false };
    let Some(first) = members.first().map(|member| &member.kind) else { return false };
    let enough = match first {
        Kind::Object(object) if object.keys.names.first().is_some_and(|key| key == "0") => 1,
        Kind::Object(_) => 5,
        _ => 100,
    };
    let is_like_first =
        |member: &Shape| member.values == 1 && std::mem::discriminant(&member.kind) == std::mem::discriminant(first);
    rows.values == files as u64 && members.len() >= enough && members.iter().all(is_like_first)
}

struct Conflict<'a> {
    place: Place,
    kinds: &'a str,
    path: &'a str,
    column: &'a str,
}

fn find_conflicts<'a>(shape: &'a Shape, column: Option<&'a str>, found: &mut Vec<Conflict<'a>>) {
    match &shape.kind {
        Kind::Conflict(kinds) => {
            found.push(Conflict {
                place: shape.first,
                kinds,
                path: &shape.path,
                column: column.unwrap_or(&shape.path),
            });
        }
        Kind::List(item) => find_conflicts(item, Some(column.unwrap_or(&shape.path)), found),
        Kind::Object(object) => {
            object.members.iter().for_each(|member| find_conflicts(member, column.or(Some(&member.path)), found));
        }
        _ => {}
    }
}

/// The first value that no type holds together with the earlier ones, with one remedy for all such values.
pub(super) fn first_conflict(rows: &Shape) -> Option<(usize, Fault)> {
    let mut conflicts = Vec::new();
    find_conflicts(rows, None, &mut conflicts);
    let first = conflicts.iter().min_by_key(|conflict| conflict.place)?;
    if matches!(rows.kind, Kind::Conflict(_)) {
        let message = format!("{}; make all rows alike", first.kinds);
        return Some((first.place.file, Fault { at: first.place.at, message, column: None }));
    }
    let (is_table, are_few) = (matches!(rows.kind, Kind::Object(_)), conflicts.len() <= MAX_PATHS_NAMED);
    let paths = conflicts.iter().map(|conflict| match () {
        () if !is_table => super::VALUE,
        () if are_few => conflict.path,
        () => conflict.column,
    });
    let entry = |path| format!("{}: pyarrow.string()", serde_json::Value::from(path));
    let types: Vec<_> = paths.collect::<BTreeSet<&str>>().into_iter().map(entry).collect();
    let message = format!("{}; pass types={{{}}} to keep every value as text", first.kinds, types.join(", "));
    Some((first.place.file, Fault { at: first.place.at, message, column: is_table.then(|| first.path.to_owned()) }))
}
