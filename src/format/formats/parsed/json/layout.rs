//! Where the rows of a JSON file are: one after another, in an array, or under the keys of an object.

use std::ops::Range;

use super::cursor::{Cursor, TOO_LONG};
use crate::format::files::plain;
use crate::format::formats::parsed::fault::{OR_SKIP, check_cancelled};
use crate::format::formats::parsed::pieces::{self, FoundRow, PIECE_BYTES};
use crate::format::formats::parsed::{MAX_ROW_BYTES, Parse, fault};

/// As `field`, this makes each value of the file's object a row.
pub(super) const EVERY_KEY: &str = "*";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rows {
    /// Taken to be one to a line, which lets the file be cut without reading it. If a row does span a cut, the
    /// piece before the cut cannot parse.
    Lines,
    /// One after another, with white space between them.
    Sequence,
    Array,
    /// Each after its key.
    Members,
}

pub(super) struct JsonLayout {
    pub(super) rows: Rows,
    stretches: Vec<Range<usize>>,
    has_objects: bool,
}

/// The next byte that is not white space. Files that were joined keep their byte-order marks, which are passed too.
fn next_mark(bytes: &[u8], mut at: usize) -> usize {
    loop {
        at += match bytes[at..] {
            [b' ' | b'\n' | b'\r' | b'\t', ..] => 1,
            [0xef, 0xbb, 0xbf, ..] => 3,
            _ => return at,
        };
    }
}

/// Whether at least half of the first lines look like a whole object each.
fn lines_are_objects(bytes: &[u8]) -> bool {
    let lines = bytes[..bytes.len().min(PIECE_BYTES)].split_inclusive(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).take(16).collect();
    2 * lines.iter().filter(|line| line.starts_with(b"{") && !line.ends_with(b",")).count() >= lines.len()
}

impl JsonLayout {
    /// With `is_cut`, the bytes are only the start of the file, and the rows end where they stop making sense.
    pub(super) fn find(bytes: &[u8], field: Option<&str>, trusts_lines: bool, is_cut: bool) -> Parse<Self> {
        let start = next_mark(bytes, plain::start_of(bytes));
        let (mut cursor, first) = (Cursor::new(bytes, start), bytes.get(start).copied());
        let mut layout = Self { rows: Rows::Array, stretches: Vec::new(), has_objects: first == Some(b'{') };
        let outcome = match field {
            Some(EVERY_KEY) if first.is_none() => Ok(()),
            Some(field @ EVERY_KEY) => layout.add_members(&mut cursor).and_then(|()| check_end(&mut cursor, field)),
            Some(field) if !field.is_empty() => layout.add_field(&mut cursor, field),
            _ if first == Some(b'[') => match layout.add_items(&mut cursor) {
                Ok(()) if cursor.peek().is_some() => layout.add_values(bytes, start, trusts_lines, is_cut),
                // A line such as `[INFO] started` may come before JSON Lines.
                Err(_) if layout.stretches.is_empty() && lines_are_objects(&bytes[start..]) => {
                    layout.add_values(bytes, start, trusts_lines, is_cut)
                }
                outcome => outcome,
            },
            _ => layout.add_values(bytes, start, trusts_lines, is_cut),
        };
        match outcome {
            Err(fault) if !is_cut || layout.stretches.is_empty() => Err(fault),
            _ => Ok(layout),
        }
    }

    /// Adds the row that starts at `start` and ends with the value at `cursor`.
    fn add_row(&mut self, start: usize, cursor: &mut Cursor) -> Parse<()> {
        cursor.skip()?;
        let end = cursor.at();
        match self.stretches.last_mut().filter(|stretch| stretch.len() < PIECE_BYTES) {
            _ if end - start > MAX_ROW_BYTES => return fault(start, TOO_LONG),
            // What holds the rows is not closed, and this may be the start of a longer number.
            _ if end == cursor.bytes.len() && self.rows != Rows::Sequence => {}
            Some(stretch) => stretch.end = end,
            None => check_cancelled(start).map(|()| self.stretches.push(start..end))?,
        }
        Ok(())
    }

    fn add_items(&mut self, cursor: &mut Cursor) -> Parse<()> {
        cursor.array(|cursor| self.add_row(cursor.at(), cursor))
    }

    fn add_members(&mut self, cursor: &mut Cursor) -> Parse<()> {
        if !self.has_objects {
            return fault(cursor.at(), "field=\"*\" needs a file that is one JSON object; leave it out");
        }
        self.rows = Rows::Members;
        let mut after_last = cursor.at();
        cursor.object(|cursor, _| {
            let key = memchr::memchr(b'"', &cursor.bytes[after_last..]).map_or(after_last, |found| after_last + found);
            self.add_row(key, cursor).map(|()| after_last = cursor.at())
        })
    }

