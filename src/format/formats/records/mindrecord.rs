//! MindSpore's MindRecord. Its SQLite index is not needed.
//!
//! After a JSON header come pages of two kinds, each a run of lengths and values: a MessagePack map of each row's
//! scalars, and a blob of its bytes and arrays.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use rmpv::ValueRef;
use serde::Deserialize;

use super::has_at;
use super::index::{ABSENT, Span};
use super::seen::{ItemType, MAX_COLUMNS};
use super::{Cell, FileRecords, Records, Scanner, SeenColumn, damaged, number};
use crate::base::endian::big_endian;
use crate::base::error::{Error, Result};
use crate::base::notice;
use crate::format::files::Files;
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::{OpenOptions, Source};

pub(crate) static FORMAT: FormatSpec = FormatSpec {
    extensions: &["mindrecord"],
    has_signature: &|start| has_at(start, 8, b"{\"header_size\""),
    numbers_follow_extension: true,
    ..super::spec("mindrecord", Opener::Files(&open))
};

/// A file that states a longer header is damaged.
const MAX_HEADER_BYTES: u64 = 1 << 27;
const SCALARS: usize = 0;
const BLOB: usize = 1;

struct MindRecord;

fn open(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    super::source::open(MindRecord, Arc::new(files), options)
}

#[derive(Deserialize)]
struct MindHeader {
    header_size: u64,
    page_size: u64,
    page: Option<Vec<Page>>,
    schema: [Schema; 1],
    shard_addresses: Vec<String>,
    version: String,
}

#[derive(Deserialize)]
struct Page {
    page_id: u64,
    page_size: u64,
    page_type: String,
    page_type_id: u64,
    end_row_id: u64,
}

#[derive(Deserialize)]
struct Schema {
    blob_fields: Option<Vec<String>>,
    schema: BTreeMap<String, MindField>,
}

#[derive(Deserialize)]
struct MindField {
    r#type: String,
    shape: Option<Vec<i64>>,
}

impl MindHeader {
    fn spans(&self, kind: &str, file: &mut Scanner) -> Result<Vec<Span>> {
        let (mut pages, mut spans): (Vec<_>, _) =
            (self.page.iter().flatten().filter(|page| page.page_type == kind).collect(), Vec::new());
        pages.sort_by_key(|page| page.page_type_id);
        if pages.iter().try_fold(0_u64, |all, page| all.checked_add(page.page_size)).is_none_or(|all| all > file.size) {
            return Err(damaged(format!(
                "the header states more pages than fit before byte {}: the file is cut short or damaged",
                file.size
            )));
        }
        for page in pages {
            let mut at = page.page_id.saturating_mul(self.page_size).saturating_add(self.header_size);
            let end = file.check(at, page.page_size)?;
            while at < end {
                let len = number::<8>(file.bytes(at, 8)?, 0).filter(|&len| len.saturating_add(8) <= end - at);
                spans.push([
                    at + 8,
                    len.ok_or_else(|| damaged(format!("the row at byte {at} has an impossible length")))?,
                ]);
                at += 8 + spans[spans.len() - 1][1];
            }
        }
        Ok(spans)
    }

