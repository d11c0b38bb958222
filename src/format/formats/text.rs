//! Plain text: a row for each line. Lines end at a newline only.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::StringArray;
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Schema};

use crate::base::error::{Error, Result};
use crate::base::notice;
use crate::cache::Cache;
use crate::format::files::Files;
use crate::format::files::plain::{self, BadLines, Copies, MAX_LINE_BYTES, NOT_UTF8};
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::read::catalog::{Catalog, CatalogBuilder};
use crate::format::read::decoder::{Decoder, Sink};
use crate::format::read::encoded::Encoded;
use crate::format::{OpenOptions, Source};

pub(super) static FORMAT: FormatSpec = FormatSpec {
    extensions: &["txt", "text"],
    options: &["encoding", "on_error"],
    ..FormatSpec::new("text", Opener::Files(&open))
};

const COLUMN: &str = "text";
/// Reaching one line splits its whole block, in about ten microseconds, and the index takes 24 bytes for each block.
const BLOCK_BYTES: usize = 128 << 10;

/// A chunk is a block of whole lines; its record is its first byte and its end. A bad line is a chunk of no rows.
struct Text(Catalog);

fn open(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let files = plain::as_utf8(Arc::new(files), options, Copies::Kept)?;
    let copies = files.fingerprint();
    let catalog = match options.skips_bad_lines()? {
        true => Catalog::open(files, "good lines", Files::bytes, add_file::<true>).and_then(report_bad_lines),
        false => Catalog::open(files, "text", Files::bytes, add_file::<false>),
    };
    if catalog.is_err() {
        Cache::from_env()?.remove(copies);
    }
    Ok(Encoded::source(Text(catalog?)))
}

fn report_bad_lines(catalog: Catalog) -> Result<Catalog> {
    let bad_lines = BadLines::default();
    for chunk in (0..catalog.rows.parts()).filter(|&chunk| catalog.rows.range(chunk).is_empty()) {
        bad_lines.add(catalog.file_of(chunk).0, catalog.record(chunk)[0] as usize, NOT_UTF8.to_owned());
    }
    bad_lines.report(&catalog.files, catalog.rows.total())?.inspect(|warning| notice::warn(warning));
    Ok(catalog)
}

fn add_file<const SKIPS: bool>(file: Buffer, catalog: &mut CatalogBuilder) -> Result<()> {
    let bytes = &file[..];
    catalog.add_schema(&Schema::new(vec![Field::new(COLUMN, DataType::Utf8, true)]), |_| false)?;
    let count = |byte, block: &[u8]| memchr::memchr_iter(byte, block).count() as u64;
    let head = &bytes[..bytes.len().min(BLOCK_BYTES)];
    if count(b'\r', head) > 1 && count(b'\n', head) == 0 {
        return Err(Error::data("lines end in a bare carriage return; save it with LF or CRLF"));
    }
    let refusal = |at, reason| {
        let line = plain::line_of(bytes, at);
        Error::data(format!("line {line}: {reason}")).in_row(line as u64 - 1)
    };
    let line_end = |from: usize| {
        let reach = &bytes[from..bytes.len().min(from + MAX_LINE_BYTES + 1)];
        from + memchr::memchr(b'\n', reach).map_or(reach.len(), |found| found + 1)
    };
    let (mut start, mut block_end) = (plain::start_of(bytes), 0);
    while start < bytes.len() {
        if start >= block_end {
            block_end = line_end(bytes.len().min(start + BLOCK_BYTES));
        }
        if block_end - start > MAX_LINE_BYTES {
            return Err(refusal(start + BLOCK_BYTES, "this is longer than the limit of 1 GiB; split it"));
        }
        let bad_line = match plain::first_invalid(&bytes[start..block_end]).map(|at| start + at) {
            Some(at) if !SKIPS => return Err(refusal(at, NOT_UTF8)),
            Some(at) => memchr::memrchr(b'\n', &bytes[start..at]).map_or(start, |end| start + end + 1)..line_end(at),
            None => block_end..block_end,
        };
        let block = &bytes[start..bad_line.start];
        if !block.is_empty() {
            let lines = count(b'\n', block) + u64::from(!block.ends_with(b"\n"));
            catalog.add_bytes(COLUMN, lines, block.len() as u64 + 3 * lines);
            catalog.add_chunk(lines, vec![start as u64, bad_line.start as u64])?;
        }
        if !bad_line.is_empty() {
            catalog.add_chunk(0, vec![bad_line.start as u64, bad_line.end as u64])?;
        }
        start = bad_line.end;
    }
    Ok(())
}

impl Decoder for Text {
    fn name(&self) -> &'static str {
        "text"
    }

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