    fn add_field(&mut self, cursor: &mut Cursor, field: &str) -> Parse<()> {
        let (start, mut is_found, mut arrays) = (cursor.at(), false, Vec::new());
        if self.has_objects {
            cursor.object(|cursor, key| {
                let is_array = cursor.peek() == Some(b'[');
                if is_array && key == field.as_bytes() {
                    (is_found, self.stretches) = (true, Vec::new());
                    return self.add_items(cursor);
                }
                arrays.extend((is_array && arrays.len() < 10).then(|| String::from_utf8_lossy(key).into_owned()));
                cursor.skip().map(drop)
            })?;
        }
        check_end(cursor, field)?;
        match is_found {
            true => Ok(()),
            false => {
                fault(start, format!("there is no array under the key {field:?}; field= could be one of {arrays:?}"))
            }
        }
    }

    fn add_values(&mut self, bytes: &[u8], mut at: usize, trusts_lines: bool, is_cut: bool) -> Parse<()> {
        let mut cursor = Cursor::new(bytes, at);
        cursor.seek(at, bytes.len());
        // A value that is spread over lines starts with a bracket alone, even if it is damaged further on.
        let first_is_a_line = match cursor.skip() {
            Ok(value) => !value.contains(&b'\n'),
            Err(_) => !matches!(bytes[at..], [b'{' | b'[', b'\n' | b'\r', b' ' | b'\t' | b'\n', ..]),
        };
        self.stretches.clear();
        self.has_objects = lines_are_objects(&bytes[at..]);
        self.rows = if trusts_lines && first_is_a_line { Rows::Lines } else { Rows::Sequence };
        let bytes = if is_cut { &bytes[..memchr::memrchr(b'\n', bytes).unwrap_or(0).max(at)] } else { bytes };
        while at < bytes.len() {
            if self.rows == Rows::Lines {
                let from = bytes.len().min(at + PIECE_BYTES);
                let reach = &bytes[from..bytes.len().min(from + MAX_ROW_BYTES)];
                let end = from + memchr::memchr(b'\n', reach).map_or(reach.len(), |found| found + 1);
                self.stretches.push(std::mem::replace(&mut at, end)..end);
            } else {
                let mut cursor = Cursor::new(bytes, at);
                self.add_row(at, &mut cursor)?;
                at = next_mark(bytes, cursor.at());
            }
        }
        Ok(())
    }

    /// Calls `read` at each row of a run, with the row's key if it has one. It is told where the row starts.
    pub(super) fn each_row(
        &self,
        bytes: &[u8],
        run: &Range<usize>,
        mut read: impl FnMut(&mut Cursor, &[u8], usize) -> Parse<()>,
    ) -> Parse<()> {
        let bytes = &bytes[..run.end];
        let (mut cursor, mut start, mut key) = (Cursor::new(bytes, run.start), next_mark(bytes, run.start), Vec::new());
        while start < run.end {
            cursor.seek(start, run.end);
            if self.rows == Rows::Members {
                cursor.string()?.clone_into(&mut key);
                cursor.seek(run.end.min(next_mark(bytes, cursor.at()) + 1), run.end);
            }
            let outcome = read(&mut cursor, &key, start);
            match outcome.as_ref().map_or_else(|fault| fault.at, |()| cursor.at()) {
                end if end > start + MAX_ROW_BYTES => return fault(start, TOO_LONG),
                _ => outcome.map_err(|mut fault| {
                    // A line that was cut short only shows as wrong on the next one.
                    if self.rows == Rows::Lines {
                        fault.at = start;
                        fault.message.push_str(OR_SKIP);
                    }
                    fault
                })?,
            }
            start = next_mark(bytes, cursor.at());
            if matches!(self.rows, Rows::Array | Rows::Members) && start < run.end {
                start = next_mark(bytes, start + 1);
            }
        }
        Ok(())
    }
}

fn check_end(cursor: &mut Cursor, field: &str) -> Parse<()> {
    match cursor.peek() {
        Some(_) => fault(cursor.at(), format!("field={field:?} needs a file that is one JSON object; leave it out")),
        None => Ok(()),
    }
}

impl pieces::RowLayout for JsonLayout {
    fn stretches(&self) -> &[Range<usize>] {
        &self.stretches
    }

    fn split_rows(&self, bytes: &[u8], stretch: Range<usize>, found: FoundRow) -> Parse<()> {
        if self.rows != Rows::Lines {
            return self.each_row(bytes, &stretch, |cursor, _, start| {
                cursor.skip().and_then(|_| found(Ok(start..cursor.at())))
            });
        }
        let mut start = stretch.start;
        for end in
            memchr::memchr_iter(b'\n', &bytes[stretch.clone()]).map(|end| stretch.start + end).chain([stretch.end])
        {
            let (line, mut is_blank) = (std::mem::replace(&mut start, end + 1).min(end)..end, true);
            let checked = self.each_row(bytes, &line, |cursor, _, start| {
                is_blank = false;
                match self.has_objects && cursor.peek() != Some(b'{') {
                    true => fault(start, "this is not a JSON object, as the others are"),
                    false => cursor.check(),
                }
            });
            if !is_blank {
                found(checked.map(|()| line))?;
            }
        }
        Ok(())
    }
}
