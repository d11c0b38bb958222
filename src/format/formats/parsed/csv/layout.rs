//! How one CSV file is laid out: its separator, its quoting, any title, and its header.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use super::records::{CsvCell, Dialect, after_line};
use super::sniff::{MAX_TITLE_ROWS, dialect_of, sample, separator_of, split_with_fitting_quotes, title_rows};
use crate::base::notice;
use crate::base::size::counted;
use crate::format::OpenOptions;
use crate::format::files::plain;
use crate::format::formats::parsed::fault::{Cause, OR_SKIP, check_utf8};
use crate::format::formats::parsed::pieces::{self, FoundRow};
use crate::format::formats::parsed::{Parse, fault};

pub(super) struct CsvLayout {
    pub(super) dialect: Dialect,
    pub(super) names: Vec<String>,
    /// Where the header is and what it says, if it was read from the file.
    pub(super) header: Option<(usize, Vec<String>)>,
    stretches: Vec<Range<usize>>,
}

impl CsvLayout {
    /// With `is_cut`, the bytes are only the start of the file.
    pub(super) fn find(mut bytes: &[u8], path: &Path, is_cut: bool, options: &OpenOptions) -> Parse<Self> {
        let (mut start, mut separator) = (plain::start_of(bytes), options.separator.map(|mark| mark as u8));
        // Excel's way to state the separator.
        if let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', mark @ ..0x80, b'\n' | b'\r', ..] = bytes[start..] {
            (start, separator) = (after_line(bytes, start), separator.or(Some(mark)));
        }
        start = (0..options.skip_rows.unwrap_or(0).min(bytes.len())).fold(start, |at, _| after_line(bytes, at));
        let skips = options.on_error.is_some();
        let has_header = options.header.unwrap_or(options.names.is_none());
        let separator = separator.map_or_else(|| separator_of(bytes, start, path, options), Ok)?;
        let dialect = dialect_of(bytes, start, separator, options);
        if is_cut {
            bytes = &bytes[..end_of_whole_rows(bytes, start, dialect, skips)];
        }
        let (mut dialect, mut stretches) = split_with_fitting_quotes(bytes, start, dialect, is_cut, options)?;

        let rows = sample(bytes, start, dialect, MAX_TITLE_ROWS + 1);
        let titles = if has_header && options.skip_rows.is_none() { title_rows(bytes, &rows) } else { 0 };
        let (mut at, mut cells) = (rows.get(titles).map_or(start, |row| row.0), Vec::new());
        let first = dialect.next_row(bytes, &mut at, &mut cells).map(|first| first.unwrap_or(start));
        // Without a header, the first row may be a bad one too.
        let first = match (skips && !has_header, &options.names) {
            (false, _) => first?,
            (true, Some(_)) => {
                cells.clear();
                start
            }
            (true, None) => {
                let count = |width: usize| rows.iter().filter(|(_, cells)| cells.len() == width).count();
                rows.iter().rev().max_by_key(|(_, cells)| count(cells.len())).inspect(|row| cells.clone_from(&row.1));
                first.unwrap_or(start)
            }
        };
        if titles > 0 && dialect.spaced && rows[0].1.len() == 1 && options.separator.is_none() {
            return fault(
                first,
                "this could be a header below a title, or one column of text without quotes; pass skip_rows=, or another separator=",
            );
        }
        if titles > 0 {
            let (path, line) = (path.display(), plain::line_of(bytes, first));
            notice::warn_once(format!(
                "{path}: line {line} is taken for the header, and what is above it for a title; skip_rows= settles this"
            ));
        }
        if has_header {
            check_utf8(bytes, first..at.min(bytes.len()))?;
            stretches.iter_mut().for_each(|stretch| stretch.start = stretch.start.max(at).min(stretch.end));
        }
        if options.names.as_ref().map_or(cells.len(), Vec::len) == 1 {
            let rows = stretches.first().map_or(start, |stretch| stretch.start)..bytes.len();
            dialect.keeps_blanks = options
                .skip_blank_lines
                .map_or_else(|| are_blanks_nulls(bytes, rows, dialect, is_cut), |skips| Ok(!skips))?;
        }
        let text = |&cell: &CsvCell| String::from_utf8_lossy(&dialect.text(cell, bytes)).trim().to_owned();
        let written: Vec<_> = cells.iter().map(|cell| if has_header { text(cell) } else { String::new() }).collect();
        let (names, header) = match &options.names {
            Some(names) if !cells.is_empty() && names.len() != cells.len() => {
                return fault(first, format!("this row has {} cells, but names= has {}", cells.len(), names.len()));
            }
            Some(names) => (names.clone(), None),
            None => (unique_names(&written), has_header.then_some((first, written))),
        };
        Ok(Self { dialect, names, header, stretches })
    }

    /// Adds the cells of the next row, one for each column, and gives where the row starts.
    #[inline]
    pub(super) fn next_row(&self, bytes: &[u8], at: &mut usize, cells: &mut Vec<CsvCell>) -> Parse<Option<usize>> {
        let first = cells.len();
        let Some(start) = self.dialect.next_row(bytes, at, cells)? else { return Ok(None) };
        self.check_width(bytes, start, &cells[first..])?;
        cells.truncate(first + self.names.len());
        Ok(Some(start))
    }

    #[inline]
    fn check_width(&self, bytes: &[u8], start: usize, cells: &[CsvCell]) -> Parse<()> {
        let width = self.names.len();
        if cells.get(width..).is_some_and(|surplus| surplus.iter().all(|cell| cell.is_empty(bytes))) {
            return Ok(());
        }
        let (count, columns) = (counted(cells.len() as u64, "cell"), counted(width as u64, "column"));
        let options = match (cells.iter().any(|cell| cell.raw(bytes).ends_with(b"\\")), self.dialect.escape) {
            (true, None) => "escape=, for the backslash",
            (true, Some(_)) => "quote=\"\", if separators are escaped",
            (false, _) => "separator= and skip_rows=",
        };
        let newlines: usize = cells.iter().map(|cell| memchr::memchr_iter(b'\n', cell.raw(bytes)).count()).sum();
        let lines = if newlines > 0 { format!(" of {} lines", newlines + 1) } else { String::new() };
        let message =
            format!("this row{lines} has {count}, but the table has {columns}; repair it, check {options}{OR_SKIP}");
        fault(start, message).map_err(|fault| match self.names[..width.min(cells.len() + 1)].last() {
            Some(name) => fault.within(name),
            None => fault,
        })
    }
}