    fn column(&self, name: &str, stated: &MindField, rows: u64, file_bytes: u64) -> Result<SeenColumn> {
        let blobs = self.schema[0].blob_fields.as_deref().unwrap_or_default();
        let item = ItemType::named(&stated.r#type)
            .or(["string", "bytes"].contains(&&*stated.r#type).then_some(ItemType::Bytes));
        let item =
            item.ok_or_else(|| Error::data(format!("the type {:?} is not known", stated.r#type)).in_column(name))?;
        let sides = stated
            .shape
            .iter()
            .flatten()
            .filter(|_| item != ItemType::Bytes)
            .map(|&side| side.try_into().ok())
            .collect();
        let seen = SeenColumn {
            sides,
            is_text: stated.r#type == "string",
            rows,
            bytes: 8 * rows,
            ..SeenColumn::new(name, item)
        };
        let Some(nth) = blobs.iter().position(|blob| blob == name) else {
            return Ok(SeenColumn { part: SCALARS, ..seen });
        };
        let is_packed = matches!(item, ItemType::Signed(_)) && self.version.as_str() >= "3";
        let code = [nth, blobs.len(), is_packed.into()].map(|word| word as u64).into();
        Ok(SeenColumn { part: BLOB, code, bytes: file_bytes / blobs.len() as u64, ..seen })
    }
}

/// A count, two bits for each number that say whether it has 1, 2, 4 or 8 bytes, and the numbers.
fn unpack(mut rest: &[u8], width: usize) -> Option<Vec<u8>> {
    let count = big_endian(rest.split_off(..4)?) as usize;
    let (sizes, mut out) = (rest.split_off(..count.div_ceil(4))?, Vec::new());
    for nth in 0..count {
        let packed = rest.split_off(..1 << (sizes[nth / 4] >> (6 - nth % 4 * 2) & 3))?;
        let sign = if packed[packed.len() - 1] < 0x80 { 0 } else { 0xff };
        out.extend(packed.iter().copied().chain(std::iter::repeat(sign)).take(width));
    }
    rest.is_empty().then_some(out)
}

fn from_blob<'a>(column: &SeenColumn, mut rest: &'a [u8]) -> Option<Cell<'a>> {
    let ([nth, count, is_packed], mut found) = (*column.code.first_chunk()?, rest);
    // The sizes must add up, as nothing else shows that one is wrong.
    for field in (0..count).filter(|_| count > 1) {
        let len = big_endian(rest.split_off(..8)?) as usize;
        let value = rest.split_off(..len).filter(|_| field + 1 < count || rest.is_empty())?;
        found = if field == nth { value } else { found };
    }
    let values: std::borrow::Cow<[u8]> =
        if is_packed == 1 { unpack(found, column.item.width())?.into() } else { found.into() };
    let known = column.sides.iter().flatten().try_fold(column.item.width(), |size, &side| size.checked_mul(side))?;
    let shape = column.sides.iter().map(|side| side.unwrap_or(values.len() / known.max(1))).collect();
    Some(Cell::Shaped(values, shape))
}

fn from_scalars<'a>(column: &SeenColumn, mut part: &'a [u8]) -> Option<Cell<'a>> {
    let ValueRef::Map(all) = rmpv::decode::read_value_ref_with_max_depth(&mut part, 16).ok()? else { return None };
    let is_named = |name: &ValueRef| matches!(name, ValueRef::String(name) if name.as_str() == Some(&column.name));
    let Some((_, value)) = all.into_iter().find(|(name, _)| is_named(name)) else { return Some(Cell::Null) };
    Some(match (column.item, value) {
        (_, ValueRef::Nil) => Cell::Null,
        (ItemType::Bytes, ValueRef::String(text)) => Cell::Bytes(text.into_bytes().into()),
        (ItemType::Signed(32), ValueRef::Integer(number)) => {
            Cell::of(i32::try_from(number.as_i64()?).ok()?.to_le_bytes())
        }
        (ItemType::Signed(64), ValueRef::Integer(number)) => Cell::of(number.as_i64()?.to_le_bytes()),
        (ItemType::Float(32), number) => Cell::of((number.to_owned().as_f64()? as f32).to_le_bytes()),
        (ItemType::Float(64), number) => Cell::of(number.to_owned().as_f64()?.to_le_bytes()),
        _ => return None,
    })
}

impl Records for MindRecord {
    const NAME: &'static str = "MindRecord";
    const FRAMING: u64 = 8;

    fn index(&self, file: &mut Scanner) -> Result<FileRecords> {
        let wrong = || damaged("this is not MindRecord, or it is encrypted, or its header at byte 0 is damaged");
        let len = number::<8>(file.bytes(0, 8)?, 0).filter(|&len| len <= MAX_HEADER_BYTES).ok_or_else(wrong)?;
        let header: MindHeader = serde_json::from_slice(file.bytes(8, len)?).map_err(|_| wrong())?;
        let (schema, parts) = (&header.schema[0].schema, header.shard_addresses.len());
        if file.files.len() < parts {
            notice::warn_once(format!(
                "{} is one of a set of {parts} files; to read all, open their folder or a glob",
                file.files.path(0).display()
            ));
        }
        let rows = header.page.iter().flatten().map(|page| page.end_row_id).max().unwrap_or(0);
        let columns = schema
            .iter()
            .map(|(name, stated)| header.column(name, stated, rows, file.size))
            .collect::<Result<Vec<_>>>()?;
        let mut found = [None, None];
        for (part, kind) in [(SCALARS, "RAW_DATA"), (BLOB, "BLOB_DATA")] {
            found[part] =
                columns.iter().any(|column| column.part == part).then(|| header.spans(kind, file)).transpose()?;
        }
        if !(1..=MAX_COLUMNS).contains(&columns.len()) || found.iter().flatten().any(|spans| spans.len() as u64 != rows)
        {
            return Err(damaged(format!("the header at byte 0 states {rows} rows, which the pages do not have")));
        }
        let of_row = |row: usize| found.each_ref().map(|spans| spans.as_ref().map_or(ABSENT, |spans| spans[row]));
        Ok(FileRecords { parts: 2, ..FileRecords::of((0..rows as usize).flat_map(of_row).collect(), columns) })
    }

    fn cell<'a>(&self, column: &SeenColumn, _: &DataType, part: &'a [u8]) -> Result<Cell<'a>> {
        if column.part == BLOB { from_blob(column, part) } else { from_scalars(column, part) }
            .ok_or_else(|| damaged("this row is damaged"))
    }
}
