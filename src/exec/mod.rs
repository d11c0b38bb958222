//! Running a plan: index passes and caches first, then any rows of any epoch on demand.
//!
//! A plan is lowered to a tree of [`Node`]s for just the columns that are wanted. Rows are pulled from the
//! top, each node turning positions into those of its input, so a map only ever sees delivered rows.

mod collate;
mod explain;
mod leaf;
mod lower;
mod map;
mod needs;
mod node;
mod pack;
mod passes;
pub(crate) mod query;
mod rearrange;
mod stream;
mod subsets;

pub(crate) use explain::explain;
pub(crate) use lower::{check_indices, lower};
pub(crate) use needs::all_columns;
pub(crate) use node::{Node, Staged, blame, read_all, stage};
pub(crate) use stream::{Batches, stream};
