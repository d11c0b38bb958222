//! Plain text: a row for each line. Lines end at a newline only.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::StringArray;
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Schema};

use super::catalog::{Catalog, CatalogBuilder};
use super::encoded::{Decoder, Encoded, Sink};
use super::files::Files;
use super::plain::{self, Copies};
use super::{OpenOptions, Source};
use crate::base::error::{Error, Result};

const COLUMN: &str = "text";
const BLOCK_BYTES: usize = 128 << 10;
/// Arrow's 32-bit offsets end at 2 GiB.
const LONGEST_LINE: usize = 1 << 30;

/// A chunk is a block of whole lines; its record is its first byte and its end.
struct Text(Catalog);

pub(super) fn open(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let files = plain::as_utf8(Arc::new(files), options.encoding.as_deref(), Copies::Kept)?;
    Ok(Encoded::source(Text(Catalog::open(files, Text::NAME, Files::bytes, add_file)?)))
}

fn add_file(bytes: &Buffer, catalog: &mut CatalogBuilder) -> Result<()> {
    catalog.add_schema(&Schema::new(vec![Field::new(COLUMN, DataType::Utf8, true)]), |_| false)?;
    let count = |byte, block: &[u8]| memchr::memchr_iter(byte, block).count() as u64;
    let head = &bytes[..bytes.len().min(BLOCK_BYTES)];
    if count(b'\r', head) > 1 && count(b'\n', head) == 0 {
        return Err(Error::data("lines end in a bare carriage return; save it with LF or CRLF"));
    }
    let (mut start, mut lines_before) = (plain::start_of(bytes), 0);
    while start < bytes.len() {
        let from = bytes.len().min(start + BLOCK_BYTES);
        let end = memchr::memchr(b'\n', &bytes[from..]).map_or(bytes.len(), |found| from + found + 1);
        let block = &bytes[start..end];
        if block.len() > LONGEST_LINE {
            return Err(Error::data(format!("a line after line {lines_before} is longer than 1 GiB; split it")));
        }
        let lines = count(b'\n', block) + u64::from(!block.ends_with(b"\n"));
        catalog.add_bytes(COLUMN, block.len() as u64 + 3 * lines);
        catalog.add_chunk(lines, vec![start as u64, end as u64])?;
        (start, lines_before) = (end, lines_before + lines);
    }
    Ok(())
}

impl Decoder for Text {
    const NAME: &'static str = "text";

    fn catalog(&self) -> &Catalog {
        &self.0
    }

    fn decode(&self, chunk: usize, _column: usize, ranges: &[Range<u64>], sink: Sink) -> Result<()> {
        let (bytes, record) = (self.0.files.bytes(self.0.file_of(chunk).0)?, self.0.record(chunk));
        let text = simdutf8::basic::from_utf8(&bytes[record[0] as usize..record[1] as usize]);
        let text = text.map_err(|_| Error::data("the file has changed since it was opened; open it again"))?;
        let lines: Vec<&str> = text.lines().collect();
        let wanted: Vec<&str> =
            ranges.iter().flat_map(|range| &lines[range.start as usize..range.end as usize]).copied().collect();
        sink(Arc::new(StringArray::from(wanted)))
    }
}
