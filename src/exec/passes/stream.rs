//! Reading epoch 0 from start to end. Filters are evaluated as the rows go by, without an index.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{AsArray, PrimitiveArray, RecordBatch};
use arrow::datatypes::ArrowPrimitiveType;

use super::filter::{RowFilter, cut_by_output};
use super::skipping::read_good;
use crate::base::error::{Error, Result};
use crate::base::scratch::{Scratch, ScratchSpace};
use crate::base::workers::Workers;
use crate::exec::nodes::blame;
use crate::exec::nodes::measured::measured;
use crate::exec::nodes::staged_ahead::staged_ahead;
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

    /// The one column of the rows, as an array in `space`. `first_fault` tells which of some values is bad, and why.
    pub(super) fn collect<T: ArrowPrimitiveType>(
        self,
        label: Option<&str>,
        space: &ScratchSpace,
        first_fault: impl Fn(&PrimitiveArray<T>) -> Option<(usize, String)>,
    ) -> Result<Scratch<T::Native>> {
        let node = Arc::clone(&self.data);
        let mut all = space.zeros(node.len() as usize)?;
        let mut len = 0;
        for batch in self.stream(label)? {
            let batch = batch?;
            let values = batch.column(0).as_primitive::<T>();
            if let Some((row, problem)) = first_fault(values) {
                let slots = Slot::in_epoch(0, [(len + row) as u64]);
                return Err(blame(&*node, &slots, Error::data(problem).at_element(0, 1)));
            }
            all[len..][..values.len()].copy_from_slice(values.values());
            len += values.len();
        }
        all.truncate(len);
        Ok(all)
    }
}

/// The rows that the filters kept, and those of them that could be read.
#[derive(Default)]
struct Counts {
    asked: AtomicU64,
    delivered: AtomicU64,
}

/// The slots at `places` in a morsel, and the node to read them from.
#[derive(Clone)]
struct Task {
    data: Arc<dyn Node>,
    morsel: Arc<Vec<Slot>>,
    places: Range<usize>,
}

type Tasks = Box<dyn Iterator<Item = Result<Task>> + Send>;

/// Each of `tasks` as the parts that `cut` finds for its places. An error takes the place of one task.
fn cut_tasks<Parts>(tasks: Tasks, cut: impl Fn(&Task) -> Parts + Send + 'static) -> Tasks
where
    Parts: Iterator<Item = Range<usize>> + Send + 'static,
{
    Box::new(tasks.flat_map(move |task| -> Tasks {
        match task {
            Ok(task) => Box::new(cut(&task).map(move |places| Ok(Task { places, ..task.clone() }))),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }))
}

/// A task holds all its batches until they are taken, so a morsel is cut by what it decodes and then by what it computes.
fn tasks(morsels: impl Iterator<Item = Result<Vec<Slot>>> + Send + 'static, data: Arc<dyn Node>) -> Result<Tasks> {
    let cost = data.cost();
    let whole =
        move |slots: Vec<Slot>| Task { data: Arc::clone(&data), places: 0..slots.len(), morsel: Arc::new(slots) };
    let mut tasks =
        cut_tasks(Box::new(morsels.map(move |slots| slots.map(&whole))), |Task { data, morsel, .. }| {
            steps(&**data, morsel.len(), |nth| morsel[nth]).into_iter()
        });
    if !cost.may_enlarge {
        return Ok(tasks);
    }
    if cost.stage_decodes {
        // The last cut may fall within a page, which each of the tasks would otherwise decode.
        tasks = Box::new(Workers::current()?.map(tasks, |task| {
            task.map(|task| Task { data: staged_ahead(&task.data, &task.morsel[task.places.clone()]), ..task })
        }));
    }
    Ok(cut_tasks(tasks, |Task { data, places, .. }| {
        let parts = cut_by_output(std::iter::once(places.start as u64..places.end as u64), data);
        parts.map(|part| part.start as usize..part.end as usize)
    }))
}

/// The rows at the positions `kept` among `rows`. With `skips`, rows that cannot be read are left out and reported.
pub(crate) fn stream(rows: FilteredRows, kept: Range<u64>, label: Option<&str>, skips: bool) -> Result<Batches> {
    let FilteredRows { filter, data, watched } = rows;
    let filter = filter.skipping(skips);
    let data = measured(data);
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
    let fetched = Workers::current()?.map(tasks(wanted, data)?, move |task| {
        let mut batches = Vec::new();
        let mut keep = |batch, _: &[Slot]| {
            counts.delivered.fetch_add(RecordBatch::num_rows(&batch) as u64, Ordering::Relaxed);
            watched.detach(batch).map(|batch| batches.push(batch))
        };
        let outcome = task.and_then(|Task { data, morsel, places }| {
            let slots = &morsel[places];
            counts.asked.fetch_add(slots.len() as u64, Ordering::Relaxed);
            match as_stored(&*data, slots) {
                Some(stored) => stored.into_iter().try_for_each(|batch| keep(batch, &[])),
                None => read_good(&*data, slots, skips.then_some(&*skipped), &mut keep),
            }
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
