//! LMDB, in the order of its keys. The B+ tree is walked once, without the library, its lock or its mapping.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::index::Span;
use super::seen::{ItemType, SeenColumns, is_text};
use super::{Cell, FileRecords, Records, Scanner, SeenColumn, damaged, datum, number};
use crate::base::error::{Error, Result};
use crate::format::files::Files;
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::{OpenOptions, Source};

pub(crate) static FORMAT: FormatSpec = FormatSpec {
    extensions: &["mdb", "lmdb"],
    has_signature: &|start| LmdbVersion::of(start).is_some(),
    options: &["types", "field"],
    ..super::spec("lmdb", Opener::Files(&open))
};

const MAGIC: [u8; 4] = 0xbeef_c0de_u32.to_le_bytes();
const VALUE: &str = "value";
const NODE_HEADER: usize = 8;
/// After the headers of the first two pages: the size of a page, the main database, and their transaction.
const PAGE_SIZE: usize = 24;
const MAIN: usize = 72;
const TRANSACTION: usize = 128;
const DATABASE_BYTES: u64 = 48;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
const IS_LARGE: u64 = 1;
const IS_DATABASE: u64 = 2;
const HAS_DUPLICATES: u64 = 4;

struct Lmdb {
    is_raw: bool,
    database: Option<String>,
}

fn open(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let format = Lmdb { is_raw: options.type_of(VALUE).is_some(), database: options.field.clone() };
    super::source::open(format, Arc::new(files), options)
}

/// What differs between the files of LMDB 0.9 and 1.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct LmdbVersion {
    /// The size of a page's header.
    header: usize,
    /// From where in a page its offsets count.
    base: usize,
    /// A key is padded to a multiple of this.
    key_step: usize,
}

impl LmdbVersion {
    /// From one of the first two pages.
    pub(super) fn of(page: &[u8]) -> Option<Self> {
        let known = [(1, Self { header: 16, base: 0, key_step: 1 }), (3, Self { header: 24, base: 24, key_step: 2 })];
        let fits = |(version, layout): &(u64, Self)| {
            number::<4>(page, layout.header + 4) == Some(*version) && page[layout.header..].starts_with(&MAGIC)
        };
        known.into_iter().find(fits).map(|(_, layout)| layout)
    }
}

struct KeyValue {
    key: Span,
    value: Span,
    is_database: bool,
}

/// The file's version, the size of a page, and the main database as the last transaction left it.
fn newest(file: &mut Scanner) -> Result<(LmdbVersion, u64, Vec<u8>)> {
    let wrong = || damaged("this is not an LMDB file of a 64-bit machine, or its header at byte 0 is damaged");
    let layout = LmdbVersion::of(file.bytes(0, 32)?).ok_or_else(wrong)?;
    let mut read = |at| {
        let page = file.bytes(at, (layout.header + TRANSACTION + 8) as u64)?;
        (LmdbVersion::of(page) == Some(layout)).then(|| page[layout.header..].to_vec()).ok_or_else(wrong)
    };
    let first = read(0)?;
    let size = number::<4>(&first, PAGE_SIZE)
        .filter(|size| size.is_power_of_two() && (512..=65_536).contains(size))
        .ok_or_else(wrong)?;
    let last = std::cmp::max_by_key(read(size)?, first, |page| number::<8>(page, TRANSACTION));
    Ok((layout, size, last[MAIN..][..DATABASE_BYTES as usize].to_vec()))
}

/// Adds a branch's children to `waiting`, or a leaf's entries to `entries`.
fn read_page(
    layout: LmdbVersion,
    page: &[u8],
    start: u64,
    waiting: &mut Vec<u64>,
    entries: &mut Vec<KeyValue>,
) -> Option<()> {
    let LmdbVersion { header, base, key_step } = layout;
    let (kind, count) = (
        number::<2>(page, header - 6)? & 0x6f,
        number::<2>(page, header - 4)?.checked_sub((header - base) as u64)? / 2,
    );
    let first_child = waiting.len();
    for nth in 0..count as usize {
        let node = base + number::<2>(page, header + 2 * nth)? as usize;
        let (len, flags, key_len) =
            (number::<4>(page, node)?, number::<2>(page, node + 4)?, number::<2>(page, node + 6)?);
        let (key, after_key) = (
            [start + (node + NODE_HEADER) as u64, key_len],
            node + NODE_HEADER + (key_len as usize).next_multiple_of(key_step),
        );
        let value = match (kind, flags & IS_LARGE) {
            (BRANCH, _) => {
                waiting.push(number::<6>(page, node)?);
                continue;
            }
            (LEAF, 0) => page.get(after_key..after_key + len as usize).map(|_| start + after_key as u64)?,
            (LEAF, _) => number::<8>(page, after_key)?.checked_mul(page.len() as u64)?.checked_add(header as u64)?,
            _ => return None,
        };
        entries.push(KeyValue { key, value: [value, len], is_database: flags & IS_DATABASE != 0 });
    }
    waiting[first_child..].reverse();
    Some(())
}

