//! The thread that queues batches on the GPU, in order and a few ahead, while the trainer is busy.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use super::{PreparedBatch, Uploader};
use crate::base::error::{ErrorKind, Result};
use crate::base::interrupt::{self, CancelGuard};
use crate::base::workers::STACK_BYTES;
use crate::device::check_process;
use crate::loader::epoch::{BatchSource, Next};
use crate::loader::prefetcher::Prefetcher;
use crate::loader::{Finish, LoaderInner};
use crate::order::Steps;

/// An upload costs about 30 µs of calls and wake-ups whatever its size, and a bus moves this much in 200 µs. So small
/// batches that are ready travel together, up to these bytes of the GPU's memory...
const MAX_GROUP_BYTES: usize = 8 << 20;
/// ...and up to this number, by when that cost is under 1 µs for each.
const MAX_GROUP_BATCHES: usize = 64;

/// An epoch that has not started.
pub(in crate::loader) struct PendingEpoch<T> {
    pub(in crate::loader) loader: Arc<LoaderInner>,
    pub(in crate::loader) steps: Steps,
    pub(in crate::loader) number: u64,
    pub(in crate::loader) finish: Finish<T>,
    /// Opens the GPU, which may mean preloading.
    pub(in crate::loader) open: Box<dyn Fn() -> Result<Arc<Uploader>> + Send>,
}

/// The thread starts with the first wait, and ends with this.
pub(in crate::loader) struct UploadThread<T> {
    unstarted: Option<PendingEpoch<T>>,
    groups: Option<Receiver<Result<Vec<Result<T>>>>>,
    /// What is left of the last group.
    arrived: VecDeque<Result<T>>,
    cancel: CancelGuard,
}

/// The next batch and the small ones that are ready after it, or a batch's failure.
fn next_group(prefetcher: &mut Prefetcher<PreparedBatch>) -> Next<Vec<PreparedBatch>> {
    let first = match prefetcher.ready()?.map_or_else(|| prefetcher.wait(), |ready| Ok(Some(ready)))? {
        Some(Ok(first)) => first,
        Some(Err(error)) => return Ok(Some(Err(error))),
        None => return Ok(None),
    };
    let mut bytes = first.upload.bytes();
    let mut group = vec![first];
    while let Some(Ok(next)) = prefetcher.queued().front() {
        bytes += next.upload.bytes();
        if bytes > MAX_GROUP_BYTES || group.len() == MAX_GROUP_BATCHES {
            break;
        }
        group.extend(prefetcher.ready()?.transpose()?);
    }
    Ok(Some(Ok(group)))
}

fn deliver<T>(uploader: &Uploader, group: Result<Vec<PreparedBatch>>, finish: Finish<T>) -> Vec<Result<T>> {
    let count = group.as_ref().map_or(1, Vec::len);
    match group.and_then(|group| uploader.deliver(group)) {
        Ok(batches) => batches.into_iter().map(finish).collect(),
        Err(error) => (0..count).map(|_| Err(error.clone())).collect(),
    }
}

impl<T: Send + 'static> UploadThread<T> {
    pub(in crate::loader) fn new(epoch: PendingEpoch<T>) -> Self {
        Self { unstarted: Some(epoch), groups: None, arrived: VecDeque::new(), cancel: CancelGuard::default() }
    }

    fn start(&mut self, epoch: &PendingEpoch<T>) -> Result<()> {
        let uploader = epoch.loader.enter(&epoch.open)?;
        let finish = epoch.finish;
        let for_workers = Arc::clone(&uploader);
        let mut prefetcher =
            Prefetcher::new(Arc::clone(&epoch.loader), epoch.steps, epoch.number, move |loader, request| {
                loader.prepared(&for_workers, request)
            });
        // The thread itself holds one more group while the channel is full.
        let (sender, groups) = sync_channel(uploader.settings.ahead - 1);
        let token = self.cancel.token();
        let mut next =
            move || token.run(|| Ok(next_group(&mut prefetcher)?.map(|group| deliver(&uploader, group, finish))));
        let run = move || {
            while let Some(outcome) = next().transpose() {
                let is_last = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted);
                if sender.send(outcome).is_err() || is_last {
                    break;
                }
            }
        };
        std::thread::Builder::new().name("arrowfeed-upload".into()).stack_size(STACK_BYTES).spawn(run)?;
        self.groups = Some(groups);
        Ok(())
    }
}

impl<T: Send + 'static> BatchSource<T> for UploadThread<T> {
    fn ready(&mut self) -> Next<T> {
        check_process()?;
        if self.arrived.is_empty()
            && let Some(group) = self.groups.as_ref().and_then(|groups| groups.try_recv().ok())
        {
            self.arrived = group?.into();
        }
        Ok(self.arrived.pop_front())
    }

    fn wait(&mut self) -> Next<T> {
        if let Some(epoch) = self.unstarted.take()
            && let Err(error) = self.start(&epoch)
        {
            self.unstarted = (error.kind() == ErrorKind::Interrupted).then_some(epoch);
            return Err(error);
        }
        let group = self.groups.as_ref().map_or(Ok(None), interrupt::receive)?;
        self.arrived = group.transpose()?.unwrap_or_default().into();
        Ok(self.arrived.pop_front())
    }

    fn queued(&self) -> &VecDeque<Result<T>> {
        &self.arrived
    }
}
