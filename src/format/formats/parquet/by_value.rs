//! Decoding a column of strings, or a struct with one large one, value by value and not page by page.
//!
//! Writers end a page only every so many rows, so one of photos has 100 MB. The ordinary decoder decompresses all of it
//! for any of its rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::page_reader::LeafColumn;
use super::page_values::{PageValues, Value, can_index};
use super::snappy::Inflater;
use super::{ColumnChunk, damaged, decoded_bytes};
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::format::read::decoder::Sink;
use crate::format::schema::cast_exactly;

/// Finding a smaller value takes about as long as decoding its share of a page.
const MIN_LARGE_VALUE_BYTES: u64 = 16 << 10;
/// Steps of a read in order have several times this, so a smaller page is seldom decoded twice.
const MIN_LARGE_PAGE_BYTES: u64 = 2 << 20;

/// Gives the index of a data page, or else of the dictionary.
pub(super) type IndexOf<'a> = &'a dyn Fn(Option<usize>) -> Option<PageValues>;

fn is_bytes(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary)
}

pub(super) fn is_stored_as_it_is(leaf: &LeafColumn) -> bool {
    leaf.column.compressed_size() >= leaf.column.uncompressed_size() / 10 * 9
}

/// Whether the values are large, in large pages, and only have to be copied.
pub(super) fn has_large_values(leaf: &LeafColumn) -> bool {
    let stored = leaf.column.uncompressed_size().max(0) as u64;
    is_stored_as_it_is(leaf)
        && stored / leaf.column.num_values().max(1) as u64 >= MIN_LARGE_VALUE_BYTES
        && leaf.page_bytes() >= MIN_LARGE_PAGE_BYTES
}

impl ColumnChunk {
    /// The leaf that could be decoded by value: the only one, or the largest member of a struct of several.
    pub(super) fn string_leaf(&self) -> Option<usize> {
        let largest = (0..self.leaves.len()).max_by_key(|&leaf| decoded_bytes(&self.leaves[leaf].column))?;
        let is_flat = match self.decoded.data_type() {
            DataType::Struct(members) => {
                let are_flat = members.iter().all(|member| !member.data_type().is_nested());
                are_flat && members.len() > 1 && is_bytes(members[largest].data_type())
            }
            other => is_bytes(other),
        };
        (is_flat && can_index(&self.leaves[largest])).then_some(largest)
    }
}

/// Some rows of one leaf, each found in its page.
pub(super) struct FoundValues<'a> {
    chunk: &'a ColumnChunk,
    leaf: usize,
    pages: Vec<PageValues>,
    /// For each row, its page among those and its bytes there, unless it is null.
    values: Vec<Option<(usize, Range<usize>)>>,
}

impl<'a> FoundValues<'a> {
    /// `None` if a page of `ranges` has no index.
    pub(super) fn find(chunk: &'a ColumnChunk, leaf: usize, ranges: &[Range<u64>], index_of: IndexOf) -> Option<Self> {
        let index = &chunk.leaves[leaf].index;
        let (mut pages, mut values, mut dictionary) = (Vec::new(), Vec::new(), None);
        // The rows of the last page, and its place among the pages.
        let (mut page_rows, mut page) = (0..0, 0);
        for row in ranges.iter().cloned().flatten() {
            if !page_rows.contains(&row) {
                let number = index.page_of(row);
                (page_rows, page) = (index.first_row(number)..index.first_row(number + 1), pages.len());
                pages.push(index_of(Some(number))?);
                if pages[page].is_coded() && dictionary.is_none() {
                    dictionary = Some(pages.len());
                    pages.push(index_of(None)?);
                }
            }
            values.push(match pages[page].get((row - page_rows.start) as usize)? {
                Value::Null => None,
                Value::Plain(bytes) => Some((page, bytes)),
                Value::Coded(number) => match pages[dictionary?].get(number)? {
                    Value::Plain(bytes) => Some((dictionary?, bytes)),
                    _ => return None,
                },
            });
        }
        Some(Self { chunk, leaf, pages, values })
    }

    /// The parts of the file that hold the values.
    pub(super) fn spans(&self) -> Vec<Range<u64>> {
        self.values.iter().flatten().map(|(page, bytes)| self.pages[*page].stored(bytes.clone())).collect()
    }

    /// Gives `sink` the whole column at `ranges`, for which the values were found.
    pub(super) fn decode(&self, ranges: &[Range<u64>], piece_rows: usize, sink: Sink) -> Result<()> {
        let mut done = 0;
        let mut next = |rows: usize, data_type: &DataType| {
            done += rows;
            array_of((done - rows..done).map(|nth| (self, nth)), data_type)
        };
        let DataType::Struct(members) = self.chunk.decoded.data_type() else {
            let mut pieces = self.values.chunks(piece_rows);
            return pieces.try_for_each(|piece| sink(next(piece.len(), self.chunk.decoded.data_type())?));
        };
        self.chunk.read_without(Some(self.leaf), ranges, piece_rows, &mut |others| {
            let (_, mut arrays, nulls) = others.as_struct().clone().into_parts();
            arrays.insert(self.leaf, next(others.len(), members[self.leaf].data_type())?);
            sink(Arc::new(StructArray::try_new(members.clone(), arrays, nulls)?))
        })
    }
}

/// The array of some values, each given by its place among those that were found with it.
pub(super) fn array_of<'a>(
    picks: impl Iterator<Item = (&'a FoundValues<'a>, usize)>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let values = picks.map(|(found, nth)| Ok((found, found.values.get(nth).ok_or_else(damaged)?)));
    let values = values.collect::<Result<Vec<_>>>()?;
    let lengths = values.iter().map(|(_, value)| value.as_ref().map_or(0, |(_, bytes)| bytes.len()));
    let total = lengths.clone().sum();
    if total > i32::MAX as usize && matches!(data_type, DataType::Utf8 | DataType::Binary) {
        return Err(Error::too_large());
    }
    let (mut bytes, mut inflater) = (Pooled::new(total)?, Inflater::default());
    let mut rest = bytes.bytes();
    for (found, (page, place)) in values.iter().filter_map(|(found, value)| Some((found, value.as_ref()?))) {
        let out = rest.split_off_mut(..place.len()).unwrap_or_default();
        let file = &found.chunk.leaves[found.leaf].file;
        found.pages[*page].copy(file, place.start, out, &mut inflater).ok_or_else(damaged)?;
    }
    let nulls = NullBuffer::from_iter(values.iter().map(|(_, value)| value.is_some()));
    let nulls = Some(nulls).filter(|nulls| nulls.null_count() > 0);
    cast_exactly(&LargeBinaryArray::try_new(OffsetBuffer::from_lengths(lengths), bytes.finish(), nulls)?, data_type)
}
