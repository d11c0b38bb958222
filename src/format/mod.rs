//! Stored rows: one [`Source`] for each format, the kernels that gather from them, and the writers.

pub(crate) mod arrays;
mod catalog;
mod copies;
pub(crate) mod embedded;
mod encoded;
mod files;
mod gather;
mod in_place;
mod ipc;
mod listing;
mod media;
mod memory;
mod numpy;
mod open;
mod options;
mod paging;
mod parquet;
mod parsed;
mod partitions;
mod plain;
mod preview;
mod records;
pub(crate) mod schema;
mod source;
pub(crate) mod stored;
mod subset;
mod text;
mod tokens;
pub(crate) mod wire;
pub(crate) mod write;

pub(crate) use memory::MemorySource;
pub use open::Format;
pub(crate) use open::open;
pub use options::OpenOptions;
pub(crate) use preview::{Preview, column_type_name};
pub(crate) use source::{Access, DEFAULT_PREFETCH_BYTES, Demand, DictionaryScan, Lookahead, Origin, Reader, Source};
