//! LMDB, in the order of its keys. The B+ tree is walked once, without the library, its lock or its mapping.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::index::Span;
use super::seen::{Evidence, Item, is_text};
use super::{Cell, Records, Scanner, Seen, Shard, damaged, datum, number};
use crate::base::error::{Error, Result};
use crate::format::files::Files;
use crate::format::{OpenOptions, Source};

pub(super) const MAGIC: [u8; 4] = 0xbeef_c0de_u32.to_le_bytes();
const VALUE: &str = "value";
const PAGE_HEADER: usize = 16;
const NODE_HEADER: usize = 8;
/// Of the first two pages: where the main database is described, and their transaction.
const MAIN: usize = 88;
const TRANSACTION: usize = 144;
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

pub(in crate::format) fn open(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let format = Lmdb { is_raw: options.type_of(VALUE).is_some(), database: options.field.clone() };
    super::source::open(format, Arc::new(files), options)
}

struct Entry {
    key: Span,
    value: Span,
    is_database: bool,
}

/// The size of a page, and the main database as the last transaction left it.
fn newest(file: &mut Scanner) -> Result<(u64, Vec<u8>)> {
    let wrong = || damaged("this is not an LMDB file of a 64-bit machine, or its header at byte 0 is damaged");
    let mut read = |at| {
        let page = file.bytes(at, TRANSACTION as u64 + 8)?.to_vec();
        Some(page)
            .filter(|page| page[PAGE_HEADER..].starts_with(&MAGIC) && number::<4>(page, 20) == Some(1))
            .ok_or_else(wrong)
    };
    let first = read(0)?;
    let size = number::<4>(&first, 40)
        .filter(|size| size.is_power_of_two() && (512..=65_536).contains(size))
        .ok_or_else(wrong)?;
    let last = std::cmp::max_by_key(read(size)?, first, |page| number::<8>(page, TRANSACTION));
    Ok((size, last[MAIN..][..DATABASE_BYTES as usize].to_vec()))
}

/// Adds a branch's children to `waiting`, or a leaf's entries to `entries`.
fn read_page(page: &[u8], start: u64, waiting: &mut Vec<u64>, entries: &mut Vec<Entry>) -> Option<()> {
    let (kind, count) = (number::<2>(page, 10)? & 0x6f, number::<2>(page, 12)?.checked_sub(PAGE_HEADER as u64)? / 2);
    let first_child = waiting.len();
    for nth in 0..count as usize {
        let node = number::<2>(page, PAGE_HEADER + 2 * nth)? as usize;
        let (len, flags, key_len) =
            (number::<4>(page, node)?, number::<2>(page, node + 4)?, number::<2>(page, node + 6)?);
        let (key, after_key) = ([start + (node + NODE_HEADER) as u64, key_len], node + NODE_HEADER + key_len as usize);
        let value = match (kind, flags & IS_LARGE) {
            (BRANCH, _) => {
                waiting.push(number::<6>(page, node)?);
                continue;
            }
            (LEAF, 0) => page.get(after_key..after_key + len as usize).map(|_| start + after_key as u64)?,
            (LEAF, _) => {
                number::<8>(page, after_key)?.checked_mul(page.len() as u64)?.checked_add(PAGE_HEADER as u64)?
            }
            _ => return None,
        };
        entries.push(Entry { key, value: [value, len], is_database: flags & IS_DATABASE != 0 });
    }
    waiting[first_child..].reverse();
    Some(())
}

fn entries(file: &mut Scanner, page_size: u64, database: &[u8]) -> Result<Vec<Entry>> {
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
        let read = bytes.and_then(|bytes| read_page(bytes, start, &mut waiting, &mut entries));
        read.ok_or_else(|| damaged(format!("the page at byte {start} is damaged, or was being written")))?;
    }
    match entries.len() as u64 {
        found if found == stated => Ok(entries),
        found => Err(damaged(format!("the header at byte 0 states {stated} entries, but there are {found}"))),
    }
}

impl Lmdb {
    /// Those of the database that is meant.
    fn chosen(&self, file: &mut Scanner) -> Result<Vec<Entry>> {
        let (page_size, main) = newest(file)?;
        let (all, mut names) = (entries(file, page_size, &main)?, Vec::new());
        for entry in all.iter().filter(|entry| entry.is_database) {
            names.push((String::from_utf8_lossy(file.bytes(entry.key[0], entry.key[1])?).into_owned(), entry.value[0]));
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
        entries(file, page_size, &database)
    }
}

impl Records for Lmdb {
    const NAME: &'static str = "LMDB";

    fn variant(&self) -> String {
        format!("{} {:?}", self.is_raw, self.database)
    }

    fn index(&self, file: &mut Scanner) -> Result<Shard> {
        let (entries, mut evidence) = (self.chosen(file)?, Evidence::default());
        let plain =
            |name, part| Seen { part, is_text: true, rows: entries.len() as u64, ..Seen::new(name, Item::Bytes) };
        let (mut plain, mut are_messages) = ([plain("key", 0), plain(VALUE, 1)], !self.is_raw && !entries.is_empty());
        for entry in &entries {
            for (seen, [start, len]) in plain.iter_mut().zip([entry.key, entry.value]) {
                file.check(start, len)?;
                (seen.is_text, seen.bytes) = (seen.is_text && is_text(file.bytes(start, len)?), seen.bytes + len);
            }
            if are_messages {
                let found = datum::observe(file.bytes(entry.value[0], entry.value[1])?);
                are_messages =
                    found.is_some_and(|all| all.into_iter().all(|seen| evidence.add(Seen { part: 1, ..seen }).is_ok()));
            }
        }
        let [key, value] = plain;
        let columns = if entries.is_empty() {
            Vec::new()
        } else {
            [vec![key], if are_messages { evidence.finish() } else { vec![value] }].concat()
        };
        Ok(Shard {
            parts: 2,
            ..Shard::of(entries.iter().flat_map(|entry| [entry.key, entry.value]).collect(), columns)
        })
    }

    fn cell<'a>(&self, column: &Seen, _: &DataType, part: &'a [u8]) -> Result<Cell<'a>> {
        if column.code.is_empty() {
            Ok(part.into())
        } else {
            datum::cell(column, part).ok_or_else(|| damaged("this value is damaged"))
        }
    }
}
