//! MXNet's RecordIO. Records that `im2rec` or `recordio.pack` made have a header with a label and an id.
//!
//! Where the data holds the mark that starts a record, it is stored in pieces without it.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::DataType;

use super::index::Span;
use super::seen::ItemType;
use super::{Cell, FileRecords, Records, Scanner, SeenColumn, damaged, number};
use crate::base::error::{Error, Result};
use crate::format::files::Files;
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::{OpenOptions, Source};

pub(crate) static FORMAT: FormatSpec = FormatSpec {
    extensions: &["rec"],
    has_signature: &|start| start.starts_with(&MAGIC),
    ..super::spec("recordio", Opener::Files(&open))
};

pub(super) const MAGIC: [u8; 4] = 0xced7_230a_u32.to_le_bytes();
const RAW: &str = "record";
const HEADER: usize = 24;
/// A record that seems to state more labels has no header.
const MAX_LABELS: u64 = 1 << 20;
/// This many records at each end of a remote file with an index say what all its records are.
const SAMPLED_RECORDS: usize = 8;

struct RecordIo {
    is_raw: bool,
}

fn open(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    super::source::open(RecordIo { is_raw: options.type_of(RAW).is_some() }, super::unpacked(files, &FORMAT)?, options)
}

/// The length of a piece, and whether another follows.
fn piece(bytes: &[u8], is_first: bool) -> Option<(u64, bool)> {
    let word = number::<4>(bytes.strip_prefix(&MAGIC)?, 0)?;
    (word >> 30 == u64::from(!is_first)).then_some((word & ((1 << 29) - 1), matches!(word >> 29, 1 | 2)))
}

/// `None` unless `part` is exactly one record.
fn joined(mut part: &[u8]) -> Option<Cow<'_, [u8]>> {
    let (mut record, mut is_first) = (Cow::Borrowed(&[][..]), true);
    loop {
        let (len, goes_on) = piece(part, is_first)?;
        let payload = &part.split_off(..8 + len.next_multiple_of(4) as usize)?[8..][..len as usize];
        if is_first {
            record = payload.into()
        } else {
            record.to_mut().extend(MAGIC.iter().chain(payload))
        }
        if !goes_on {
            return part.is_empty().then_some(record);
        }
        is_first = false;
    }
}

/// The bytes of the labels, and where the data starts.
fn labels(record: &[u8]) -> Option<(&[u8], usize)> {
    let count = number::<4>(record, 0).filter(|&count| count <= MAX_LABELS)? as usize;
    let listed = record.get(HEADER..HEADER + 4 * count)?;
    Some((if count == 0 { &record[4..8] } else { listed }, HEADER + listed.len()))
}

fn wholes(labels: &[u8]) -> Option<Vec<u8>> {
    let floats = labels.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
    let all: Option<Vec<_>> =
        floats.map(|label| (label as i64 as f32 == label).then(|| (label as i64).to_le_bytes())).collect();
    all.map(Vec::into_flattened)
}

fn walk(file: &mut Scanner, mut visit: impl FnMut(&[u8])) -> Result<Vec<Span>> {
    let (mut spans, mut start) = (Vec::new(), 0);
    while start < file.size {
        let (mut at, mut goes_on) = (start, true);
        while goes_on {
            let found = piece(file.bytes(at, 8)?, at == start);
            let (len, more) = found.ok_or_else(|| {
                damaged(format!("no record starts at byte {at}, so this is damaged or is not RecordIO"))
            })?;
            (at, goes_on) = (file.check(at + 8, len.next_multiple_of(4))?, more);
        }
        visit(file.bytes(start, at - start)?);
        spans.push([start, at - start]);
        start = at;
    }
    Ok(spans)
}

