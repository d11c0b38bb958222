//! WebDataset: a tar file whose members with one key are a sample. Their names are only ever keys and columns.
//!
//! A key ends at the first dot of the last part of the name. What follows it names the column.

mod write;

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use arrow::datatypes::DataType;
use tar::{EntryType, Header, PaxExtensions};

use super::has_at;
use super::index::{ABSENT, Span};
use super::seen::ItemType;
use super::{Cell, FileRecords, Records, Scanner, SeenColumn, damaged};
use crate::base::error::{Error, Result};
use crate::format::files::Files;
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::{OpenOptions, Source};

pub(crate) static FORMAT: FormatSpec = FormatSpec {
    extensions: &["tar", "tgz"],
    has_signature: &|start| has_at(start, 257, b"ustar\0") || has_at(start, 257, b"ustar  \0"),
    writer: Some(write::WRITER),
    ..super::spec("webdataset", Opener::Files(&open))
};

pub(crate) const KEY: &str = "__key__";
pub(crate) const TEXTS: [&str; 5] = ["txt", "text", "transcript", "json", "jsn"];
pub(crate) const CLASSES: [&str; 5] = ["cls", "cls2", "index", "inx", "id"];
const BLOCK: u64 = 512;
/// A header that states a longer name is damaged.
const MAX_NAME_BYTES: u64 = 1 << 20;
/// Labels are this short, so a filter on them reads only the index.
const MAX_INLINE_BYTES: u64 = 24;
/// More endings than this mean that the keys have dots in them. Each costs every row a span in the index.
const MAX_ENDINGS: usize = 256;
/// Keeps a small `.gz` member from filling the memory.
const MAX_INFLATED_BYTES: u64 = 1 << 30;

struct WebDataset;

fn open(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    super::source::open(WebDataset, super::unpacked(files, &FORMAT)?, options)
}

/// `None` for what is no part of a sample, such as the `._` files that macOS adds.
fn key_and_column(name: &[u8]) -> Option<(&[u8], String)> {
    let last = name.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    let dot = last + name[last..].iter().position(|&byte| byte == b'.').filter(|&dot| dot > 0)?;
    let top = name.split(|&byte| byte == b'/').next().filter(|_| last > 0).unwrap_or_default();
    let is_note = top.starts_with(b"__") && (top.ends_with(b"__") || top == b"__MACOSX");
    (!is_note).then(|| (&name[..dot], String::from_utf8_lossy(&name[dot + 1..]).to_lowercase()))
}

fn whole(bytes: &[u8]) -> Option<i64> {
    str::from_utf8(bytes).ok()?.trim().parse().ok()
}

#[derive(Default)]
struct Samples {
    shard: FileRecords,
    rows: HashMap<Vec<u8>, usize>,
    /// For each column, the span in each row.
    spans: Vec<Vec<Span>>,
}

impl Samples {
    fn put(&mut self, row: usize, seen: SeenColumn, span: Span) -> Result<bool> {
        let (columns, part) = (&mut self.shard.columns, self.spans.len());
        let column = columns.iter().position(|known| known.name == seen.name).unwrap_or(part);
        match columns.get_mut(column) {
            Some(known) => known.add(&seen)?,
            None if part == MAX_ENDINGS => {
                let why = "a key ends at the first dot of a name, so take the other dots out";
                return Err(Error::data(format!(
                    "the members have over {MAX_ENDINGS} endings, such as {:?}; {why}",
                    seen.name
                )));
            }
            None => {
                columns.push(SeenColumn { part, ..seen });
                self.spans.push(Vec::new());
            }
        }
        let spans = &mut self.spans[column];
        spans.resize(spans.len().max(row + 1), ABSENT);
        Ok(std::mem::replace(&mut spans[row], span) == ABSENT)
    }

    fn add(&mut self, name: &[u8], [start, len]: Span, file: &mut Scanner) -> Result<()> {
        let Some((key, column)) = key_and_column(name) else { return Ok(()) };
        let (count, row) = (self.rows.len(), self.rows.get(key).copied());
        if row.is_none() {
            let span = self.shard.keep(String::from_utf8_lossy(key).as_bytes());
            self.rows.insert(key.to_vec(), count);
            self.put(
                count,
                SeenColumn { is_text: true, bytes: span[1], ..SeenColumn::new(KEY, ItemType::Bytes) },
                span,
            )?;
        }
        let ending = column.trim_end_matches(".gz").rsplit('.').next().unwrap_or_default();
        let small = (len <= MAX_INLINE_BYTES).then(|| file.bytes(start, len)).transpose()?;
        let (is_class, is_text) = (CLASSES.contains(&ending), TEXTS.contains(&ending));
        let is_whole = is_class && small.and_then(whole).is_some();
        let (seen, span) = (
            SeenColumn {
                is_text: is_text || is_class,
                is_whole,
                bytes: len,
                ..SeenColumn::new(&column, ItemType::Bytes)
            },
            small.map_or([start, len], |small| self.shard.keep(small)),
        );
        match self.put(row.unwrap_or(count), seen, span)? {
            true => Ok(()),
            false => Err(Error::data(format!(
                "{:?} is there again at byte {start}; give each sample its own key",
                String::from_utf8_lossy(name)
            ))),
        }
    }

