//! Choosing the method of each column.

use std::collections::HashSet;

use super::{CostModel, Group, MIN_CACHED_BYTES, MIN_LARGE_ROW_BYTES, Method};
use crate::base::error::Result;
use crate::cache::{Cache, Fingerprint};
use crate::format::Access;
use crate::format::read::decoder::{Decoder, Shortcut};
use crate::format::row_major::RowLayout;

/// Decoding up to this many times a row's size to reach it is not worth a second copy of the data.
const MAX_CHEAP_WASTE: f64 = 4.0;
/// The part of the prefetch size that a stage may take, where a longer one decodes each unit less often. One stage is
/// decoded while the last is used up, so the two together take 1.2 times that size at their peak.
const LONG_STAGE: f64 = 0.6;
/// Up to this many columns, each is cached by itself, so that any later choice of columns finds it.
const MAX_SEPARATE_COLUMNS: usize = 64;
/// A cache entry costs a few milliseconds for its locks and its wait for the disk, as much as decoding this does. So
/// in a wider table, neighbouring columns share an entry up to this size.
const MAX_GROUP_BYTES: u64 = 2_000_000;

impl<D: Decoder> CostModel<'_, D> {
    fn groups<'c>(&self, columns: &'c [usize]) -> Vec<&'c [usize]> {
        let max_bytes = if columns.len() > MAX_SEPARATE_COLUMNS { MAX_GROUP_BYTES } else { 0 };
        let mut bytes_before = 0;
        let joins = |&last: &usize, &next: &usize| {
            bytes_before += self.wanted_bytes(&[last]);
            let fits = bytes_before + self.wanted_bytes(&[next]) < max_bytes;
            if !fits {
                bytes_before = 0;
            }
            fits
        };
        columns.chunk_by(joins).collect()
    }

    /// A method for each of `columns`.
    pub(in crate::format::read) fn choose(&self, columns: &[usize]) -> Result<Vec<Group>> {
        let total = self.wanted_bytes(columns);
        let is_shuffled = self.demand.access == Access::Scattered && total >= MIN_CACHED_BYTES;
        if self.is_mapped() && !is_shuffled {
            return Ok(vec![Group { columns: columns.to_vec(), method: Method::Mapped }]);
        }
        let cache = Cache::from_env()?;
        let groups = self.choose_without_sweep(columns, total, &cache)?;
        let sweep = self
            .demand
            .ranks
            .filter(|_| is_shuffled)
            .map(|ranks| self.sweep(columns, groups.as_slice(), ranks, &cache));
        Ok(match sweep.transpose()?.flatten() {
            Some(plan) => vec![Group { columns: columns.to_vec(), method: Method::Swept(plan) }],
            None => groups,
        })
    }

    fn choose_without_sweep(&self, columns: &[usize], total: u64, cache: &Cache) -> Result<Vec<Group>> {
        let find = |key: Fingerprint| (total >= MIN_CACHED_BYTES).then(|| cache.find(key).ok())??;
        let narrow = RowLayout::narrow(&self.decoder.catalog().schema, columns);
        let is_out_of_order = self.demand.access != Access::Sequential;
        let narrow =
            if is_out_of_order && self.wanted_bytes(&narrow) >= MIN_CACHED_BYTES { narrow } else { Vec::new() };
        let is_narrow: HashSet<_> = narrow.iter().copied().collect();
        let others: Vec<_> = columns.iter().copied().filter(|column| !is_narrow.contains(column)).collect();
        // All entries are found first and held, so that they neither count as room nor are evicted for another column.
        let with_entries = |columns: &[usize]| -> Vec<_> {
            let groups = if self.is_mapped() { vec![columns] } else { self.groups(columns) };
            let entry = |group: &[usize]| (!self.is_mapped()).then(|| find(self.cache_key(group)))?;
            groups.into_iter().filter(|group| !group.is_empty()).map(|group| (group.to_vec(), entry(group))).collect()
        };
        let mut by_column = with_entries(&others);
        let mut room = Room { cache, left: None };
        let mut groups = Vec::new();
        let copy = (!narrow.is_empty()).then(|| find(self.row_major_key(&narrow))).flatten();
        if copy.is_some() || (!narrow.is_empty() && self.is_worth_copying(&narrow, total, &mut room)?) {
            groups.push(Group { columns: narrow, method: Method::RowMajor(copy) });
        } else {
            by_column.extend(with_entries(&narrow));
        }
        for (columns, entry) in by_column {
            let method = match entry {
                Some(_) => Method::IntoCache(entry),
                None if self.is_mapped() => Method::Mapped,
                None => self.choose_uncached(&columns, total, &mut room)?,
            };
            groups.push(Group { columns, method });
        }
        Ok(groups)
    }

    /// Whether `narrow` columns should be copied by row. If so, the room for that is taken.
    fn is_worth_copying(&self, narrow: &[usize], total: u64, room: &mut Room) -> Result<bool> {
        let is_wanted = match self.is_mapped() {
            true => self.is_worth_a_copy(),
            false => matches!(
                self.choose_uncached(narrow, total, &mut Room { cache: room.cache, left: Some(u64::MAX) })?,
                Method::IntoCache(_)
            ),
        };
        Ok(is_wanted && room.reserve(with_framing(self.wanted.len() * self.row_layout(narrow).row_bytes() as u64)))
    }

    /// `total` is the size of all the columns that are read, of which `columns` are one group.
    fn choose_uncached(&self, columns: &[usize], total: u64, room: &mut Room) -> Result<Method> {
        // The share of the data over which neighbouring rows of the order are spread.
        let spread = match self.demand.access {
            Access::Sequential => return Ok(Method::InOrder),
            Access::Windowed(rows) if self.decoder.catalog().files.is_remote() => {
                return Ok(Method::ByWindow(rows.min(self.len())));
            }
            Access::Windowed(rows) => (rows as f64 / self.len() as f64).min(1.0),
            Access::Scattered => 1.0,
        };
        if self.wanted.len() == 0 {
            return Ok(Method::InOrder);
        }
        let unit = self.unit_bytes(columns)?;
        let bytes = self.wanted_bytes(columns);
        let row_bytes = self.row_bytes(columns);
        let reads_few_units = self.demand.rows.saturating_mul(unit) < bytes / 2;
        if reads_few_units || (total >= MIN_CACHED_BYTES && unit as f64 <= MAX_CHEAP_WASTE * row_bytes) {
            return Ok(Method::RowByRow(unit));
        }
        if total < MIN_CACHED_BYTES && total < *room.left() {
            return Ok(Method::IntoMemory);
        }
        let shortcut = |is_wanted: &dyn Fn(&Shortcut) -> bool, room: &mut Room| {
            let shortcut = self.decoder.shortcut(*columns.first().filter(|_| columns.len() == 1)?).filter(is_wanted)?;
            room.reserve(shortcut.index_bytes).then_some(Method::Shortcut(shortcut))
        };
        if row_bytes >= MIN_LARGE_ROW_BYTES
            && let Some(method) = shortcut(&|shortcut| shortcut.is_cheap, room)
        {
            return Ok(method);
        }
        // Each stage decodes all the units within the spread, but never more than one for each of its rows.
        let share = self.staged_share(LONG_STAGE, total).min(1.0);
        let waste = (spread / share).clamp(1.0, (unit as f64 / row_bytes).max(1.0));
        if (spread == 1.0 || waste > MAX_CHEAP_WASTE) && room.reserve(with_framing(bytes)) {
            return Ok(Method::IntoCache(None));
        }
        let beats_lookahead = |shortcut: &Shortcut| (shortcut.bytes_per_row as f64) < waste * row_bytes;
        Ok(shortcut(&beats_lookahead, room).unwrap_or(Method::Lookahead { share, waste }))
    }
}

/// The room for `bytes` in the cache. They are an estimate, and the framing of the file adds a little.
fn with_framing(bytes: u64) -> u64 {
    bytes + bytes / 16 + 4096
}

/// The space in the cache that no column has been promised yet. Finding it lists the whole cache, so that waits.
struct Room<'a> {
    cache: &'a Cache,
    left: Option<u64>,
}

impl Room<'_> {
    fn left(&mut self) -> &mut u64 {
        self.left.get_or_insert_with(|| self.cache.room())
    }

    fn reserve(&mut self, bytes: u64) -> bool {
        let fits = self.cache.is_writable() && bytes <= *self.left();
        if fits {
            *self.left() -= bytes;
        }
        fits
    }
}
