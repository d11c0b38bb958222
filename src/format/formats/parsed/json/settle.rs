//! From what the values of JSON are like to columns: what stays JSON text, and what the user has to settle.

use std::collections::BTreeSet;
use std::mem::discriminant;

use super::shape::{JsonKind, JsonShape, Object};
use crate::format::formats::parsed::{Fault, TextPosition};

/// A struct takes 4 to 8 bytes for each member of each row, filled or not. So this keeps arrays under 25 times the text.
const MAX_CELLS_PER_BYTE: u64 = 3;
const HARMLESS_CELLS: u64 = 100_000;
/// The objects with more cells than this for each of their values are given up in turn, until the rest fit.
const CELLS_PER_VALUE: [u64; 3] = [u64::MAX, 32, 4];
/// If more paths have conflicts, the remedy names their columns.
const MAX_PATHS_NAMED: usize = 8;

#[derive(Default)]
struct Cells {
    /// In the arrays that have a place for each row.
    all: u64,
    filled: u64,
    in_lists: u64,
}

/// Keeps as JSON the objects whose struct would be too sparse, and counts the cells left in `rows` values of `shape`.
fn compact(shape: &mut JsonShape, rows: u64, cells_per_value: u64) -> Cells {
    let mut in_lists = 0;
    match &mut shape.kind {
        JsonKind::List(item) => {
            let items = compact(item, item.values, cells_per_value);
            in_lists = items.all + items.in_lists;
        }
        JsonKind::Object(object) => {
            let cells = compact_members(object, rows, cells_per_value);
            let is_stated = |member: &JsonShape| matches!(member.kind, JsonKind::Stated(_));
            if cells.all <= cells_per_value.saturating_mul(cells.filled + rows) || object.members.iter().any(is_stated)
            {
                return cells;
            }
            (shape.kind, shape.is_map) = (JsonKind::Json, true);
        }
        _ => {}
    }
    Cells { all: rows, filled: shape.values, in_lists }
}

fn compact_members(object: &mut Object, rows: u64, cells_per_value: u64) -> Cells {
    object.members.iter_mut().map(|member| compact(member, rows, cells_per_value)).fold(
        Cells::default(),
        |sum, cells| Cells {
            all: sum.all + cells.all,
            filled: sum.filled + cells.filled,
            in_lists: sum.in_lists + cells.in_lists,
        },
    )
}

/// Keeps sparse objects as JSON until the arrays are in step with the text, and says whether they then are.
pub(super) fn fit_to_size(rows: &mut JsonShape, text_bytes: u64) -> bool {
    CELLS_PER_VALUE.into_iter().any(|cells_per_value| {
        let cells = match &mut rows.kind {
            JsonKind::Object(object) => compact_members(object, rows.values, cells_per_value),
            _ => compact(rows, rows.values, cells_per_value),
        };
        cells.all + cells.in_lists <= HARMLESS_CELLS.max(MAX_CELLS_PER_BYTE * text_bytes)
    })
}

/// Whether each file is one object whose keys look like the ids of records, or like the columns that pandas saves.
pub(super) fn is_keyed(rows: &JsonShape, files: usize) -> bool {
    let JsonKind::Object(Object { members, .. }) = &rows.kind else { return false };
    let most_are = |test: &dyn Fn(&JsonShape) -> bool| {
        10 * members.iter().filter(|member| test(member)).count() >= 9 * members.len()
    };
    let is_index = |key: &String| key.parse::<i64>().is_ok();
    let is_pandas_column = |member: &JsonShape| match &member.kind {
        JsonKind::Object(object) => object.keys.names.first().is_some_and(is_index),
        _ => member.is_map,
    };
    let are_records = || most_are(&|member| matches!(member.kind, JsonKind::Object(_)));
    let are_alike = || most_are(&|member| discriminant(&member.kind) == discriminant(&members[members.len() / 2].kind));
    // Where each file is one record, the files share their keys.
    let are_unique = || most_are(&|member| member.values == 1);
    rows.values == files as u64
        && match members.len() {
            0 => false,
            _ if most_are(&is_pandas_column) => true,
            100.. => are_records() || (are_unique() && are_alike()),
            5.. => are_records() && are_unique(),
            _ => false,
        }
}

struct Conflict<'a> {
    place: TextPosition,
    kinds: &'a str,
    path: &'a str,
    column: &'a str,
}

fn find_conflicts<'a>(shape: &'a JsonShape, column: Option<&'a str>, found: &mut Vec<Conflict<'a>>) {
    match &shape.kind {
        JsonKind::Conflict(kinds) => {
            found.push(Conflict {
                place: shape.first,
                kinds,
                path: &shape.path,
                column: column.unwrap_or(&shape.path),
            });
        }
        JsonKind::List(item) => find_conflicts(item, Some(column.unwrap_or(&shape.path)), found),
        JsonKind::Object(object) => {
            object.members.iter().for_each(|member| find_conflicts(member, column.or(Some(&member.path)), found));
        }
        _ => {}
    }
}

/// The first value that no type holds together with the earlier ones, with one remedy for all such values.
pub(super) fn first_conflict(rows: &JsonShape) -> Option<(usize, Fault)> {
    let mut conflicts = Vec::new();
    find_conflicts(rows, None, &mut conflicts);
    let first = conflicts.iter().min_by_key(|conflict| conflict.place)?;
    if matches!(rows.kind, JsonKind::Conflict(_)) {
        let message = format!("{}; make all rows alike", first.kinds);
        return Some((first.place.file, Fault::new(first.place.at, message, None)));
    }
    let (is_table, are_few) = (matches!(rows.kind, JsonKind::Object(_)), conflicts.len() <= MAX_PATHS_NAMED);
    let paths = conflicts.iter().map(|conflict| match () {
        () if !is_table => super::VALUE,
        () if are_few => conflict.path,
        () => conflict.column,
    });
    let entry = |path| format!("{}: pyarrow.string()", serde_json::Value::from(path));
    let types: Vec<_> = paths.collect::<BTreeSet<&str>>().into_iter().map(entry).collect();
    let message = format!("{}; pass types={{{}}} to keep every value as text", first.kinds, types.join(", "));
    Some((first.place.file, Fault::new(first.place.at, message, is_table.then_some(first.path))))
}
