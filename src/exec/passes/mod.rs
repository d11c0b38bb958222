//! Passes over all of epoch 0. Their results are indices and tables, which later reads stand on.

pub(crate) mod filter;
pub(crate) mod lengths;
pub(crate) mod ranged;
pub(crate) mod skipping;
pub(crate) mod stream;
pub(crate) mod subsets;
