//! Stored rows: one [`Source`] for each format, the kernels that gather from them, and the writers.

pub(crate) mod arrays;
mod catalog;
mod encoded;
mod files;
mod gather;
mod in_place;
mod ipc;
mod listing;
mod memory;
mod open;
mod paging;
mod parquet;
pub(crate) mod schema;
mod source;
pub(crate) mod stored;
mod text;
pub(crate) mod write;

pub(crate) use memory::MemorySource;
pub use open::Format;
pub(crate) use open::open;
pub(crate) use source::{Access, DEFAULT_PREFETCH_BYTES, Demand, Lookahead, Origin, Reader, Source};
