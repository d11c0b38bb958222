//! Where each string of a page lies, so that one can be had without decompressing the others.
//!
//! Common writers compress blocks of 64 KiB independently, so a value costs half a block and not a page. That is not
//! assumed: the index records how far back each stretch of a page really reaches. What does not compress, such as a
//! photo, is stored nearly as it is, and is only copied.

use std::ops::Range;

use arrow::buffer::ScalarBuffer;
use parquet::basic::{Compression, Type};

use super::levels;
use super::page_reader::LeafColumn;
use super::pages::{PLAIN, PLAIN_DICTIONARY, PageHeader, RLE, RLE_DICTIONARY};
use super::snappy::{self, Inflater, Mark};

pub(super) const BLOCK_BYTES: u64 = 64 << 10;
pub(super) const MARK_SPACING: usize = 4 << 10;
/// Each value follows its length.
const LENGTH_BYTES: usize = 4;
const NULL: u32 = u32::MAX;
/// In the place of a mark's reach, if the stream has the output up to the next mark as it is.
const LITERAL: u32 = u32::MAX;

/// The words of the index before the marks.
const STREAM_START: usize = 0;
const STREAM_LEN: usize = 2;
const MARKS: usize = 3;
const IS_CODED: usize = 4;
const HEAD_WORDS: usize = 5;

/// The index of a page, in words of 32 bits: the head, the [`Mark`]s of its stream if that is compressed, and an entry
/// for each value. An entry is the place of the value's length, or its number in the dictionary, or [`NULL`]. The place
/// of the end follows.
#[derive(Clone)]
pub(super) struct PageValues(pub(super) ScalarBuffer<u32>);

/// What a page says of one row.
pub(super) enum Value {
    Null,
    /// Where it lies in the decompressed page.
    Plain(Range<usize>),
    /// Its number in the dictionary.
    Coded(usize),
}

/// A stored stream, and the marks that lead into it. It has none if it is not compressed.
#[derive(Clone, Copy)]
struct Content<'a> {
    stream: &'a [u8],
    marks: &'a [[u32; 3]],
}

impl Content<'_> {
    fn len(&self) -> usize {
        self.marks.last().map_or(self.stream.len(), |end| end[1] as usize)
    }

    fn mark(&self, nth: usize) -> Option<Mark> {
        self.marks.get(nth).map(|&[input, output, reach]| Mark { input, output, reach })
    }

    /// The marks between which `bytes` are written.
    fn marks_around(&self, bytes: &Range<usize>) -> Range<usize> {
        let first = self.marks.partition_point(|mark| mark[1] as usize <= bytes.start).saturating_sub(1);
        first..self.marks.partition_point(|mark| (mark[1] as usize) < bytes.end)
    }

    /// The last mark from which the output between `marks` can be made.
    fn origin(&self, marks: Range<usize>) -> Option<usize> {
        let mut needed = self.marks.get(marks.start)?[1];
        (0..marks.end).rfind(|&nth| {
            needed = needed.min(self.marks[nth][2]);
            self.marks[nth][1] <= needed
        })
    }

    /// Where the stream has the output from mark `nth` to the next, if it has that as it is.
    fn literal(&self, nth: usize) -> Option<Range<usize>> {
        let (from, to) = (self.mark(nth).filter(|mark| mark.reach == LITERAL)?, self.mark(nth + 1)?);
        Some((to.input - (to.output - from.output)) as usize..to.input as usize)
    }

    /// The part of the stream that `bytes` of the output are made from.
    fn stored(&self, bytes: &Range<usize>) -> Option<Range<usize>> {
        let marks = self.marks_around(bytes);
        let (first, last) = (self.mark(marks.start)?, self.mark(marks.end)?);
        let origin = self.origin(marks.clone())?;
        let start = match self.literal(marks.start).filter(|_| origin == marks.start) {
            Some(literal) => literal.start + (bytes.start - first.output as usize),
            None => self.mark(origin)?.input as usize,
        };
        let unused = self.literal(marks.end.checked_sub(1)?).map_or(0, |_| last.output as usize - bytes.end);
        Some(start..last.input as usize - unused)
    }

    /// Fills `out` with the decompressed bytes from `start` on.
    fn copy(&self, mut start: usize, mut out: &mut [u8], inflater: &mut Inflater) -> Option<()> {
        if self.marks.is_empty() {
            out.copy_from_slice(self.stream.get(start..start + out.len())?);
            return Some(());
        }
        let mut marks = self.marks_around(&(start..start + out.len()));
        while !out.is_empty() {
            let (from, bytes) = match self.literal(marks.start) {
                Some(bytes) => (marks.next()?, self.stream.get(bytes)?),
                None => {
                    let end = marks.clone().find(|&nth| self.literal(nth).is_some()).unwrap_or(marks.end);
                    let from = self.origin(std::mem::replace(&mut marks.start, end)..end)?;
                    (from, inflater.between(self.stream, self.mark(from)?, self.mark(end)?)?)
                }
            };
            let bytes =
                bytes.get(start.checked_sub(self.mark(from)?.output as usize)?..).filter(|bytes| !bytes.is_empty())?;
            let len = bytes.len().min(out.len());
            out.split_off_mut(..len)?.copy_from_slice(&bytes[..len]);
            start += len;
        }
        Some(())
    }

    fn to_vec(self, bytes: Range<usize>) -> Option<Vec<u8>> {
        let mut out = vec![0; (bytes.end <= self.len()).then_some(bytes.len())?];
        self.copy(bytes.start, &mut out, &mut Inflater::default()).map(|()| out)
    }

    /// The bytes after the length at `place`.
    fn framed(&self, place: usize, inflater: &mut Inflater) -> Option<Range<usize>> {
        let mut len = [0; LENGTH_BYTES];
        self.copy(place, &mut len, inflater)?;
        let start = place + LENGTH_BYTES;
        Some(start..start + u32::from_le_bytes(len) as usize).filter(|bytes| bytes.end <= self.len())
    }
}

