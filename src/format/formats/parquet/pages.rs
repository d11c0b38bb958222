//! Where the pages of a column chunk lie and which rows they hold: from the file's offset index, or
//! else from a walk over the page headers, which is cached when it was costly.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use bytes::Bytes;
use parking_lot::Mutex;
use parquet::basic::Compression;
use parquet::column::page::PageReader;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::snappy::Inflater;
use super::{damaged, levels, thrift};
use crate::base::error::{ErrorKind, Result};
use crate::base::hash::keyed;
use crate::base::interrupt;
use crate::base::process::PerProcess;
use crate::cache::{Fingerprint, cached_blob};
use crate::format::files::Files;

pub(super) const PLAIN: i64 = 0;
pub(super) const PLAIN_DICTIONARY: i64 = 2;
pub(super) const RLE: i64 = 3;
pub(super) const RLE_DICTIONARY: i64 = 8;
/// The pages of a longer column chunk that is not mapped are found by reading only their headers.
const MAX_WHOLE_READ_BYTES: u64 = 1 << 20;

/// parquet-mr before 1.2.9 left the header of a dictionary out of a column chunk's length. It is shorter than this.
const MAX_DICTIONARY_HEADER: u64 = 100;

/// Many threads look for pages at once, and only so many may hold a whole remote chunk.
static WHOLE_READS: PerProcess<[Mutex<()>; 4]> = PerProcess::new(Default::default);

#[derive(Default)]
pub(super) struct PageHeader {
    kind: i64,
    checksum: Option<u32>,
    pub(super) body: Range<usize>,
    pub(super) values: u64,
    pub(super) encoding: i64,
    pub(super) definition_encoding: i64,
    repetition_encoding: i64,
    /// Only version 2 pages have these.
    pub(super) repetition_bytes: usize,
    pub(super) level_bytes: usize,
    pub(super) stored_raw: bool,
}

impl PageHeader {
    pub(super) fn read(file: &[u8], offset: usize) -> Option<Self> {
        let (mut rest, mut header, mut stored) = (file.get(offset..)?, Self::default(), -1);
        thrift::read_struct(&mut rest, &mut |path, value| match path {
            [1] => header.kind = value,
            [3] => stored = value,
            [4] => header.checksum = Some(value as u32),
            [5 | 7 | 8, 1] => header.values = value as u32 as u64,
            [5 | 7, 2] | [8, 4] => header.encoding = value,
            [5, 3] => header.definition_encoding = value,
            [5, 4] => header.repetition_encoding = value,
            [8, 5] => header.level_bytes += value as u32 as usize,
            [8, 6] => {
                header.repetition_bytes = value as u32 as usize;
                header.level_bytes += header.repetition_bytes;
            }
            [8, 7] => header.stored_raw = value == 0,
            _ => {}
        })?;
        let (start, len) = (file.len() - rest.len(), usize::try_from(stored).ok().filter(|&len| len <= rest.len())?);
        Some(Self { body: start..start + len, ..header })
    }

    pub(super) fn is_version_2(&self) -> bool {
        self.kind == 3
    }

    pub(super) fn is_dictionary(&self) -> bool {
        self.kind == 2
    }

    /// False if the page has a checksum that its body does not match.
    pub(super) fn is_intact(&self, file: &[u8]) -> bool {
        let found = || crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32IsoHdlc, &file[self.body.clone()]);
        self.checksum.is_none_or(|stated| u64::from(stated) == found())
    }

    fn has_values(&self) -> bool {
        matches!(self.kind, 0 | 3) && self.values > 0
    }
}

/// Three words for each data page, and for the end: its offset, the number of rows that start before
/// it, and whether it opens with the tail of an earlier row.
pub(super) struct PageIndex(ScalarBuffer<u64>);

