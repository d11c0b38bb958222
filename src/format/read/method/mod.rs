//! The cost model that chooses how the columns of an encoded source are reached.

mod choice;
mod describe;
mod piles;

use super::decoder::{Decoder, Shortcut};
use super::subset::Subset;
use super::sweep::SweepPlan;
use crate::base::error::Result;
use crate::base::workers::Workers;
use crate::base::{launcher, memory};
use crate::cache::{Entry, Fingerprint, Fingerprinter};
use crate::format::row_major::RowLayout;
use crate::format::{Access, Demand};

/// Columns that are smaller than this in all decode in milliseconds, so they are kept in memory and not in the cache.
pub(super) const MIN_CACHED_BYTES: u64 = 16_000_000;
/// What a staged row takes besides its values: its slot in the order, and its number in the lists of wanted rows.
const STAGED_ROW_OVERHEAD: u64 = 32;
/// The part that a stage takes where no unit is decoded twice, so that it only has to keep the threads busy.
const SHORT_STAGE: f64 = 0.25;
/// Smaller rows make no large units, and are never cheap to reach by a shortcut. So neither is looked for.
const MIN_LARGE_ROW_BYTES: f64 = 4096.0;
/// Mapping a file and unmapping it takes as long as decoding this many bytes.
const MAPPING_BYTES: u64 = 64 << 10;
/// A copy of mapped columns costs about what reading this share of their rows at random does.
const MIN_COPIED_SHARE: u64 = 8;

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

    /// Whether the rows can be gathered from where they lie. Too many files are mapped anew for each read.
    fn is_mapped(&self) -> bool {
        let is_shuffled = self.demand.access == Access::Scattered && self.is_worth_a_copy();
        self.decoder.is_mapped() && (self.decoder.catalog().files.are_resident() || !is_shuffled)
    }

    fn is_worth_a_copy(&self) -> bool {
        self.demand.rows >= self.wanted.len() / MIN_COPIED_SHARE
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
        let Some(middle) = self.wanted.middle().filter(|_| !self.is_mapped()) else { return Ok(0) };
        if self.decoder.is_mapped() {
            return Ok(MAPPING_BYTES * columns.len() as u64);
        }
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
        let has_large_rows = |&&column: &&usize| is_local_pass && self.row_bytes(&[column]) >= MIN_LARGE_ROW_BYTES;
        let unit = |&column: &usize| self.decoder.scanned_unit_bytes(column, self.wanted.middle()?).ok();
        let for_units = columns.iter().filter(has_large_rows).filter_map(unit).max().map_or(0, |unit| {
            let threads = Workers::current().map_or(1, |workers| workers.threads()) as u64;
            (unit * threads).min(memory::budget().unwrap_or(0) / 4 / launcher::local_ranks() as u64)
        });
        self.staged_share(SHORT_STAGE, bytes).max(for_units as f64 / bytes.max(1) as f64)
    }
}