impl pieces::RowLayout for CsvLayout {
    fn stretches(&self) -> &[Range<usize>] {
        &self.stretches
    }

    fn split_rows(&self, bytes: &[u8], stretch: Range<usize>, found: FoundRow) -> Parse<()> {
        let (bytes, mut at, mut cells) = (&bytes[..stretch.end], stretch.start, Vec::new());
        loop {
            cells.clear();
            let before = at;
            let Some(row) = self.dialect.next_row(bytes, &mut at, &mut cells).transpose() else { return Ok(()) };
            // A stray quote says nothing of where its row ends, so only its own line goes.
            if let Err(fault) = &row {
                at = after_line(bytes, fault.at.max(before));
            }
            let row = row.and_then(|start| self.check_width(bytes, start, &cells).map(|()| start..at.min(bytes.len())));
            found(row)?;
        }
    }
}

/// Where the last row ends that the start of a file surely holds whole.
fn end_of_whole_rows(bytes: &[u8], mut at: usize, dialect: Dialect, skips: bool) -> usize {
    let (mut end, mut cells) = (at, Vec::new());
    loop {
        cells.clear();
        match dialect.next_row(bytes, &mut at, &mut cells) {
            Ok(Some(_)) if at < bytes.len() => end = at,
            // A quote that is not closed may only have been cut.
            Err(fault) if skips && fault.cause == Cause::Other => at = after_line(bytes, fault.at),
            _ => return end,
        }
    }
}

/// Polars and DuckDB write the null of a single column as an empty line. But editors, too, leave those at the end.
fn are_blanks_nulls(bytes: &[u8], rows: Range<usize>, dialect: Dialect, is_cut: bool) -> Parse<bool> {
    let filled = bytes[rows.clone()].iter().rposition(|byte| !byte.is_ascii_whitespace());
    let after_last = filled.map_or(rows.start, |last| after_line(bytes, rows.start + last));
    let has_other_blank = || {
        let (mut at, mut cells, dialect) = (rows.start, Vec::new(), Dialect { keeps_blanks: true, ..dialect });
        std::iter::from_fn(|| {
            cells.clear();
            dialect.next_row(&bytes[..after_last], &mut at, &mut cells).ok()?.map(|_| cells[0].is_absent())
        })
        .any(|is_blank| is_blank)
    };
    match is_cut || after_last == bytes.len() || has_other_blank() {
        true => Ok(true),
        false => fault(after_last, "this empty line could be a null or no row; pass skip_blank_lines=False or True"),
    }
}

fn unique_names(written: &[String]) -> Vec<String> {
    let (mut given, reserved) = (HashSet::new(), written.iter().collect::<HashSet<_>>());
    let mut next_numbers = HashMap::new();
    let name = |(place, written): (usize, &String)| {
        let base = if written.is_empty() { format!("column_{place}") } else { written.clone() };
        let numbers = next_numbers.entry(base.clone()).or_insert(2..);
        let mut candidates = std::iter::once(base.clone()).chain(numbers.map(|number| format!("{base}_{number}")));
        candidates
            .find(|name| (name == written || !reserved.contains(name)) && given.insert(name.clone()))
            .unwrap_or_default()
    };
    (1..).zip(written).map(name).collect()
}
