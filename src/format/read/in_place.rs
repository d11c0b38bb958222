//! Reading encoded rows where they lie. Rows that are staged together share the units that they are in.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::decoder::{Decoder, decode_all, fetch_ahead, read_ahead, step_end};
use super::memory::MemoryColumn;
use super::rows::{distinct, ranges_of};
use crate::base::error::Result;
use crate::base::memory;
use crate::base::workers::share;
use crate::format::{Lookahead, Reader};

/// A stage is sized by the mean row. One whose rows are this many times larger is left for its batches to decode.
const MAX_STAGE_SKEW: u64 = 4;
/// A stage of up to this size is decoded however uneven its rows are, as it fits the default prefetch size.
const HARMLESS_STAGE_BYTES: u64 = 64 << 20;
/// What 32-bit offsets reach.
const MAX_ARRAY_BYTES: u64 = i32::MAX as u64;

pub(crate) struct InPlace<D> {
    pub(crate) decoder: Arc<D>,
    pub(crate) column: usize,
    /// The share of the rows to stage at once.
    pub(crate) share: f64,
    /// Whether most of the rows will be read, in their order.
    pub(crate) goes_on: bool,
    /// Whether a stage first starts all its reads, as it takes scattered units from a local disk.
    pub(crate) reads_ahead: bool,
}

impl<D: Decoder> InPlace<D> {
    /// A reader that stages nothing.
    pub(crate) fn new(decoder: Arc<D>, column: usize) -> Self {
        Self { decoder, column, share: 0.0, goes_on: false, reads_ahead: false }
    }

    /// Whether a stage of `rows` would take far more than it was planned to, so that its batches should read alone.
    fn overflows_stage(&self, rows: &[u64]) -> bool {
        let catalog = self.decoder.catalog();
        let bytes = catalog.bytes_of_rows(self.column, rows);
        let column_bytes = catalog.column_bytes(self.column);
        let by_mean = column_bytes.div_ceil(catalog.rows.total().max(1)).saturating_mul(rows.len() as u64);
        let is_skewed = bytes > by_mean.saturating_mul(MAX_STAGE_SKEW).max(HARMLESS_STAGE_BYTES);
        // A stage has at least one batch, however large that is.
        let is_huge_batch =
            bytes > MAX_ARRAY_BYTES && bytes / MAX_STAGE_SKEW > (self.share * column_bytes as f64) as u64;
        is_skewed || is_huge_batch
    }

    fn decode(&self, rows: Arc<[u64]>, pieces: usize) -> Result<Decoded> {
        self.prefetch(&rows)?;
        let decode = |rows: &[u64]| decode_all(&*self.decoder, self.column, &ranges_of(rows));
        let arrays = match pieces {
            1 => decode(&rows)?,
            _ => share(rows.chunks(rows.len().div_ceil(pieces)), decode)?.concat(),
        };
        let data_type = self.decoder.catalog().schema.field(self.column).data_type();
        Ok(Decoded { rows, values: MemoryColumn::new(data_type, arrays) })
    }
}

impl<D: Decoder> Reader for InPlace<D> {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        let catalog = self.decoder.catalog();
        let bytes = catalog.bytes_of_rows(self.column, rows);
        if bytes > MAX_ARRAY_BYTES {
            // So much is decoded, gathered in parts and then joined, which is slow to fail. So refuse it at once.
            memory::check(bytes.saturating_mul(3), "decoding these rows", "ask for fewer rows at a time")
                .map_err(|error| error.in_column(catalog.schema.field(self.column).name()))?;
        }
        self.decode(distinct(rows.to_vec()).into(), 1)?.gather(rows)
    }

    fn scan(&self, rows: Range<u64>) -> Result<Vec<ArrayRef>> {
        let ranges = [rows];
        fetch_ahead(&*self.decoder, self.column, &ranges, self.goes_on)?;
        decode_all(&*self.decoder, self.column, &ranges)
    }

    fn step_end(&self, rows: Range<u64>, max_bytes: u64) -> u64 {
        step_end(&*self.decoder, self.column, rows, max_bytes)
    }

    fn lookahead(&self) -> Option<Lookahead> {
        Some(Lookahead { share: self.share, decodes: true, is_remote: self.decoder.catalog().files.is_remote() })
    }

    fn prefetch(&self, rows: &[u64]) -> Result<()> {
        match self.decoder.catalog().files.is_remote() {
            true => fetch_ahead(&*self.decoder, self.column, &ranges_of(rows), self.goes_on),
            false => Ok(()),
        }
    }

    fn stage(self: Arc<Self>, rows: &Arc<[u64]>, pieces: usize) -> Result<Option<Arc<dyn Reader>>> {
        if self.overflows_stage(rows) {
            return Ok(None);
        }
        if self.reads_ahead {
            read_ahead(&*self.decoder, self.column, &ranges_of(rows))?;
        }
        Ok(Some(Arc::new(self.decode(Arc::clone(rows), pieces)?)))
    }
}

/// Some rows of a column. It is asked only for those.
struct Decoded {
    rows: Arc<[u64]>,
    values: MemoryColumn,
}

impl Reader for Decoded {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        let mut next = 0;
        let place = |row: &u64| {
            let found = if self.rows.get(next) == Some(row) { next } else { self.rows.partition_point(|at| at < row) };
            next = found + 1;
            found as u64
        };
        self.values.gather(&rows.iter().map(place).collect::<Vec<_>>())
    }
}
