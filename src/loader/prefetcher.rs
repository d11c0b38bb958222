//! Making an epoch's batches ahead. Their consumer hands out the tasks, so no thread is spent on that.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Instant;

use super::LoaderInner;
use super::epoch::{BatchSource, Next};
use super::making::BatchRequest;
use super::pacing::{Limits, Pacing, QUICK_TASKS_PER_THREAD, TaskReport};
use super::stager::{self, StagedWindow};
use crate::base::error::{Error, ErrorKind, Result, catching};
use crate::base::workers::Queue;
use crate::base::{buffers, interrupt, launcher, memory};
use crate::order::Steps;

/// Gives one batch, and its size in bytes.
type Make<T> = Arc<dyn Fn(&LoaderInner, BatchRequest) -> Result<(T, u64)> + Send + Sync>;

pub(super) struct Prefetcher<T> {
    loader: Arc<LoaderInner>,
    epoch: u64,
    steps: Steps,
    count: u64,
    make: Make<T>,
    running: Option<InFlight<T>>,
    ready: VecDeque<Result<T>>,
    /// The first step that has not been handed to the workers.
    next_step: u64,
}

struct InFlight<T> {
    queue: Queue<(Vec<Result<T>>, TaskReport)>,
    pacing: Pacing,
    /// What the stager has read ahead, if there is one.
    windows: Option<Receiver<StagedWindow>>,
    /// The window of the next step.
    window: StagedWindow,
}

/// The memory that one rank's batches in flight may take. Making a batch takes a few times its size.
fn memory_for_batches() -> u64 {
    memory::available() / 4 / launcher::local_ranks() as u64
}

impl<T: Send + 'static> Prefetcher<T> {
    pub(super) fn new(
        loader: Arc<LoaderInner>,
        steps: Steps,
        epoch: u64,
        make: impl Fn(&LoaderInner, BatchRequest) -> Result<(T, u64)> + Send + Sync + 'static,
    ) -> Self {
        let make = Arc::new(make);
        Self { loader, epoch, steps, count: steps.count(), make, running: None, ready: VecDeque::new(), next_step: 0 }
    }

    fn start(&self) -> Result<InFlight<T>> {
        let loader = &self.loader;
        loader.prepare(self.epoch)?;
        let workers = loader.workers();
        let threads = workers.threads();
        let queue = Queue::new(workers.clone());
        let windows = stager::start(loader, self.steps, self.epoch, workers, queue.token())?;
        let window = StagedWindow { end: if windows.is_some() { 0 } else { self.count }, staged: Arc::default() };

        let is_remote = loader.remote.get().is_some();
        let for_gpu = loader.destination.as_ref().map_or(1, |destination| destination.min_tasks()).min(threads + 1);
        // Each thread of a remote loader waits for another machine, which would be idle without it.
        let min_tasks = if is_remote { for_gpu.max(threads) } else { for_gpu };
        let limits = Limits { threads, min_tasks, prefetch_bytes: loader.prefetch_bytes, memory: memory_for_batches };
        // A first batch that can use every thread comes soonest if it has them to itself.
        let first_tasks = if loader.node.cost().is_shared && !is_remote { 1 } else { threads };
        Ok(InFlight { queue, pacing: Pacing::new(limits, first_tasks, loader.min_batch_bytes()), windows, window })
    }

    /// Hands out tasks until the queue is full. It waits for a window only if there is nothing else to deliver.
    fn submit(&mut self, running: &mut InFlight<T>) -> Result<()> {
        while running.queue.len() < running.pacing.max_tasks && self.next_step < self.count {
            if let Some(windows) = running.windows.as_ref().filter(|_| self.next_step == running.window.end) {
                // Taking a remote window starts the fetch of the next, which must not evict one still to be read.
                let is_behind = running.queue.len() > QUICK_TASKS_PER_THREAD * running.pacing.limits.threads;
                if is_behind && self.loader.node.cost().window.is_some() {
                    break;
                }
                running.window.staged = Arc::default();
                let window = match windows.try_recv() {
                    Err(TryRecvError::Empty) if running.queue.len() + self.ready.len() > 0 => break,
                    Err(TryRecvError::Empty) => interrupt::receive(windows)?,
                    received => received.ok(),
                };
                running.window = window.unwrap_or(StagedWindow { end: self.count, staged: Arc::default() });
            }
            let steps = self.next_step..running.window.end.min(self.next_step + running.pacing.steps_per_task);
            self.next_step = steps.end;
            running.queue.push(self.task(steps, &running.window));
        }
        Ok(())
    }

    /// The task that makes the batches of `range`.
    fn task(
        &self,
        range: Range<u64>,
        window: &StagedWindow,
    ) -> impl FnOnce() -> Result<(Vec<Result<T>>, TaskReport)> + Send + use<T> {
        let Self { steps, epoch, .. } = *self;
        let loader = Arc::clone(&self.loader);
        let make = Arc::clone(&self.make);
        let staged = Arc::clone(&window.staged);
        move || {
            let began = Instant::now();
            let asked_before = buffers::asked_bytes();
            let mut batch_bytes = 1;
            let make_one = |step| {
                interrupt::check_cancelled()?;
                let request = BatchRequest { steps: &steps, step, epoch, staged: &staged, node: &*loader.node };
                let (batch, bytes) = catching(Error::internal, || make(&loader, request))?;
                batch_bytes = batch_bytes.max(bytes);
                Ok(batch)
            };
            let batches: Vec<_> = range.map(make_one).collect();
            let buffer_bytes = buffers::asked_bytes().wrapping_sub(asked_before);
            let report =
                TaskReport { batches: batches.len(), batch_bytes, buffer_bytes, began, finished: Instant::now() };
            Ok((batches, report))
        }
    }

    /// Waits for the oldest task, and starts those that it makes room for.
    fn refill(&mut self, running: &mut InFlight<T>) -> Result<()> {
        running.queue.check_process()?;
        let asked = Instant::now();
        self.submit(running)?;
        let Some((batches, report)) = running.queue.pop().transpose()? else { return Ok(()) };
        running.pacing.adapt(&report, asked);
        self.ready.extend(batches);
        self.submit(running)
    }
}

impl<T: Send + 'static> BatchSource<T> for Prefetcher<T> {
    fn ready(&mut self) -> Next<T> {
        self.running.as_ref().map_or(Ok(()), |running| running.queue.check_process())?;
        Ok(self.ready.pop_front())
    }

    fn wait(&mut self) -> Next<T> {
        let mut running = match self.running.take() {
            Some(running) => running,
            None if self.next_step == self.count => return Ok(None),
            None => self.start().inspect_err(|error| {
                self.next_step = if error.kind() == ErrorKind::Interrupted { 0 } else { self.count };
            })?,
        };
        let outcome = self.refill(&mut running);
        self.running = Some(running);
        outcome.and_then(|()| self.ready())
    }

    fn queued(&self) -> &VecDeque<Result<T>> {
        &self.ready
    }
}