    fn finish(self) -> FileRecords {
        let of_row = |row: usize| self.spans.iter().map(move |column| column.get(row).copied().unwrap_or(ABSENT));
        FileRecords { spans: (0..self.rows.len()).flat_map(of_row).collect(), parts: self.spans.len(), ..self.shard }
    }
}

/// What the entries before a member say in place of its header.
#[derive(Default)]
struct Overrides {
    name: Option<Vec<u8>>,
    target: Option<Vec<u8>>,
    size: Option<u64>,
}

impl Overrides {
    fn read(&mut self, kind: EntryType, body: &[u8]) -> Option<()> {
        let text = || body.split(|&byte| byte == 0).next().map(<[u8]>::to_vec);
        match kind {
            EntryType::GNULongName => self.name = text(),
            EntryType::GNULongLink => self.target = text(),
            // Attributes may be binary, which the parser does not take.
            _ => {
                for note in PaxExtensions::new(body).flatten() {
                    match note.key_bytes() {
                        b"path" => self.name = Some(note.value_bytes().to_vec()),
                        b"linkpath" => self.target = Some(note.value_bytes().to_vec()),
                        b"size" => self.size = Some(whole(note.value_bytes())?.try_into().ok()?),
                        key if key.starts_with(b"GNU.sparse") => return None,
                        _ => {}
                    }
                }
            }
        }
        Some(())
    }
}

fn header(block: &[u8]) -> Option<Header> {
    let (header, sum) = (Header::from_byte_slice(block), block[..148].iter().chain(&[b' '; 8]).chain(&block[156..]));
    (header.cksum().ok()? == sum.map(|&byte| u32::from(byte)).sum::<u32>()).then(|| header.clone())
}

impl Records for WebDataset {
    const NAME: &'static str = "WebDataset";

    fn index(&self, file: &mut Scanner) -> Result<FileRecords> {
        let (mut at, mut samples, mut next, mut has_ended) = (0, Samples::default(), Overrides::default(), false);
        let mut members = HashMap::<Vec<u8>, Span>::new();
        while at < file.size {
            let block = file.bytes(at, BLOCK)?;
            // Archives may have been joined, so this need not be the last end.
            has_ended = block.iter().all(|&byte| byte == 0);
            if has_ended {
                at += BLOCK;
                continue;
            }
            let wrong = || damaged(format!("the tar header at byte {at} is damaged, or this is not a tar file"));
            let header = header(block).ok_or_else(wrong)?;
            let (kind, start, mut len) = (header.entry_type(), at + BLOCK, header.entry_size().map_err(|_| wrong())?);
            let unfit = |what: &str| {
                Error::data(format!(
                    "the member at byte {at} is {what}; make the archive with tar -ch, without --sparse"
                ))
            };
            if matches!(kind, EntryType::GNULongName | EntryType::GNULongLink | EntryType::XHeader) {
                let body = file.bytes(start, Some(len).filter(|&len| len <= MAX_NAME_BYTES).ok_or_else(wrong)?)?;
                next.read(kind, body).ok_or_else(|| unfit("sparse, or has an impossible size"))?;
            } else {
                let Overrides { name, target, size } = std::mem::take(&mut next);
                let name = name.unwrap_or_else(|| header.path_bytes().into_owned());
                len = size.unwrap_or(len);
                file.check(start, len)?;
                let span = match kind {
                    EntryType::Regular | EntryType::Continuous => Some([start, len]),
                    _ if key_and_column(&name).is_none() => None,
                    EntryType::Link => {
                        let target = target.or(header.link_name_bytes().map(Into::into)).unwrap_or_default();
                        Some(*members.get(&target).ok_or_else(|| unfit("a link to what is not in the archive"))?)
                    }
                    EntryType::Symlink | EntryType::GNUSparse => return Err(unfit("a symbolic link, or sparse")),
                    _ => None,
                };
                if let Some(span) = span {
                    samples.add(&name, span, file)?;
                    members.insert(name, span);
                }
            }
            at = start + len.next_multiple_of(BLOCK);
        }
        if !has_ended {
            return Err(damaged(format!("the archive stops at byte {} without its end: it is cut short", file.size)));
        }
        Ok(samples.finish())
    }

    fn cell<'a>(&self, column: &SeenColumn, wanted: &DataType, part: &'a [u8]) -> Result<Cell<'a>> {
        if *wanted == DataType::Int64 {
            return whole(part)
                .map(|number| Cell::of(number.to_le_bytes()))
                .ok_or_else(|| damaged("this is no whole number"));
        }
        if !column.name.ends_with(".gz") {
            return Ok(part.into());
        }
        let mut inflated = Vec::new();
        match flate2::bufread::MultiGzDecoder::new(part).take(MAX_INFLATED_BYTES).read_to_end(&mut inflated) {
            Ok(len) if (len as u64) < MAX_INFLATED_BYTES => Ok(Cell::Bytes(inflated.into())),
            _ => Err(damaged("this member is not gzip, is damaged, or would be over 1 GiB")),
        }
    }
}
