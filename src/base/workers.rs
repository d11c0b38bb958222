//! Pools of worker threads, and tasks that run on them but deliver in order.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

use super::error::{Error, ErrorKind, Result, catching};
use super::interrupt::{self, CancelGuard, CancelToken};
use super::process::{PerProcess, generation};

/// The stack of every thread that plans or fetches, which both recurse once for each step of a plan. Only the pages
/// that are reached take memory.
pub(crate) const STACK_BYTES: usize = 16 << 20;

thread_local! {
    /// The pool that this thread has entered or belongs to. It is weak, or a pool's threads would keep it alive.
    static CURRENT: RefCell<Weak<WorkerPool>> = const { RefCell::new(Weak::new()) };
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// `ARROWFEED_THREADS`, else the cores that affinity and the cgroup allow, shared among local ranks.
fn default_threads() -> Result<usize> {
    if let Some(text) = std::env::var("ARROWFEED_THREADS").ok().filter(|text| !text.is_empty()) {
        let wrong = || Error::invalid(format!("ARROWFEED_THREADS is {text:?}; set it to a number above 0"));
        return text.parse().ok().filter(|&threads| threads > 0).ok_or_else(wrong);
    }
    Ok(super::launcher::core_share())
}

struct WorkerPool {
    size: usize,
    /// The process that may use the threads.
    generation: u64,
    /// Started by the first task.
    threads: OnceLock<ThreadPool>,
    starting: Mutex<()>,
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        // Ending the threads takes their locks, which may be held for ever in the child of a fork.
        if self.generation != generation() {
            std::mem::forget(self.threads.take());
        }
    }
}

/// The pools of this process. The last one asked for, with and without a size, outlives its users, so that a loop
/// that makes a loader each time starts no threads.
#[derive(Default)]
struct Registry {
    all: Vec<Weak<WorkerPool>>,
    last_default: Option<Arc<WorkerPool>>,
    last_sized: Option<Arc<WorkerPool>>,
}

static REGISTRY: PerProcess<Mutex<Registry>> = PerProcess::new(Mutex::default);

impl Registry {
    fn pool_of(&mut self, size: usize) -> Arc<WorkerPool> {
        if let Some(pool) = self.all.iter().filter_map(Weak::upgrade).find(|pool| pool.size == size) {
            return pool;
        }
        let pool =
            Arc::new(WorkerPool { size, generation: generation(), threads: OnceLock::new(), starting: Mutex::new(()) });
        self.all.retain(|pool| pool.strong_count() > 0);
        self.all.push(Arc::downgrade(&pool));
        pool
    }
}

/// A pool of threads, which end with its last user. All users that ask for one size share one pool.
#[derive(Clone)]
pub(crate) struct Workers(Arc<WorkerPool>);

impl Workers {
    /// The pool of the loader that this thread is building or working for, else the default one.
    pub(crate) fn current() -> Result<Self> {
        if let Some(pool) = CURRENT.with_borrow(Weak::upgrade).filter(|pool| pool.generation == generation()) {
            return Ok(Self(pool));
        }
        let threads = default_threads()?;
        let mut registry = REGISTRY.get().lock();
        let pool = registry.pool_of(threads);
        registry.last_default = Some(Arc::clone(&pool));
        Ok(Self(pool))
    }

    /// The pool of this many threads. Work that a loader may ask for uses [`current`](Self::current) instead.
    pub(crate) fn with_threads(threads: usize) -> Self {
        let mut registry = REGISTRY.get().lock();
        let pool = registry.pool_of(threads);
        registry.last_sized = Some(Arc::clone(&pool));
        Self(pool)
    }

    /// This pool, or one of its size if its threads were lost in a fork.
    pub(crate) fn usable(&self) -> Self {
        if self.0.generation == generation() { self.clone() } else { Self::with_threads(self.0.size) }
    }

    fn started(&self) -> Result<&ThreadPool> {
        if let Some(threads) = self.0.threads.get() {
            return Ok(threads);
        }
        let _starting = self.0.starting.lock();
        if let Some(threads) = self.0.threads.get() {
            return Ok(threads);
        }
        let pool = Arc::downgrade(&self.0);
        let threads = ThreadPoolBuilder::new()
            .num_threads(self.0.size)
            .stack_size(STACK_BYTES)
            .thread_name(|index| format!("arrowfeed-{index}"))
            .start_handler(move |_| {
                CURRENT.set(Weak::clone(&pool));
                IS_WORKER.set(true);
            })
            .build()
            .map_err(|error| Error::new(ErrorKind::Io, format!("cannot start {} threads: {error}", self.0.size)))?;
        Ok(self.0.threads.get_or_init(|| threads))
    }

