//! Supplying an epoch with piles: the next is read while one is used, and the next round is dealt in the time left over.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use super::LoaderInner;
use super::making::slots_of_step;
use super::stager::{StagedWindow, thread};
use crate::base::error::{Error, ErrorKind, Result, catching};
use crate::base::interrupt::{self, CancelGuard, CancelToken};
use crate::base::launcher;
use crate::base::notice::warn_once;
use crate::base::process::generation;
use crate::base::workers::Workers;
use crate::cache::Cache;
use crate::exec::Staged;
use crate::exec::piles::{Pace, Round, Schedule, direct_steps};
use crate::order::Steps;

/// Where a round starts.
#[derive(Clone, Copy, PartialEq)]
struct Start {
    epoch: u64,
    /// The position at which the epoch began or was resumed.
    position: u64,
    step: u64,
    /// The process that has the round's threads.
    generation: u64,
}

/// A round that is being dealt, until this is dropped.
pub(super) struct PendingRound {
    start: Start,
    round: Receiver<Result<Round>>,
    pace: Arc<Pace>,
    _cancel: CancelGuard,
}

/// The windows of an epoch, each with its pile. The thread ends when `token` is cancelled and they are dropped.
pub(super) fn start(
    loader: &Arc<LoaderInner>,
    steps: Steps,
    epoch: u64,
    workers: Workers,
    token: CancelToken,
) -> Result<Receiver<StagedWindow>> {
    let (sender, windows) = sync_channel(0);
    let initialize = workers.thread_initializer();
    let dealer = Dealer { loader: Arc::clone(loader), workers, sender };
    let start = Start { epoch, position: steps.start, step: 0, generation: generation() };
    thread().spawn(move || {
        initialize();
        // This thread mostly waits for the consumer, so the end of the process need not wait for it.
        token.bind_thread();
        // Without windows, the batches read for themselves.
        if let Err(error) = catching(Error::internal, || dealer.run(start))
            && error.kind() != ErrorKind::Interrupted
        {
            warn_once(format!("the rest of this epoch is read row by row, which is slow, as piles failed: {error}"));
        }
    })?;
    Ok(windows)
}

struct Dealer {
    loader: Arc<LoaderInner>,
    workers: Workers,
    sender: SyncSender<StagedWindow>,
}

fn room() -> u64 {
    Cache::from_env().ok().filter(Cache::is_writable).map_or(0, |cache| cache.room())
}

/// Whether another round like this one fits without evicting anything, as its epoch may never come.
fn has_room_beside(round: &Round) -> bool {
    let unused = Cache::from_env().map_or(0, |cache| cache.unused_room());
    unused / launcher::local_ranks() as u64 > round.spill_bytes() / 4 * 5
}

impl Dealer {
    /// It holds no handle of the loader, which must be free to end while a round is dealt ahead.
    fn schedule(&self, Start { epoch, position, step, .. }: Start) -> Schedule {
        let (steps, buckets) = (Steps { start: position, ..self.loader.steps }, self.loader.buckets.clone());
        Schedule {
            node: Arc::clone(&self.loader.node),
            steps: step..steps.count(),
            step_rows: self.loader.batch_rows(),
            slots_of: Arc::new(move |step| slots_of_step(buckets.as_deref(), &steps, step, epoch).0),
        }
    }

    fn deal(&self, start: Start, is_ahead: bool) -> Result<PendingRound> {
        let (schedule, initialize) = (self.schedule(start), self.workers.thread_initializer());
        let (sender, round) = sync_channel(1);
        let pending = PendingRound { start, round, pace: Arc::default(), _cancel: CancelGuard::default() };
        let (pace, token) = (Arc::clone(&pending.pace), pending._cancel.token());
        thread().spawn(move || {
            initialize();
            let _ = sender.send(token.run(|| {
                let mut room = room();
                loop {
                    match Round::deal(&schedule, room, &pace, !is_ahead) {
                        // Others may have taken the room meanwhile. A round with none at all writes nothing.
                        Err(error) if error.kind() == ErrorKind::Io && room > 0 => room = smaller(room),
                        outcome => return outcome,
                    }
                }
            }));
        })?;
        Ok(pending)
    }

    fn send(&self, end: u64, staged: Staged) -> Result<()> {
        self.sender.send(StagedWindow { end, staged: Arc::new(staged) }).map_err(|_| Error::interrupted())
    }

    /// The first round, which the epoch before may have started.
    fn first_round(&self, start: Start) -> Result<Option<PendingRound>> {
        let dealt_ahead = self.loader.next_round.lock().take();
        if let Some(pending) = dealt_ahead.filter(|pending| pending.start == start) {
            return Ok(Some(pending));
        }
        self.loader.check_batch_fits()?;
        let schedule = self.schedule(start);
        let step = CancelToken::current().run(|| direct_steps(&schedule))?;
        if step > 0 {
            self.send(step, Staged::default())?;
        }
        (step < schedule.steps.end).then(|| self.deal(Start { step, ..start }, false)).transpose()
    }

    fn run(&self, start: Start) -> Result<()> {
        let Some(mut pending) = self.first_round(start)? else { return Ok(()) };
        while pending.start.epoch == start.epoch {
            let round = interrupt::receive(&pending.round)?.ok_or_else(|| Error::internal("a round was lost"))??;
            pending = self.serve(round, pending.start)?;
        }
        *self.loader.next_round.lock() = Some(pending);
        Ok(())
    }

    /// Sends the piles of `round`, and gives the round after it.
    fn serve(&self, mut round: Round, start: Start) -> Result<PendingRound> {
        let ends = round.ends().to_vec();
        let after = match ends[ends.len() - 1] {
            step if step < self.schedule(start).steps.end => Start { step, ..start },
            _ => Start { epoch: start.epoch.wrapping_add(1), position: 0, step: 0, ..start },
        };
        let mut next: Option<PendingRound> = None;
        for (pile, &end) in ends.iter().enumerate() {
            if pile == 1 && has_room_beside(&round) {
                next = Some(self.deal(after, true)?);
            }
            let pause = |is_paused| next.iter().for_each(|next| next.pace.set_paused(is_paused));
            pause(true);
            let piled = round.take(pile)?;
            pause(false);
            self.send(end, Staged::of_piles(piled))?;
        }
        drop(round);
        next.map_or_else(|| self.deal(after, true), Ok)
    }
}

/// The room to try next. The one in the cache can be far more than a round takes, so this falls quickly.
fn smaller(tried: u64) -> u64 {
    room().min(tried) / 4
}
