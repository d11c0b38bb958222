//! The iterator over one epoch, which counts what has been delivered.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::prefetcher::Prefetcher;
#[cfg(feature = "cuda")]
use super::upload::{PendingEpoch, UploadThread};
use super::{Batch, Finish, LoaderInner, Position};
use crate::base::error::Result;
use crate::base::workers::is_worker;
use crate::order::Steps;

/// The next batch, if any. The inner error is that of one batch, and takes its place.
pub(super) type Next<T> = Result<Option<Result<T>>>;

/// Where the batches come from.
pub(super) trait BatchSource<T>: Send {
    /// The next batch, if it is there already.
    fn ready(&mut self) -> Next<T>;

    /// Waits for the next batch, once none is ready.
    fn wait(&mut self) -> Next<T>;

    /// The batches that are there already.
    fn queued(&self) -> &VecDeque<Result<T>>;
}

/// The batches of one epoch, in order. A batch that fails gives an error in its place.
pub struct Epoch<T = Batch> {
    loader: Arc<LoaderInner>,
    epoch: u64,
    steps: Steps,
    count: u64,
    /// How many batches or errors have been given out.
    given: u64,
    /// This iterator's number among those of the loader.
    owner: u64,
    feed: Box<dyn BatchSource<T>>,
}

impl<T> fmt::Debug for Epoch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").field("epoch", &self.epoch).field("given", &self.given).finish_non_exhaustive()
    }
}

impl<T: Send + 'static> Epoch<T> {
    /// `gpu` is the framework's current GPU.
    pub(super) fn new(
        loader: Arc<LoaderInner>,
        start: Position,
        owner: u64,
        gpu: Option<usize>,
        finish: Finish<T>,
    ) -> Self {
        let steps = Steps { start: start.position, ..loader.steps };
        let epoch = start.epoch;
        let shared = Arc::clone(&loader);
        let feed: Box<dyn BatchSource<T>> = match loader.destination.as_ref().map(|destination| destination.choose(gpu))
        {
            // Inside a user's function, another thread would wait for the very workers that this one occupies.
            #[cfg(feature = "cuda")]
            Some(open) if !is_worker() => {
                let epoch = PendingEpoch { loader: shared, steps, number: epoch, finish, open: Box::new(open) };
                Box::new(UploadThread::new(epoch))
            }
            open => Box::new(Prefetcher::new(shared, steps, epoch, move |loader, request| {
                let uploader = open.as_ref().map(|open| open()).transpose()?;
                loader.finished(request, uploader.as_deref(), finish)
            })),
        };
        Self { loader, epoch, steps, count: steps.count(), given: 0, owner, feed }
    }

    /// The next batch if it is there already, which a host can take without giving up its lock.
    #[doc(hidden)]
    pub fn next_ready(&mut self) -> Option<Result<T>> {
        let next = self.feed.ready();
        self.give(next)
    }

    /// The batches that come next, as far as they are there already.
    #[doc(hidden)]
    pub fn upcoming(&self) -> impl Iterator<Item = &T> {
        self.feed.queued().iter().map_while(|batch| batch.as_ref().ok())
    }

    /// Takes the last batch out of the loader's state, as the host could not hand it over.
    #[doc(hidden)]
    pub fn undeliver(&self) {
        self.record(Position { epoch: self.epoch, position: self.steps.reached(self.given.saturating_sub(1)) });
    }

    fn give(&mut self, next: Next<T>) -> Option<Result<T>> {
        let batch = match next {
            Ok(batch) => batch?,
            Err(error) => return Some(Err(error)),
        };
        self.given += 1;
        let watched = &self.loader.watched;
        let batch = match watched.vouch_for(batch) {
            Ok(last) if self.given == self.count => watched.check_all().map(|()| last),
            batch => batch,
        };
        if batch.is_ok() {
            self.loader.metrics.batches.fetch_add(1, Ordering::Relaxed);
            self.record(Position { epoch: self.epoch, position: self.steps.reached(self.given) });
        }
        Some(batch)
    }

    /// A seed for whatever is drawn for the last batch as a whole.
    #[doc(hidden)]
    pub fn last_key(&self) -> u64 {
        self.loader.key(&self.steps, self.given.saturating_sub(1), self.epoch)
    }

    fn record(&self, delivered: Position) {
        let mut cursor = self.loader.cursor.lock();
        if cursor.owner == self.owner {
            cursor.delivered = delivered;
        }
    }
}

impl<T: Send + 'static> Iterator for Epoch<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(batch) = self.next_ready() {
            return Some(batch);
        }
        if self.given == self.count {
            self.record(Position { epoch: self.epoch.wrapping_add(1), position: 0 });
            return None;
        }
        let next = self.loader.metrics.waiting.time(|| self.feed.wait());
        self.give(next)
    }
}