    pub(crate) fn threads(&self) -> usize {
        self.0.size
    }

    /// Runs `work` on this thread, with this as the [`current`](Self::current) pool.
    pub(crate) fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Weak<WorkerPool>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(std::mem::take(&mut self.0));
            }
        }
        let _outer = Restore(CURRENT.replace(Arc::downgrade(&self.0)));
        work()
    }

    /// What a thread that is started on behalf of this one calls first, to make this its [`current`](Self::current)
    /// pool. If this thread is a worker, the other runs its tasks itself too, as the pool may be waiting for it.
    pub(crate) fn thread_initializer(&self) -> impl Fn() + Send + Sync + use<> {
        let pool = self.clone();
        let is_worker = is_worker();
        move || {
            CURRENT.set(Arc::downgrade(&pool.0));
            IS_WORKER.set(is_worker);
        }
    }

    /// Runs `work`, which may borrow, on a worker. This thread cannot be interrupted meanwhile.
    pub(crate) fn install<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.started()?.install(work)
    }

    /// Runs `work` on a worker while this thread stays interruptible.
    pub(crate) fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let mut queue = Queue::new(self.clone());
        queue.push(work);
        queue.pop().unwrap_or_else(|| Err(lost_task()))
    }

    /// Applies `work` to the items in parallel, one for each thread ahead of the consumer, and yields in order.
    pub(crate) fn map<I, T, F>(&self, mut items: I, work: F) -> impl Iterator<Item = Result<T>> + use<I, T, F>
    where
        I: Iterator<Item: Send + 'static>,
        T: Send + 'static,
        F: Fn(I::Item) -> Result<T> + Send + Sync + 'static,
    {
        let work = Arc::new(work);
        let mut queue = Queue::new(self.clone());
        let max_tasks = self.threads() + 1;
        std::iter::from_fn(move || {
            for item in items.by_ref().take(max_tasks - queue.len()) {
                let work = Arc::clone(&work);
                queue.push(move || work(item));
            }
            queue.pop()
        })
    }
}

fn lost_task() -> Error {
    Error::internal("a task was lost")
}

/// Tasks in flight, oldest first. Dropping the queue cancels them.
pub(crate) struct Queue<T> {
    workers: Workers,
    cancel: CancelGuard,
    pending: VecDeque<Receiver<Result<T>>>,
    polled: Instant,
}

impl<T: Send + 'static> Queue<T> {
    pub(crate) fn new(workers: Workers) -> Self {
        Self { workers, cancel: CancelGuard::default(), pending: VecDeque::new(), polled: Instant::now() }
    }

    pub(crate) fn len(&self) -> usize {
        self.pending.len()
    }

    /// The token for other work that should stop with these tasks.
    pub(crate) fn token(&self) -> CancelToken {
        self.cancel.token()
    }

    /// Fails in the child of a fork, which has the queue but not its threads.
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.workers.0.generation == generation() {
            return Ok(());
        }
        Err(Error::invalid("this iterator was started before the process forked; start a new one in the child"))
    }

    pub(crate) fn push(&mut self, task: impl FnOnce() -> Result<T> + Send + 'static) {
        let (sender, receiver) = sync_channel(1);
        self.pending.push_back(receiver);
        // A failed send only means that the result is no longer wanted.
        let send = move |result| drop(sender.send(result));
        // A user's function may read another dataset; waiting for the pool from inside it could hang.
        if is_worker() {
            return send(self.token().run(task));
        }
        let token = self.token();
        match self.check_process().and_then(|()| self.workers.started()) {
            Ok(threads) => threads.spawn(move || send(token.run(task))),
            Err(error) => send(Err(error)),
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
            result.unwrap_or_else(|| Err(lost_task()))
        })
    }
}