/// From the lines of a key and an offset in the `.idx` file, if there is one that could be this file's.
fn listed(file: &Scanner) -> Result<Option<Vec<Span>>> {
    let name = file.files.path(file.file).with_extension("idx");
    let Some(index) = file.files.beside(file.file, &name.file_name().unwrap_or_default().to_string_lossy())? else {
        return Ok(None);
    };
    let text = String::from_utf8_lossy(&index.read()?).into_owned();
    let starts: Option<Vec<u64>> =
        text.split_ascii_whitespace().skip(1).step_by(2).map(|start| start.parse().ok()).collect();
    let mut starts = starts.unwrap_or_default();
    starts.sort_unstable();
    if let Some(last) = starts.last().filter(|&&last| last >= file.size) {
        return Err(Error::data(format!(
            "its .idx has a record at byte {last}, but the file ends at {}: it is cut short; restore it, or remove an \
             .idx that is out of date",
            file.size
        )));
    }
    starts.push(file.size);
    let is_valid = starts[0] == 0 && starts.is_sorted_by(|a, b| a < b);
    Ok(is_valid.then(|| starts.windows(2).map(|pair| [pair[0], pair[1] - pair[0]]).collect()))
}

impl Records for RecordIo {
    const NAME: &'static str = "RecordIO";

    fn variant(&self) -> String {
        self.is_raw.to_string()
    }

    fn index(&self, file: &mut Scanner) -> Result<FileRecords> {
        let (mut label, mut have_headers) = (SeenColumn::default(), !self.is_raw);
        let mut visit = |part: &[u8]| {
            let seen = joined(part).as_deref().and_then(labels).map(|(labels, _)| SeenColumn {
                sides: vec![Some(labels.len() / 4)],
                may_be_scalar: true,
                is_whole: wholes(labels).is_some(),
                ..SeenColumn::new("label", ItemType::Float(32))
            });
            have_headers &= seen.is_some_and(|seen| label.add(&seen).is_ok());
        };
        // On a disk, the records themselves are as quick to ask, and cannot be out of date.
        let mut spans = listed(file)?.filter(|_| file.files.is_remote());
        let sampled =
            spans.iter().flat_map(|all| all.iter().take(SAMPLED_RECORDS).chain(all.iter().rev().take(SAMPLED_RECORDS)));
        let sampled = sampled.map(|&[start, len]| file.only(start, len.min(1 << 26))).collect::<Result<Vec<_>>>()?;
        spans.take_if(|_| !sampled.iter().all(|part| joined(part).is_some()));
        sampled.iter().filter(|_| spans.is_some()).for_each(|part| visit(part));
        let spans = spans.map_or_else(|| walk(file, &mut visit), Ok)?;
        let rows = spans.len() as u64;
        let column = |name, item, bytes| SeenColumn { rows, bytes, ..SeenColumn::new(name, item) };
        let columns = match have_headers {
            _ if spans.is_empty() => Vec::new(),
            true => vec![
                column("id", ItemType::Unsigned(64), 8 * rows),
                SeenColumn { rows, bytes: 8 * rows, ..label },
                column("image", ItemType::Bytes, file.size),
            ],
            false => vec![SeenColumn { is_raw: true, ..column(RAW, ItemType::Bytes, file.size) }],
        };
        Ok(FileRecords::of(spans, columns))
    }

    fn cell<'a>(&self, column: &SeenColumn, wanted: &DataType, part: &'a [u8]) -> Result<Cell<'a>> {
        let record =
            joined(part).ok_or_else(|| damaged("this is not one whole record, so the file or its .idx is damaged"))?;
        if column.is_raw {
            return Ok(Cell::Bytes(record));
        }
        let differs = |what: &str, remedy: &str| {
            Error::data(format!("unlike the first records, this has {what}; pass types={{{remedy}}}"))
        };
        let (labels, start) = labels(&record).ok_or_else(|| differs("no header", "\"record\": \"binary\""))?;
        let item = crate::ops::tensor::item_of(wanted).map_or(wanted, |item| item.data_type());
        Ok(Cell::Bytes(match (&*column.name, &record) {
            ("id", _) => record[8..16].to_vec().into(),
            ("label", _) if item.is_integer() => {
                wholes(labels).ok_or_else(|| differs("a label with a fraction", "\"label\": \"float32\""))?.into()
            }
            ("label", _) => labels.to_vec().into(),
            (_, Cow::Borrowed(all)) => all[start..].into(),
            (_, Cow::Owned(all)) => all[start..].to_vec().into(),
        }))
    }
}