fn entries(file: &mut Scanner, layout: LmdbVersion, page_size: u64, database: &[u8]) -> Result<Vec<KeyValue>> {
    if number::<2>(database, 4).unwrap_or(0) & HAS_DUPLICATES != 0 {
        return Err(Error::data(
            "this database has several values for a key, which cannot be read; give each its own key",
        ));
    }
    let (stated, root) =
        (number::<8>(database, 32).unwrap_or(0), number::<8>(database, 40).filter(|&root| root != u64::MAX));
    let (mut waiting, mut entries, mut visited) = (Vec::from_iter(root), Vec::new(), std::collections::HashSet::new());
    while let Some(page) = waiting.pop() {
        let start = page.saturating_mul(page_size);
        let bytes = Some(file.bytes(start, page_size)?)
            .filter(|bytes| number::<8>(bytes, 0) == Some(page) && visited.insert(page));
        let read = bytes.and_then(|bytes| read_page(layout, bytes, start, &mut waiting, &mut entries));
        read.ok_or_else(|| damaged(format!("the page at byte {start} is damaged, or was being written")))?;
    }
    match entries.len() as u64 {
        found if found == stated => Ok(entries),
        found => Err(damaged(format!("the header at byte 0 states {stated} entries, but there are {found}"))),
    }
}

impl Lmdb {
    /// The entries of the database that is meant.
    fn chosen(&self, file: &mut Scanner) -> Result<Vec<KeyValue>> {
        let (layout, page_size, main) = newest(file)?;
        let (all, mut names) = (entries(file, layout, page_size, &main)?, Vec::new());
        for entry in all.iter().filter(|entry| entry.is_database) {
            // LMDB 1 stores a name with its terminator.
            let name = String::from_utf8_lossy(file.bytes(entry.key[0], entry.key[1])?);
            names.push((name.trim_end_matches('\0').to_owned(), entry.value[0]));
        }
        let found = match (&self.database, &names[..]) {
            (None, []) => return Ok(all),
            (None, [only]) if all.len() == 1 => Some(only),
            (stated, _) => names.iter().find(|(name, _)| Some(name) == stated.as_ref()),
        };
        let known: Vec<_> = names.iter().map(|(name, _)| name).collect();
        let (_, at) = found
            .ok_or_else(|| Error::invalid(format!("the named databases here are {known:?}; choose one with field=")))?;
        let database = file.bytes(*at, DATABASE_BYTES)?.to_vec();
        entries(file, layout, page_size, &database)
    }
}

impl Records for Lmdb {
    const NAME: &'static str = "LMDB";

    fn variant(&self) -> String {
        format!("{} {:?}", self.is_raw, self.database)
    }

    fn index(&self, file: &mut Scanner) -> Result<FileRecords> {
        let (entries, mut evidence) = (self.chosen(file)?, SeenColumns::default());
        let plain = |name, part| SeenColumn {
            part,
            is_text: true,
            rows: entries.len() as u64,
            ..SeenColumn::new(name, ItemType::Bytes)
        };
        let (mut plain, mut are_messages) = ([plain("key", 0), plain(VALUE, 1)], !self.is_raw && !entries.is_empty());
        for entry in &entries {
            for (seen, [start, len]) in plain.iter_mut().zip([entry.key, entry.value]) {
                file.check(start, len)?;
                (seen.is_text, seen.bytes) = (seen.is_text && is_text(file.bytes(start, len)?), seen.bytes + len);
            }
            if are_messages {
                let found = datum::observe(file.bytes(entry.value[0], entry.value[1])?);
                are_messages = found.is_some_and(|all| {
                    all.into_iter().all(|seen| evidence.add(SeenColumn { part: 1, ..seen }).is_ok())
                });
            }
        }
        let [key, value] = plain;
        let columns = if entries.is_empty() {
            Vec::new()
        } else {
            [vec![key], if are_messages { evidence.finish() } else { vec![SeenColumn { is_raw: true, ..value }] }]
                .concat()
        };
        Ok(FileRecords {
            parts: 2,
            ..FileRecords::of(entries.iter().flat_map(|entry| [entry.key, entry.value]).collect(), columns)
        })
    }

    fn cell<'a>(&self, column: &SeenColumn, _: &DataType, part: &'a [u8]) -> Result<Cell<'a>> {
        if column.code.is_empty() {
            Ok(part.into())
        } else {
            datum::cell(column, part).ok_or_else(|| damaged("this value is damaged"))
        }
    }
}