/// Whether this thread belongs to a pool, or works for one that does.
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
    let work = |item| interrupt::check_cancelled().and_then(|()| work(item));
    let is_in_pool = is_worker() && rayon::current_thread_index().is_some();
    let threads = if is_in_pool { rayon::current_num_threads().min(items.len()) } else { 1 };
    if threads <= 1 {
        return items.map(work).collect();
    }
    // Only the thread that has claimed an item takes its lock.
    let cells: Vec<_> = items.map(|item| Mutex::new((Some(item), None))).collect();
    let sharing = Sharing {
        len: cells.len(),
        next: AtomicUsize::new(0),
        busy: RwLock::new(()),
        token: CancelToken::current(),
        succeeds: &|index| {
            let (item, result) = &mut *cells[index].lock();
            *result = item.take().map(|item| catching(Error::internal, || work(item)));
            matches!(result, Some(Ok(_)))
        },
    };
    rayon::scope(|scope| {
        sharing.take_part(scope, threads - 1);
        // If the scope did the waiting, this thread would start another task, and this one would end after that.
        drop(sharing.busy.write());
    });
    cells.into_iter().map(|cell| cell.into_inner().1.unwrap_or_else(|| Err(lost_task()))).collect()
}

/// One call of [`share`], as the threads that take part see it.
struct Sharing<'a> {
    len: usize,
    /// The first item that no thread has claimed.
    next: AtomicUsize,
    /// Each thread that takes part holds this for reading.
    busy: RwLock<()>,
    token: CancelToken,
    /// Does the item with this index.
    succeeds: &'a (dyn Fn(usize) -> bool + Sync),
}

impl Sharing<'_> {
    /// Does items until none is left. It invites two threads, which invite the other `helpers` in turn, so a pool with
    /// no idle thread pays for two invitations and not for one to each thread.
    fn take_part<'scope>(&'scope self, scope: &Scope<'scope>, helpers: usize) {
        // The lock is refused only once all items are claimed.
        let Some(_working) = self.busy.try_read().filter(|_| self.next.load(Ordering::Relaxed) < self.len) else {
            return;
        };
        for half in [helpers.div_ceil(2), helpers / 2].into_iter().filter(|&half| half > 0) {
            scope.spawn(move |scope| {
                // If the work is cancelled, the first thread meets that at its next item.
                let _ = self.token.run(|| {
                    self.take_part(scope, half - 1);
                    Ok(())
                });
            });
        }
        loop {
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            if index >= self.len || !(self.succeeds)(index) {
                // All items before a failed one are claimed, and the later ones cannot change the outcome.
                return self.next.store(self.len, Ordering::Relaxed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    fn pool(threads: usize) -> Workers {
        Workers::with_threads(threads)
    }

    #[test]
    fn the_current_pool_is_the_one_entered_or_worked_for() {
        let current = || Workers::current().map(|workers| workers.threads());
        let default = current().unwrap();
        let inner = pool(5).enter(|| (pool(3).enter(current).unwrap(), current().unwrap()));
        assert_eq!(inner, (3, 5));
        assert_eq!(current().unwrap(), default);
        assert_eq!(pool(7).run(current).unwrap(), 7);
    }

    #[test]
    fn a_pool_is_shared_while_it_is_used_and_then_ends() {
        let first = pool(11);
        first.run(|| Ok(())).unwrap();
        pool(12);
        assert!(Arc::ptr_eq(&first.0, &pool(11).0));
        let weak = Arc::downgrade(&first.0);
        drop(first);
        pool(12);
        // Other tests hold it for a moment as they search the registry, under its lock.
        let _registry = REGISTRY.get().lock();
        assert_eq!(weak.strong_count(), 0);
    }

    #[test]
    fn map_keeps_the_order_and_turns_a_panic_into_an_error() {
        let square = |number: u64| {
            assert_ne!(number, 50);
            Ok(number * number)
        };
        let squares: Vec<_> = pool(4).map(0..100, square).map(Result::ok).collect();
        assert_eq!(squares, (0..100).map(|number| (number != 50).then_some(number * number)).collect::<Vec<_>>());
    }

    #[test]
    fn shared_work_reaches_every_idle_thread() {
        let all_met = Barrier::new(13);
        let meet = |number: usize| {
            all_met.wait();
            Ok(number)
        };
        assert_eq!(pool(13).install(|| share(0..13, meet)).unwrap(), (0..13).collect::<Vec<_>>());
    }

    #[test]
    fn shared_work_fails_as_its_first_bad_item_does() {
        let check = |number: usize| if number % 100 == 37 { Err(Error::data(number)) } else { Ok(number) };
        for _ in 0..50 {
            assert_eq!(pool(4).install(|| share(0..1000, check)).unwrap_err().to_string(), "37");
        }
    }
}
