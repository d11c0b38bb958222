//! Evaluating filters, a morsel of positions at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;

use super::skipping::{Skipped, read_good};
use crate::base::error::Result;
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::cache::{Fingerprint, cached_blob};
use crate::exec::nodes::measured::measured;
use crate::exec::nodes::{Cost, Node};
use crate::format::arrays;
use crate::order::{Selection, SelectionEncoder, Slot};

/// The bytes that one task reads or puts out: several Parquet pages, so that little is lost at its ends.
const MORSEL_BYTES: f64 = 8e6;
/// Bounds the memory for positions, where rows are tiny.
const MAX_MORSEL_ROWS: u64 = 1 << 15;
/// Each morsel decodes whole pages, which may hold this many tiny rows.
const MAX_DECODED_MORSEL_ROWS: u64 = 1 << 18;
/// Morsels start small, so that the first rows come soon.
const FIRST_MORSEL_ROWS: u64 = 64;

/// Conditions on the same positions, first to last.
pub(crate) struct RowFilter {
    /// Each gives one boolean column. The flag says whether it skips the rows that it fails on.
    conditions: Vec<(Arc<dyn Node>, bool)>,
    pub(crate) skipped: Arc<Skipped>,
    /// The positions that statistics could not rule out.
    pub(crate) ranges: Vec<Range<u64>>,
}

impl RowFilter {
    pub(crate) fn new(conditions: Vec<(Arc<dyn Node>, bool)>, ranges: Vec<Range<u64>>) -> Self {
        let conditions = conditions.into_iter().map(|(node, skips)| (measured(node), skips)).collect();
        Self { conditions, skipped: Arc::default(), ranges }
    }

    /// One that keeps all of `len` rows.
    pub(crate) fn all(len: u64) -> Self {
        Self::new(Vec::new(), std::iter::once(0..len).collect())
    }

    /// With `all`, every condition skips the rows that it fails on.
    pub(crate) fn skipping(mut self, all: bool) -> Self {
        self.conditions.iter_mut().for_each(|(_, skips)| *skips |= all);
        self
    }

    pub(crate) fn keeps_all(&self) -> bool {
        self.conditions.is_empty()
    }

    pub(crate) fn candidates(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }

    /// What a position costs, by the dearest of the conditions and `data`.
    pub(crate) fn cost(&self, data: Option<&Arc<dyn Node>>) -> Cost {
        self.conditions.iter().map(|(node, _)| node).chain(data).map(|node| node.cost()).fold(Cost::LEAST, Cost::either)
    }

    /// Each condition sees only the rows that the ones before it kept.
    pub(crate) fn survivors(&self, positions: Range<u64>) -> Result<Vec<Slot>> {
        self.conditions.iter().try_fold(Slot::in_epoch(0, positions), |slots, (condition, skips)| {
            let mut kept = Vec::new();
            read_good(&**condition, &slots, skips.then_some(&*self.skipped), &mut |batch, batch_slots| {
                let is_true = arrays::holding(batch.column(0).as_boolean());
                kept.extend(is_true.set_indices().map(|index| batch_slots[index]));
                Ok(())
            })?;
            Ok(kept)
        })
    }

    /// The surviving slots, a morsel at a time and in order.
    pub(crate) fn run(
        self,
        cost: Cost,
        label: Option<&str>,
    ) -> Result<impl Iterator<Item = Result<Vec<Slot>>> + use<>> {
        let workers = Workers::current()?;
        let progress = label.map(|label| Progress::new(label, self.candidates()));
        // With four morsels for each thread, the last round leaves few of them idle.
        let max_rows = morsel_rows(cost).min(self.candidates().div_ceil(4 * workers.threads() as u64));
        let mut ranges = self.ranges.clone().into_iter();
        let mut rest = 0..0;
        let mut size = FIRST_MORSEL_ROWS.min(max_rows);
        let morsels = std::iter::from_fn(move || {
            let morsel = take_rows(&mut rest, &mut ranges, size);
            size = (size * 2).min(max_rows);
            morsel
        });
        Ok(workers.map(morsels, move |morsel| {
            progress.as_ref().inspect(|progress| progress.advance(morsel.end - morsel.start));
            self.survivors(morsel)
        }))
    }
}

/// The rows of one task, going by their stored size. That is enough for a task that does not keep what it computes.
pub(crate) fn morsel_rows(cost: Cost) -> u64 {
    let max_rows = if cost.stage_decodes { MAX_DECODED_MORSEL_ROWS } else { MAX_MORSEL_ROWS };
    ((MORSEL_BYTES / cost.row_bytes) as u64).clamp(1, max_rows)
}

/// Cuts `morsels` for tasks that keep what they read from `node`. Each piece goes by the size that rows have by then.
pub(crate) fn cut_by_output<M: Iterator<Item = Range<u64>>>(
    mut morsels: M,
    node: &Arc<dyn Node>,
) -> impl Iterator<Item = Range<u64>> + use<M> {
    let node = Arc::clone(node);
    let mut rest = 0..0;
    std::iter::from_fn(move || {
        take_rows(&mut rest, &mut morsels, (MORSEL_BYTES / node.cost().computed_bytes.max(1.0)) as u64)
    })
}

/// Takes up to `count` rows, and at least one, from `rest`. Once that is empty, the next of `ranges` takes its place.
fn take_rows(rest: &mut Range<u64>, ranges: &mut impl Iterator<Item = Range<u64>>, count: u64) -> Option<Range<u64>> {
    while rest.is_empty() {
        *rest = ranges.next()?;
    }
    let taken = rest.start..rest.end.min(rest.start + count.max(1));
    rest.start = taken.end;
    Some(taken)
}

/// The index of the rows, out of `len`, that a filter keeps. The filter is only made if the cache lacks `key`.
pub(crate) fn select(key: Fingerprint, len: u64, filter: impl FnOnce() -> Result<RowFilter>) -> Result<Selection> {
    Selection::decode(&cached_blob(key, 4 * len, |blob| {
        blob.keep_if_costly();
        let filter = filter()?;
        let (cost, candidates) = (filter.cost(None), filter.candidates());
        let skipped = Arc::clone(&filter.skipped);
        let mut encoder = SelectionEncoder::default();
        for slots in filter.run(cost, Some("Filtering"))? {
            blob.write(&encoder.push(&slots?.iter().map(|slot| slot.position).collect::<Vec<_>>()))?;
        }
        skipped.finish(candidates.saturating_sub(skipped.count()))?;
        blob.write(&encoder.finish())
    })?)
}
