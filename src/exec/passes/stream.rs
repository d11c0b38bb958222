//! Reading epoch 0 from start to end. Filters are evaluated as the rows go by, without an index.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;

use super::filter::RowFilter;
use super::skipping::read_good;
use crate::base::error::Result;
use crate::base::workers::Workers;
use crate::exec::nodes::steps::steps;
use crate::exec::{Node, Watched};
use crate::order::Slot;

pub(crate) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// The rows of `data` that pass a filter.
pub(crate) struct FilteredRows {
    pub(crate) filter: RowFilter,
    pub(crate) data: Arc<dyn Node>,
    pub(crate) watched: Watched,
}

impl FilteredRows {
    /// All of them. A `label` shows a progress bar if it takes long.
    pub(crate) fn stream(self, label: Option<&str>) -> Result<Batches> {
        stream(self, 0..u64::MAX, label, false)
    }
}

/// The rows that the filters kept, and those of them that could be read.
#[derive(Default)]
struct Counts {
    asked: AtomicU64,
    delivered: AtomicU64,
}

/// The rows at the positions `kept` among `rows`. With `skips`, rows that cannot be read are left out and reported.
pub(crate) fn stream(rows: FilteredRows, kept: Range<u64>, label: Option<&str>, skips: bool) -> Result<Batches> {
    let FilteredRows { filter, data, watched } = rows;
    let filter = filter.skipping(skips);
    let (skipped, reported) = (Arc::clone(&filter.skipped), Arc::clone(&filter.skipped));
    let counts = Arc::new(Counts::default());
    let (watched_at_end, counts_at_end) = (watched.clone(), Arc::clone(&counts));
    let (cost, candidates) = (filter.cost(Some(&data)), filter.candidates());
    let (mut survivors, mut seen) = (filter.run(cost, label)?, 0);
    let wanted = std::iter::from_fn(move || {
        (seen < kept.end).then(|| survivors.next())?.map(|slots| {
            let mut slots = slots?;
            let first = seen;
            seen += slots.len() as u64;
            slots.truncate((kept.end - first).min(slots.len() as u64) as usize);
            slots.drain(..kept.start.saturating_sub(first).min(slots.len() as u64) as usize);
            Ok(slots)
        })
    });
    // A task holds all its batches until they are taken.
    let sized = Arc::clone(&data);
    let wanted = wanted.flat_map(move |slots: Result<Vec<Slot>>| match slots {
        Ok(slots) => match steps(&*sized, slots.len(), |nth| slots[nth]) {
            steps if steps.len() > 1 => steps.into_iter().map(|step| Ok(slots[step].to_vec())).collect(),
            _ => vec![Ok(slots)],
        },
        Err(error) => vec![Err(error)],
    });
    let fetched = Workers::current()?.map(wanted, move |slots: Result<Vec<Slot>>| {
        let mut batches = Vec::new();
        let mut keep = |batch, _: &[Slot]| {
            counts.delivered.fetch_add(RecordBatch::num_rows(&batch) as u64, Ordering::Relaxed);
            watched.detach(batch).map(|batch| batches.push(batch))
        };
        counts.asked.fetch_add(slots.as_ref().map_or(0, Vec::len) as u64, Ordering::Relaxed);
        let outcome = slots.and_then(|slots| match as_stored(&*data, &slots) {
            Some(stored) => stored.into_iter().try_for_each(|batch| keep(batch, &[])),
            None => read_good(&*data, &slots, skips.then_some(&*skipped), &mut keep),
        });
        watched.vouch_for(outcome.map(|()| batches))
    });
    let finish = move || {
        watched_at_end.check_all()?;
        // A filter may rightly keep none of the rows that it could judge.
        reported.finish(match counts_at_end.asked.load(Ordering::Relaxed) {
            0 => candidates.saturating_sub(reported.count()),
            _ => counts_at_end.delivered.load(Ordering::Relaxed),
        })
    };
    let fetched = fetched.chain(std::iter::once_with(finish).filter_map(|outcome| outcome.err().map(Err)));
    Ok(Box::new(
        fetched
            .flat_map(|batches| batches.map_or_else(|error| vec![Err(error)], |all| all.into_iter().map(Ok).collect())),
    ))
}

/// Ascending slots without a gap, in the chunks in which they lie in memory, which saves copying them together.
fn as_stored(data: &dyn Node, slots: &[Slot]) -> Option<Vec<RecordBatch>> {
    let rows = slots.first()?.position..slots.last()?.position + 1;
    (rows.end - rows.start == slots.len() as u64 && data.cost().stage_rows.is_none()).then(|| data.scan(rows))?
}
