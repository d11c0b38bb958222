//! Whether a loader should deal the rows into piles.

use arrow::datatypes::DataType;

use super::{CostModel, Group, Method};
use crate::base::error::Result;
use crate::cache::Cache;
use crate::format::files::paging::page_cache_bytes;
use crate::format::read::decoder::{Decoder, Shortcut};
use crate::format::read::gather;
use crate::format::read::sweep::{SEEK_BYTES, SweepPlan, Workload};

/// Piles must save this factor, as they make the first batch wait and wear the disk.
const MIN_SWEEP_GAIN: f64 = 1.25;

impl<D: Decoder> CostModel<'_, D> {
    /// The plan of piles for all `columns`, if those cost less than the methods of `groups`.
    pub(super) fn sweep(
        &self,
        columns: &[usize],
        groups: &[Group],
        ranks: u64,
        cache: &Cache,
    ) -> Result<Option<SweepPlan>> {
        let catalog = self.decoder.catalog();
        let can_pile = |&column: &usize| match catalog.schema.field(column).data_type() {
            DataType::Dictionary(_, values) => gather::supports(values),
            other => other.is_null() || gather::supports(other),
        };
        let bytes = self.wanted_bytes(columns);
        let page_cache = page_cache_bytes()?;
        let fits = bytes <= page_cache;
        let is_wasteful = |group: &Group| {
            matches!(group.method, Method::Lookahead { .. } | Method::Shortcut(Shortcut { is_cheap: false, .. }))
        };
        if (fits && !groups.iter().any(is_wasteful)) || !columns.iter().all(can_pile) {
            return Ok(None);
        }
        let rank_rows = self.demand.rows.min(self.wanted.len()).div_ceil(ranks) as f64;
        let seek = if fits { 0.0 } else { SEEK_BYTES };
        // A column that takes a small part of the page cache stays there.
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
}