/// Whether a physical column is of a kind whose pages can be indexed.
pub(super) fn can_index(leaf: &LeafColumn) -> bool {
    let column = leaf.column.column_descr();
    column.physical_type() == Type::BYTE_ARRAY
        && column.max_rep_level() == 0
        && matches!(leaf.column.compression(), Compression::SNAPPY | Compression::UNCOMPRESSED)
}

impl PageValues {
    /// Of data page `page` of `leaf`, or else of its dictionary.
    ///
    /// `None` if the page is of another kind, or damaged: the ordinary decoder then deals with it.
    pub(super) fn build(leaf: &LeafColumn, page: Option<usize>) -> Option<Self> {
        let offset = page.map_or(leaf.column.byte_range().0 as usize, |page| leaf.index.offset(page));
        let header =
            PageHeader::read(&leaf.file, offset).filter(|header| can_index(leaf) && header.is_intact(&leaf.file))?;
        let is_coded = match (page, header.encoding) {
            (None, PLAIN | PLAIN_DICTIONARY) if header.is_dictionary() => false,
            (Some(page), PLAIN | PLAIN_DICTIONARY | RLE_DICTIONARY)
                if header.values == leaf.index.first_row(page + 1) - leaf.index.first_row(page) =>
            {
                header.encoding != PLAIN
            }
            _ => return None,
        };
        let (plain_levels, stream) = leaf.file[header.body.clone()].split_at_checked(header.level_bytes)?;
        let is_compressed = leaf.column.compression() == Compression::SNAPPY && !header.stored_raw;
        let marks = if is_compressed { snappy::marks(stream, MARK_SPACING, usize::MAX)? } else { Vec::new() };
        let words = |(nth, mark): (usize, &Mark)| {
            let is_literal = marks.get(nth + 1).is_some_and(|next| snappy::is_literal(stream, *mark, *next));
            [mark.input, mark.output, if is_literal { LITERAL } else { mark.reach }]
        };
        let marks: Vec<_> = marks.iter().enumerate().map(words).collect();
        has_short_reach(&marks).then_some(())?;

        let (mut content, whole) = (Content { stream, marks: &marks }, &mut Vec::new());
        // A length may cost half a block to reach.
        if is_compressed && (content.len() as u64) < header.values * BLOCK_BYTES / 2 {
            *whole = content.to_vec(0..content.len())?;
            content = Content { stream: whole, marks: &[] };
        }
        let max_level = page.map_or(0, |_| leaf.column.column_descr().max_def_level());
        let (levels, values_start) = match max_level {
            0 => (Vec::new(), 0),
            _ if header.is_version_2() => (plain_levels.get(header.repetition_bytes..)?.to_vec(), 0),
            _ if header.definition_encoding == RLE => content
                .framed(0, &mut Inflater::default())
                .and_then(|levels| Some((content.to_vec(levels.clone())?, levels.end)))?,
            _ => return None,
        };
        let mut runs = vec![(true, if max_level == 0 { header.values } else { 0 })];
        if max_level > 0 {
            let add = |level, count| runs.push((level == max_level as u32, count));
            levels::for_each_run(&levels, levels::bit_width(max_level), header.values, add)?;
        }
        let present = runs.iter().filter(|(is_present, _)| *is_present).map(|(_, count)| count).sum();
        let (entries, end) = match is_coded {
            true => (codes(&content.to_vec(values_start..content.len())?, present)?, 0),
            false => places(content, values_start, present)?,
        };

        let start = (header.body.end - stream.len()) as u64;
        let mut words =
            vec![start as u32, (start >> 32) as u32, stream.len() as u32, marks.len() as u32, is_coded.into()];
        words.extend(marks.as_flattened());
        let mut entries = entries.into_iter();
        for (is_present, count) in runs {
            words.extend((0..count).map(|_| if is_present { entries.next().unwrap_or(NULL) } else { NULL }));
        }
        words.push(end);
        Some(Self(words.into()))
    }

