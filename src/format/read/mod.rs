//! The sources and readers that all formats share, and the gather kernel.

pub(crate) mod catalog;
pub(crate) mod decoder;
pub(crate) mod deferred;
pub(crate) mod encoded;
pub(crate) mod gather;
pub(crate) mod in_place;
pub(crate) mod memo;
pub(crate) mod memory;
mod method;
pub(crate) mod partitions;
pub(crate) mod row_index;
mod row_major;
pub(crate) mod rows;
pub(crate) mod stored;
mod subset;
pub(crate) mod sweep;
