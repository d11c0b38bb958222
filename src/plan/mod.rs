//! A dataset as one DataFusion logical plan: its verbs as they were written, the rules that rewrite it, and its
//! lowering to nodes.

pub(crate) mod call;
mod columns;
mod dataset;
pub(crate) mod explain;
mod expression;
pub(crate) mod filter_chain;
mod fingerprint;
mod hazards;
pub(crate) mod identity;
pub(crate) mod lower;
mod order;
pub(crate) mod randomness;
mod results;
pub(crate) mod rules;
mod step;
mod verb;
pub(crate) mod verbs;

pub use dataset::Dataset;
pub(crate) use dataset::memoized;
pub use expression::{IntoExpr, col};
pub(crate) use order::Order;
pub(crate) use step::Plan;
pub(crate) use verb::{Effect, Rows, Verb};
