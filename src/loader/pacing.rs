//! How many tasks a loader keeps in flight, and how many batches each makes.
//!
//! Tasks fill `prefetch`. If batches are so large that this leaves threads idle, there are as many as it takes to keep
//! up with the trainer, up to one for each thread.

use std::cell::LazyCell;
use std::time::{Duration, Instant};

/// Waking a thread costs tens of microseconds, so quick batches are grouped into tasks of about this long.
const TASK_TIME: Duration = Duration::from_millis(1);
/// A task's batches should still be in the processor's cache when the consumer takes them.
const MAX_TASK_BYTES: u64 = 2 << 20;
/// Batches that come faster than this, and fill no buffers of ours, are slices of a mapping. They take no room in the
/// processor's cache.
const UNCOPIED_BYTES_PER_SECOND: f64 = 20e9;
/// More tasks than this for each thread only push finished batches out of the processor's cache.
pub(super) const QUICK_TASKS_PER_THREAD: usize = 2;
/// When batches are slow to make, a deep queue evens out the slowest.
const SLOW_TASKS_PER_THREAD: usize = 16;
/// Batches in flight that take less than this together need no look at the free memory.
const UNCHECKED_BYTES: u64 = 256 << 20;
/// Tasks and steps vary in time, so this many times the tasks that their means ask for are kept in flight.
const HEADROOM: f64 = 1.2;

pub(super) struct Limits {
    pub(super) threads: usize,
    pub(super) min_tasks: usize,
    pub(super) prefetch_bytes: u64,
    /// Tells how many bytes the batches in flight may take.
    pub(super) memory: fn() -> u64,
}

/// What a finished task tells of itself.
pub(super) struct TaskReport {
    pub(super) batches: usize,
    /// The size of its largest batch, which is at least 1.
    pub(super) batch_bytes: u64,
    /// The size of the buffers that it asked for.
    pub(super) buffer_bytes: u64,
    pub(super) began: Instant,
    pub(super) finished: Instant,
}

pub(super) struct Pacing {
    pub(super) limits: Limits,
    pub(super) steps_per_task: u64,
    pub(super) max_tasks: usize,
    /// The tasks that it takes to keep up with the consumer.
    needed_tasks: usize,
    /// When the consumer got the task before.
    last_taken: Instant,
    memory: LazyCell<u64>,
}

impl Pacing {
    /// Starts with `tasks`, if that many batches of `batch_bytes` fit in memory.
    pub(super) fn new(limits: Limits, tasks: usize, batch_bytes: u64) -> Self {
        let memory = LazyCell::new(limits.memory);
        let mut new =
            Self { limits, steps_per_task: 1, max_tasks: 1, needed_tasks: tasks, last_taken: Instant::now(), memory };
        new.max_tasks = new.fitting(tasks, batch_bytes);
        new
    }

    /// As many of `tasks` as memory has room for, and at least one.
    fn fitting(&self, tasks: usize, task_bytes: u64) -> usize {
        if task_bytes.saturating_mul(tasks as u64) <= UNCHECKED_BYTES {
            return tasks;
        }
        ((*self.memory / task_bytes) as usize).clamp(1, tasks)
    }

    /// Learns from the oldest task, which the consumer `asked` for at that time.
    pub(super) fn adapt(&mut self, task: &TaskReport, asked: Instant) {
        let Limits { threads, min_tasks, prefetch_bytes, .. } = self.limits;
        let batch_seconds = (task.finished - task.began).as_secs_f64() / task.batches as f64;
        let fills_buffers = task.buffer_bytes / task.batches as u64 >= task.batch_bytes / 2;
        let is_copied = fills_buffers || task.batch_bytes as f64 / batch_seconds < UNCOPIED_BYTES_PER_SECOND;
        let share_bytes = prefetch_bytes / (QUICK_TASKS_PER_THREAD * threads) as u64;
        let max_task_bytes = if is_copied { share_bytes.min(MAX_TASK_BYTES) } else { share_bytes };
        // One batch that happened to be quick must not make a huge task.
        self.steps_per_task = ((TASK_TIME.as_secs_f64() / batch_seconds) as u64)
            .min(max_task_bytes / task.batch_bytes)
            .clamp(1, 4 * self.steps_per_task);

        // By Little's law, the tasks in flight are the time that one takes over the time between two.
        let consumer_time = asked.saturating_duration_since(self.last_taken);
        let needed = (HEADROOM * (task.finished - task.began).div_duration_f64(consumer_time)).ceil() as usize;
        // A trainer that takes batches in bursts, or pauses to evaluate, must not swing the number at once.
        self.needed_tasks = needed.clamp(self.needed_tasks.saturating_sub(1), 2 * self.needed_tasks).clamp(1, threads);
        self.last_taken = asked.max(task.finished);

        let task_bytes = task.batch_bytes * self.steps_per_task;
        let is_slow = batch_seconds > TASK_TIME.as_secs_f64();
        let useful = threads * if is_slow { SLOW_TASKS_PER_THREAD } else { QUICK_TASKS_PER_THREAD };
        let prefetched = (prefetch_bytes.div_ceil(task_bytes) as usize).min(useful);
        self.max_tasks = self.fitting(self.needed_tasks, task_bytes).max(prefetched).max(min_tasks);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const IMAGES: u64 = 154_000_000;

    /// The tasks in flight after 1,000 batches of `bytes` on 128 threads, and the time that the last 500 were waited for.
    /// A batch takes a second, and a step of the trainer takes `step`.
    fn simulate(bytes: u64, step: Duration, memory: fn() -> u64) -> (usize, Duration) {
        let limits = Limits { threads: 128, min_tasks: 1, prefetch_bytes: 64 << 20, memory };
        let mut pacing = Pacing::new(limits, 1, 1);
        let mut now = Instant::now();
        let mut waited = Duration::ZERO;
        let mut started = VecDeque::new();
        for turn in 0..1000 {
            started.resize(pacing.max_tasks.max(started.len()), now);
            let began = started.pop_front().unwrap();
            let finished = began + Duration::from_secs(1);
            pacing.adapt(&TaskReport { batches: 1, batch_bytes: bytes, buffer_bytes: bytes, began, finished }, now);
            if turn >= 500 {
                waited += finished.saturating_duration_since(now);
            }
            now = now.max(finished);
            started.resize(pacing.max_tasks.max(started.len()), now);
            now += step;
        }
        (pacing.max_tasks, waited)
    }

    #[test]
    fn a_starved_trainer_gets_every_thread_however_large_its_batches() {
        assert_eq!(simulate(IMAGES, Duration::from_micros(1), || u64::MAX).0, 128);
    }

    #[test]
    fn a_trainer_gets_the_tasks_that_keep_up_with_it_and_no_more() {
        assert_eq!(simulate(IMAGES, Duration::from_secs(3), || u64::MAX), (1, Duration::ZERO));
        let (tasks, waited) = simulate(IMAGES, Duration::from_millis(110), || u64::MAX);
        assert!((10..=12).contains(&tasks) && waited.is_zero(), "{tasks} tasks, {waited:?}");
    }

    #[test]
    fn small_batches_fill_the_prefetch_and_large_ones_stay_within_memory() {
        assert_eq!(simulate(1 << 20, Duration::from_secs(3), || 0).0, 64);
        assert_eq!(simulate(IMAGES, Duration::from_micros(1), || 5 * IMAGES).0, 5);
    }
}
