//! The cost model that chooses how the columns of an encoded source are reached.

use std::collections::HashSet;

use arrow::datatypes::DataType;

use super::decoder::{Decoder, Shortcut};
use super::subset::Subset;
use super::sweep::{SEEK_BYTES, SweepPlan, Workload};
use crate::base::error::Result;
use crate::base::workers::Workers;
use crate::base::{launcher, memory, size};
use crate::cache::{Cache, Entry, Fingerprint, Fingerprinter};
use crate::format::files::paging::page_cache_bytes;
use crate::format::read::gather;
use crate::format::row_major::RowLayout;
use crate::format::{Access, Demand};

/// Columns that are smaller than this in all decode in milliseconds, so they are kept in memory and not in the cache.
pub(super) const MIN_CACHED_BYTES: u64 = 16_000_000;
/// Decoding up to this many times a row's size to reach it is not worth a second copy of the data.
const MAX_CHEAP_WASTE: f64 = 4.0;
/// What a staged row takes besides its values: its slot in the order, and its number in the lists of wanted rows.
const STAGED_ROW_OVERHEAD: u64 = 32;
/// The part of the prefetch size that a stage may take, where a longer one decodes each unit less often. One stage is
/// decoded while the last is used up, so the two together take 1.2 times that size at their peak.
const LONG_STAGE: f64 = 0.6;
/// The part that a stage takes where no unit is decoded twice, so that it only has to keep the threads busy.
const SHORT_STAGE: f64 = 0.25;
/// Up to this many columns, each is cached by itself, so that any later choice of columns finds it.
const MAX_SEPARATE_COLUMNS: usize = 64;
/// A cache entry costs a few milliseconds for its locks and its wait for the disk, as much as decoding this does. So
/// in a wider table, neighbouring columns share an entry up to this size.
const MAX_GROUP_BYTES: u64 = 2_000_000;
/// No smaller row is cheap to reach by a shortcut, which is therefore not looked for.
const MIN_CHEAP_SHORTCUT_BYTES: f64 = 4096.0;
/// A copy of mapped columns costs about what reading this share of their rows at random does.
const MIN_COPIED_SHARE: u64 = 8;
/// Piles must save this factor, as they make the first batch wait and wear the disk.
const MIN_SWEEP_GAIN: f64 = 1.25;

pub(super) enum Method {
    Mapped,
    InOrder,
    /// Remote data is fetched and decoded a window of this many rows at a time.
    ByWindow(u64),
    /// A unit for each row, of this many bytes.
    RowByRow(u64),
    IntoMemory,
    /// The column is decoded once into the cache. This holds its entry, if that is there already.
    IntoCache(Option<Entry>),
    /// Each unit serves all the rows wanted from it within `share` of the data. That decodes `waste` times the bytes
    /// that are delivered.
    Lookahead {
        share: f64,
        waste: f64,
    },
    Shortcut(Shortcut),
    /// Narrow columns are copied once into the cache, row by row. This holds their entry, if that is there already.
    RowMajor(Option<Entry>),
    /// A loader reads the columns in order, and deals their rows into piles.
    Swept(SweepPlan),
}

/// Columns that are read in one way and, if they are cached, share an entry.
pub(super) struct Group {
    pub(super) columns: Vec<usize>,
    pub(super) method: Method,
}

/// The sizes of a source, of which only the `wanted` rows will be read.
pub(super) struct CostModel<'a, D> {
    pub(super) decoder: &'a D,
    pub(super) wanted: &'a Subset,
    pub(super) demand: Demand,
}

