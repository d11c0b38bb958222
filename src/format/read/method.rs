//! The cost model that chooses how the columns of an encoded source are reached.

use super::decoder::{Decoder, Shortcut};
use super::subset::Subset;
use crate::base::error::Result;
use crate::base::size;
use crate::cache::{Cache, Entry, Fingerprint, Fingerprinter};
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
}

/// Columns that are read in one way and, if they are cached, share an entry.
pub(super) struct Group<'a> {
    pub(super) columns: &'a [usize],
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

    /// The share of the rows, of `bytes` in all, that fits in `part` of the prefetch size.
    fn staged_share(&self, part: f64, bytes: u64) -> f64 {
        part * self.demand.prefetch_bytes as f64 / (bytes + STAGED_ROW_OVERHEAD * self.len()).max(1) as f64
    }

    /// The share of the rows to stage at once for [`Method::InOrder`] and [`Method::RowByRow`].
    pub(super) fn short_share(&self, columns: &[usize]) -> f64 {
        self.staged_share(SHORT_STAGE, (self.row_bytes(columns) * self.len() as f64) as u64)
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

    /// A method for all of `columns`, in their order.
    pub(super) fn choose<'c>(&self, columns: &'c [usize]) -> Result<Vec<Group<'c>>> {
        if self.decoder.is_mapped() {
            return Ok(vec![Group { columns, method: Method::Mapped }]);
        }
        let cache = Cache::from_env()?;
        let total = self.wanted_bytes(columns);
        let groups = self.groups(columns);
        // All are found first and held, so that they neither count as room nor are evicted for another column.
        let find =
            |columns: &&[usize]| (total >= MIN_CACHED_BYTES).then(|| cache.find(self.cache_key(columns)).ok())??;
        let entries: Vec<_> = groups.iter().map(find).collect();
        let mut room = Room { cache: &cache, left: None };
        let choose = |(columns, entry): (&'c [usize], Option<Entry>)| {
            let method = match entry {
                Some(_) => Method::IntoCache(entry),
                None => self.choose_uncached(columns, total, &mut room)?,
            };
            Ok(Group { columns, method })
        };
        groups.into_iter().zip(entries).map(choose).collect()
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
        let Some(middle) = self.wanted.middle() else { return Ok(Method::InOrder) };
        let unit = columns.iter().map(|&column| self.decoder.unit_bytes(column, middle)).sum::<Result<u64>>()?;
        let bytes = self.wanted_bytes(columns);
        let row_bytes = self.row_bytes(columns);
        let reads_few_units = self.demand.rows.saturating_mul(unit) < bytes / 2;
        if reads_few_units || (total >= MIN_CACHED_BYTES && unit as f64 <= MAX_CHEAP_WASTE * row_bytes) {
            return Ok(Method::RowByRow(unit));
        }
        if total < MIN_CACHED_BYTES && total < *room.left() {
            return Ok(Method::IntoMemory);
        }
        // Each stage decodes all the units within the spread, but never more than one for each of its rows.
        let share = self.staged_share(LONG_STAGE, total).min(1.0);
        let waste = (spread / share).clamp(1.0, (unit as f64 / row_bytes).max(1.0));
        // The size is an estimate, and the framing of the cached file adds a little.
        if (spread == 1.0 || waste > MAX_CHEAP_WASTE) && room.reserve(bytes + bytes / 16 + 4096) {
            return Ok(Method::IntoCache(None));
        }
        if let &[column] = columns
            && let Some(shortcut) = self.decoder.shortcut(column)
            && (shortcut.bytes_per_row as f64) < waste * row_bytes
            && room.reserve(shortcut.index_bytes)
        {
            return Ok(Method::Shortcut(shortcut));
        }
        Ok(Method::Lookahead { share, waste })
    }

    /// For `explain`: how `column` is read by `method`, and at what cost.
    pub(super) fn describe(&self, method: &Method, column: usize) -> String {
        let catalog = self.decoder.catalog();
        let bytes = size::bytes(catalog.column_bytes(column));
        let fetching = match method {
            _ if !catalog.files.is_remote() => "",
            Method::IntoMemory | Method::IntoCache(None) => "all fetched first, and ",
            Method::IntoCache(Some(_)) => "",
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
            Method::Lookahead { share, waste } => format!(
                "in place, with a look-ahead of {}, decoding about {waste:.0} times the bytes delivered",
                size::counted((share * self.len() as f64) as u64, "row")
            ),
            Method::Shortcut(Shortcut { name, bytes_per_row, index_bytes }) => format!(
                "in place, by {name}, decoding about {} for each row, with an index of {}",
                size::bytes(bytes_per_row),
                size::bytes(index_bytes)
            ),
        };
        format!("{fetching}{decoding}")
    }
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
