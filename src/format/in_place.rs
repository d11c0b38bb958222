//! Reading encoded rows where they lie. Rows that are staged together share the units that they are in.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::encoded::{Decoder, decode_all, fetch_ahead};
use super::memory::MemoryColumn;
use super::{Lookahead, Reader};
use crate::base::error::Result;
use crate::base::workers::share;

pub(super) struct InPlace<D> {
    pub(super) decoder: Arc<D>,
    pub(super) column: usize,
    /// The share of the rows to stage at once.
    pub(super) share: f64,
    /// Whether most of the rows will be read, in their order.
    pub(super) goes_on: bool,
}

fn ranges_of(rows: &[u64]) -> Vec<Range<u64>> {
    rows.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len() as u64).collect()
}

impl<D: Decoder> InPlace<D> {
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
        let mut sorted = rows.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        self.decode(sorted.into(), 1)?.gather(rows)
    }

    fn scan(&self, rows: Range<u64>) -> Result<Vec<ArrayRef>> {
        let ranges = [rows];
        fetch_ahead(&*self.decoder, self.column, &ranges, self.goes_on)?;
        decode_all(&*self.decoder, self.column, &ranges)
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
