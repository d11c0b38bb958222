//! Shuffled strings out of large pages, with an index of all pages that is kept in the cache.
//!
//! The index is the words of each page's [`PageValues`]. After them come words of 64 bits: where each page's words start,
//! the first page of each chunk, and the number of pages. A chunk's first page is its dictionary. A page that cannot be
//! indexed has no words.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::ToByteSlice;

use super::by_value::{FoundValues, array_of, has_large_values, is_stored_as_it_is};
use super::page_reader::LeafColumn;
use super::page_values::{BLOCK_BYTES, MARK_SPACING, PageValues};
use super::{ColumnChunk, Parquet, damaged, decode_as};
use crate::base::error::{Error, InFile, Result, catching};
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::cache::{BlobWriter, Fingerprinter, cached_blob};
use crate::format::files::paging::{page_cache_bytes, read_exactly, read_in_order};
use crate::format::read::catalog::Catalog;
use crate::format::read::decoder::{Decoder, Shortcut, Sink, read_ahead};
use crate::format::read::in_place::InPlace;
use crate::format::read::rows::ranges_of;
use crate::format::{Lookahead, Reader};
use crate::order::Starts;

/// `None` unless `column` gains from an index, going by the row group in its middle.
pub(super) fn estimate(parquet: &Parquet, column: usize) -> Option<Shortcut> {
    let catalog = &parquet.catalog;
    let (rows, bytes) = (catalog.rows.total(), catalog.column_bytes(column));
    let chunk = parquet.sample(column, rows / 2).ok()??;
    let string_leaf = chunk.string_leaf()?;
    let leaf = &chunk.leaves[string_leaf];
    let is_stored_as_it_is = is_stored_as_it_is(leaf);
    let decompressed = if is_stored_as_it_is { 0 } else { BLOCK_BYTES / 2 + MARK_SPACING as u64 / 2 };
    let others = chunk.leaves.iter().map(LeafColumn::page_bytes).sum::<u64>() - leaf.page_bytes();
    let bytes_per_row = decompressed + others + bytes / rows.max(1);
    let is_cheap = has_large_values(leaf);
    let suits = || PageValues::build(leaf, Some(leaf.index.len() / 2)).is_some();
    let index_bytes = 4 * rows + bytes / if is_cheap { 2048 } else { 256 };
    let name = if is_stored_as_it_is { "an index of its values" } else { "Snappy blocks" };
    (leaf.page_bytes() > 2 * bytes_per_row && suits()).then_some(Shortcut {
        name,
        bytes_per_row,
        index_bytes,
        is_cheap,
    })
}

fn build(parquet: &Arc<Parquet>, column: usize, blob: &mut BlobWriter) -> Result<()> {
    let catalog = &parquet.catalog;
    let progress = Progress::new(format!("Indexing {:?}", catalog.schema.field(column).name()), catalog.rows.total());
    blob.keep();
    if catalog.files.are_resident() {
        read_in_order(&catalog.files, catalog.column_bytes(column) >= catalog.files.total_bytes() / 2)?;
    }
    let leaf_of = |chunk: usize| {
        let found = catching(Error::data, || parquet.chunk(chunk, column, &[]));
        let found = found.in_file(catalog.files.path(catalog.file_of(chunk).0))?;
        Ok(found.and_then(|found| Some(Arc::new(found.leaves[found.string_leaf()?].clone()))))
    };
    let pages_of = |chunk: usize| -> Vec<Result<_>> {
        match if catalog.rows_in(chunk) == 0 { Ok(None) } else { leaf_of(chunk) } {
            Ok(Some(leaf)) => {
                let pages = std::iter::once(None).chain((0..leaf.index.len()).map(Some));
                pages.map(|page| Ok((chunk, Arc::clone(&leaf), page))).collect()
            }
            Ok(None) => Vec::new(),
            Err(error) => vec![Err(error)],
        }
    };
    let index = move |task: Result<(usize, Arc<LeafColumn>, Option<usize>)>| {
        let (chunk, leaf, page) = task?;
        progress.advance(page.map_or(0, |page| leaf.index.first_row(page + 1) - leaf.index.first_row(page)));
        Ok((chunk, PageValues::build(&leaf, page)))
    };
    let (mut starts, mut pages_by_chunk) = (vec![0], vec![0; catalog.rows.parts()]);
    for indexed in Workers::current()?.map((0..catalog.rows.parts()).flat_map(pages_of), index) {
        let (chunk, page) = indexed?;
        let words = page.as_ref().map_or(&[][..], |page| &page.0);
        blob.write(words.to_byte_slice())?;
        starts.push(starts[starts.len() - 1] + words.len() as u64);
        pages_by_chunk[chunk] += 1;
    }
    let first_pages = Starts::from_lengths(pages_by_chunk);
    let first_pages: Vec<_> =
        (0..first_pages.parts()).map(|chunk| first_pages.range(chunk).start).chain([first_pages.total()]).collect();
    blob.write(&[0; 4][..starts[starts.len() - 1] as usize % 2 * 4])?;
    blob.write_words(&starts)?;
    blob.write_words(&first_pages)
}

