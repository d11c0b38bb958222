//! Plain text: a row for each line. Lines end at a newline only.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::StringArray;
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Schema};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::Source;
use super::catalog::{Catalog, CatalogBuilder};
use super::encoded::{Decoder, Encoded, Sink};
use super::files::Files;
use crate::base::error::{Error, Result};

const COLUMN: &str = "text";
const BLOCK_BYTES: usize = 128 << 10;
/// Arrow's 32-bit offsets end at 2 GiB, and UTF-16 can grow by half.
const LONGEST_LINE: usize = 1 << 30;

/// A chunk is a block of whole lines; its record is its first byte and its end.
struct Text(Catalog);

pub(super) fn open(files: Files) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(Encoded(Arc::new(Text(Catalog::open(files, Text::NAME, add_file)?)))))
}

fn encoding_and_start(bytes: &[u8]) -> (&'static Encoding, usize) {
    Encoding::for_bom(bytes).unwrap_or((UTF_8, 0))
}

/// The position after the first newline at or after `from`, else the end.
fn line_end(bytes: &[u8], from: usize, encoding: &'static Encoding) -> usize {
    let rest = bytes.get(from..).unwrap_or_default();
    let unit = |newline: [u8; 2]| rest.as_chunks().0.iter().position(|unit| *unit == newline).map(|at| 2 * at + 2);
    let found = match encoding {
        _ if encoding == UTF_16LE => unit(*b"\n\0"),
        _ if encoding == UTF_16BE => unit(*b"\0\n"),
        _ => memchr::memchr(b'\n', rest).map(|at| at + 1),
    };
    found.map_or(bytes.len(), |len| from + len)
}

fn to_text<'a>(bytes: &'a [u8], encoding: &'static Encoding) -> Option<Cow<'a, str>> {
    match encoding == UTF_8 {
        true => simdutf8::basic::from_utf8(bytes).ok().map(Cow::Borrowed),
        false => encoding.decode_without_bom_handling_and_without_replacement(bytes),
    }
}

fn add_file(bytes: &Buffer, catalog: &mut CatalogBuilder) -> Result<()> {
    catalog.add_schema(&Schema::new(vec![Field::new(COLUMN, DataType::Utf8, true)]), |_| false)?;
    let ((encoding, mut start), mut lines_before) = (encoding_and_start(bytes), 0);
    check_start(bytes, encoding)?;
    while start < bytes.len() {
        let end = line_end(bytes, start + BLOCK_BYTES, encoding);
        let block = &bytes[start..end];
        if block.len() > LONGEST_LINE {
            return Err(Error::data(format!("a line after line {lines_before} is longer than 1 GiB; split it")));
        }
        let Some(text) = to_text(block, encoding) else {
            let (mut line, mut at) = (lines_before, 0);
            while at < block.len() && to_text(&block[at..line_end(block, at, encoding)], encoding).is_some() {
                (line, at) = (line + 1, line_end(block, at, encoding));
            }
            let message = format!("line {} is not valid {}; save the file as UTF-8", line + 1, encoding.name());
            return Err(Error::data(message).in_row(line));
        };
        let lines = memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64 + u64::from(!text.ends_with('\n'));
        catalog.add_bytes(COLUMN, text.len() as u64 + 3 * lines);
        catalog.add_chunk(lines, vec![start as u64, end as u64])?;
        (start, lines_before) = (end, lines_before + lines);
    }
    Ok(())
}

/// Refuses files that would otherwise read as wrong rows, or fail for an unclear reason.
fn check_start(bytes: &[u8], encoding: &'static Encoding) -> Result<()> {
    let start = &bytes[..bytes.len().min(BLOCK_BYTES)];
    let count = |byte| memchr::memchr_iter(byte, start).count();
    let problem = match start {
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "this file is compressed; decompress it first",
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "this file is UTF-32; save it as UTF-8",
        _ if encoding == UTF_8 && count(0) > 1 + start.len() / 4 => {
            "this is binary data, or UTF-16 without a byte-order mark; save it as UTF-8"
        }
        _ if count(b'\r') > 1 && count(b'\n') == 0 => "lines end in a bare carriage return; save it with LF or CRLF",
        _ => return Ok(()),
    };
    Err(Error::data(problem))
}

impl Decoder for Text {
    const NAME: &'static str = "text";

    fn catalog(&self) -> &Catalog {
        &self.0
    }

    fn decode(&self, chunk: usize, _column: usize, ranges: &[Range<u64>], sink: Sink) -> Result<()> {
        let (bytes, record) = (self.0.files.bytes(self.0.file_of(chunk).0)?, self.0.record(chunk));
        let text = to_text(&bytes[record[0] as usize..record[1] as usize], encoding_and_start(&bytes).0);
        let text = text.ok_or_else(|| Error::data("the file has changed since it was opened; open it again"))?;
        let lines: Vec<&str> = text.lines().collect();
        let wanted: Vec<&str> =
            ranges.iter().flat_map(|range| &lines[range.start as usize..range.end as usize]).copied().collect();
        sink(Arc::new(StringArray::from(wanted)))
    }
}
