//! What the layers above know of stored data.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use datafusion::physical_optimizer::pruning::PruningPredicate;

use crate::base::error::{Error, Result};
use crate::cache::Fingerprint;
use crate::format::{Sweep, WantedRows};
use crate::order::Starts;

pub(crate) const DEFAULT_PREFETCH_BYTES: u64 = 64 << 20;

/// The order in which rows will be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Sequential,
    /// At random within this many rows at a time, which lie in long blocks.
    Windowed(u64),
    Scattered,
}

/// How a source is about to be read, so that it can choose the cheapest way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub(crate) access: Access,
    /// No more rows than this are read in an epoch.
    pub(crate) rows: u64,
    /// The memory that rows read ahead may take.
    pub(crate) prefetch_bytes: u64,
    /// Whether the rows only go into a digest, for which it is not worth verifying their whole files.
    pub(crate) is_sample: bool,
    /// For the epochs of a loader, which knows their order beforehand: how many ranks share the rows.
    pub(crate) ranks: Option<u64>,
    /// Whether expressions are evaluated on the rows.
    pub(crate) is_computed_on: bool,
}

impl Demand {
    pub(crate) const ALL: Self = Self {
        access: Access::Sequential,
        rows: u64::MAX,
        prefetch_bytes: DEFAULT_PREFETCH_BYTES,
        is_sample: false,
        ranks: None,
        is_computed_on: false,
    };

    pub(crate) fn at_most(self, rows: u64) -> Self {
        Self { rows: self.rows.min(rows), ..self }
    }

    pub(crate) fn scattered(self) -> Self {
        Self { access: Access::Scattered, ..self }
    }
}

/// Where a row is stored.
pub(crate) struct Origin<'a> {
    pub(crate) file: Option<&'a Path>,
    pub(crate) row: u64,
}

impl Origin<'_> {
    pub(crate) fn blame(&self, error: Error) -> Error {
        match self.file {
            Some(file) => error.in_row(self.row).in_file(file),
            None => error.in_row(self.row),
        }
    }
}

/// Reads a stretch of a column, in pieces, as dictionaries with `int32` keys.
pub(crate) type DictionaryScan = Arc<dyn Fn(Range<u64>) -> Result<Vec<ArrayRef>> + Send + Sync>;

/// A table whose rows have addresses from 0 to `len`.
pub(crate) trait Source: Send + Sync {
    fn schema(&self) -> &SchemaRef;

    /// Only known once a deferred table is [loaded](Self::load).
    fn len(&self) -> u64;

    /// Whether finding its rows takes a pass that has not been made yet.
    fn is_deferred(&self) -> bool {
        false
    }

    /// For a table that was opened without that pass: one that starts with its `first_rows`, or else all of it.
    fn load(&self, _first_rows: Option<u64>) -> Result<Option<Arc<dyn Source>>> {
        Ok(None)
    }

    fn rows_by_file(&self) -> Starts {
        Starts::from_lengths([self.len()])
    }

    fn fingerprint(&self) -> Fingerprint;

    /// For `explain`, such as `3 Parquet files (1.2 GB)`.
    fn describe(&self) -> String;

    /// The size as stored. It sets the rows in a shuffle window, so its meaning must never change.
    fn stored_bytes(&self) -> u64;

    /// An estimate of the column's size in memory.
    fn column_bytes(&self, column: usize) -> u64;

    fn origin(&self, row: u64) -> Origin<'_>;

    /// Over the local files that reading it still depends on.
    fn watch(&self) -> Option<&Arc<crate::format::Watch>>;

    /// How [`readers`](Self::readers) would read each of `columns`, and at what cost. Builds nothing large.
    fn explain(&self, columns: &[usize], demand: Demand) -> Result<Vec<String>>;

    /// A reader for each of `columns`, after building whatever it needs.
    fn readers(self: Arc<Self>, columns: &[usize], demand: Demand) -> Result<Vec<Arc<dyn Reader>>>;

    /// Whether reading it has to fetch from a store.
    fn is_remote(&self) -> bool {
        false
    }

    /// Whether the lengths of a column's lists can be had without reading the items.
    fn knows_lengths(&self, _column: usize) -> bool {
        false
    }

    fn list_lengths(&self, _column: usize) -> Result<Vec<u32>> {
        Err(Error::internal("the lengths are not known"))
    }

    /// For strings that are stored as a small dictionary.
    fn dictionary_scan(&self, _column: usize) -> Option<DictionaryScan> {
        None
    }

    /// Whether the rows are cut from one stream of tokens, so that their borders mean nothing.
    fn is_one_stream(&self) -> bool {
        false
    }

    /// The same table, of which only `rows` will be read, so that no others are decoded. `None` if that saves nothing.
    fn within(&self, _rows: Vec<Range<u64>>) -> Option<Arc<dyn Source>> {
        None
    }

    /// The same files with structs where JSON is now kept as written, which is how a state of version 1 saw them.
    fn without_json_columns(&self) -> Result<Option<Arc<dyn Source>>> {
        Ok(None)
    }

    /// The same table, of which only the partitions that may match will be read.
    fn pruned(&self, _predicate: &PruningPredicate) -> Option<Arc<dyn Source>> {
        None
    }

    /// The rows that statistics cannot rule out.
    fn candidates(&self, _predicate: &PruningPredicate) -> Result<Vec<Range<u64>>> {
        Ok(std::iter::once(0..self.len()).collect())
    }
}

/// How far ahead a reader wants to know its rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lookahead {
    /// The share of the column's rows.
    pub(crate) share: f64,
    /// Whether the rows are decoded into memory, rather than only brought into the page cache.
    pub(crate) decodes: bool,
    pub(crate) is_remote: bool,
}

/// Reads one column.
pub(crate) trait Reader: Send + Sync {
    /// The values at `rows`, in that order. `rows` is not empty.
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef>;

    /// Like [`gather`](Self::gather), for one of several columns that are read at `rows`.
    fn gather_among(&self, rows: &mut WantedRows) -> Result<ArrayRef> {
        self.gather(rows.numbers)
    }

    /// The values at `rows`, in pieces. `rows` is not empty.
    fn scan(&self, rows: Range<u64>) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.gather(&rows.collect::<Vec<_>>())?])
    }

    /// The end of the first of `rows` whose values take about `max_bytes`, which is after at least one row.
    ///
    /// Steps are first sized by the mean row. This cuts them further where the files show rows to be far larger.
    fn step_end(&self, rows: Range<u64>, _max_bytes: u64) -> u64 {
        rows.end
    }

    /// `None` if the reader gains nothing from [`stage`](Self::stage).
    fn lookahead(&self) -> Option<Lookahead> {
        None
    }

    /// For a column that a loader should read in order, and deal into piles.
    fn sweep(&self) -> Option<&Arc<Sweep>> {
        None
    }

    /// Fetches the remote bytes that [`stage`](Self::stage) will decode for these rows.
    fn prefetch(&self, _rows: &[u64]) -> Result<()> {
        Ok(())
    }

    /// Prepares many rows at once, which are ascending and distinct. May give a reader that holds them.
    /// The work may be split into `pieces` for the current thread pool.
    fn stage(self: Arc<Self>, _rows: &Arc<[u64]>, _pieces: usize) -> Result<Option<Arc<dyn Reader>>> {
        Ok(None)
    }
}
