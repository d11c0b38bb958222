//! What is done with a dataset: opening, reading, showing, writing and saving it. Its verbs are in `plan`.

mod compiled;
mod describe;
mod labels;
mod open;
#[cfg(feature = "image")]
mod preview;
mod read;
mod reports;
mod saved;
mod show;
mod write;

pub use compiled::{Compiled, compiled_from_json, compiled_to_json};
pub use open::source_fingerprint;
pub(crate) use open::stored;
#[cfg(feature = "image")]
pub use preview::PreviewOptions;
pub use saved::pickle::{Attached, attach, attachments, call_verb, pickle_plan, unpickle_plan};
pub use saved::{plan_from_json, plan_to_json};
pub use show::glance;

use crate::plan::verbs::batch::batching_of;
use crate::plan::{self, Dataset, IntoExpr, col};

/// Whether the batches are cut by tokens, and whether a short last one is dropped.
pub fn batching_flags(dataset: &Dataset) -> Option<(bool, bool)> {
    batching_of(dataset.plan()).map(|batching| (batching.by_tokens.is_some(), batching.drop_last))
}

/// Whether the rows, their order or their random values differ between epochs.
pub fn varies_by_epoch(dataset: &Dataset) -> bool {
    dataset.plan().order.varies() || plan::randomness::first_random(dataset.plan()).is_some()
}
