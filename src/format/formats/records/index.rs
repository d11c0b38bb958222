//! Where the parts of each row lie. The index is one blob in the cache: for each file its spans and its inline bytes,
//! then a JSON summary of all, and that summary's length.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::{Buffer, ScalarBuffer};
use serde::{Deserialize, Serialize};

use super::seen::SeenColumn;
use super::{Records, Scanner};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, cached_blob};
use crate::format::files::Files;

/// A span takes 16 bytes, and a record is taken to have 4 kB. It only decides whether the index goes straight to disk.
const TYPICAL_FILE_TO_INDEX_RATIO: u64 = 256;
/// In a span's start, for bytes that are in the index itself.
const INLINE: u64 = 1 << 63;

/// The start and the length of a part of a row.
pub(super) type Span = [u64; 2];
pub(super) const ABSENT: Span = [u64::MAX, 0];

/// What a format finds in one file.
#[derive(Default)]
pub(super) struct FileRecords {
    /// The spans of the first row, then those of the second, and so on.
    pub(super) spans: Vec<Span>,
    /// How many spans each row has.
    pub(super) parts: usize,
    pub(super) inline: Vec<u8>,
    pub(super) columns: Vec<SeenColumn>,
}

impl FileRecords {
    pub(super) fn of(spans: Vec<Span>, columns: Vec<SeenColumn>) -> Self {
        Self { spans, parts: 1, inline: Vec::new(), columns }
    }

    /// Keeps a small part in the index, so that reading it needs no file.
    pub(super) fn keep(&mut self, bytes: &[u8]) -> Span {
        self.inline.extend_from_slice(bytes);
        [INLINE | (self.inline.len() - bytes.len()) as u64, bytes.len() as u64]
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct FileSummary {
    pub(super) rows: u64,
    /// The size of all parts that are not inline.
    pub(super) bytes: u64,
    pub(super) columns: Vec<SeenColumn>,
    parts: usize,
    first_word: usize,
}

pub(super) enum PartLocation<'a> {
    Absent,
    Inline(&'a [u8]),
    InFile(Range<u64>),
}

pub(super) struct RecordIndex {
    pub(super) files: Vec<FileSummary>,
    words: ScalarBuffer<u64>,
}

impl RecordIndex {
    pub(super) fn load<R: Records>(format: &Arc<R>, files: &Arc<Files>, key: Fingerprint) -> Result<Self> {
        let blob = cached_blob(key, files.total_bytes() / TYPICAL_FILE_TO_INDEX_RATIO, |blob| {
            if files.is_remote() {
                blob.keep()
            } else {
                blob.keep_if_costly()
            }
            let format = Arc::clone(format);
            let index = move |files: &Files, file: usize| format.index(&mut Scanner::new(files, file));
            let mut summaries = Vec::new();
            let mut first_word = 0;
            files.index_each(index, |_, FileRecords { spans, parts, mut inline, columns }| {
                let bytes = spans.iter().filter(|[start, _]| start & INLINE == 0).map(|[_, len]| len).sum();
                let rows = (spans.len() / parts.max(1)) as u64;
                summaries.push(FileSummary { rows, bytes, columns, parts, first_word });
                inline.resize(inline.len().next_multiple_of(8), 0);
                first_word += 2 * spans.len() + inline.len() / 8;
                blob.write_words(spans.as_flattened()).and_then(|()| blob.write(&inline))
            })?;
            let json = serde_json::to_vec(&summaries).map_err(Error::internal)?;
            blob.write(&json).and_then(|()| blob.write(&(json.len() as u64).to_le_bytes()))
        })?;
        Self::decode(&blob).ok_or_else(|| Error::data("a cached index is damaged; clear the cache"))
    }

    fn decode(blob: &Buffer) -> Option<Self> {
        let (rest, len) = blob.split_last_chunk::<8>()?;
        let end = rest.len().checked_sub(u64::from_le_bytes(*len) as usize)?;
        Some(Self {
            files: serde_json::from_slice(&rest[end..]).ok()?,
            words: ScalarBuffer::new(blob.clone(), 0, end / 8),
        })
    }

    pub(super) fn place(&self, file: usize, row: u64, part: usize) -> PartLocation<'_> {
        let FileSummary { rows, parts, first_word, .. } = self.files[file];
        let at = first_word + 2 * (row as usize * parts + part);
        match [self.words[at], self.words[at + 1]] {
            ABSENT => PartLocation::Absent,
            [start, len] if start & INLINE == 0 => PartLocation::InFile(start..start + len),
            [start, len] => {
                let inline = &self.words.inner()[8 * (first_word + 2 * rows as usize * parts)..];
                PartLocation::Inline(&inline[(start & !INLINE) as usize..][..len as usize])
            }
        }
    }
}
