//! From the bytes of CSV to rows of cells.
//!
//! The `csv` crate never fails on a stray quote, and joins the rows after it into one cell. `simd-csv` reads neither
//! Spark's escapes nor TSV without quoting.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr2};
use wide::u8x16;

use crate::format::formats::parsed::fault::{Cause, Fault};
use crate::format::formats::parsed::pieces::PIECE_BYTES;
use crate::format::formats::parsed::{MAX_COLUMNS, MAX_ROW_BYTES, Parse, fault};

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub(super) separator: u8,
    pub(super) quote: Option<u8>,
    /// Whether spaces after a separator are only there for the eye.
    pub(super) spaced: bool,
    pub(super) escape: Option<u8>,
    /// Whether an empty line is a row, as it may be in a table of one column.
    pub(super) keeps_blanks: bool,
}

#[derive(Clone, Copy)]
pub(super) struct CsvCell {
    pub(super) start: usize,
    end: usize,
    quoted: bool,
}

impl CsvCell {
    /// The cell as written, without the quotes around it.
    pub(super) fn raw(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start..self.end]
    }

    /// Whether nothing at all is written here, not even quotes.
    pub(super) fn is_absent(self) -> bool {
        self.start == self.end && !self.quoted
    }

    pub(super) fn is_empty(self, bytes: &[u8]) -> bool {
        self.raw(bytes).trim_ascii_start().is_empty()
    }
}

const NO_QUOTING: &str = "if quotes are ordinary text in this file, pass quote=\"\"";

/// Where the next line starts. Python's `csv` module ends lines in CR CR LF if a file on Windows is opened as text.
pub(super) fn after_line(bytes: &[u8], at: usize) -> usize {
    let end = memchr2(b'\n', b'\r', &bytes[at..]).map_or(bytes.len(), |found| at + found);
    bytes.len().min(end + line_end_len(&bytes[end..]))
}

#[inline]
fn line_end_len(rest: &[u8]) -> usize {
    match rest {
        [b'\r', b'\n', ..] => 2,
        [b'\r', b'\r', b'\n', ..] => 3,
        _ => 1,
    }
}

