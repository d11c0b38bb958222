//! From the bytes of CSV to rows of cells.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr2, memchr3};

use crate::format::parsed::{LONGEST_ROW, MOST_COLUMNS, PIECE_BYTES, Parse, fault};

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub(super) separator: u8,
    pub(super) quote: Option<u8>,
    /// Whether spaces after a separator are only there for the eye.
    pub(super) spaced: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub(super) start: usize,
    end: usize,
    quoted: bool,
}

impl Cell {
    /// The cell as written, without the quotes around it.
    pub(super) fn raw(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start..self.end]
    }

    pub(super) fn is_empty(self, bytes: &[u8]) -> bool {
        self.raw(bytes).trim_ascii_start().is_empty()
    }
}

const NO_QUOTING: &str = "if quotes are ordinary text in this file, pass quote=\"\"";

impl Dialect {
    pub(super) fn text(self, cell: Cell, bytes: &[u8]) -> Cow<'_, [u8]> {
        let mut rest = cell.raw(bytes);
        let Some(quote) = self.quote.filter(|&quote| cell.quoted && rest.contains(&quote)) else { return rest.into() };
        let mut text = Vec::with_capacity(rest.len());
        while let Some(at) = memchr(quote, rest) {
            text.extend_from_slice(&rest[..=at]);
            rest = &rest[at + 2..];
        }
        text.extend_from_slice(rest);
        text.into()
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
        let reach = &bytes[..bytes.len().min(open + LONGEST_ROW)];
        while let Some(found) = reach.get(at..).and_then(|rest| memchr(quote, rest)) {
            at += found;
            match bytes.get(at + 1) {
                Some(&next) if next == quote => at += 2,
                Some(&next) if !self.ends_cell(next) => {
                    return fault(
                        open,
                        format!(
                            "text follows the closing quote of a cell; double the quotes inside it or, {NO_QUOTING}"
                        ),
                    );
                }
                _ => return Ok(at),
            }
        }
        let within = if reach.len() < bytes.len() { " within 256 MiB" } else { "" };
        fault(open, format!("a quote is not closed{within}; close it or, {NO_QUOTING}"))
    }

    /// Adds the cells of the next row that is not blank, and gives where that row starts.
    pub(super) fn next_row(self, bytes: &[u8], at: &mut usize, cells: &mut Vec<Cell>) -> Parse<Option<usize>> {
        let first = cells.len();
        while *at < bytes.len() {
            let row = *at;
            let reach = &bytes[..bytes.len().min(row + LONGEST_ROW + 1)];
            loop {
                let start = *at + reach.iter().skip(*at).take_while(|&&byte| self.spaced && byte == b' ').count();
                let cell = match reach.get(start) {
                    Some(&byte) if Some(byte) == self.quote => {
                        Cell { start: start + 1, end: self.closing(bytes, start)?, quoted: true }
                    }
                    _ => Cell {
                        start,
                        end: start + self.plain_len(reach.get(start..).unwrap_or_default()),
                        quoted: false,
                    },
                };
                cells.push(cell);
                let after = cell.end + usize::from(cell.quoted);
                if after - row > LONGEST_ROW {
                    return fault(row, "this row is longer than the limit of 256 MiB; check format=, or split it");
                }
                if cells.len() - first > MOST_COLUMNS {
                    return fault(row, "this row has more than the limit of 10,000 columns; check separator=");
                }
                *at = after + 1;
                if bytes.get(after) != Some(&self.separator) {
                    *at += usize::from(bytes[after..].starts_with(b"\r\n"));
                    break;
                }
            }
            // DOS programs end a file with Ctrl-Z.
            if cells[first..].iter().any(|cell| cell.quoted || !cell.is_empty(bytes)) && &bytes[row..] != b"\x1a" {
                return Ok(Some(row));
            }
            cells.truncate(first);
        }
        Ok(None)
    }

    /// Most cells are too short to repay the set-up of a vector search.
    fn plain_len(self, rest: &[u8]) -> usize {
        let near = rest.iter().take(16).position(|&byte| self.ends_cell(byte));
        near.or_else(|| memchr3(self.separator, b'\n', b'\r', rest)).unwrap_or(rest.len())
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
                && let Some(found) = bytes.get(from..quote).and_then(|unquoted| memchr2(b'\n', b'\r', unquoted))
            {
                pieces.push(piece..from + found + 1);
                piece = from + found + 1;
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
