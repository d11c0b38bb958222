//! What a format of chunks supplies, and decoding through it with errors that name the file and the column.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::ArrayRef;
use datafusion::physical_optimizer::pruning::PruningPredicate;

use super::catalog::Catalog;
use crate::base::error::{Error, InFile, Result, catching};
use crate::base::process::PerProcess;
use crate::base::{interrupt, memory};
use crate::format::files::FileRange;
use crate::format::files::paging::Loaded;
use crate::format::{Demand, DictionaryScan, Reader, arrays};
use crate::storage::at_once;

/// While pieces are collected, the free memory is checked each time that they have grown by this much.
const MEMORY_CHECK_BYTES: u64 = 128 << 20;

/// Takes the pieces of a column as they are decoded.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(ArrayRef) -> Result<()>;

/// A format's own way to reach single rows for less than a whole unit, which is a page or a chunk.
pub(crate) struct Shortcut {
    pub(crate) name: &'static str,
    pub(crate) bytes_per_row: u64,
    pub(crate) index_bytes: u64,
    /// Whether a row costs no more than from a decoded copy.
    pub(crate) is_cheap: bool,
}

/// A format whose files are sequences of chunks. Only the first three methods are needed; the others make it faster.
pub(crate) trait Decoder: Send + Sync + 'static {
    /// For `explain` and messages.
    fn name(&self) -> &'static str;

    fn catalog(&self) -> &Catalog;

    /// Gives `sink` the values of `ranges` of one chunk, in pieces of modest size. The ranges ascend.
    fn decode(&self, chunk: usize, column: usize, ranges: &[Range<u64>], sink: Sink) -> Result<()>;

    /// The bytes of its file that `decode` will read, if that is not mapped. With `goes_on`, later rows will follow.
    fn spans(&self, _chunk: usize, _column: usize, _ranges: &[Range<u64>], _goes_on: bool) -> Result<Vec<Range<u64>>> {
        Ok(Vec::new())
    }

    /// Whether a remote chunk has to be fetched whole before any of its rows can be found.
    fn fetches_whole_chunks(&self, _column: usize) -> bool {
        false
    }

    fn knows_lengths(&self, _column: usize) -> bool {
        false
    }

    fn list_lengths(&self, _column: usize) -> Result<Vec<u32>> {
        Err(Error::internal("the lengths are not known"))
    }

    /// How many bytes have to be decoded to reach a row, going by `_typical_row`.
    fn unit_bytes(&self, column: usize, _typical_row: u64) -> Result<u64> {
        Ok(self.catalog().column_bytes(column) / self.catalog().rows.parts().max(1) as u64)
    }

    /// Like [`unit_bytes`](Self::unit_bytes), for each step of a read in order.
    fn scanned_unit_bytes(&self, column: usize, typical_row: u64) -> Result<u64> {
        self.unit_bytes(column, typical_row)
    }

    /// For a format that knows its pages: the end, after `start`, of the rows of a chunk that decode to about `max_bytes`.
    fn step_end(&self, _chunk: usize, _column: usize, _start: u64, _max_bytes: u64) -> Option<u64> {
        None
    }

    /// Whether columns are stored as they are laid out in memory, and need no decoding.
    fn is_mapped(&self) -> bool {
        false
    }

    /// False if the column is known to have no null.
    fn may_have_nulls(&self, column: usize) -> bool {
        self.catalog().schema.field(column).is_nullable()
    }

    fn shortcut(&self, _column: usize) -> Option<Shortcut> {
        None
    }

    /// The reader of a mapped column, or of one with a shortcut.
    fn direct_reader(self: &Arc<Self>, _column: usize, _demand: Demand) -> Result<Arc<dyn Reader>> {
        Err(Error::internal("this format has no reader of its own"))
    }

    fn dictionary_scan(self: &Arc<Self>, _column: usize) -> Option<DictionaryScan> {
        None
    }

    /// For each chunk, whether statistics allow a match.
    fn may_match(&self, _predicate: &PruningPredicate) -> Result<Vec<bool>> {
        Ok(vec![true; self.catalog().rows.parts()])
    }
}

/// `ranges` of the whole table, as those of each chunk.
fn by_chunk(catalog: &Catalog, ranges: &[Range<u64>]) -> Vec<(usize, Vec<Range<u64>>)> {
    let pieces: Vec<_> = ranges.iter().flat_map(|range| catalog.rows.split(range.clone())).collect();
    pieces
        .chunk_by(|a, b| a.0 == b.0)
        .map(|same| (same[0].0, same.iter().map(|piece| piece.1.clone()).collect()))
        .collect()
}

/// Fetches all at once what decoding `ranges` of a remote table would fetch bit by bit.
pub(crate) fn fetch_ahead(decoder: &impl Decoder, column: usize, ranges: &[Range<u64>], goes_on: bool) -> Result<()> {
    let catalog = decoder.catalog();
    if !catalog.files.is_remote() {
        return Ok(());
    }
    let spans = |(chunk, ranges): (usize, Vec<_>)| file_ranges(decoder, chunk, column, &ranges, goes_on);
    catalog.files.prefetch(at_once(by_chunk(catalog, ranges), spans)?.concat())
}

fn file_ranges(
    decoder: &impl Decoder,
    chunk: usize,
    column: usize,
    ranges: &[Range<u64>],
    goes_on: bool,
) -> Result<Vec<FileRange>> {
    let catalog = decoder.catalog();
    let file = catalog.file_of(chunk).0;
    let spans = catching(Error::data, || decoder.spans(chunk, column, ranges, goes_on))
        .map_err(|error| error.in_column(catalog.schema.field(column).name()))
        .in_file(catalog.files.path(file))?;
    Ok(spans.into_iter().map(|span| (file, span)).collect())
}

