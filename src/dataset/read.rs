//! The calls that read.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use arrow::array::RecordBatch;

use super::Dataset;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::size;
use crate::base::workers::Workers;
use crate::exec;
use crate::format::{Demand, arrays};
use crate::loader::LoaderBuilder;
use crate::order::Slot;
use crate::plan::lower::{self, count_rows, lower_seeded};
use crate::plan::verbs::batch::{batching_of, buckets_of};
use crate::plan::{explain, memoized};

/// After this many calls of `take`, the caller is taken to be going through the whole dataset.
const FEW_TAKES: u64 = 64;

impl Dataset {
    /// The number of rows, or of batches after `batch`. It is the same in every epoch.
    ///
    /// This runs the filters, caches and token counts that the number depends on, and fails if they do.
    pub fn len(&self) -> Result<u64> {
        let count = || {
            let plan = self.placed()?;
            if let Some(buckets) = buckets_of(plan)? {
                return Ok(buckets.len());
            }
            count_rows(plan).map(|rows| batching_of(plan).map_or(rows, |batching| batching.count(rows)))
        };
        memoized(&self.memo.rows, count).copied()
    }

    /// Whether [`len`](Self::len) is 0.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// The first `count` rows of epoch 0, in chunks. It does not wait for the index of an unshuffled filter.
    pub fn head(&self, count: u64) -> Result<Vec<RecordBatch>> {
        self.limit(count)?.to_arrow()
    }

    /// The rows at these positions of epoch 0, in chunks. After `batch`, one record batch for each position.
    ///
    /// Fails if a position is out of range.
    pub fn take(&self, indices: &[u64]) -> Result<Vec<RecordBatch>> {
        self.take_in_epoch(indices, 0)
    }

    /// Like [`take`](Self::take), with the order and the random draws of any epoch.
    pub fn take_in_epoch(&self, indices: &[u64], epoch: u64) -> Result<Vec<RecordBatch>> {
        exec::check_indices(indices, self.len()?)?;
        if self.batch_size().is_some() {
            let loader = self.all_batches(false)?;
            return indices.iter().map(|&step| loader.detached(&loader.batch_at(step, epoch)?)).collect();
        }
        let (plan, scattered) = (self.placed()?, Demand::ALL.scattered());
        let lower = |demand| lower_seeded(plan, plan.order.default_seed(), demand);
        let [occasional, constant] = &self.memo.nodes;
        let node = match self.memo.takes.fetch_add(1, Ordering::Relaxed) {
            FEW_TAKES.. => Arc::clone(memoized(constant, || lower(scattered))?),
            _ if indices.len() <= 1 => Arc::clone(memoized(occasional, || lower(scattered.at_most(1)))?),
            _ => lower(if indices.is_sorted() { Demand::ALL } else { scattered }.at_most(indices.len() as u64))?,
        };
        memory::check((indices.len() * size_of::<Slot>()) as u64, "reading this many rows", "take fewer at a time")?;
        let slots = Slot::in_epoch(epoch, indices.iter().copied());
        let watched = self.memo.watched.get_or_init(|| lower::watched(plan)).clone();
        watched.vouch_for(Ok(()))?;
        Workers::current()?.run(move || {
            let read = || exec::read_all(&*node, &slots)?.into_iter().map(|batch| watched.detach(batch)).collect();
            let batches = watched.vouch_for(read())?;
            node.trace(&slots, &mut |leaf, rows| leaf.check_files_of(&rows)).map(|()| batches)
        })
    }

    /// Epoch 0 in chunks, or in its batches after `batch`. An unshuffled filter is applied as the rows go by.
    pub fn iter(&self) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        self.chunks(None, false)
    }

    /// A loader for those who read a batched dataset, and do not train on it.
    pub(crate) fn all_batches(&self, skips: bool) -> Result<crate::loader::Loader> {
        self.check_skipping(skips)?;
        self.loader().on_host().rank(0, 1).remainder(crate::Remainder::Uneven).build()
    }

    pub(crate) fn check_skipping(&self, skips: bool) -> Result<()> {
        match skips && self.batch_size().is_some() {
            true => Err(Error::invalid("bad rows cannot be skipped in batches; write before batch")),
            false => Ok(()),
        }
    }

    pub(super) fn chunks(&self, progress: Option<&str>, skips: bool) -> Result<exec::Batches> {
        match self.batch_size() {
            Some(_) => {
                let loader = self.all_batches(skips)?;
                Ok(Box::new(loader.epoch(0).map(move |batch| loader.detached(&batch?))))
            }
            None => lower::stream(self.placed()?, progress, skips),
        }
    }

    /// All of epoch 0 in memory.
    pub fn to_arrow(&self) -> Result<Vec<RecordBatch>> {
        self.iter()?.collect()
    }

    /// The plan in words: how rows are chosen, what is cached, and how each column is read.
    pub fn explain(&self) -> Result<String> {
        explain::explain(self.placed()?)
    }

    /// The steps of the plan as it was written and after the optimizer's rules, and DataFusion's plan of each query.
    ///
    /// It is for people to read, and may change between releases.
    pub fn explain_plans(&self) -> Result<String> {
        explain::explain_plans(self)
    }

    /// Like [`explain`](Self::explain), and then reads epoch 0 and adds what that took.
    pub fn explain_analyze(&self) -> Result<String> {
        let (plan, began) = (self.explain()?, Instant::now());
        let (mut rows, mut bytes, mut first) = (0, 0, None);
        for batch in self.iter()? {
            let batch = batch?;
            first.get_or_insert_with(|| began.elapsed());
            (rows, bytes) = (rows + batch.num_rows() as u64, bytes + arrays::batch_bytes(&batch) as u64);
        }
        let (rows, bytes, took) = (size::counted(rows, "row"), size::bytes(bytes), began.elapsed());
        Ok(format!(
            "{plan}\nEpoch 0:\n  {rows}, {bytes}, in {took:.2?}; the first came after {:.2?}",
            first.unwrap_or(took)
        ))
    }

    /// Starts to set up a [`Loader`](crate::Loader) for a dataset that ends in [`batch`](Self::batch).
    pub fn loader(&self) -> LoaderBuilder {
        LoaderBuilder::new(self.clone())
    }
}
