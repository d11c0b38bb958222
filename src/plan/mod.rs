//! A dataset as a DataFusion logical plan. Nothing here reads data.
//!
//! A source is a `TableScan`, a change of columns is a `Projection`, and every other verb is a [`Step`].

pub(crate) mod annotations;
pub(crate) mod batch;
pub(crate) mod cast;
pub(crate) mod columns;
pub(crate) mod concat;
pub(crate) mod deferred;
pub(crate) mod device;
pub(crate) mod dialect;
pub(crate) mod expr;
mod fingerprint;
pub(crate) mod flatten;
pub(crate) mod floats;
pub(crate) mod hazards;
#[cfg(feature = "image")]
mod image_sql;
pub(crate) mod labels;
pub(crate) mod operators;
pub(crate) mod pack;
pub(crate) mod padding;
pub(crate) mod randomness;
mod recheck;
pub(crate) mod rules;
pub(crate) mod saved;
mod step;
mod step_sql;
pub(crate) mod subsets;
pub(crate) mod traps;

pub(crate) use fingerprint::{add_expr, fingerprint};
pub(crate) use step::{Operation, Query, Step, Verb, scan, schema_of, step, view};
