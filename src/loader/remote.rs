//! Batches that other processes make. The host language carries the questions and the answers.
//!
//! The loader that asks keeps the order, the state and the device stage. One that answers keeps nothing, so any of them
//! can make any batch, and make it again.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;

use super::making::BatchRequest;
use super::metrics::BadRow;
use super::{Loader, LoaderInner};
use crate::base::error::{Error, Result};
use crate::base::workers::Workers;
use crate::device::Offer;
use crate::exec::{self, Staged};
use crate::format::{arrays, wire};
use crate::order::Steps;

/// A loader's part in making batches.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The loader makes its own batches.
    Alone,
    /// The loader gets its batches through [`ask_elsewhere`].
    Asks,
    /// The loader makes batches in [`answer`], and opens no GPU.
    Answers,
}

/// Gives what [`answer`] gives for the same three numbers. It blocks, and many threads call it at once.
pub type Ask = Box<dyn Fn([u64; 3]) -> Result<(Buffer, String)> + Send + Sync>;

pub(super) struct Remote {
    ask: Ask,
    /// A thread for each question that may be open at once.
    pub(super) waiters: Workers,
}

/// Has `loader` get its batches from `processes` others, which have `threads` among them.
pub fn ask_elsewhere(loader: &Loader, ask: Ask, processes: usize, threads: usize) {
    // One more for each process is on its way while the others are made.
    let at_once = processes + if loader.0.node.cost().is_shared { processes } else { threads };
    loader.0.remote.get_or_init(|| Remote { ask, waiters: Workers::with_threads(at_once) });
}

/// A batch as an Arrow stream, and its bad rows as JSON. The numbers are the position that its epoch was started at,
/// the step since, and the epoch.
pub fn answer(loader: &Loader, [start, step, epoch]: [u64; 3]) -> Result<(Vec<u8>, String)> {
    let shared = Arc::clone(&loader.0);
    loader.0.workers().run(move || {
        shared.check_batch_fits()?;
        let (mut slots, _) = shared.slots(&Steps { start, ..shared.steps }, step, epoch);
        // Remote rows are best fetched side by side. A failure shows again in the fetch, which can replace the row.
        let staged = shared.node.cost().is_remote.then(|| exec::stage(&*shared.node, &slots, 1).ok()).flatten();
        let (batch, replaced) =
            shared.fetched(&*shared.node, &mut slots, &staged.unwrap_or_else(Staged::default), None)?;
        let bytes = wire::encode(batch.schema_ref(), &[arrays::compacted(&batch)?])?;
        Ok((bytes, serde_json::to_string(&replaced).map_err(Error::internal)?))
    })
}

impl LoaderInner {
    pub(super) fn asked(
        &self,
        remote: &Remote,
        request: &BatchRequest,
        offer: Option<&Offer>,
    ) -> Result<(RecordBatch, Vec<BadRow>)> {
        let (bytes, replaced) =
            self.metrics.asking.time(|| (remote.ask)([request.steps.start, request.step, request.epoch]))?;
        let sent = wire::decode(bytes)?.1.pop().ok_or_else(|| Error::internal("an answer has no batch"))?;
        let finish = || self.deferred.as_ref().map_or_else(|| Ok(sent.clone()), |deferred| deferred.run_over(&sent));
        let batch = self.metrics.converting.time(|| offer.map_or_else(finish, |offer| offer.during(finish)))?;
        Ok((batch, serde_json::from_str(&replaced).map_err(Error::internal)?))
    }
}
