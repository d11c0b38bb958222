//! Making an epoch's batches ahead. Their consumer keeps the workers supplied, so no thread is spent on that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use super::Shared;
use super::epoch::{Feed, Next};
use super::making::Turn;
use super::stager::{self, Window};
use crate::base::error::{Error, ErrorKind, Result, catching};
use crate::base::interrupt;
use crate::base::workers::Queue;
use crate::order::Steps;

/// Waking a thread costs tens of microseconds, so quick batches are grouped into tasks of about this long.
const TASK_TIME: Duration = Duration::from_micros(1000);
const TASK_BYTES: u64 = 2 << 20;
/// Batches that come faster than this are slices of a mapping, and take no room in the processor's cache.
const UNCOPIED_BYTES_PER_SECOND: f64 = 20e9;
/// More tasks than this for each thread only push finished batches out of the processor's cache...
const QUICK_TASKS_PER_THREAD: usize = 2;
/// ...unless batches are slow to make, when a deep queue evens out the slowest.
const SLOW_TASKS_PER_THREAD: usize = 16;

struct Made<T> {
    batches: Vec<Result<T>>,
    largest_bytes: u64,
    took: Duration,
}

/// Gives one batch, and its size in bytes.
type Make<T> = Arc<dyn Fn(&Shared, Turn) -> Result<(T, u64)> + Send + Sync>;

pub(super) struct Supply<T> {
    loader: Arc<Shared>,
    epoch: u64,
    steps: Steps,
    count: u64,
    make: Make<T>,
    running: Option<Running<T>>,
    ready: VecDeque<Result<T>>,
    /// The first step that has not been handed to the workers.
    next_step: u64,
}

struct Running<T> {
    queue: Queue<Made<T>>,
    threads: usize,
    windows: Option<Receiver<Window>>,
    window: Window,
    steps_per_task: u64,
    most_tasks: usize,
}

impl<T: Send + 'static> Supply<T> {
    pub(super) fn new(
        loader: Arc<Shared>,
        steps: Steps,
        epoch: u64,
        make: impl Fn(&Shared, Turn) -> Result<(T, u64)> + Send + Sync + 'static,
    ) -> Self {
        let (count, make, ready) = (steps.count(), Arc::new(make), VecDeque::new());
        Self { loader, epoch, steps, count, make, running: None, ready, next_step: 0 }
    }

    fn start(&self) -> Result<Running<T>> {
        let (loader, workers) = (&self.loader, self.loader.workers()?);
        loader.prepare(self.epoch)?;
        let (threads, queue) = (workers.threads(), Queue::new(workers.clone()));
        let windows = stager::start(loader, self.steps, self.epoch, workers, queue.membership())?;
        let window = Window { end: if windows.is_some() { 0 } else { self.count }, staged: Arc::default() };
        // A first batch that can use every thread comes soonest if it has them to itself.
        let most_tasks = if loader.node.cost().is_shared && loader.remote.get().is_none() { 1 } else { threads };
        Ok(Running { queue, threads, windows, window, steps_per_task: 1, most_tasks })
    }

    /// Hands out tasks until the queue is full. It waits for a window only if there is nothing else to deliver.
    fn supply(&mut self, running: &mut Running<T>) -> Result<()> {
        while running.queue.len() < running.most_tasks && self.next_step < self.count {
            if let Some(windows) = running.windows.as_ref().filter(|_| self.next_step == running.window.end) {
                // Taking a remote window starts the fetch of the next, which must not evict one still to be read.
                let is_behind = running.queue.len() > QUICK_TASKS_PER_THREAD * running.threads;
                if is_behind && self.loader.node.cost().window.is_some() {
                    break;
                }
                running.window.staged = Arc::default();
                let window = match windows.try_recv() {
                    Err(TryRecvError::Empty) if running.queue.len() + self.ready.len() > 0 => break,
                    Err(TryRecvError::Empty) => interrupt::receive(windows)?,
                    received => received.ok(),
                };
                running.window = window.unwrap_or(Window { end: self.count, staged: Arc::default() });
            }
            let steps = self.next_step..running.window.end.min(self.next_step + running.steps_per_task);
            self.next_step = steps.end;
            let (loader, all, epoch, make, staged) = (
                Arc::clone(&self.loader),
                self.steps,
                self.epoch,
                Arc::clone(&self.make),
                Arc::clone(&running.window.staged),
            );
            running.queue.push(move || {
                let (began, mut largest_bytes) = (Instant::now(), 0);
                let one = |step| {
                    interrupt::check_cancelled()?;
                    let (batch, bytes) = catching(Error::internal, || {
                        make(&loader, Turn { steps: &all, step, epoch, staged: &staged })
                    })?;
                    largest_bytes = largest_bytes.max(bytes);
                    Ok(batch)
                };
                let batches = steps.map(one).collect();
                Ok(Made { batches, largest_bytes, took: began.elapsed() })
            });
        }
        Ok(())
    }

    fn refill(&mut self, running: &mut Running<T>) -> Result<()> {
        running.queue.check_process()?;
        self.supply(running)?;
        let Some(made) = running.queue.pop().transpose()? else { return Ok(()) };
        let (budget, bytes) = (self.loader.prefetch_bytes, made.largest_bytes.max(1));
        let each = made.took.as_secs_f64() / made.batches.len() as f64;
        let is_copied = bytes as f64 / each < UNCOPIED_BYTES_PER_SECOND;
        let task_bytes = if is_copied { TASK_BYTES } else { u64::MAX }
            .min(budget / (QUICK_TASKS_PER_THREAD * running.threads) as u64);
        running.steps_per_task =
            ((TASK_TIME.as_secs_f64() / each) as u64).min(task_bytes / bytes).clamp(1, 4 * running.steps_per_task);
        let per_thread = if each > TASK_TIME.as_secs_f64() { SLOW_TASKS_PER_THREAD } else { QUICK_TASKS_PER_THREAD };
        // Each thread waits for another machine, which would be idle without it.
        let for_remote = if self.loader.remote.get().is_some() { running.threads } else { 1 };
        let for_gpu = self.loader.destination.as_ref().map_or(1, |destination| destination.min_tasks());
        let fewest = for_remote.max(for_gpu.min(running.threads + 1));
        running.most_tasks =
            (budget.div_ceil(bytes * running.steps_per_task) as usize).clamp(fewest, per_thread * running.threads);
        self.ready.extend(made.batches);
        self.supply(running)
    }
}

impl<T: Send + 'static> Feed<T> for Supply<T> {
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
