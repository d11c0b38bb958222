//! Reading several columns at the same rows, with the work that they have in common done once.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;

use super::gather::{self, Run};
use crate::base::error::{Error, Result};
use crate::format::{Lookahead, Reader, arrays};
use crate::order::Starts;

/// Rows that are wanted, and what the readers so far have found out about them.
pub(crate) struct WantedRows<'a> {
    pub(crate) numbers: &'a [u64],
    located: Option<(Starts, Vec<Run>)>,
    /// The address of a group, and those of its columns that have not been handed out.
    gathered: Option<(*const (), Vec<Option<ArrayRef>>)>,
}

impl<'a> WantedRows<'a> {
    pub(crate) fn new(numbers: &'a [u64]) -> Self {
        Self { numbers, located: None, gathered: None }
    }

    /// Where the rows lie among these chunks.
    pub(crate) fn runs(&mut self, chunks: &Starts) -> &[Run] {
        self.located.take_if(|(known, _)| !known.is_same(chunks, self.numbers.len()));
        &self.located.get_or_insert_with(|| (chunks.clone(), gather::runs(chunks, self.numbers))).1
    }
}

/// The values of each of `readers` at `rows`.
pub(crate) fn gather_all<'a>(
    readers: impl IntoIterator<Item = &'a Arc<dyn Reader>>,
    rows: &[u64],
) -> Result<Vec<ArrayRef>> {
    let mut rows = WantedRows::new(rows);
    readers.into_iter().map(|reader| reader.gather_among(&mut rows)).collect()
}

/// A stretch of the columns of `schema`, which `readers` read.
pub(crate) fn scan_all(schema: &SchemaRef, readers: &[Arc<dyn Reader>], rows: Range<u64>) -> Result<Vec<RecordBatch>> {
    let columns = readers.iter().map(|reader| reader.scan(rows.clone())).collect::<Result<_>>()?;
    arrays::side_by_side(schema, columns, (rows.end - rows.start) as usize)
}

/// Columns that can only be gathered all at once.
pub(crate) trait ColumnGroup: Send + Sync + 'static {
    fn gather(&self, rows: &[u64]) -> Result<Vec<ArrayRef>>;

    /// The reader of the rows as they are stored, if that gains from looking ahead.
    fn stored(&self) -> Option<&Arc<dyn Reader>>;
}

/// A reader for each of the `count` columns of `group`.
pub(crate) fn members(group: impl ColumnGroup, count: usize) -> Vec<Arc<dyn Reader>> {
    let group = Arc::new(group);
    (0..count).map(|nth| Arc::new(Member { group: Arc::clone(&group), nth }) as _).collect()
}

struct Member<G> {
    group: Arc<G>,
    nth: usize,
}

impl<G: ColumnGroup> Reader for Member<G> {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        self.gather_among(&mut WantedRows::new(rows))
    }

    fn gather_among(&self, rows: &mut WantedRows) -> Result<ArrayRef> {
        let address = Arc::as_ptr(&self.group).cast();
        if rows.gathered.as_ref().is_none_or(|(group, columns)| *group != address || columns[self.nth].is_none()) {
            rows.gathered = Some((address, self.group.gather(rows.numbers)?.into_iter().map(Some).collect()));
        }
        let column = rows.gathered.as_mut().and_then(|(_, columns)| columns[self.nth].take());
        column.ok_or_else(|| Error::internal("a column of a group was lost"))
    }

    /// The first member looks ahead for all.
    fn lookahead(&self) -> Option<Lookahead> {
        self.group.stored().filter(|_| self.nth == 0)?.lookahead()
    }

    fn stage(self: Arc<Self>, rows: &Arc<[u64]>, pieces: usize) -> Result<Option<Arc<dyn Reader>>> {
        self.group.stored().map(|stored| Arc::clone(stored).stage(rows, pieces)).transpose().map(|_| None)
    }
}

pub(crate) fn distinct(mut rows: Vec<u64>) -> Vec<u64> {
    rows.sort_unstable();
    rows.dedup();
    rows
}

/// Ascending, distinct `rows` as ranges.
pub(crate) fn ranges_of(rows: &[u64]) -> Vec<Range<u64>> {
    rows.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len() as u64).collect()
}
