//! What a loader can tell of its work: where the time went, which rows were bad, and which rows each step has.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, StringBuilder};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Loader, LoaderInner};
use crate::base::error::{Error, Result};
use crate::base::notice::{self, Progress};
use crate::base::stopwatch::Stopwatch;
use crate::format::{MemorySource, Source, stored};
use crate::order::{Steps, cut};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct BadRow {
    file: Option<String>,
    row: Option<u64>,
    reason: String,
    message: String,
}

impl From<&Error> for BadRow {
    fn from(error: &Error) -> Self {
        Self {
            file: error.file().map(str::to_owned),
            row: error.row(),
            reason: error.reason(),
            message: error.to_string(),
        }
    }
}

#[derive(Default)]
pub(super) struct Metrics {
    pub(super) batches: AtomicU64,
    pub(super) waiting: Stopwatch,
    pub(super) converting: Stopwatch,
    pub(super) asking: Stopwatch,
    rows_made: AtomicU64,
    rows_replaced: AtomicU64,
    bad_rows: Mutex<BTreeSet<BadRow>>,
}

impl Metrics {
    /// Fails once most rows have been bad. Then a step is at fault, and the model would see the few others over and over.
    pub(super) fn count(&self, rows: usize, replaced: &[BadRow]) -> Result<()> {
        // A run of bad rows in one small file must not end the training.
        const ENOUGH_TO_JUDGE: u64 = 1000;
        let made = self.rows_made.fetch_add(rows as u64, Ordering::Relaxed) + rows as u64;
        let bad = self.rows_replaced.fetch_add(replaced.len() as u64, Ordering::Relaxed) + replaced.len() as u64;
        match replaced.first().filter(|_| made >= ENOUGH_TO_JUDGE && bad > made / 2) {
            Some(BadRow { message, .. }) => Err(Error::data(format!(
                "{bad} of {made} rows were bad, too many to replace; mend the cause, or leave them out with \
                 cache(on_error=\"skip\"); one of them: {message}"
            ))),
            None => Ok(()),
        }
    }

    /// Lists a bad row, and warns if it is the first.
    pub(super) fn note(&self, bad: BadRow) {
        let message = bad.message.clone();
        let mut known = self.bad_rows.lock();
        if known.insert(bad) && known.len() == 1 {
            drop(known);
            notice::warn(&format!("bad rows are being replaced, and errors() lists them; the first: {message}"));
        }
    }
}

/// Where a loader's time has gone since it was built.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// How many batches were delivered.
    pub batches: u64,
    /// How long the trainer waited for them.
    pub waited: Duration,
    /// The time in each stage, added up over threads, slowest first.
    pub stages: Vec<(String, Duration)>,
    /// The bytes that were put in pinned memory, for an upload or for `pin_memory`.
    pub pinned_bytes: u64,
    /// How many of those had to be copied there, rather than being made there.
    pub copied_bytes: u64,
}

fn table<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
}

impl Loader {
    /// The time in each stage, and the time that the trainer waited.
    pub fn stats(&self) -> Stats {
        let LoaderInner { metrics, node, destination, .. } = &*self.0;
        let mut stages = vec![("convert".to_owned(), metrics.converting.total())];
        stages.extend(destination.as_ref().map(|to| ("upload".to_owned(), to.uploading().total())));
        stages.extend(self.0.remote.get().map(|_| ("remote".to_owned(), metrics.asking.total())));
        node.times(&mut |stage, time| match stages.iter_mut().find(|(known, _)| known == stage) {
            Some((_, total)) => *total += time,
            None => stages.push((stage.to_owned(), time)),
        });
        stages.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        let (pinned_bytes, copied_bytes) = destination.as_ref().map(|to| to.bytes()).unwrap_or_default();
        let batches = metrics.batches.load(Ordering::Relaxed);
        let waited = metrics.waiting.total();
        Stats { batches, waited, stages, pinned_bytes, copied_bytes }
    }

    pub(crate) fn bad_rows(&self) -> Result<Arc<dyn Source>> {
        let known = self.0.metrics.bad_rows.lock().clone();
        let batch = table([
            ("file", Arc::new(StringArray::from_iter(known.iter().map(|bad| bad.file.as_deref())))),
            ("row", Arc::new(Int64Array::from_iter(known.iter().map(|bad| bad.row.map(|row| row as i64))))),
            ("reason", Arc::new(StringArray::from_iter_values(known.iter().map(|bad| &bad.reason)))),
        ])?;
        Ok(Arc::new(MemorySource::new(batch.schema(), vec![batch])?))
    }

    pub(crate) fn rows_used(&self, epoch: u64) -> Result<Arc<dyn Source>> {
        let shared = Arc::clone(&self.0);
        let first_rank = Steps { rank: 0, ..self.0.steps };
        self.0.prepare(epoch)?;
        let progress = Progress::new("Tracing rows", first_rank.count());
        let steps_per_task = 16_384 / first_rank.size.max(16).saturating_mul(first_rank.world_size);
        let trace = move |steps: std::ops::Range<u64>| {
            let mut numbers = [const { Vec::new() }; 3];
            let mut files = StringBuilder::new();
            for (step, rank) in steps.clone().flat_map(|step| (0..first_rank.world_size).map(move |rank| (step, rank)))
            {
                let slots = super::making::slots_of_units(
                    shared.buckets.as_deref(),
                    Steps { rank, ..first_rank }.share(step).units,
                    epoch,
                );
                if slots.is_empty() {
                    continue;
                }
                shared.node.trace(&slots, &mut |leaf, rows| {
                    leaf.source_rows(rows, &mut |leaf, row| {
                        let origin = leaf.origin(row);
                        files.append_option(origin.file.map(std::path::Path::to_string_lossy));
                        numbers
                            .iter_mut()
                            .zip([step, rank, origin.row])
                            .for_each(|(column, value)| column.push(value as i64));
                    })
                })?;
            }
            progress.advance(steps.end - steps.start);
            let [step, rank, row] = numbers.map(|values| Arc::new(Int64Array::from(values)) as ArrayRef);
            table([("step", step), ("rank", rank), ("file", Arc::new(files.finish())), ("row", row)])
        };
        // The empty first task gives the columns even if there is no step.
        stored::from_batches(
            self.0.workers().map(std::iter::once(0..0).chain(cut(0..first_rank.count(), steps_per_task)), trace),
        )
    }
}
