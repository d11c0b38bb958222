//! What the first rows of a CSV file show: its separator, its quoting, and any title.

use std::ops::Range;
use std::path::Path;

use super::records::{CsvCell, Dialect, after_line};
use crate::format::OpenOptions;
use crate::format::formats::parsed::fault::Cause;
use crate::format::formats::parsed::{Parse, fault};

const SAMPLE_ROWS: usize = 200;
pub(super) const MAX_TITLE_ROWS: usize = 20;

/// Spaces are skipped if the first row with several cells has one after every separator.
pub(super) fn dialect_of(bytes: &[u8], start: usize, separator: u8, options: &OpenOptions) -> Dialect {
    let quote = options.quote.unwrap_or(Some('"')).map(|mark| mark as u8);
    let escape = options.escape.map(|mark| mark as u8).filter(|&mark| Some(mark) != quote);
    let tight = Dialect { separator, quote, escape, spaced: false, keeps_blanks: false };
    let first = sample(bytes, start, tight, MAX_TITLE_ROWS).into_iter().find(|(_, cells)| cells.len() > 1);
    let is_spaced = |cell: &CsvCell| bytes[cell.start - 1] == separator && cell.raw(bytes).starts_with(b" ");
    Dialect { spaced: separator != b' ' && first.is_some_and(|(_, cells)| cells[1..].iter().all(is_spaced)), ..tight }
}

/// The first rows, each with where it starts, as far as they parse.
pub(super) fn sample(bytes: &[u8], mut at: usize, dialect: Dialect, max_rows: usize) -> Vec<(usize, Vec<CsvCell>)> {
    let (mut rows, enough) = (Vec::new(), at + (4 << 20));
    while rows.len() < max_rows && (at < enough || rows.len() < 2) {
        let mut cells = Vec::new();
        let Ok(Some(start)) = dialect.next_row(bytes, &mut at, &mut cells) else { break };
        rows.push((start, cells));
    }
    rows
}

/// The separator that cuts the most rows into equally many cells.
pub(super) fn separator_of(bytes: &[u8], start: usize, path: &Path, options: &OpenOptions) -> Parse<u8> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let has = |extension: &str| name.split('.').skip(1).any(|part| part == extension);
    let named = if has("tsv") || has("tab") { Some(b'\t') } else { has("psv").then_some(b'|') };
    let rows_of = |dialect| sample(bytes, start, dialect, SAMPLE_ROWS);
    let with = |separator| dialect_of(bytes, start, separator, options);
    let fit = |dialect: Dialect| {
        let (separator, rows) = (dialect.separator, rows_of(dialect));
        let widths: Vec<_> = rows.iter().map(|(_, cells)| cells.len()).collect();
        let count = |width: usize| widths.iter().filter(|&&other| other == width).count();
        // A file of one column must not lose its header to a mark that its values happen to hold.
        let is_header = |width: usize| named.is_none() || widths[0] == width;
        let (rows, width) = widths.iter().map(|&width| (count(width), width)).max()?;
        // A header that is cut in several is evidence enough, even if the rows are ragged.
        let rows = if width > 1 { rows } else { usize::from(widths[0] > 1) };
        (rows > 0 && (Some(separator) == named || is_header(width))).then_some((rows, widths[0] > 1))
    };
    let bare_tabs = fit(Dialect { quote: None, ..with(b'\t') });
    let fits = b"\t,;|".map(|mark| (fit(with(mark)).max(bare_tabs.filter(|_| mark == b'\t')), mark));
    // With a wrong separator, the lines within quoted cells count as rows, and may outnumber the real ones.
    let is_table = |mark: u8| {
        let rows = rows_of(with(mark));
        let like_first = rows.iter().filter(|(_, cells)| cells.len() > 1 && cells.len() == rows[0].1.len()).count();
        like_first > 1 && 2 * like_first > rows.len()
    };
    let has_table = b"\t,;|".iter().any(|&mark| is_table(mark));
    let fits = fits.map(|(fit, mark)| (fit.filter(|&(_, cuts_header)| cuts_header || !has_table), mark));
    let best = fits.iter().filter_map(|(fit, _)| *fit).max();
    let winners: Vec<u8> = fits.iter().filter(|(fit, _)| fit.is_some() && *fit == best).map(|fit| fit.1).collect();
    match winners[..] {
        _ if fits.iter().any(|&(fit, mark)| fit.is_some() && Some(mark) == named) => Ok(named.unwrap_or(b',')),
        [] => Ok(named.unwrap_or(b',')),
        [only] | [only @ b'\t', ..] if only == b',' || best.is_some_and(|(_, cuts_header)| cuts_header) => Ok(only),
        [only] | [only @ b'\t', ..] => match rows_of(with(b',')).iter().all(|(_, cells)| cells.len() == 1) {
            true => title_or_column(bytes, &rows_of(with(only)), only),
            false => Ok(only),
        },
        // Marks that the first row lacks are text, if the usual separator fits all rows.
        _ if best.is_some_and(|(_, cuts_header)| !cuts_header)
            && rows_of(with(b',')).iter().all(|(_, cells)| cells.len() == 1) =>
        {
            Ok(b',')
        }
        [one, other, ..] => {
            let (one, other) = (char::from(one), char::from(other));
            fault(start, format!("both \"{one}\" and \"{other}\" could separate the columns; pass separator="))
        }
    }
}

