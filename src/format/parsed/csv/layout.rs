//! How one CSV file is laid out: its separator, its quoting, any title, and its header.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use super::records::{Cell, Dialect};
use crate::base::notice;
use crate::format::parsed::{Parse, fault};
use crate::format::{OpenOptions, plain};

const SAMPLE_ROWS: usize = 200;
const MOST_TITLE_ROWS: usize = 20;

pub(super) struct Layout {
    pub(super) dialect: Dialect,
    pub(super) names: Vec<String>,
    /// Where the header is and what it says, if it was read from the file.
    pub(super) header: Option<(usize, Vec<String>)>,
    pub(super) pieces: Vec<Range<usize>>,
}

fn after_line(bytes: &[u8], at: usize) -> usize {
    let end = memchr::memchr2(b'\n', b'\r', &bytes[at..]).map_or(bytes.len(), |found| at + found);
    bytes.len().min(end + 1 + usize::from(bytes[end..].starts_with(b"\r\n")))
}

impl Layout {
    pub(super) fn find(bytes: &[u8], path: &Path, options: &OpenOptions) -> Parse<Self> {
        let (mut start, mut separator) = (plain::start_of(bytes), options.separator.map(|mark| mark as u8));
        // Excel's way to state the separator.
        if let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', mark @ ..0x80, b'\n' | b'\r', ..] = bytes[start..] {
            (start, separator) = (after_line(bytes, start), separator.or(Some(mark)));
        }
        start = (0..options.skip_rows.unwrap_or(0).min(bytes.len())).fold(start, |at, _| after_line(bytes, at));
        let quote = options.quote.unwrap_or(Some('"')).map(|mark| mark as u8);
        let separator = separator.map_or_else(|| sniff(bytes, start, quote, path), Ok)?;
        let (dialect, mut pieces) = settle_quoting(bytes, start, dialect_of(bytes, start, separator, quote), options)?;

        let has_header = options.header.unwrap_or(options.names.is_none());
        let rows = sample(bytes, start, dialect, MOST_TITLE_ROWS + 1);
        let titles = if has_header && options.skip_rows.is_none() { title_rows(bytes, &rows) } else { 0 };
        let (mut at, mut cells) = (rows.get(titles).map_or(start, |row| row.0), Vec::new());
        let first = dialect.next_row(bytes, &mut at, &mut cells)?.unwrap_or(start);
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
            pieces.iter_mut().for_each(|piece| piece.start = piece.start.max(at).min(piece.end));
        }
        let text = |&cell: &Cell| String::from_utf8_lossy(&dialect.text(cell, bytes)).trim().to_owned();
        let written: Vec<_> = cells.iter().map(|cell| if has_header { text(cell) } else { String::new() }).collect();
        let (names, header) = match &options.names {
            Some(names) if !cells.is_empty() && names.len() != cells.len() => {
                return fault(first, format!("this row has {} cells, but names= has {}", cells.len(), names.len()));
            }
            Some(names) => (names.clone(), None),
            None => (unique_names(&written), has_header.then_some((first, written))),
        };
        Ok(Self { dialect, names, header, pieces })
    }
}

/// Spaces are skipped if the first row with several cells has one after every separator.
fn dialect_of(bytes: &[u8], start: usize, separator: u8, quote: Option<u8>) -> Dialect {
    let tight = Dialect { separator, quote, spaced: false };
    let first = sample(bytes, start, tight, MOST_TITLE_ROWS).into_iter().find(|(_, cells)| cells.len() > 1);
    let is_spaced = |cell: &Cell| bytes[cell.start - 1] == separator && cell.raw(bytes).starts_with(b" ");
    Dialect { spaced: separator != b' ' && first.is_some_and(|(_, cells)| cells[1..].iter().all(is_spaced)), ..tight }
}

/// The first rows, each with where it starts, as far as they parse.
fn sample(bytes: &[u8], mut at: usize, dialect: Dialect, most: usize) -> Vec<(usize, Vec<Cell>)> {
    let (mut rows, enough) = (Vec::new(), at + (4 << 20));
    while rows.len() < most && (at < enough || rows.len() < 2) {
        let mut cells = Vec::new();
        let Ok(Some(start)) = dialect.next_row(bytes, &mut at, &mut cells) else { break };
        rows.push((start, cells));
    }
    rows
}

