//! Delivering batches: in order, a bounded number of bytes ahead of the trainer.

mod batch;
mod builder;
mod by_index;
pub(crate) mod columns;
mod dealer;
mod epoch;
mod making;
mod metrics;
pub(crate) mod owned;
mod pacing;
mod prefetcher;
pub(crate) mod remote;
mod stager;
mod state;
#[cfg_attr(not(feature = "cuda"), path = "upload/absent.rs")]
mod upload;

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::plan::Plan;
pub use batch::{Batch, Element};
pub use builder::LoaderBuilder;
pub use epoch::Epoch;
pub use metrics::Stats;
use parking_lot::Mutex;
pub use state::State;

use self::by_index::ByIndex;
use self::dealer::PendingRound;
use self::making::{BatchRequest, slots_of_units};
use self::metrics::Metrics;
use self::remote::Remote;
use self::state::Position;
use self::upload::Destination;
use crate::base::error::{Error, Result};
use crate::base::hash::keyed;
use crate::base::workers::Workers;
use crate::exec::{self, Applied, Node, Staged};
use crate::order::{Buckets, Slot, Steps};
use crate::plan::identity::{Digest, Identity, identity};

const IS_PADDING: &str = "is_padding";
/// Fetching a row takes its slot, a copy of that in the node at work, its number in the source, and where it lies there.
const WORKING_BYTES_PER_ROW: u64 = 2 * size_of::<Slot>() as u64 + 32;

/// Makes the batches of any epoch, and knows how far it has got. Clones share that place.
///
/// The same epoch always gives the same rows in the same order, at any number of threads and ranks.
///
/// ```
/// let numbers = arrowfeed::Dataset::sql("select * from range(100)", [])?.shuffle(0)?;
/// let loader = numbers.batch(10)?.loader().rank(0, 2).build()?;
/// assert_eq!(loader.iter().take(3).count(), 3);
/// let saved = loader.state()?.to_string();
///
/// // 60 rows are done. Four ranks share the other 40, five at a time.
/// let resumed = numbers.batch(5)?.loader().rank(3, 4).build()?;
/// resumed.load_state(&saved.parse()?)?;
/// assert_eq!(resumed.iter().count(), 2);
/// # Ok::<(), arrowfeed::Error>(())
/// ```
#[derive(Clone)]
pub struct Loader(Arc<LoaderInner>);

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("seed", &self.0.seed)
            .field("next_epoch", &self.next_epoch())
            .finish_non_exhaustive()
    }
}

/// What a loader's clones, iterators and tasks share.
struct LoaderInner {
    plan: Plan,
    node: Arc<dyn Node>,
    by_index: Option<ByIndex>,
    watched: exec::Watched,
    /// The batches of `batch_by_tokens`, which the steps then count instead of rows.
    buckets: Option<Arc<Buckets>>,
    /// The steps of an epoch that starts at position 0.
    steps: Steps,
    is_flat: bool,
    seed: u64,
    replaces: bool,
    /// The pool that makes the batches, and runs the passes that they need.
    workers: Workers,
    prefetch_bytes: u64,
    cursor: Mutex<EpochCursor>,
    identity: OnceLock<Identity>,
    metrics: Metrics,
    destination: Option<Arc<Destination>>,
    /// The last operators, which run here on the batches from other processes.
    deferred: Option<Applied>,
    remote: OnceLock<Remote>,
    /// The piles that are being dealt for the next epoch.
    next_round: Mutex<Option<PendingRound>>,
}

#[derive(Default)]
struct EpochCursor {
    /// Where the next iterator starts.
    next: Position,
    delivered: Position,
    /// Only the iterator with this number may move `delivered`.
    owner: u64,
}

impl Loader {
    /// The number of this rank's batches in a whole epoch.
    pub fn len(&self) -> u64 {
        self.0.steps.count()
    }

    /// Whether an epoch has no batch for this rank.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// This loader's rank, counted from 0.
    pub fn rank(&self) -> u64 {
        self.0.steps.rank
    }

    /// The number of ranks.
    pub fn world_size(&self) -> u64 {
        self.0.steps.world_size
    }

    /// The batches of the next epoch, or the rest of a restored one.
    ///
    /// Work starts with the first call of `next`, and stops when the iterator is dropped.
    pub fn iter(&self) -> Epoch {
        self.begin(None, Ok)
    }

    /// [`set_epoch`](Self::set_epoch), and then [`iter`](Self::iter).
    pub fn epoch(&self, epoch: u64) -> Epoch {
        self.set_epoch(epoch);
        self.iter()
    }

    /// Makes `epoch` the next one. If that is the epoch of a state just loaded, its position is kept.
    pub fn set_epoch(&self, epoch: u64) {
        let next = self.0.cursor.lock().next;
        self.0.move_to(if next.epoch == epoch { next } else { Position { epoch, position: 0 } });
    }

    /// The epoch that [`iter`](Self::iter) would give.
    pub fn next_epoch(&self) -> u64 {
        self.0.cursor.lock().next.epoch
    }

