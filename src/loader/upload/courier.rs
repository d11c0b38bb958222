//! The thread that queues batches on the GPU, in order and a few ahead, while the trainer is busy.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use super::{Prepared, Uploader};
use crate::base::error::{ErrorKind, Result};
use crate::base::interrupt::{self, Job};
use crate::loader::Finish;
use crate::loader::epoch::{Feed, Next};
use crate::loader::supply::Supply;

/// The thread starts with the first wait, and ends with this.
pub(in crate::loader) struct Courier<T> {
    uploader: Arc<Uploader>,
    unstarted: Option<(Supply<Prepared>, Finish<T>)>,
    arrivals: Option<Receiver<Result<Result<T>>>>,
    job: Job,
}

impl<T: Send + 'static> Courier<T> {
    pub(in crate::loader) fn new(uploader: Arc<Uploader>, supply: Supply<Prepared>, finish: Finish<T>) -> Self {
        Self { uploader, unstarted: Some((supply, finish)), arrivals: None, job: Job::default() }
    }

    fn start(&mut self, mut supply: Supply<Prepared>, finish: Finish<T>) -> Result<()> {
        // One more waits in the thread's hands.
        let (sender, arrivals) = sync_channel(self.uploader.ahead - 1);
        let (uploader, job) = (Arc::clone(&self.uploader), self.job.membership());
        let mut next = move || {
            job.run(|| {
                let prepared = supply.ready()?.map_or_else(|| supply.wait(), |ready| Ok(Some(ready)))?;
                Ok(prepared.map(|prepared| uploader.deliver(prepared?).and_then(finish)))
            })
        };
        let run = move || {
            while let Some(outcome) = next().transpose() {
                let is_last = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted);
                if sender.send(outcome).is_err() || is_last {
                    break;
                }
            }
        };
        std::thread::Builder::new().name("arrowfeed-upload".into()).spawn(run)?;
        self.arrivals = Some(arrivals);
        Ok(())
    }
}

impl<T: Send + 'static> Feed<T> for Courier<T> {
    fn ready(&mut self) -> Next<T> {
        self.uploader.conveyor.check_process()?;
        self.arrivals.as_ref().and_then(|arrivals| arrivals.try_recv().ok()).transpose()
    }

    fn wait(&mut self) -> Next<T> {
        if let Some((supply, finish)) = self.unstarted.take() {
            self.start(supply, finish)?;
        }
        self.arrivals.as_ref().map_or(Ok(None), interrupt::receive)?.transpose()
    }
}
