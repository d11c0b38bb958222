//! The options of a loader.

use std::fmt;
use std::sync::Arc;

use crate::plan::Plan;

use super::by_index::ByIndex;
use super::remote::Role;
use super::upload::{Destination, TargetMemory};
use super::{Loader, LoaderInner};
use crate::base::error::{Error, Result};
use crate::base::launcher;
use crate::base::notice::warn;
use crate::base::on_error::OnError;
use crate::base::workers::{Workers, is_worker};
use crate::device::PinnedAllocator;
use crate::exec;
use crate::format::{DEFAULT_PREFETCH_BYTES, Demand};
use crate::order::{Remainder, Steps};
use crate::plan::Dataset;
use crate::plan::lower::{count_rows, lower, lower_seeded, seeded, watched};
use crate::plan::rules::defer_normalize;
use crate::plan::rules::device::{self, Split};
use crate::plan::verbs::batch::{batching_of, buckets_of};
use crate::plan::verbs::pack::Pack;

/// The options of a [`Loader`].
#[derive(Clone)]
pub struct LoaderBuilder {
    dataset: Dataset,
    threads: Option<usize>,
    prefetch_bytes: u64,
    ranks: Option<(u64, u64)>,
    group: Option<(u64, u64)>,
    remainder: Remainder,
    seed: Option<u64>,
    on_error: OnError,
    pins: bool,
    allocator: Option<PinnedAllocator>,
    narrows: bool,
    stays_on_host: bool,
    role: Role,
}

impl fmt::Debug for LoaderBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoaderBuilder").field("ranks", &self.ranks).field("seed", &self.seed).finish_non_exhaustive()
    }
}

impl LoaderBuilder {
    pub(crate) fn new(dataset: Dataset) -> Self {
        let (remainder, on_error) = Default::default();
        Self {
            dataset,
            threads: None,
            prefetch_bytes: DEFAULT_PREFETCH_BYTES,
            ranks: None,
            group: None,
            remainder,
            seed: None,
            on_error,
            pins: false,
            allocator: None,
            narrows: false,
            stays_on_host: false,
            role: Role::Alone,
        }
    }

    /// How many threads make batches, and build the indices and caches that those need. The default is this process's share of the cores.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The bytes of batches that are made ahead of the trainer. The default is 64 MiB. While the trainer has to wait,
    /// each thread may have a batch in the making, however large.
    pub fn prefetch(self, bytes: u64) -> Self {
        Self { prefetch_bytes: bytes, ..self }
    }

    /// Which of how many data-parallel processes this is. The default is what the launcher tells, else the only one.
    pub fn rank(self, rank: u64, world_size: u64) -> Self {
        Self { ranks: Some((rank, world_size)), ..self }
    }

    /// The ranks of a process group, which stand for the environment's.
    #[doc(hidden)]
    pub fn group(self, rank: u64, world_size: u64) -> Self {
        Self { group: Some((rank, world_size)), ..self }
    }

    /// What happens to the last rows of an epoch, when they are fewer than the ranks.
    pub fn remainder(self, remainder: Remainder) -> Self {
        Self { remainder, ..self }
    }

    /// Drives random operators. The default is the seed of the last shuffle, else 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// With [`OnError::Replace`], a fixed other row stands in for a bad one, so that ranks stay in step.
    pub fn on_error(self, on_error: OnError) -> Self {
        Self { on_error, ..self }
    }

    /// Puts each batch's tensors in page-locked memory, for copies of your own to a GPU. `to_device` needs none.
    pub fn pin_memory(self, pins: bool) -> Self {
        Self { pins, ..self }
    }

    /// Where [`pin_memory`](Self::pin_memory) gets its memory. Small buffers are left for the host to pin.
    #[doc(hidden)]
    pub fn pinned_allocator(self, allocator: PinnedAllocator) -> Self {
        Self { allocator: Some(allocator), ..self }
    }

    /// Uploads numbers of 64 bits in 32, and fails where one does not fit.
    #[doc(hidden)]
    pub fn narrow(self) -> Self {
        Self { narrows: true, ..self }
    }

    /// Gives the same batches as if there were no `to_device`.
    #[doc(hidden)]
    pub fn on_host(self) -> Self {
        Self { stays_on_host: true, ..self }
    }

    /// The loader's part in making batches on other machines.
    #[doc(hidden)]
    pub fn role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Builds whatever indices and caches the dataset needs. Fails if it has no `batch`, if that work fails, or if its
    /// GPU does not exist. The GPU is opened, and rows are preloaded, for the first batch.
    pub fn build(self) -> Result<Loader> {
        let workers = match self.threads {
            Some(0) => return Err(Error::invalid("threads must be at least 1")),
            // The threads of a loader that asks are those of the other machines.
            Some(threads) if self.role != Role::Asks => Workers::with_threads(threads),
            _ => Workers::current()?,
        };
        workers.enter(|| self.build_with(workers.clone()))
    }