    /// Starts the next epoch. `gpu` is the framework's current GPU.
    pub(crate) fn begin<T: Send + 'static>(&self, gpu: Option<usize>, finish: Finish<T>) -> Epoch<T> {
        crate::base::mapping::install_handler();
        let mut cursor = self.0.cursor.lock();
        let start = cursor.next;
        *cursor = EpochCursor {
            next: Position { epoch: start.epoch.wrapping_add(1), position: 0 },
            delivered: start,
            owner: cursor.owner + 1,
        };
        Epoch::new(Arc::clone(&self.0), start, cursor.owner, gpu, finish)
    }

    /// What has been delivered, whatever has been prefetched. The first call reads 256 rows of each source.
    pub fn state(&self) -> Result<State> {
        let LoaderInner { identity, cursor, seed, .. } = &*self.0;
        let found = identity.get().cloned().map_or_else(|| self.identity(Digest::Current), Ok)?;
        Ok(State::new(cursor.lock().delivered, *seed, identity.get_or_init(|| found).clone()))
    }

    fn identity(&self, digest: Digest) -> Result<Identity> {
        self.0.watched.vouch_for(self.0.enter(|| identity(&self.0.plan, &*self.0.node, digest)))
    }

    /// Makes the next iterator go on from `state`, whatever the world size and batch size were.
    ///
    /// Fails, and names the difference, if the state is of other data or of another order.
    pub fn load_state(&self, state: &State) -> Result<()> {
        State::check_version(Some(state.version()))?;
        let past_the_end =
            || (state.position() > self.0.steps.len).then(|| "its position is past the end of an epoch".to_owned());
        let current = match state.version() {
            1 => State::new(state.at, self.0.seed, self.identity(Digest::Version1)?),
            _ => self.state()?,
        };
        match state.difference(&current).or_else(past_the_end) {
            Some(difference) => Err(Error::invalid(format!(
                "this state is not of this loader: {difference}; restore the data and the pipeline, or start afresh"
            ))),
            None => {
                self.0.move_to(state.at);
                Ok(())
            }
        }
    }

    /// Rebuilds this rank's batch in one step of an unbroken epoch. Fails if `step` is past the end.
    pub fn batch_at(&self, step: u64, epoch: u64) -> Result<Batch> {
        self.one(step, epoch, None, Ok)
    }

    /// A seed for whatever is drawn for that batch as a whole.
    #[doc(hidden)]
    pub fn key_at(&self, step: u64, epoch: u64) -> u64 {
        self.0.key(&self.0.steps, step, epoch)
    }

    pub(crate) fn one<T: Send + 'static>(
        &self,
        step: u64,
        epoch: u64,
        gpu: Option<usize>,
        finish: Finish<T>,
    ) -> Result<T> {
        exec::check_indices(&[step], self.len())?;
        let shared = Arc::clone(&self.0);
        let uploader =
            shared.destination.as_ref().map(|destination| shared.enter(destination.choose(gpu))).transpose()?;
        self.0.watched.vouch_for(Ok(()))?;
        let node = shared.by_index.as_ref().map(|by_index| shared.enter(|| by_index.next_node())).transpose()?;
        let node = node.flatten().unwrap_or_else(|| Arc::clone(&shared.node));
        self.0.watched.vouch_for(self.0.workers().run(move || {
            let request = BatchRequest { steps: &shared.steps, step, epoch, staged: &Staged::default(), node: &*node };
            shared.finished(request, uploader.as_deref(), finish).map(|(batch, _)| batch)
        }))
    }

    /// The rows of `batch`, in memory that no later change of a file can reach.
    pub(crate) fn detached(&self, batch: &Batch) -> Result<arrow::array::RecordBatch> {
        self.0.watched.vouch_for(self.0.watched.detach(batch.arrow().clone()))
    }
}

impl LoaderInner {
    /// The pool whose tasks make batches, or wait for other processes to make them.
    fn workers(&self) -> Workers {
        self.remote.get().map_or(&self.workers, |remote| &remote.waiters).usable()
    }

    /// Runs `work` on this thread, so that any pass in it uses the loader's pool.
    fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.workers.usable().enter(work)
    }

    fn move_to(&self, position: Position) {
        let mut cursor = self.cursor.lock();
        *cursor = EpochCursor { next: position, delivered: position, owner: cursor.owner + 1 };
    }

    fn key(&self, steps: &Steps, step: u64, epoch: u64) -> u64 {
        keyed(keyed(keyed(self.seed, epoch), steps.share(step).units.start), u64::from_le_bytes(*b"batch\0\0\0"))
    }

    /// A lower estimate of the memory that making one batch takes. Its columns are checked as they are allocated.
    fn min_batch_bytes(&self) -> u64 {
        self.steps.size.min(self.steps.len.div_ceil(self.steps.world_size)).saturating_mul(WORKING_BYTES_PER_ROW)
    }

    /// Builds an epoch's indices now, on all threads, rather than once in each task.
    fn prepare(&self, epoch: u64) -> Result<()> {
        match slots_of_units(self.buckets.as_deref(), 0..self.steps.len.min(16), epoch) {
            none if none.is_empty() => Ok(()),
            first => self.enter(|| self.node.trace(&first, &mut |_, _| Ok(()))),
        }
    }
}

/// The last step on the worker, which puts a batch into the form that its consumer wants.
pub(crate) type Finish<T> = fn(Batch) -> Result<T>;