/// The separator that cuts the most rows into equally many cells.
fn sniff(bytes: &[u8], start: usize, quote: Option<u8>, path: &Path) -> Parse<u8> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let has = |extension: &str| name.split('.').skip(1).any(|part| part == extension);
    let named = if has("tsv") || has("tab") { Some(b'\t') } else { has("psv").then_some(b'|') };
    let fit = |separator: u8, quote: Option<u8>| {
        let rows = sample(bytes, start, dialect_of(bytes, start, separator, quote), SAMPLE_ROWS);
        let widths: Vec<_> = rows.iter().map(|(_, cells)| cells.len()).collect();
        let count = |width: usize| widths.iter().filter(|&&other| other == width).count();
        // A file of one column must not lose its header to a mark that its values happen to hold.
        let is_header = |width: usize| named.is_none() || widths[0] == width;
        let (rows, width) = widths.iter().map(|&width| (count(width), width)).max()?;
        // A header that is cut in several is evidence enough, even if the rows are ragged.
        let rows = if width > 1 { rows } else { usize::from(widths[0] > 1) };
        (rows > 0 && (Some(separator) == named || is_header(width))).then_some((rows, widths[0] > 1))
    };
    let fits = b"\t,;|".map(|mark| (fit(mark, quote).max(fit(mark, None).filter(|_| mark == b'\t')), mark));
    let best = fits.iter().filter_map(|(fit, _)| *fit).max();
    let winners: Vec<u8> = fits.iter().filter(|(fit, _)| fit.is_some() && *fit == best).map(|fit| fit.1).collect();
    match winners[..] {
        _ if fits.iter().any(|&(fit, mark)| fit.is_some() && Some(mark) == named) => Ok(named.unwrap_or(b',')),
        [] => Ok(named.unwrap_or(b',')),
        [only] | [only @ b'\t', ..] => Ok(only),
        [one, other, ..] => {
            let (one, other) = (char::from(one), char::from(other));
            fault(start, format!("both \"{one}\" and \"{other}\" could separate the columns; pass separator="))
        }
    }
}

/// Tab-separated files often have no quoting, and then a cell may start with a quote.
fn settle_quoting(
    bytes: &[u8],
    start: usize,
    dialect: Dialect,
    options: &OpenOptions,
) -> Parse<(Dialect, Vec<Range<usize>>)> {
    let (may_be_bare, bare) =
        (dialect.separator == b'\t' && options.quote.is_none(), Dialect { quote: None, ..dialect });
    let mut spanning = None;
    let pieces = dialect.split(bytes, start, |cell| {
        if may_be_bare
            && spanning.is_none()
            && bytes[cell.clone()].contains(&b'\t')
            && bytes[cell.clone()].contains(&b'\n')
        {
            spanning = Some(cell.start);
        }
    });
    let is_table_without_quoting = || {
        let lines = bytes[start..].split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        let mut tabs = lines.map(|line| memchr::memchr_iter(b'\t', line).count());
        tabs.next().is_some_and(|first| tabs.all(|count| count == first))
    };
    match (pieces, spanning) {
        (Err(_), _) if may_be_bare => Ok((bare, bare.split(bytes, start, drop)?)),
        (Ok(_), Some(at)) if is_table_without_quoting() => fault(
            at,
            "a quote here would join several rows into one cell; pass quote=\"\" if it is text, or quote='\"'",
        ),
        (pieces, _) => Ok((dialect, pieces?)),
    }
}

/// How many leading rows fill only their first cell, above a row that fills more.
fn title_rows(bytes: &[u8], rows: &[(usize, Vec<Cell>)]) -> usize {
    let is_title = |cells: &[Cell]| cells[1..].iter().all(|cell| cell.is_empty(bytes));
    let titles = rows.iter().take_while(|(_, cells)| is_title(cells)).count();
    // One long row below a single column is a ragged row, not a header.
    let heads_a_table = |(_, header): &(usize, Vec<Cell>)| {
        rows.get(titles + 1).map_or(rows[0].1.len() == header.len(), |(_, next)| {
            next.len() == header.len() && (rows[0].1.len() == 1 || !is_title(next))
        })
    };
    if rows.get(titles).is_some_and(heads_a_table) { titles } else { 0 }
}

fn unique_names(written: &[String]) -> Vec<String> {
    let (mut given, reserved) = (HashSet::new(), written.iter().collect::<HashSet<_>>());
    let name = |(place, own): (usize, &String)| {
        let base = if own.is_empty() { format!("column_{place}") } else { own.clone() };
        let mut candidates = std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}_{number}")));
        candidates
            .find(|name| (name == own || !reserved.contains(name)) && given.insert(name.clone()))
            .unwrap_or_default()
    };
    (1..).zip(written).map(name).collect()
}
