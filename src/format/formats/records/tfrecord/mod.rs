//! TFRecord, of `Example` or `SequenceExample` messages. Other records are a column of bytes.
//!
//! A record is its length, a checksum of that, its bytes, and a checksum of those.

mod write;

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;

use super::index::Span;
use super::protobuf::{fields, put_nested};
use super::seen::{ItemType, SeenColumns, is_text};
use super::{Cell, FileRecords, Records, Scanner, SeenColumn, damaged, number};
use crate::base::error::{Error, Result};
use crate::format::files::Files;
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::{OpenOptions, Source};

pub(crate) static FORMAT: FormatSpec = FormatSpec {
    extensions: &["tfrecord", "tfrecords", "tfrec", "tfr"],
    has_signature: &|start| length(start).is_some(),
    numbers_follow_extension: true,
    writer: Some(write::WRITER),
    ..super::spec("tfrecord", Opener::Files(&open))
};

const RAW: &str = "record";
const HEADER: u64 = 12;
const CHECKSUM: usize = 4;
/// Labels and ids are this short.
const MAX_SMALL_FEATURE_BYTES: usize = 64;
/// Small features are kept in the index if the file is at least this many times their size.
const MIN_SAVING: u64 = 64;

struct TfRecord {
    is_raw: bool,
}

fn open(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    super::source::open(TfRecord { is_raw: options.type_of(RAW).is_some() }, super::unpacked(files, &FORMAT)?, options)
}

