//! Single strings out of large Snappy pages.
//!
//! Common writers compress 64 KiB blocks independently, so a row costs half a block and not a page. That
//! is not assumed: the index records how far back each stretch of a page really reaches.
//!
//! The index is 32-bit words. For each page: the [`Mark`]s of its stream, then the place of each row's
//! value in the page. After them a [`PageEntry`] for each page, and the number of pages.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, LargeBinaryBuilder};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::ToByteSlice;
use parquet::basic::{Compression, Type};

use super::page_reader::LeafColumn;
use super::pages::{PLAIN, PageHeader, RLE};
use super::snappy::{self, Inflater, Mark};
use super::{Parquet, damaged, levels};
use crate::base::error::{Error, InFile, Result, catching};
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::cache::{BlobWriter, Fingerprinter, cached_blob};
use crate::format::read::decoder::Shortcut;
use crate::format::read::in_place::InPlace;
use crate::format::schema::cast_exactly;
use crate::format::{Reader, arrays};

const BLOCK: u64 = 64 << 10;
const MARK_SPACING: usize = 4 << 10;
const NULL: u32 = u32::MAX;

/// The first row, the file, the stream's start and end in it, the first word, and the number of marks,
/// which is 0 for a page that has to be decoded whole, such as a dictionary-encoded one.
type PageEntry = [u64; 6];

pub(super) fn estimate(rows: u64, bytes: u64) -> Shortcut {
    let bytes_per_row = BLOCK / 2 + MARK_SPACING as u64 / 2 + bytes / rows.max(1);
    Shortcut { name: "Snappy blocks", bytes_per_row, index_bytes: 4 * rows + bytes / 256 }
}

/// Whether the page in the middle of `leaf` can be read by blocks.
pub(super) fn suits(leaf: &LeafColumn) -> bool {
    let marks = index_page(leaf, leaf.index.len() / 2).map(|page| page.marks).unwrap_or_default();
    !marks.is_empty() && marks.iter().all(|mark| u64::from(mark.reach) / BLOCK == u64::from(mark.output) / BLOCK)
}

struct IndexedPage {
    stream: std::ops::Range<usize>,
    marks: Vec<Mark>,
    places: Vec<u32>,
}

/// `None` if the page is of another kind, or damaged: the ordinary decoder then deals with it.
fn index_page(leaf: &LeafColumn, page: usize) -> Option<IndexedPage> {
    let (column, header) = (leaf.column.column_descr(), PageHeader::read(&leaf.file, leaf.index.offset(page))?);
    let plain = header.encoding == PLAIN && column.physical_type() == Type::BYTE_ARRAY && column.max_rep_level() == 0;
    let rows = leaf.index.first_row(page + 1) - leaf.index.first_row(page);
    if !plain || header.stored_raw || leaf.column.compression() != Compression::SNAPPY || header.values != rows {
        return None;
    }
    let (plain_levels, stream) = leaf.file[header.body.clone()].split_at_checked(header.level_bytes)?;
    let marks = snappy::marks(stream, MARK_SPACING, usize::MAX)?;
    let content = snap::raw::Decoder::new().decompress_vec(stream).ok()?;
    let (definitions, mut values) = match column.max_def_level() {
        0 => (None, &content[..]),
        _ if header.is_version_2() => (Some(plain_levels), &content[..]),
        _ => levels::split(&content).filter(|_| header.definition_encoding == RLE).map(|(a, b)| (Some(a), b))?,
    };
    let mut present = Vec::new();
    match definitions {
        Some(data) => levels::for_each_run(data, 1, rows, |level, count| present.push((level == 1, count)))?,
        None => present.push((true, rows)),
    }
    let place = |is_present: bool| {
        let place = if is_present { (content.len() - values.len()) as u32 } else { NULL };
        values = if is_present { levels::split(values)?.1 } else { values };
        Some(place)
    };
    let places =
        present.into_iter().flat_map(|(is, count)| (0..count).map(move |_| is)).map(place).collect::<Option<_>>()?;
    Some(IndexedPage { stream: header.body.end - stream.len()..header.body.end, marks, places })
}

fn build(parquet: &Arc<Parquet>, column: usize, blob: &mut BlobWriter) -> Result<()> {
    let (catalog, workers) = (&parquet.catalog, Workers::current()?);
    let progress = Progress::new(format!("Indexing {:?}", catalog.schema.field(column).name()), catalog.rows.total());
    blob.keep();
    let (mut entries, mut words) = (Vec::<PageEntry>::new(), 0);
    for chunk in (0..catalog.rows.parts()).filter(|&chunk| !catalog.rows.range(chunk).is_empty()) {
        let (first_row, file) = (catalog.rows.range(chunk).start, catalog.file_of(chunk).0);
        let found = catching(Error::data, || parquet.chunk(chunk, column, &[])).in_file(catalog.files.path(file))?;
        let Some(leaf) = found.and_then(|mut chunk| chunk.leaves.pop()) else {
            entries.push([first_row, file as u64, 0, 0, 0, 0]);
            continue;
        };
        let index = Arc::clone(&leaf.index);
        for (number, page) in workers.map(0..index.len(), move |page| Ok(index_page(&leaf, page))).enumerate() {
            let IndexedPage { stream, marks, places } =
                page?.unwrap_or(IndexedPage { stream: 0..0, marks: Vec::new(), places: Vec::new() });
            let (row, mark_count) = (first_row + index.first_row(number), marks.len() as u64);
            entries.push([row, file as u64, stream.start as u64, stream.end as u64, words, mark_count]);
            let marks: Vec<u32> = marks.iter().flat_map(|mark| [mark.input, mark.output, mark.reach]).collect();
            blob.write(marks.to_byte_slice())?;
            blob.write(places.to_byte_slice())?;
            words += (marks.len() + places.len()) as u64;
            progress.advance(index.first_row(number + 1) - index.first_row(number));
        }
    }
    blob.write(&[0; 4][..words as usize % 2 * 4])?;
    blob.write_words(entries.as_flattened())?;
    blob.write_words(&[entries.len() as u64])
}