impl PageIndex {
    pub(super) fn load(
        key: Fingerprint,
        (files, file): (&Files, usize),
        column: &ColumnChunkMetaData,
        rows: u64,
    ) -> Result<Self> {
        let bytes = bytes_of(column, files.size(file))?;
        let stated = offset_index_of(column).map(|index| files.partly(file, [index])).transpose()?;
        if let Some(words) = stated.and_then(|stated| from_offset_index(&stated, column, bytes.clone(), rows)) {
            return Ok(Self(words.into()));
        }
        let (len, is_remote) = (bytes.end - bytes.start, files.is_remote());
        // The rows in a page of lists are known only from its body.
        let needs_all = len < MAX_WHOLE_READ_BYTES || column.column_descr().max_rep_level() > 0;
        let walk_to = |end: u64| {
            let turns = WHOLE_READS.get();
            let is_large = needs_all && len >= MAX_WHOLE_READ_BYTES && is_remote;
            let _turn = is_large.then(|| turns[keyed(file as u64, bytes.start) as usize % turns.len()].lock());
            let whole = (needs_all || !files.is_ranged(file))
                .then(|| files.partly(file, std::iter::once(bytes.start..end)).map(Bytes::from))
                .transpose()?;
            let around =
                |part: Range<u64>| whole.clone().map_or_else(|| files.partly(file, [part]).map(Bytes::from), Ok);
            from_headers(&around, column, bytes.start as usize..bytes.end as usize, end as usize, rows)
        };
        let walk = || match walk_to(bytes.end) {
            Err(error) if error.kind() == ErrorKind::Data => {
                walk_to((bytes.end + MAX_DICTIONARY_HEADER).min(files.size(file)))
            }
            walked => walked,
        };
        Ok(Self(match len < 1 << 20 {
            true => walk()?.into(),
            false => cached_blob(key, 0, |blob| {
                if is_remote {
                    blob.keep()
                } else {
                    blob.keep_if_costly()
                }
                blob.write_words(&walk()?)
            })?
            .into(),
        }))
    }

    fn entries(&self) -> &[[u64; 3]] {
        self.0.as_chunks().0
    }

    pub(super) fn len(&self) -> usize {
        self.entries().len() - 1
    }

    pub(super) fn offset(&self, page: usize) -> usize {
        self.entries()[page][0] as usize
    }

    pub(super) fn first_row(&self, page: usize) -> u64 {
        self.entries()[page][1]
    }

    pub(super) fn opens_with_tail(&self, page: usize) -> bool {
        self.entries()[page][2] != 0
    }

    /// The page in which `row` starts.
    pub(super) fn page_of(&self, row: u64) -> usize {
        self.entries().partition_point(|entry| entry[1] <= row) - 1
    }

    /// The pages that hold all of `rows`.
    pub(super) fn pages_of(&self, rows: &Range<u64>) -> Range<usize> {
        let mut end = self.page_of(rows.end - 1) + 1;
        while self.opens_with_tail(end) && self.first_row(end) == rows.end {
            end += 1;
        }
        self.page_of(rows.start)..end
    }
}

pub(super) fn bytes_of(column: &ColumnChunkMetaData, file_bytes: u64) -> Result<Range<u64>> {
    let (start, len) = column.byte_range();
    Ok(start..start.checked_add(len).filter(|&end| end <= file_bytes).ok_or_else(damaged)?)
}

pub(super) fn offset_index_of(column: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = u64::try_from(column.offset_index_offset()?).ok()?;
    Some(start..start + u64::try_from(column.offset_index_length()?).ok()?)
}

/// `None` if the file has no offset index, or one that cannot be right.
fn from_offset_index(file: &[u8], column: &ColumnChunkMetaData, bytes: Range<u64>, rows: u64) -> Option<Vec<u64>> {
    let mut index = file.get(usize::try_from(column.offset_index_offset()?).ok()?..)?;
    let (mut entries, mut offset) = (Vec::new(), 0);
    thrift::read_struct(&mut index, &mut |path, value| match path {
        [1, 1] => offset = value as u64,
        [1, 3] => entries.push([offset, value as u64, 0]),
        _ => {}
    })?;
    entries.push([bytes.end, rows, 0]);
    let is_valid = entries[0][0] >= bytes.start && entries[0][1] == 0;
    (is_valid && entries.is_sorted_by(|a, b| a[0] < b[0] && a[1] < b[1])).then(|| entries.concat())
}