/// CRC-32C, turned and shifted so that data which holds checksums does not fool it.
pub(crate) fn checksum(bytes: &[u8]) -> [u8; CHECKSUM] {
    crc_fast::crc32_iscsi(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// The length in a record's header, if its checksum is right.
pub(super) fn length(header: &[u8]) -> Option<u64> {
    number::<8>(header, 0).filter(|_| header.get(8..12) == Some(&checksum(&header[..8])))
}

fn checked(part: &[u8]) -> Option<&[u8]> {
    part.split_last_chunk().filter(|(record, stated)| checksum(record) == **stated).map(|(record, _)| record)
}

/// Shows `visit` each name with its feature, and whether that is a list of features.
fn features<'a>(record: &'a [u8], mut visit: impl FnMut(&'a [u8], &'a [u8], bool) -> Option<()>) -> Option<()> {
    fields(record, |map, entries| {
        fields(entries.bytes().filter(|_| map == 1 || map == 2)?, |tag, entry| {
            let mut pair = [&[][..]; 2];
            fields(entry.bytes().filter(|_| tag == 1)?, |tag, value| {
                *pair.get_mut((tag as usize).checked_sub(1)?)? = value.bytes()?;
                Some(())
            })?;
            visit(pair[0], pair[1], map == 2)
        })
    })
}

fn values(feature: &[u8]) -> Option<(ItemType, Cell<'_>)> {
    let (mut item, mut texts, mut numbers) = (ItemType::Unknown, Vec::new(), Cow::Borrowed(&[][..]));
    fields(feature, |kind, list| {
        item = *[ItemType::Bytes, ItemType::Float(32), ItemType::Signed(64)].get((kind as usize).checked_sub(1)?)?;
        fields(list.bytes()?, |tag, value| {
            match (tag, item) {
                (1, ItemType::Bytes) => texts.push(value.bytes()?.into()),
                (1, ItemType::Float(_)) if numbers.is_empty() => numbers = value.floats(4)?.into(),
                (1, ItemType::Float(_)) => numbers.to_mut().extend_from_slice(value.floats(4)?),
                (1, _) => value.integers(8, numbers.to_mut())?,
                _ => return None,
            }
            Some(())
        })
    })?;
    Some(match item {
        ItemType::Unknown => (item, Cell::Null),
        ItemType::Bytes => (item, Cell::List(texts)),
        _ => (item, Cell::Bytes(numbers)),
    })
}

/// The features of a sequence, or the only one.
fn steps(feature: &[u8], is_sequence: bool) -> Option<Vec<(ItemType, Cell<'_>)>> {
    if !is_sequence {
        return Some(vec![values(feature)?]);
    }
    let mut all = Vec::new();
    fields(feature, |_, step| values(step.bytes()?).map(|step_values| all.push(step_values))).map(|()| all)
}

/// `None` if the record is no example.
fn observe(record: &[u8]) -> Option<Result<Vec<SeenColumn>>> {
    let (mut all, mut conflict) = (Vec::new(), None);
    features(record, |name, feature, is_sequence| {
        let blank = SeenColumn {
            may_be_scalar: true,
            is_sequence,
            rows: 0,
            ..SeenColumn::new(str::from_utf8(name).ok()?, ItemType::Unknown)
        };
        let mut seen = blank.clone();
        for (item, cell) in steps(feature, is_sequence)? {
            let (count, is_text) = match &cell {
                Cell::List(texts) => {
                    (texts.len(), texts.iter().all(|cell| matches!(cell, Cell::Bytes(text) if is_text(text))))
                }
                Cell::Bytes(numbers) => (numbers.len() / item.width(), false),
                _ => continue,
            };
            conflict = conflict
                .take()
                .or(seen.add(&SeenColumn { item, sides: vec![Some(count)], is_text, ..blank.clone() }).err());
        }
        all.push(SeenColumn { rows: (seen.item != ItemType::Unknown).into(), bytes: feature.len() as u64, ..seen });
        Some(())
    })?;
    Some(conflict.map_or(Ok(all), Err))
}

/// For each record, another with only its small features. A label is then read without its image, which would have
/// to be fetched and summed too.
#[derive(Default)]
struct Digests {
    shard: FileRecords,
    large: HashSet<Vec<u8>>,
}

impl Digests {
    /// A `record` that is damaged stands for itself, so that all its columns fail.
    fn add(&mut self, record: Option<&[u8]>, span: Span) {
        let mut digest = Vec::new();
        let mut visit = |name: &[u8], feature: &[u8], is_sequence: bool| {
            if feature.len() <= MAX_SMALL_FEATURE_BYTES {
                put_nested(1 + u64::from(is_sequence), &mut digest, |out| {
                    put_nested(1, out, |out| {
                        put_nested(1, out, |out| out.extend_from_slice(name));
                        put_nested(2, out, |out| out.extend_from_slice(feature));
                    });
                });
            } else if !self.large.contains(name) {
                self.large.insert(name.to_vec());
            }
            Some(())
        };
        let is_valid = record.and_then(|record| features(record, &mut visit)).is_some();
        digest.extend(checksum(&digest));
        let small = if is_valid { self.shard.keep(&digest) } else { span };
        self.shard.spans.extend([span, small]);
    }

    fn finish(self, mut columns: Vec<SeenColumn>) -> FileRecords {
        columns.iter_mut().for_each(|column| column.part = usize::from(!self.large.contains(column.name.as_bytes())));
        FileRecords { parts: 2, columns, ..self.shard }
    }
}

impl Records for TfRecord {
    const NAME: &'static str = "TFRecord";
    const FRAMING: u64 = HEADER;

    fn variant(&self) -> String {
        self.is_raw.to_string()
    }

    fn index(&self, file: &mut Scanner) -> Result<FileRecords> {
        let (mut at, mut spans, mut evidence) = (0, Vec::new(), SeenColumns::default());
        let (mut first_other, mut has_examples, mut is_valid) = (None, false, false);
        let (mut digests, room) = ((!self.is_raw).then(Digests::default), file.size / MIN_SAVING);
        while at < file.size {
            let wrong = || {
                damaged(format!("the length of the record at byte {at} has a wrong checksum, or this is not TFRecord"))
            };
            let len = length(file.bytes(at, HEADER)?).ok_or_else(wrong)?.saturating_add(CHECKSUM as u64);
            // A damaged record fails when it is read, so that it can be replaced or skipped.
            let record = checked(file.bytes(at + HEADER, len)?);
            is_valid |= record.is_some();
            match record.map(|record| (!self.is_raw).then(|| observe(record)).flatten()) {
                Some(Some(all)) => {
                    has_examples |= len > CHECKSUM as u64;
                    all.and_then(|all| all.into_iter().try_for_each(|seen| evidence.add(seen)))
                        .map_err(|error| error.noting(&format!("at byte {at}")))?;
                }
                Some(None) => _ = first_other.get_or_insert(at),
                None => {}
            }
            digests.iter_mut().for_each(|digest| digest.add(record, [at + HEADER, len]));
            digests.take_if(|digest| digest.shard.inline.len() as u64 > room);
            spans.push([at + HEADER, len]);
            at += HEADER + len;
        }
        let raw = SeenColumn {
            is_raw: true,
            rows: spans.len() as u64,
            bytes: file.size,
            ..SeenColumn::new(RAW, ItemType::Bytes)
        };
        match first_other {
            _ if !is_valid && !spans.is_empty() => Err(damaged("every record has a wrong checksum, from byte 0 on")),
            Some(at) if has_examples => Err(Error::data(format!(
                "the record at byte {at} is no Example, but others are; to read all as bytes, pass types={{\"{RAW}\": \"binary\"}}"
            ))),
            Some(_) => Ok(FileRecords::of(spans, vec![raw])),
            None => Ok(match digests {
                Some(digests) => digests.finish(evidence.finish()),
                None => FileRecords::of(spans, evidence.finish()),
            }),
        }
    }

    fn cell<'a>(&self, column: &SeenColumn, _: &DataType, part: &'a [u8]) -> Result<Cell<'a>> {
        let record = checked(part).ok_or_else(|| damaged("this record has a wrong checksum"))?;
        if column.is_raw {
            return Ok(record.into());
        }
        // Of two with one name, the last counts.
        let mut found = None;
        let cell = features(record, |name, feature, is_sequence| {
            found = (name == column.name.as_bytes()).then_some((feature, is_sequence)).or(found);
            Some(())
        });
        let cell = cell.and_then(|()| match found {
            None => Some(Cell::Null),
            Some((feature, false)) => values(feature).map(|(_, cell)| cell),
            Some((list, true)) => Some(Cell::List(steps(list, true)?.into_iter().map(|(_, cell)| cell).collect())),
        });
        cell.ok_or_else(|| damaged("this record is no Example"))
    }
}