impl<D: Decoder> CostModel<'_, D> {
    fn len(&self) -> u64 {
        self.decoder.catalog().rows.total()
    }

    /// The mean size of a row of `columns`. A value takes at least a bit.
    pub(super) fn row_bytes(&self, columns: &[usize]) -> f64 {
        let bytes: u64 = columns.iter().map(|&column| self.decoder.catalog().column_bytes(column)).sum();
        (bytes as f64 / self.len().max(1) as f64).max(0.125)
    }

    pub(super) fn wanted_bytes(&self, columns: &[usize]) -> u64 {
        (self.wanted.len() as f64 * self.row_bytes(columns)).round() as u64
    }

    pub(super) fn cache_key(&self, columns: &[usize]) -> Fingerprint {
        let catalog = self.decoder.catalog();
        let mut key = Fingerprinter::new("decoded columns");
        key.part(catalog.fingerprint).part(self.wanted.fingerprint);
        for &column in columns {
            key.number(column as u64).debug(catalog.schema.field(column));
        }
        key.finish()
    }

    pub(super) fn row_major_key(&self, columns: &[usize]) -> Fingerprint {
        Fingerprinter::new("row-major columns").part(self.cache_key(columns)).finish()
    }

    pub(super) fn row_layout(&self, columns: &[usize]) -> RowLayout {
        let schema = &self.decoder.catalog().schema;
        RowLayout::new(
            columns.iter().map(|&column| (schema.field(column).data_type(), self.decoder.may_have_nulls(column))),
        )
    }

    /// What has to be decoded to reach one row of `columns`.
    pub(super) fn unit_bytes(&self, columns: &[usize]) -> Result<u64> {
        /// Each costs a look at a file, so this many stand for all.
        const MAX_SAMPLED_COLUMNS: usize = 64;
        let Some(middle) = self.wanted.middle().filter(|_| !self.decoder.is_mapped()) else { return Ok(0) };
        let step = columns.len().div_ceil(MAX_SAMPLED_COLUMNS).max(1);
        let sampled = columns.iter().step_by(step).map(|&column| self.decoder.unit_bytes(column, middle));
        Ok(sampled.sum::<Result<u64>>()? * step as u64)
    }

    /// The share of the rows, of `bytes` in all, that fits in `part` of the prefetch size.
    fn staged_share(&self, part: f64, bytes: u64) -> f64 {
        part * self.demand.prefetch_bytes as f64 / (bytes + STAGED_ROW_OVERHEAD * self.len()).max(1) as f64
    }

    /// The share of the rows to stage at once for [`Method::InOrder`] and [`Method::RowByRow`].
    pub(super) fn short_share(&self, columns: &[usize]) -> f64 {
        let bytes = (self.row_bytes(columns) * self.len() as f64) as u64;
        // A thread decodes a unit whole, so its part of a stage should have one. Only large rows make large units.
        let is_local_pass = self.demand.access == Access::Sequential && !self.decoder.catalog().files.is_remote();
        let has_large_rows = |&&column: &&usize| is_local_pass && self.row_bytes(&[column]) >= MIN_CHEAP_SHORTCUT_BYTES;
        let unit = |&column: &usize| self.decoder.scanned_unit_bytes(column, self.wanted.middle()?).ok();
        let for_units = columns.iter().filter(has_large_rows).filter_map(unit).max().map_or(0, |unit| {
            let threads = Workers::current().map_or(1, |workers| workers.threads()) as u64;
            (unit * threads).min(memory::budget().unwrap_or(0) / 4 / launcher::local_ranks() as u64)
        });
        self.staged_share(SHORT_STAGE, bytes).max(for_units as f64 / bytes.max(1) as f64)
    }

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
    pub(super) fn choose(&self, columns: &[usize]) -> Result<Vec<Group>> {
        let total = self.wanted_bytes(columns);
        let is_shuffled = self.demand.access == Access::Scattered && total >= MIN_CACHED_BYTES;
        if self.decoder.is_mapped() && !is_shuffled {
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
        let narrow = if self.wanted_bytes(&narrow) >= MIN_CACHED_BYTES { narrow } else { Vec::new() };
        let is_narrow: HashSet<_> = narrow.iter().copied().collect();
        let others: Vec<_> = columns.iter().copied().filter(|column| !is_narrow.contains(column)).collect();
        // All entries are found first and held, so that they neither count as room nor are evicted for another column.
        let with_entries = |columns: &[usize]| -> Vec<_> {
            let groups = if self.decoder.is_mapped() { vec![columns] } else { self.groups(columns) };
            let entry = |group: &[usize]| (!self.decoder.is_mapped()).then(|| find(self.cache_key(group)))?;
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
                None if self.decoder.is_mapped() => Method::Mapped,
                None => self.choose_uncached(&columns, total, &mut room)?,
            };
            groups.push(Group { columns, method });
        }
        Ok(groups)
    }

    /// Whether `narrow` columns should be copied by row. If so, the room for that is taken.
    fn is_worth_copying(&self, narrow: &[usize], total: u64, room: &mut Room) -> Result<bool> {
        let is_wanted = match self.decoder.is_mapped() {
            true => self.demand.rows >= self.wanted.len() / MIN_COPIED_SHARE,
            false => matches!(
                self.choose_uncached(narrow, total, &mut Room { cache: room.cache, left: Some(u64::MAX) })?,
                Method::IntoCache(_)
            ),
        };
        Ok(is_wanted && room.reserve(with_framing(self.wanted.len() * self.row_layout(narrow).row_bytes() as u64)))
    }

    /// The plan of piles for all `columns`, if those cost less than the methods of `groups`.
    fn sweep(&self, columns: &[usize], groups: &[Group], ranks: u64, cache: &Cache) -> Result<Option<SweepPlan>> {
        let catalog = self.decoder.catalog();
        let can_pile = |&column: &usize| match catalog.schema.field(column).data_type() {
            DataType::Dictionary(_, values) => gather::supports(values),
            other => other.is_null() || gather::supports(other),
        };
        let bytes = self.wanted_bytes(columns);
        let fits = bytes <= page_cache_bytes()?;
        let is_wasteful = |group: &Group| {
            matches!(group.method, Method::Lookahead { .. } | Method::Shortcut(Shortcut { is_cheap: false, .. }))
        };
        if (fits && !groups.iter().any(is_wasteful)) || !columns.iter().all(can_pile) {
            return Ok(None);
        }
        let rank_rows = self.demand.rows.min(self.wanted.len()).div_ceil(ranks) as f64;
        let seek = if fits { 0.0 } else { SEEK_BYTES };
        // A column that takes a small part of the page cache stays there.
        let page_cache = page_cache_bytes()?;
        let seeks = |columns: &[usize]| {
            let is_evicted = |column: &&usize| self.wanted_bytes(&[**column]) > page_cache / (4 * columns.len()) as u64;
            columns.iter().filter(is_evicted).count() as f64
        };
        let cost_of_row = |Group { columns, method }: &Group| match method {
            Method::RowByRow(unit) => *unit as f64 + seeks(columns) * seek,
            Method::Shortcut(shortcut) => shortcut.bytes_per_row as f64 + seek,
            Method::Lookahead { waste, .. } => waste * self.row_bytes(columns),
            _ if fits => 0.0,
            Method::RowMajor(_) => self.row_bytes(columns) + seek,
            _ => self.row_bytes(columns) + seeks(columns) * seek,
        };
        let plan = SweepPlan::new(&Workload {
            bytes: bytes as f64,
            row_bytes: self.row_bytes(columns),
            unit_bytes: self.unit_bytes(columns)? as f64,
            seeks: columns.len() as f64,
            rank_rows,
            room: if cache.is_writable() { cache.room() } else { 0 },
        })?;
        Ok((MIN_SWEEP_GAIN * plan.cost() < rank_rows * groups.iter().map(cost_of_row).sum::<f64>()).then_some(plan))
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
        if row_bytes >= MIN_CHEAP_SHORTCUT_BYTES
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

    /// For `explain`: how one column of a group is read, and at what cost.
    pub(super) fn describe(&self, Group { columns, method }: &Group, column: usize) -> String {
        let catalog = self.decoder.catalog();
        let bytes = size::bytes(catalog.column_bytes(column));
        let fetching = match method {
            _ if !catalog.files.is_remote() => "",
            Method::IntoMemory | Method::IntoCache(None) | Method::RowMajor(None) => "all fetched first, and ",
            Method::IntoCache(Some(_)) | Method::RowMajor(Some(_)) => "",
            Method::ByWindow(_) if self.decoder.fetches_whole_chunks(column) => {
                "has no page index, so each row group is first fetched whole, 256 at a time; then in ranges, "
            }
            _ => "fetched in ranges, ",
        };
        let decoding = match *method {
            Method::ByWindow(rows) => {
                let window = size::bytes((rows as f64 * self.row_bytes(&[column])) as u64);
                format!("and decoded a window at a time, {window} of {bytes}")
            }
            Method::Mapped => format!("mapped, {bytes}"),
            Method::InOrder => format!("in place, in order, {bytes}"),
            Method::RowByRow(unit) => format!("in place, decoding about {} for each row", size::bytes(unit)),
            Method::IntoMemory => format!("decoded once into memory, {bytes}"),
            Method::IntoCache(None) => format!("decoded once into the cache, {bytes} (not there yet)"),
            Method::IntoCache(Some(_)) => format!("decoded once into the cache, {bytes} (already there)"),
            Method::RowMajor(ref entry) => format!(
                "copied once into the cache, {bytes}, row by row with {} ({})",
                size::counted(columns.len() as u64 - 1, "other column"),
                if entry.is_some() { "already there" } else { "not there yet" }
            ),
            Method::Swept(plan) => plan.describe(),
            Method::Lookahead { share, waste } => format!(
                "in place, with a look-ahead of {}, decoding about {waste:.0} times the bytes delivered",
                size::counted((share * self.len() as f64) as u64, "row")
            ),
            Method::Shortcut(Shortcut { name, bytes_per_row, index_bytes, .. }) => format!(
                "in place, by {name}, decoding about {} for each row, with an index of {}",
                size::bytes(bytes_per_row),
                size::bytes(index_bytes)
            ),
        };
        format!("{fetching}{decoding}")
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
