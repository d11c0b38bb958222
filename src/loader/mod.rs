//! Delivering batches: in order, a bounded number of bytes ahead of the trainer.

mod batch;
mod epoch;
pub(crate) mod owned;
mod stager;

use std::ops::Range;
use std::sync::Arc;

pub use batch::{Batch, Element};
use datafusion::logical_expr::LogicalPlan;
pub use epoch::Epoch;

use crate::base::error::{Error, Result};
use crate::base::workers::Workers;
use crate::exec::{self, Node, Staged};
use crate::format::{DEFAULT_PREFETCH_BYTES, Demand};
use crate::order::Slot;
use crate::plan::rules;

/// The options of a [`Loader`].
#[derive(Clone)]
pub struct LoaderBuilder {
    plan: LogicalPlan,
    threads: Option<usize>,
    prefetch_bytes: u64,
}

impl LoaderBuilder {
    pub(crate) fn new(plan: LogicalPlan) -> Self {
        Self { plan, threads: None, prefetch_bytes: DEFAULT_PREFETCH_BYTES }
    }

    /// How many threads make batches. The default is this process's share of the cores.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The most bytes of finished batches that wait for the trainer. The default is 64 MiB.
    pub fn prefetch(self, bytes: u64) -> Self {
        Self { prefetch_bytes: bytes, ..self }
    }

    /// Builds whatever indices and caches the dataset needs. Fails if it has no `batch`, or if that work fails.
    pub fn build(self) -> Result<Loader> {
        let Self { plan, threads, prefetch_bytes } = self;
        let batching =
            rules::batching(&plan).ok_or_else(|| Error::invalid("a loader needs batches; call batch first"))?;
        if threads == Some(0) {
            return Err(Error::invalid("threads must be at least 1"));
        }
        let node = exec::lower(&plan, &exec::all_columns(&plan), Demand { prefetch_bytes, ..Demand::ALL })?;
        Ok(Loader { steps: batching.count(node.len()), size: batching.size as u64, node, threads, prefetch_bytes })
    }
}

/// Makes the batches of any epoch. The same epoch always gives the same batches, at any number of threads.
#[derive(Clone)]
pub struct Loader {
    node: Arc<dyn Node>,
    size: u64,
    steps: u64,
    threads: Option<usize>,
    prefetch_bytes: u64,
}

impl Loader {
    /// The number of batches in an epoch.
    pub fn len(&self) -> u64 {
        self.steps
    }

    /// Whether an epoch has no batch.
    pub fn is_empty(&self) -> bool {
        self.steps == 0
    }

    /// The batches of one epoch. Work starts with the first call of `next`, and stops when the iterator is dropped.
    pub fn epoch(&self, epoch: u64) -> Epoch {
        Epoch::new(self.clone(), epoch, Ok)
    }

    /// Rebuilds one batch. Fails if `step` is past the end.
    pub fn batch_at(&self, step: u64, epoch: u64) -> Result<Batch> {
        self.one(step, epoch, Ok)
    }

    pub(crate) fn one<T: Send + 'static>(&self, step: u64, epoch: u64, finish: Finish<T>) -> Result<T> {
        exec::check_indices(&[step], self.steps)?;
        let loader = self.clone();
        self.workers()?.run(move || loader.make(step, epoch, &Staged::default(), finish).map(|(batch, _)| batch))
    }

    fn workers(&self) -> Result<Workers> {
        Workers::new(self.threads)
    }

    fn slots(&self, steps: Range<u64>, epoch: u64) -> Vec<Slot> {
        Slot::in_epoch(epoch, steps.start * self.size..steps.end.saturating_mul(self.size).min(self.node.len()))
    }

    /// One batch, and its size in bytes.
    fn make<T>(&self, step: u64, epoch: u64, staged: &Staged, finish: Finish<T>) -> Result<(T, u64)> {
        let slots = self.slots(step..step + 1, epoch);
        let batch = self.node.fetch(&slots, staged)?;
        let bytes = crate::format::arrays::batch_bytes(&batch) as u64;
        Ok((finish(Batch::new(batch)).map_err(|error| exec::blame(&*self.node, &slots, error))?, bytes))
    }
}

/// The last step on the worker, which puts a batch into the form that its consumer wants.
pub(crate) type Finish<T> = fn(Batch) -> Result<T>;