/// Starts to bring `ranges` of a mapped table into the page cache.
pub(crate) fn read_ahead(decoder: &impl Decoder, column: usize, ranges: &[Range<u64>]) -> Result<()> {
    let spans = |(chunk, ranges): (usize, Vec<_>)| file_ranges(decoder, chunk, column, &ranges, false);
    let spans = by_chunk(decoder.catalog(), ranges).into_iter().map(spans).collect::<Result<Vec<_>>>()?;
    decoder.catalog().files.prefetch(spans.concat())
}

/// Waits until `rows` of `columns` are in the page cache or, if they are remote, in the cache.
pub(crate) fn load(decoder: &impl Decoder, columns: &[usize], rows: Range<u64>) -> Result<Loaded> {
    let (catalog, rows) = (decoder.catalog(), [rows]);
    if catalog.files.is_remote() {
        return columns
            .iter()
            .try_for_each(|&column| fetch_ahead(decoder, column, &rows, true))
            .map(|()| Loaded::default());
    }
    let mut spans = Vec::new();
    for (chunk, ranges) in by_chunk(catalog, &rows).into_iter().filter(|_| !catalog.files.are_ranged()) {
        for &column in columns {
            spans.extend(file_ranges(decoder, chunk, column, &ranges, false)?);
        }
    }
    catalog.files.load(spans)
}

/// Decodes `ranges` of the whole table, which ascend. Errors and panics name the file and the column.
pub(crate) fn decode(decoder: &impl Decoder, column: usize, ranges: &[Range<u64>], sink: Sink) -> Result<()> {
    let catalog = decoder.catalog();
    for (chunk, ranges) in by_chunk(catalog, ranges) {
        let mut missing: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        let mut counting = |array: ArrayRef| {
            interrupt::check_cancelled()?;
            missing = missing.wrapping_sub(array.len() as u64);
            sink(array)
        };
        catching(Error::data, || decoder.decode(chunk, column, &ranges, &mut counting))
            .and_then(
                |()| if missing == 0 { Ok(()) } else { Err(Error::data("rows are missing: the file is damaged")) },
            )
            .map_err(|error| error.blame_data().in_column(catalog.schema.field(column).name()))
            .in_file(catalog.files.path(catalog.file_of(chunk).0))?;
    }
    Ok(())
}

/// The large decodes under way. They take from the same free memory, so each must find room for all.
static LARGE_DECODES: PerProcess<AtomicU64> = PerProcess::new(AtomicU64::default);

struct LargeDecode(&'static AtomicU64);

impl LargeDecode {
    fn count() -> Self {
        LARGE_DECODES.get().fetch_add(1, Ordering::Relaxed);
        Self(LARGE_DECODES.get())
    }
}

impl Drop for LargeDecode {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Like [`decode`], but holds all the pieces. It fails before Arrow would abort for lack of memory.
pub(crate) fn decode_all(decoder: &impl Decoder, column: usize, ranges: &[Range<u64>]) -> Result<Vec<ArrayRef>> {
    let catalog = decoder.catalog();
    let mut counted = None;
    let mut check = |bytes: u64| {
        if bytes < MEMORY_CHECK_BYTES / 2 {
            return Ok(());
        }
        counted.get_or_insert_with(LargeDecode::count);
        let outcome = memory::check(
            bytes.saturating_mul(LARGE_DECODES.get().load(Ordering::Relaxed)),
            "decoding these rows",
            "ask for fewer rows at a time",
        );
        outcome.map_err(|error| error.in_column(catalog.schema.field(column).name()))
    };
    // A piece is in memory three times while it is made: as a page, in a buffer that grows, and in the grown one.
    let working_room = |piece_bytes: u64| piece_bytes.saturating_mul(3);
    if let Some(first) = ranges.first() {
        check(working_room(catalog.row_bytes_near(column, first.start)))?;
    }
    let mut pieces = Vec::new();
    let mut unchecked_bytes = 0;
    decode(decoder, column, ranges, &mut |piece| {
        let piece_bytes = arrays::logical_bytes(&piece) as u64;
        pieces.push(piece);
        unchecked_bytes += piece_bytes;
        if unchecked_bytes >= MEMORY_CHECK_BYTES {
            unchecked_bytes = 0;
            check(working_room(piece_bytes) + MEMORY_CHECK_BYTES)?;
        }
        Ok(())
    })?;
    Ok(pieces)
}

/// The end of the first of `rows` that decode to about `max_bytes`, going by the sizes of the chunks that they lie in.
pub(crate) fn step_end(decoder: &impl Decoder, column: usize, rows: Range<u64>, max_bytes: u64) -> u64 {
    let catalog = decoder.catalog();
    if catalog.schema.field(column).data_type().primitive_width().is_some() {
        return rows.end;
    }
    let mut bytes_left = max_bytes;
    for (chunk, within) in catalog.rows.split(rows.clone()) {
        let first_row = catalog.rows.range(chunk).start;
        let row_bytes = catalog.row_bytes_near(column, first_row);
        if row_bytes.saturating_mul(catalog.rows_in(chunk)) > bytes_left {
            let by_mean = within.start + (bytes_left / row_bytes).max(1);
            let end = decoder.step_end(chunk, column, within.start, bytes_left).unwrap_or(by_mean);
            // The end of a chunk is no reason to end a step.
            if end < within.end {
                return first_row + end;
            }
        }
        bytes_left = bytes_left.saturating_sub(row_bytes.saturating_mul(within.end - within.start));
        if bytes_left == 0 {
            return first_row + within.end;
        }
    }
    rows.end
}