    fn build_with(self, workers: Workers) -> Result<Loader> {
        let Self {
            dataset,
            threads: _,
            prefetch_bytes,
            ranks,
            group,
            remainder,
            seed,
            on_error,
            pins,
            allocator,
            narrows,
            stays_on_host,
            role,
        } = self;
        let plan = dataset.placed()?.clone();
        let batching = batching_of(&plan).ok_or_else(|| Error::invalid("a loader needs batches; call batch first"))?;
        let (rank, world_size) = ranks.map_or_else(|| implied_ranks(&plan, group), Ok)?;
        let problem = match () {
            () if rank >= world_size => {
                format!("rank {rank} does not exist with a world_size of {world_size}; ranks count from 0")
            }
            () if on_error == OnError::Skip => {
                "a loader cannot skip rows, as ranks would fall out of step; use on_error=\"replace\"".to_owned()
            }
            () if remainder == Remainder::Pad && plan.columns.find(super::IS_PADDING).is_some() => {
                "remainder=\"pad\" adds the column is_padding; rename yours".to_owned()
            }
            () => String::new(),
        };
        if !problem.is_empty() {
            return Err(Error::invalid(problem));
        }
        let seed = seed.unwrap_or(plan.order.default_seed());
        if !stays_on_host && !plan.order.is_on_device && device::asks_for_gpu_decode(&plan) {
            warn("decode(device=\"cuda\") runs on the CPU, as no to_device names a GPU");
        }
        let split = match if stays_on_host { None } else { device::split(&plan)? } {
            Some(split) => Some((split, TargetMemory::Device { narrows })),
            None => pins.then(|| (Arc::new(Split::plain(&plan)), TargetMemory::Pinned(allocator))),
        };
        let destination = split
            .as_ref()
            .filter(|_| role != Role::Answers)
            .map(|(split, target)| Destination::new(split, target.clone(), remainder == Remainder::Pad));
        let (destination, host) =
            (destination.transpose()?.map(Arc::new), split.as_ref().map_or(&plan, |(split, _)| &split.host));
        let deferred = if role == Role::Alone { None } else { defer_normalize::split(host)? };
        let host = deferred.as_ref().map_or(host, |(sent, _)| sent);
        // Only a loader that has threads to look ahead with, and makes all its batches itself, can use piles.
        let ranks = (role == Role::Alone && !is_worker()).then_some(world_size);
        let demand = Demand { prefetch_bytes, ranks, ..Demand::ALL };
        // One that only asks reads no rows, so nothing should be decoded into the cache for it.
        let node = lower(host, &host.all_columns(), if role == Role::Asks { demand.at_most(1) } else { demand })?;
        let by_index = node.cost().is_swept.then(|| ByIndex::new(&plan, host, seed, demand));
        let deferred =
            deferred.map(|(_, rest)| exec::Applied::new(lower_seeded(&rest, seed, Demand::ALL)?)).transpose()?;
        let node = seeded(&plan, node, seed);
        let buckets = buckets_of(&plan)?;
        let (len, size) = buckets.as_ref().map_or((node.len(), batching.size as u64), |buckets| (buckets.len(), 1));
        let steps = Steps { start: 0, len, size, drop_last: batching.drop_last, rank, world_size, remainder };
        if remainder != Remainder::Uneven && steps.count() == 0 {
            refuse_lost_rows(&plan, &steps)?;
        }
        let (is_flat, replaces) = (batching.flatten, on_error == OnError::Replace);
        let (cursor, identity, metrics, remote, next_round) = Default::default();
        Ok(Loader(Arc::new(LoaderInner {
            watched: watched(&plan),
            plan,
            node,
            by_index,
            buckets,
            steps,
            is_flat,
            seed,
            replaces,
            workers,
            prefetch_bytes,
            cursor,
            identity,
            metrics,
            destination,
            deferred,
            remote,
            next_round,
        })))
    }
}

/// For an epoch without a step, which is right only if there is nothing to train on.
fn refuse_lost_rows(plan: &Plan, steps: &Steps) -> Result<()> {
    let reason = match () {
        () if steps.len > 0 && steps.drop_last => {
            "drop_last leaves out the only one; use a smaller batch, or no drop_last"
        }
        () if steps.len > 0 => "there are fewer rows than ranks; use fewer ranks, or remainder=\"pad\"",
        () if packs_to_nothing(plan)? => "pack makes no row of these documents; change its length, or give it more",
        () => return Ok(()),
    };
    Err(Error::invalid(format!("an epoch would have no step, as {reason}")))
}

fn packs_to_nothing(plan: &Plan) -> Result<bool> {
    // Rows that a query has made of packed ones are no longer the pack's.
    let mut steps =
        std::iter::successors(Some(plan), |step| step.inputs.first().filter(|_| !step.effect.rows.are_new()));
    steps
        .find(|step| step.is::<Pack>())
        .map_or(Ok(false), |pack| Ok(count_rows(pack)? == 0 && count_rows(pack.input())? > 0))
}

fn implied_ranks(plan: &Plan, group: Option<(u64, u64)>) -> Result<(u64, u64)> {
    if plan.order.is_sharded {
        return Err(Error::invalid(
            "after shard, state rank and world_size, so that the rows are not divided twice; for all of the shard, they are 0 and 1",
        ));
    }
    group.map_or_else(launcher::ranks, Ok)
}