impl Dialect {
    #[inline]
    pub(super) fn text(self, cell: CsvCell, bytes: &[u8]) -> Cow<'_, [u8]> {
        let raw = cell.raw(bytes);
        if cell.quoted || self.escape.is_some() { self.unescaped(raw, cell.quoted) } else { raw.into() }
    }

    fn unescaped(self, raw: &[u8], is_quoted: bool) -> Cow<'_, [u8]> {
        let doubled = self.quote.filter(|_| is_quoted);
        let Some((one, other)) = doubled.or(self.escape).zip(self.escape.or(doubled)) else { return raw.into() };
        let (mut rest, mut text) = (raw, Vec::new());
        while let Some(at) = memchr2(one, other, rest) {
            let is_pair = rest.get(at + 1).is_some_and(|&next| Some(rest[at]) == doubled || self.may_be_escaped(next));
            // Spark leaves the backslashes of a cell without quotes as they are, and Python doubles them all.
            if !is_pair && !is_quoted && self.quote.is_some() {
                return raw.into();
            }
            text.extend_from_slice(&rest[..at]);
            text.push(rest[at + usize::from(is_pair)]);
            rest = &rest[at + 1 + usize::from(is_pair)..];
        }
        if text.is_empty() { raw.into() } else { [&text, rest].concat().into() }
    }

    fn may_be_escaped(self, byte: u8) -> bool {
        [self.quote, self.escape].contains(&Some(byte))
            || (self.quote.is_none() && (byte == b'"' || self.ends_cell(byte)))
    }

    /// Without quoting, an escape keeps a separator or a newline from ending its cell.
    fn is_escaped(self, bytes: &[u8], at: usize) -> bool {
        let escapes = bytes[..at].iter().rev().take_while(|&&byte| Some(byte) == self.escape);
        self.quote.is_none() && escapes.count() % 2 == 1
    }

    /// The cell whose text starts at `at`, if it has no quote inside.
    pub(super) fn cell_at(self, bytes: &[u8], at: usize) -> &[u8] {
        let is_quoted = at > 0 && bytes.get(at - 1).copied() == self.quote;
        let ends = |&byte: &u8| if is_quoted { Some(byte) == self.quote } else { self.ends_cell(byte) };
        bytes.get(at..).and_then(|rest| rest.split(ends).next()).unwrap_or_default()
    }

    fn ends_cell(self, byte: u8) -> bool {
        byte == self.separator || byte == b'\n' || byte == b'\r'
    }

    /// The position of the quote that closes the one at `open`.
    fn closing(self, bytes: &[u8], open: usize) -> Parse<usize> {
        let (quote, mut at) = (bytes[open], open + 1);
        let reach = &bytes[..bytes.len().min(open + MAX_ROW_BYTES)];
        let escape = self.escape.unwrap_or(quote);
        let mut problem = None;
        while let Some(found) = reach.get(at..).and_then(|rest| memchr2(quote, escape, rest)) {
            at += found;
            match bytes.get(at + 1) {
                _ if bytes[at] != quote => at += 2,
                Some(&next) if next == quote => at += 2,
                Some(&next) if !self.ends_cell(next) => {
                    problem = Some("text follows the closing quote of a cell; double the quotes inside it");
                    break;
                }
                _ => return Ok(at),
            }
        }
        let seen = &reach[open..if problem.is_some() { at + 1 } else { at.min(reach.len()) }];
        let has_backslash = self.escape.is_none() && seen.windows(2).any(|pair| pair == [b'\\', quote]);
        let (cause, problem) = match problem {
            _ if has_backslash => {
                (Cause::EscapedQuote, r#"a backslash stands before a quote, as Spark writes one; pass escape="\\""#)
            }
            Some(problem) => (Cause::Other, problem),
            None if reach.len() < bytes.len() => (Cause::Other, "a quote is not closed within 256 MiB; close it"),
            None => (Cause::UnclosedQuote, "a quote is not closed; close it"),
        };
        Err(Box::new(Fault { cause, ..Fault::new(open, format!("{problem} or, {NO_QUOTING}"), None) }))
    }

    /// Adds the cells of the next row that is not blank, and gives where that row starts.
    pub(super) fn next_row(self, bytes: &[u8], at: &mut usize, cells: &mut Vec<CsvCell>) -> Parse<Option<usize>> {
        let first = cells.len();
        while *at < bytes.len() {
            let row = *at;
            let reach = &bytes[..bytes.len().min(row + MAX_ROW_BYTES + 1)];
            loop {
                let start = *at + reach.iter().skip(*at).take_while(|&&byte| self.spaced && byte == b' ').count();
                let cell = match reach.get(start) {
                    Some(&byte) if Some(byte) == self.quote => {
                        CsvCell { start: start + 1, end: self.closing(bytes, start)?, quoted: true }
                    }
                    _ => CsvCell { start, end: self.plain_end(reach, start), quoted: false },
                };
                cells.push(cell);
                let after = cell.end + usize::from(cell.quoted);
                if after - row > MAX_ROW_BYTES {
                    return fault(row, "this row is longer than the limit of 256 MiB; check format=, or split it");
                }
                if cells.len() - first > MAX_COLUMNS {
                    return fault(row, "this row has more than the limit of 10,000 columns; check separator=");
                }
                if bytes.get(after) != Some(&self.separator) {
                    *at = after + line_end_len(&bytes[after..]);
                    break;
                }
                *at = after + 1;
            }
            // DOS programs end a file with Ctrl-Z.
            let is_filled = |cell: &CsvCell| cell.quoted || !cell.is_empty(bytes);
            if (self.keeps_blanks || cells[first..].iter().any(is_filled)) && &bytes[row..] != b"\x1a" {
                return Ok(Some(row));
            }
            cells.truncate(first);
        }
        Ok(None)
    }

    /// Where the cell without quotes that starts at `at` ends.
    #[inline]
    fn plain_end(self, bytes: &[u8], mut at: usize) -> usize {
        // Most cells are too short to repay the set-up of a search.
        for _ in 0..if self.escape.is_none() { 4 } else { 0 } {
            let Some(&block) = bytes.get(at..).and_then(<[u8]>::first_chunk) else { break };
            let is = |byte| u8x16::from_array(block).simd_eq(u8x16::splat(byte));
            match (is(self.separator) | is(b'\n') | is(b'\r')).to_bitmask() {
                0 => at += block.len(),
                ends => return at + ends.trailing_zeros() as usize,
            }
        }
        let rest = bytes.get(at..).unwrap_or_default();
        let mut ends = memchr::memchr3_iter(self.separator, b'\n', b'\r', rest).map(|found| at + found);
        ends.find(|&end| !self.is_escaped(bytes, end)).unwrap_or(at + rest.len())
    }

    /// Cuts the rows from `start` on into pieces, by jumping from quote to quote. `quoted` sees each quoted cell.
    pub(super) fn split(
        self,
        bytes: &[u8],
        start: usize,
        mut quoted: impl FnMut(Range<usize>),
    ) -> Parse<Vec<Range<usize>>> {
        let (mut pieces, mut piece, mut at) = (Vec::new(), start, start);
        while at < bytes.len() {
            let quote =
                self.quote.and_then(|quote| memchr(quote, &bytes[at..])).map_or(bytes.len(), |found| at + found);
            while let from = at.max(piece + PIECE_BYTES)
                && let Some(unquoted) = bytes.get(from..quote)
                && let Some(found) =
                    memchr::memchr2_iter(b'\n', b'\r', unquoted).find(|end| !self.is_escaped(bytes, from + end))
            {
                let end = after_line(bytes, from + found);
                pieces.push(std::mem::replace(&mut piece, end)..end);
            }
            at = quote + 1;
            let mut before = bytes[start..quote].iter().rev().skip_while(|&&byte| self.spaced && byte == b' ');
            if quote < bytes.len() && before.next().is_none_or(|&byte| self.ends_cell(byte)) {
                at = self.closing(bytes, quote)? + 1;
                quoted(quote..at);
            }
        }
        pieces.extend((piece < bytes.len()).then_some(piece..bytes.len()));
        Ok(pieces)
    }
}
