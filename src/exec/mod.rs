//! Reading rows: nodes that fetch any rows of any epoch, the passes that build their indices, and SQL queries.
//!
//! Rows are pulled from the top of a tree of [`Node`]s. Each node turns positions into those of its input, so a map
//! only ever sees rows that are delivered. Nothing here knows of plans.

mod applied;
pub(crate) mod batching;
pub(crate) mod digest;
pub(crate) mod nodes;
pub(crate) mod passes;
pub(crate) mod piles;
pub(crate) mod query;
mod watched;

pub(crate) use applied::Applied;
pub(crate) use nodes::flatten::one_list;
pub(crate) use nodes::{Node, Staged, blame, check_indices, prefetch, read_all, stage};
pub(crate) use passes::skipping::{Skipped, Tally};
pub(crate) use passes::stream::Batches;
pub(crate) use watched::Watched;
