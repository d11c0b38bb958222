//! Running a plan: index passes and caches first, then any rows of any epoch on demand.
//!
//! A plan is lowered to a tree of [`Node`]s for just the columns that are wanted. Rows are pulled from the
//! top, each node turning positions into those of its input, so a map only ever sees delivered rows.

mod applied;
mod collate;
mod explain;
mod flatten;
mod identity;
mod leaf;
mod lengths;
mod lower;
mod map;
mod needs;
mod node;
mod numbered;
mod pack;
mod pack_index;
mod padding;
pub(crate) mod passes;
pub(crate) mod query;
pub(crate) mod ranged;
mod rearrange;
mod route;
mod skipping;
mod stream;
mod subsets;
mod watched;

pub(crate) use applied::Applied;
pub(crate) use explain::explain;
pub(crate) use flatten::one_list;
pub(crate) use identity::{Digest, Identity, identity};
pub(crate) use lengths::buckets;
pub(crate) use lower::{check_indices, lower, seeded};
pub(crate) use needs::all_columns;
pub(crate) use node::{Node, Staged, blame, prefetch, read_all, stage};
pub(crate) use skipping::{Skipped, Tally};
pub(crate) use stream::{Batches, stream, stream_good};
pub(crate) use watched::Watched;