    fn marks(&self) -> &[[u32; 3]] {
        &self.0[HEAD_WORDS..].as_chunks().0[..self.0[MARKS] as usize]
    }

    fn stream(&self) -> Range<usize> {
        let start = (u64::from(self.0[STREAM_START + 1]) << 32 | u64::from(self.0[STREAM_START])) as usize;
        start..start + self.0[STREAM_LEN] as usize
    }

    pub(super) fn is_coded(&self) -> bool {
        self.0[IS_CODED] != 0
    }

    /// `None` if the page has no such value.
    pub(super) fn get(&self, nth: usize) -> Option<Value> {
        let (&entry, later) = self.0.get(HEAD_WORDS + 3 * self.0[MARKS] as usize + nth..)?.split_first()?;
        later.first()?;
        Some(match entry {
            NULL => Value::Null,
            _ if self.is_coded() => Value::Coded(entry as usize),
            _ => Value::Plain(entry as usize + LENGTH_BYTES..*later.iter().find(|&&next| next != NULL)? as usize),
        })
    }

    /// Fills `out` with the decompressed bytes from `start` on. `None` means damage.
    pub(super) fn copy(&self, file: &[u8], start: usize, out: &mut [u8], inflater: &mut Inflater) -> Option<()> {
        Content { stream: file.get(self.stream())?, marks: self.marks() }.copy(start, out, inflater)
    }

    /// The part of the file that [`copy`](Self::copy) reads for `bytes`.
    pub(super) fn stored(&self, bytes: Range<usize>) -> Range<u64> {
        let within = Content { stream: &[], marks: self.marks() }.stored(&bytes).unwrap_or(bytes);
        (self.stream().start + within.start) as u64..(self.stream().start + within.end) as u64
    }
}

/// Whether decompression can start a few blocks before any byte at the most.
fn has_short_reach(marks: &[[u32; 3]]) -> bool {
    // Going backwards: the earliest output that is copied from, and the last place that nothing is copied across.
    let end = marks.last().map_or(0, |end| end[1]);
    let (mut earliest, mut last_start) = (end, end);
    marks.iter().rev().all(|&[_, output, reach]| {
        earliest = earliest.min(reach);
        let is_near = u64::from(last_start - output) <= 4 * BLOCK_BYTES;
        last_start = if earliest >= output { output } else { last_start };
        is_near || earliest >= output
    })
}

/// The places of `count` plain values that start at `place`, and of their end.
fn places(content: Content, mut place: usize, count: u64) -> Option<(Vec<u32>, u32)> {
    let mut inflater = Inflater::default();
    let next = |_| {
        let end = content.framed(place, &mut inflater)?.end;
        u32::try_from(std::mem::replace(&mut place, end)).ok()
    };
    let places = (0..count).map(next).collect::<Option<_>>()?;
    // fastparquet pads a page with 8 zeros.
    (content.len() - place <= 8).then_some(())?;
    Some((places, u32::try_from(place).ok().filter(|&end| end != NULL)?))
}

/// The numbers in the dictionary of `count` values.
fn codes(content: &[u8], count: u64) -> Option<Vec<u32>> {
    let mut codes = Vec::new();
    if count > 0 {
        let (&width, data) = content.split_first().filter(|(width, _)| **width < 32)?;
        levels::for_each_run(data, width.into(), count, |code, count| codes.extend((0..count).map(|_| code)))?;
    }
    (!codes.contains(&NULL)).then_some(codes)
}