pub(super) fn reader(parquet: &Arc<Parquet>, column: usize) -> Result<Arc<dyn Reader>> {
    let catalog = &parquet.catalog;
    let key = Fingerprinter::new("Parquet values").part(catalog.files.fingerprint()).number(column as u64).finish();
    let expected = estimate(parquet, column).map_or(0, |shortcut| shortcut.index_bytes);
    let blob = cached_blob(key, expected, |blob| build(parquet, column, blob))?;
    let long = ScalarBuffer::<u64>::from(blob.clone());
    let (pages, chunks) = (long.last().map_or(0, |&pages| pages as usize) + 1, catalog.rows.parts() + 1);
    let start = long.len().checked_sub(pages + chunks).ok_or_else(damaged)?;
    let (pages, chunks) = (Starts::new(long.slice(start, pages)), Starts::new(long.slice(start + pages, chunks)));
    let decoder = Arc::new(Indexed { parquet: Arc::clone(parquet), words: blob.into(), pages, chunks });
    let fits = catalog.files.total_bytes() <= page_cache_bytes()?;
    if !fits && catalog.files.are_resident() {
        read_exactly(&catalog.files)?;
    }
    Ok(Arc::new(IndexedReader { in_place: InPlace::new(decoder, column), fits }))
}

/// One column, with its index.
struct Indexed {
    parquet: Arc<Parquet>,
    words: ScalarBuffer<u32>,
    /// Words by page.
    pages: Starts,
    /// Pages by chunk.
    chunks: Starts,
}

impl Indexed {
    fn find<'a>(&self, number: usize, chunk: &'a ColumnChunk, ranges: &[Range<u64>]) -> Option<FoundValues<'a>> {
        let index_of = |page: Option<usize>| {
            let words = self.pages.range(self.chunks.range(number).nth(page.map_or(0, |page| page + 1))? as usize);
            (!words.is_empty()).then(|| PageValues(self.words.slice(words.start as usize, words.count())))
        };
        FoundValues::find(chunk, chunk.string_leaf()?, ranges, &index_of)
    }
}

impl Decoder for Indexed {
    fn name(&self) -> &'static str {
        self.parquet.name()
    }

    fn catalog(&self) -> &Catalog {
        &self.parquet.catalog
    }

    fn decode(&self, number: usize, column: usize, ranges: &[Range<u64>], sink: Sink) -> Result<()> {
        let chunk = self.parquet.chunk(number, column, ranges)?;
        let found = chunk.as_ref().and_then(|chunk| self.find(number, chunk, ranges));
        decode_as(chunk.as_ref(), found, self.catalog().schema.field(column), ranges, sink)
    }

    fn spans(&self, number: usize, column: usize, ranges: &[Range<u64>], _: bool) -> Result<Vec<Range<u64>>> {
        let chunk = self.parquet.chunk(number, column, ranges)?;
        Ok(chunk
            .as_ref()
            .and_then(|chunk| self.find(number, chunk, ranges))
            .map(|found| found.spans())
            .unwrap_or_default())
    }
}

/// Each batch decodes its own rows.
struct IndexedReader {
    in_place: InPlace<Indexed>,
    /// Whether the files stay in the page cache.
    fits: bool,
}

impl IndexedReader {
    /// Copies each value from its page to its place, if the column is of plain strings that need no conversion.
    fn copy_directly(&self, rows: &[u64]) -> Option<ArrayRef> {
        let InPlace { decoder, column, .. } = &self.in_place;
        let (catalog, field) = (decoder.catalog(), decoder.catalog().schema.field(*column));
        let data_type = field.data_type();
        (!data_type.is_nested()).then_some(())?;
        let mut located: Vec<_> = rows.iter().map(|&row| catalog.rows.find(row)).zip(0_usize..).collect();
        located.sort_unstable();
        let by_chunk: Vec<_> = located.chunk_by(|((one, _), _), ((next, _), _)| one == next).collect();
        let open = |same: &&[((usize, u64), usize)]| {
            let chunk = decoder.parquet.chunk(same[0].0.0, *column, &[]).ok()??;
            let has_same_notes = chunk.footer.translated.field(chunk.root).metadata() == field.metadata();
            (has_same_notes && chunk.decoded.data_type() == data_type).then_some(chunk)
        };
        let chunks = by_chunk.iter().map(open).collect::<Option<Vec<_>>>()?;
        let (mut found, mut picks) = (Vec::new(), vec![(0, 0); rows.len()]);
        for (same, chunk) in by_chunk.into_iter().zip(&chunks) {
            same.iter().enumerate().for_each(|(nth, &(_, place))| picks[place] = (found.len(), nth));
            let ranges: Vec<_> = same.iter().map(|&((_, row), _)| row..row + 1).collect();
            found.push(decoder.find(same[0].0.0, chunk, &ranges)?);
        }
        array_of(picks.into_iter().map(|(chunk, nth)| (&found[chunk], nth)), data_type).ok()
    }
}

impl Reader for IndexedReader {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        // The longer way also names the place of any damage.
        match catching(Error::data, || Ok(self.copy_directly(rows))) {
            Ok(Some(array)) => Ok(array),
            _ => self.in_place.gather(rows),
        }
    }

    fn lookahead(&self) -> Option<Lookahead> {
        let catalog = self.in_place.decoder.catalog();
        let bytes = catalog.column_bytes(self.in_place.column).max(catalog.rows.total().saturating_mul(BLOCK_BYTES));
        catalog.files.lookahead(bytes).filter(|_| !self.fits)
    }

    fn stage(self: Arc<Self>, rows: &Arc<[u64]>, _: usize) -> Result<Option<Arc<dyn Reader>>> {
        read_ahead(&*self.in_place.decoder, self.in_place.column, &ranges_of(rows)).map(|()| None)
    }
}
