//! A dataset as a DataFusion logical plan. Nothing here reads data.
//!
//! A source is a `TableScan`, a change of columns is a `Projection`, and every other verb is a [`Step`].

pub(crate) mod batch;
pub(crate) mod cast;
pub(crate) mod columns;
pub(crate) mod concat;
pub(crate) mod deferred;
pub(crate) mod device;
mod fingerprint;
pub(crate) mod flatten;
pub(crate) mod hazards;
pub(crate) mod labels;
pub(crate) mod pack;
pub(crate) mod padding;
pub(crate) mod randomness;
mod recheck;
pub(crate) mod rules;
mod step;
pub(crate) mod subsets;

pub(crate) use fingerprint::{add_expr, fingerprint};
pub(crate) use step::{Operation, Query, Step, Verb, scan, schema_of, step, view};