/// `around` gives the file with at least some bytes of it. The last page may reach past `bytes`, as far as `limit`.
fn from_headers(
    around: &dyn Fn(Range<u64>) -> Result<Bytes>,
    column: &ColumnChunkMetaData,
    bytes: Range<usize>,
    limit: usize,
    rows: u64,
) -> Result<Vec<u64>> {
    let (mut words, mut offset, mut started) = (Vec::new(), bytes.start, 0);
    let mut dictionary_header = 0;
    while offset < bytes.end {
        interrupt::check_cancelled()?;
        let within = |len: usize| {
            let file = around(offset as u64..(offset + len).min(limit) as u64)?;
            let header = PageHeader::read(&file[..limit], offset).filter(|header| header.body.start <= offset + len);
            Ok::<_, crate::Error>(header.map(|header| (header, file)))
        };
        // A header with statistics may be long.
        let (header, file) = within(4 << 10)?.map_or_else(|| within(16 << 20)?.ok_or_else(damaged), Ok)?;
        if header.has_values() {
            let (starts, opens_with_tail) = match column.column_descr().max_rep_level() {
                0 => (header.values, false),
                _ => count_rows(&file, column, offset, &header).ok_or_else(damaged)?,
            };
            words.extend([offset as u64, started, u64::from(opens_with_tail)]);
            started += starts;
        } else if offset == bytes.start {
            dictionary_header = header.body.start - offset;
        }
        offset = header.body.end;
    }
    if started != rows || words.get(2) == Some(&1) || ![0, dictionary_header].contains(&(offset - bytes.end)) {
        return Err(damaged());
    }
    words.extend([offset as u64, rows, 0]);
    Ok(words)
}

/// The rows that start in a page of a list, and whether something comes before the first.
///
/// A version 2 page states its rows, but until 2023 pyarrow put the number of values there, and cut rows in two.
fn count_rows(file: &Bytes, column: &ColumnChunkMetaData, offset: usize, header: &PageHeader) -> Option<(u64, bool)> {
    let (mut inflater, whole, stored) = (Inflater::default(), &mut None, &file[header.body.clone()]);
    let data = match column.compression() {
        _ if header.is_version_2() => stored.get(..header.repetition_bytes)?,
        _ if header.repetition_encoding != RLE => return None,
        Compression::SNAPPY => {
            let len = u32::from_le_bytes(*inflater.prefix(stored, 4)?.first_chunk()?);
            levels::split(inflater.prefix(stored, 4 + len as usize)?)?.0
        }
        _ => {
            let page = whole.insert(read_pages(file, column, offset..header.body.end).ok()?.get_next_page().ok()??);
            levels::split(page.buffer())?.0
        }
    };
    let (mut starts, mut first) = (0, None);
    levels::for_each_run(
        data,
        levels::bit_width(column.column_descr().max_rep_level()),
        header.values,
        |level, count| {
            first.get_or_insert(level);
            starts += if level == 0 { count } else { 0 };
        },
    )?;
    Some((starts, first? != 0))
}

/// The crate's reader, over the whole pages in `bytes` only.
pub(super) fn read_pages(
    file: &Bytes,
    column: &ColumnChunkMetaData,
    bytes: Range<usize>,
) -> parquet::errors::Result<SerializedPageReader<Bytes>> {
    let part = ColumnChunkMetaData::builder(column.column_descr_ptr())
        .set_compression(column.compression())
        .set_data_page_offset(bytes.start as i64)
        .set_total_compressed_size(bytes.len() as i64);
    SerializedPageReader::new(Arc::new(file.clone()), &part.build()?, 0, None)
}
