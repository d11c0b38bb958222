//! The thread pool, and tasks that run on it but deliver in order.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::error::{Error, ErrorKind, Result};
use super::interrupt::{self, Job, Membership};
use super::process::{PerProcess, generation};

thread_local! {
    static IS_WORKER: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// `ARROWFEED_THREADS`, else the cores that affinity and the cgroup allow, shared among local ranks.
fn default_threads() -> Result<usize> {
    if let Some(text) = std::env::var("ARROWFEED_THREADS").ok().filter(|text| !text.is_empty()) {
        let wrong = || Error::invalid(format!("ARROWFEED_THREADS is {text:?}; set it to a number above 0"));
        return text.parse().ok().filter(|&threads| threads > 0).ok_or_else(wrong);
    }
    Ok(super::launcher::core_share())
}

/// A pool of threads. Pools of one size are shared by the whole process.
#[derive(Clone)]
pub(crate) struct Workers(Arc<ThreadPool>);

impl Workers {
    pub(crate) fn new(threads: Option<usize>) -> Result<Self> {
        static POOLS: PerProcess<Mutex<HashMap<usize, Workers>>> = PerProcess::new(Mutex::default);
        let threads = threads.map_or_else(default_threads, Ok)?;
        let mut pools = POOLS.get().lock();
        if let Some(pool) = pools.get(&threads) {
            return Ok(pool.clone());
        }
        let pool = ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|index| format!("arrowfeed-{index}"))
            .start_handler(|_| IS_WORKER.set(true))
            .build()
            .map_err(|error| Error::new(ErrorKind::Io, format!("cannot start {threads} threads: {error}")))?;
        Ok(pools.entry(threads).or_insert(Self(Arc::new(pool))).clone())
    }

    pub(crate) fn threads(&self) -> usize {
        self.0.current_num_threads()
    }

    /// Runs `work` here, so that its parallel iterators use these threads.
    pub(crate) fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.0.install(work)
    }

    /// Runs `work` on a worker while this thread stays interruptible.
    pub(crate) fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let mut queue = Queue::new(self.clone());
        queue.push(work);
        queue.pop().unwrap_or_else(|| Err(Error::internal("a task was lost")))
    }

    /// Applies `work` to the items in parallel, a few ahead of the consumer, and yields in order.
    pub(crate) fn map<I, T, F>(&self, mut items: I, work: F) -> impl Iterator<Item = Result<T>> + use<I, T, F>
    where
        I: Iterator<Item: Send + 'static>,
        T: Send + 'static,
        F: Fn(I::Item) -> Result<T> + Send + Sync + 'static,
    {
        let (work, mut queue, ahead) = (Arc::new(work), Queue::new(self.clone()), self.threads() + 1);
        std::iter::from_fn(move || {
            for item in items.by_ref().take(ahead - queue.len()) {
                let work = Arc::clone(&work);
                queue.push(move || work(item));
            }
            queue.pop()
        })
    }
}

/// Tasks in flight, oldest first. Dropping the queue cancels them.
pub(crate) struct Queue<T> {
    workers: Workers,
    job: Job,
    pending: VecDeque<Receiver<Result<T>>>,
    generation: u64,
    polled: Instant,
}

impl<T: Send + 'static> Queue<T> {
    pub(crate) fn new(workers: Workers) -> Self {
        let (pending, polled) = (VecDeque::new(), Instant::now());
        Self { workers, job: Job::default(), pending, generation: generation(), polled }
    }

    pub(crate) fn len(&self) -> usize {
        self.pending.len()
    }

    /// For other work that should stop with these tasks.
    pub(crate) fn membership(&self) -> Membership {
        self.job.membership()
    }

    /// Fails in the child of a fork, which has the queue but not its threads.
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.generation == generation() {
            return Ok(());
        }
        Err(Error::invalid("this iterator was started before the process forked; start a new one in the child"))
    }

    pub(crate) fn push(&mut self, task: impl FnOnce() -> Result<T> + Send + 'static) {
        let (sender, receiver) = sync_channel(1);
        let job = self.membership();
        self.pending.push_back(receiver);
        // A failed send only means that the result is no longer wanted.
        let run = move || drop(sender.send(job.run(task)));
        // A user's function may read another dataset; waiting for the pool from inside it could hang.
        if is_worker() {
            run();
        } else if self.check_process().is_ok() {
            self.workers.0.spawn(run);
        }
    }

    /// Waits for the oldest task. After an interruption it is still the oldest.
    pub(crate) fn pop(&mut self) -> Option<Result<T>> {
        (!self.pending.is_empty()).then(|| {
            self.check_process()?;
            // Tasks that each end within one poll interval must not keep the host from being heard.
            if self.polled.elapsed() > interrupt::POLL {
                self.polled = Instant::now();
                interrupt::poll()?;
            }
            let result = interrupt::receive(&self.pending[0])?;
            self.pending.pop_front();
            result.unwrap_or_else(|| Err(Error::internal("a task was lost")))
        })
    }
}

/// Whether this is one of the pool's threads.
pub(crate) fn is_worker() -> bool {
    IS_WORKER.get()
}

/// Applies `work` to each item, with the help of any idle threads of this thread's pool.
///
/// The error, if any, is that of the first item that fails.
pub(crate) fn share<I: Send, T: Send>(
    items: impl ExactSizeIterator<Item = I> + Send,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let helpers = if is_worker() { rayon::current_num_threads().min(items.len()).saturating_sub(1) } else { 0 };
    if helpers == 0 {
        return items.map(|item| interrupt::check_cancelled().and_then(|()| work(item))).collect();
    }
    let (done, busy, job) = (Mutex::new(Vec::with_capacity(items.len())), RwLock::new(()), Membership::current());
    let waiting = Mutex::new(items.enumerate());
    let next = || waiting.lock().next();
    let take_part = || {
        let _working = busy.read();
        while let Some((index, item)) = next() {
            let result = job.run(|| work(item));
            done.lock().push((index, result));
        }
    };
    rayon::scope(|scope| {
        (0..helpers).for_each(|_| scope.spawn(|_| take_part()));
        take_part();
        // If the scope did the waiting, this thread would start another task, and this one would end after that.
        drop(busy.write());
    });
    let mut done = done.into_inner();
    done.sort_unstable_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}
