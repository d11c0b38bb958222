//! Where the rows of a JSON file are: one after another, or in an array.

use std::ops::Range;

use super::cursor::Cursor;
use crate::base::interrupt::check_cancelled;
use crate::format::parsed::{LONGEST_ROW, PIECE_BYTES, Parse, fault};
use crate::format::plain;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rows {
    /// Taken to be one to a line, which lets the file be cut without reading it. If a row does span a cut, the
    /// piece before the cut cannot parse.
    Lines,
    /// One after another, with white space between them.
    Sequence,
    Array,
}

pub(super) struct Layout {
    pub(super) rows: Rows,
    pub(super) pieces: Vec<Range<usize>>,
}

impl Layout {
    pub(super) fn find(bytes: &[u8], field: Option<&str>, trust_lines: bool) -> Parse<Self> {
        let mut cursor = Cursor::new(bytes, plain::start_of(bytes));
        let (first, start) = (cursor.peek(), cursor.at);
        if let Some(field) = field {
            return under_key(&mut cursor, field).map(|pieces| Self { rows: Rows::Array, pieces });
        }
        if first == Some(b'[') {
            let pieces = items(&mut cursor)?;
            if cursor.peek().is_none() {
                return Ok(Self { rows: Rows::Array, pieces });
            }
        }
        let (mut cursor, mut pieces) = (Cursor::new(bytes, start), Vec::new());
        let first_is_a_line = cursor.row(Cursor::skip).is_err() || !bytes[start..cursor.at].contains(&b'\n');
        if !(trust_lines && first_is_a_line) {
            let mut cursor = Cursor::new(bytes, start);
            while next_row(&mut cursor) {
                add_row(&mut cursor, &mut pieces)?;
            }
            return Ok(Self { rows: Rows::Sequence, pieces });
        }
        let mut at = start;
        while at < bytes.len() {
            let from = bytes.len().min(at + PIECE_BYTES);
            let reach = &bytes[from..bytes.len().min(from + LONGEST_ROW)];
            let end = from + memchr::memchr(b'\n', reach).map_or(reach.len(), |found| found + 1);
            pieces.push(std::mem::replace(&mut at, end)..end);
        }
        Ok(Self { rows: Rows::Lines, pieces })
    }

    /// Calls `read` at each row of a piece, and counts them.
    pub(super) fn each_row(
        &self,
        bytes: &[u8],
        piece: &Range<usize>,
        mut read: impl FnMut(&mut Cursor) -> Parse<()>,
    ) -> Parse<u64> {
        let (mut cursor, mut rows) = (Cursor::new(&bytes[..piece.end], piece.start), 0);
        while next_row(&mut cursor) {
            let start = cursor.at;
            cursor.row(&mut read).map_err(|mut fault| {
                // A line that was cut short only shows as wrong on the next one.
                if self.rows == Rows::Lines {
                    fault.at = start;
                }
                fault
            })?;
            if self.rows == Rows::Array {
                cursor.eat(b',');
            }
            rows += 1;
        }
        Ok(rows)
    }
}

/// Files that were joined keep their byte-order marks.
fn next_row(cursor: &mut Cursor) -> bool {
    if cursor.peek() == Some(0xef) {
        cursor.at += plain::start_of(&cursor.bytes[cursor.at..]);
    }
    cursor.peek().is_some()
}

fn add_row(cursor: &mut Cursor, pieces: &mut Vec<Range<usize>>) -> Parse<()> {
    let start = cursor.at;
    cursor.row(Cursor::skip)?;
    match pieces.last_mut().filter(|piece| piece.len() < PIECE_BYTES) {
        Some(piece) => piece.end = cursor.at,
        None => {
            check_cancelled().or_else(|error| fault(start, error.to_string()))?;
            pieces.push(start..cursor.at);
        }
    }
    Ok(())
}

fn items(cursor: &mut Cursor) -> Parse<Vec<Range<usize>>> {
    let mut pieces = Vec::new();
    cursor.array(|cursor| add_row(cursor, &mut pieces)).map(|()| pieces)
}

fn under_key(cursor: &mut Cursor, field: &str) -> Parse<Vec<Range<usize>>> {
    let (start, mut found, mut arrays) = (cursor.at, None, Vec::new());
    if cursor.peek() == Some(b'{') {
        cursor.object(|cursor, key| {
            let is_array = cursor.peek() == Some(b'[');
            if is_array && key == field.as_bytes() {
                return items(cursor).map(|pieces| found = Some(pieces));
            }
            arrays.extend((is_array && arrays.len() < 10).then(|| String::from_utf8_lossy(key).into_owned()));
            cursor.skip()
        })?;
    }
    match found {
        _ if cursor.peek().is_some() => fault(cursor.at, "field= needs a file that is one JSON object; leave it out"),
        Some(pieces) => Ok(pieces),
        None => fault(start, format!("there is no array under the key {field:?}; field= could be one of {arrays:?}")),
    }
}