pub(super) fn reader(parquet: &Arc<Parquet>, column: usize) -> Result<Arc<dyn Reader>> {
    let catalog = &parquet.catalog;
    let key = Fingerprinter::new("Snappy blocks").part(catalog.files.fingerprint()).number(column as u64).finish();
    let expected = estimate(catalog.rows.total(), catalog.column_bytes(column)).index_bytes;
    let blob = cached_blob(key, expected, |blob| build(parquet, column, blob))?;
    let long = ScalarBuffer::<u64>::from(blob.clone());
    let len = long.last().map_or(0, |&pages| pages as usize * 6);
    let entries = long.slice(long.len().checked_sub(len + 1).ok_or_else(damaged)?, len);
    let whole_pages = InPlace { decoder: Arc::clone(parquet), column, share: 0.0, goes_on: false };
    Ok(Arc::new(SnappyReader { whole_pages, entries, words: blob.into() }))
}

struct SnappyReader {
    whole_pages: InPlace<Parquet>,
    entries: ScalarBuffer<u64>,
    words: ScalarBuffer<u32>,
}

impl SnappyReader {
    /// The value of the `row`th row of a page. The outer `None` means damage, the inner one a null.
    fn value<'a>(
        &self,
        entry: &PageEntry,
        row: u64,
        file: &[u8],
        inflater: &'a mut Inflater,
    ) -> Option<Option<&'a [u8]>> {
        let [first_row, _, start, end, first_word, mark_count] = entry.map(|number| number as usize);
        let (marks, places) = self.words.get(first_word..)?.split_at_checked(3 * mark_count)?;
        let (marks, place) = (marks.as_chunks::<3>().0, *places.get(row as usize - first_row)?);
        if place == NULL {
            return Some(None);
        }
        let stream = file.get(start..end)?;
        let mark = |index: usize| marks.get(index).map(|&[input, output, reach]| Mark { input, output, reach });
        let after = |output: u32| marks.partition_point(|mark| mark[1] < output);
        let stretch = |end: u32| {
            let (to, mut needed) = (after(end), place);
            let from = (0..to).rfind(|&index| {
                needed = needed.min(marks[index][2]);
                marks[index][1] <= needed
            });
            Some((mark(from?)?, mark(to)?))
        };
        // The next value's place bounds this one. After the last value of a page, the page's end does.
        let rows = self.page_rows(entry);
        let next = places.get(row as usize - first_row + 1..rows)?.iter().find(|&&next| next != NULL);
        let (from, to) = stretch(next.copied().unwrap_or(marks.last()?[1]))?;
        let content = inflater.between(stream, from, to)?.get((place - from.output) as usize..)?;
        levels::split(content).map(|(value, _)| Some(value))
    }

    fn pages(&self) -> &[PageEntry] {
        self.entries.as_chunks().0
    }

    fn page_rows(&self, entry: &PageEntry) -> usize {
        let next = self.pages().get(self.pages().partition_point(|other| other[0] <= entry[0]));
        (next.map_or(self.whole_pages.decoder.catalog.rows.total(), |next| next[0]) - entry[0]) as usize
    }
}

impl Reader for SnappyReader {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        let catalog = &self.whole_pages.decoder.catalog;
        let field = catalog.schema.field(self.whole_pages.column);
        let (mut values, mut inflater) = (LargeBinaryBuilder::new(), Inflater::default());
        let (mut others, mut picks) = (Vec::new(), Vec::with_capacity(rows.len()));
        for &row in rows {
            let entry = &self.pages()[self.pages().partition_point(|entry| entry[0] <= row) - 1];
            if entry[5] == 0 {
                picks.push((1, others.len()));
                others.push(row);
                continue;
            }
            let value = self.value(entry, row, &catalog.files.bytes(entry[1] as usize)?, &mut inflater);
            picks.push((0, picks.len() - others.len()));
            values.append_option(value.ok_or_else(|| catalog.origin(row).blame(damaged().in_column(field.name())))?);
        }
        let values = values.finish();
        if values.value_data().len() > i32::MAX as usize && rows.len() > 1 {
            return Err(Error::too_large());
        }
        let values =
            cast_exactly(&values, field.data_type()).map_err(|error| error.blame_data().in_column(field.name()))?;
        match others.is_empty() {
            true => Ok(values),
            false => arrays::pick(&[values.as_ref() as &dyn Array, &self.whole_pages.gather(&others)?], &picks),
        }
    }
}