/// `separator` cuts most rows but not the first. That is a title above a table, or the name of a single column.
fn title_or_column(bytes: &[u8], rows: &[(usize, Vec<CsvCell>)], separator: u8) -> Parse<u8> {
    let titles = title_rows(bytes, rows);
    let [(at, header), body @ ..] = &rows[titles..] else { return Ok(b',') };
    let is_number = |cell: &CsvCell| cell.raw(bytes).trim_ascii().first().is_some_and(u8::is_ascii_digit);
    let even_rows = body.iter().filter(|(_, cells)| cells.len() == header.len()).count();
    let is_indented = rows[titles..].iter().all(|(_, cells)| cells[0].is_empty(bytes));
    let is_table = titles > 0 && 3 * even_rows >= 2 * body.len() && !is_indented;
    let title = &bytes[rows[0].0..*at];
    let looks_titled = title.trim_ascii().contains(&b' ')
        || after_line(bytes, rows[titles.saturating_sub(1)].0) < *at
        || body.iter().any(|(_, cells)| cells.iter().any(is_number));
    match (is_table, looks_titled) {
        (false, _) => Ok(b','),
        (true, true) => Ok(separator),
        (true, false) => {
            let mark = char::from(separator);
            fault(
                *at,
                format!(
                    "this could be a header below a title, or a cell of one column; pass separator={:?}, or separator=\",\"",
                    mark.to_string()
                ),
            )
        }
    }
}

/// Tab-separated files often have no quoting, and then a cell may start with a quote.
pub(super) fn split_with_fitting_quotes(
    bytes: &[u8],
    start: usize,
    dialect: Dialect,
    is_cut: bool,
    options: &OpenOptions,
) -> Parse<(Dialect, Vec<Range<usize>>)> {
    let (may_be_bare, bare) =
        (dialect.separator == b'\t' && options.quote.is_none(), Dialect { quote: None, ..dialect });
    let (mut spanning, mut first_quoted, mut has_doubled_quote) = (None, None, false);
    let pieces = dialect.split(bytes, start, |cell| {
        first_quoted.get_or_insert(cell.start);
        has_doubled_quote = has_doubled_quote
            || (may_be_bare && bytes[cell.start + 1..cell.end - 1].windows(2).any(|pair| pair == b"\"\""));
        if may_be_bare
            && spanning.is_none()
            && bytes[cell.clone()].contains(&b'\t')
            && bytes[cell.clone()].contains(&b'\n')
        {
            spanning = Some(cell.start);
        }
    });
    if let Some(at) = first_quoted.filter(|_| is_cut && may_be_bare && pieces.is_ok()) {
        return fault(at, "only the whole file shows whether this quote is text; pass quote=");
    }
    let is_table_without_quoting = || {
        let lines = bytes[start..].split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        let mut tabs = lines.map(|line| memchr::memchr_iter(b'\t', line).count());
        tabs.next().is_some_and(|first| tabs.all(|count| count == first))
    };
    // Once a quote is astray, only a walk from row to row can tell where the later ones start.
    let whole = || std::iter::once(start..bytes.len()).collect();
    // In a file that a CSV writer quoted, a quote that does not parse is damage.
    let is_quoted = has_doubled_quote || first_quoted == Some(start);
    match (pieces, spanning) {
        (Err(fault), _) if may_be_bare && !is_quoted && fault.cause != Cause::EscapedQuote => {
            Ok((bare, bare.split(bytes, start, drop)?))
        }
        (Err(_), _) if options.on_error.is_some() => Ok((dialect, whole())),
        (Ok(_), Some(at)) if is_table_without_quoting() => fault(
            at,
            "a quote here would join several rows into one cell; pass quote=\"\" if it is text, or quote='\"'",
        ),
        (pieces, _) => Ok((dialect, pieces?)),
    }
}

/// How many leading rows fill only their first cell, above a row that fills more.
pub(super) fn title_rows(bytes: &[u8], rows: &[(usize, Vec<CsvCell>)]) -> usize {
    let is_title = |cells: &[CsvCell]| cells[1..].iter().all(|cell| cell.is_empty(bytes));
    let titles = rows.iter().take_while(|(_, cells)| is_title(cells)).count();
    // One long row below a single column is a ragged row, not a header.
    let heads_a_table = |(_, header): &(usize, Vec<CsvCell>)| {
        rows.get(titles + 1).map_or(rows[0].1.len() == header.len(), |(_, next)| {
            next.len() == header.len() && (rows[0].1.len() == 1 || !is_title(next))
        })
    };
    if rows.get(titles).is_some_and(heads_a_table) { titles } else { 0 }
}
