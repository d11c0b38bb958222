//! Objects in S3, Google Cloud Storage, Azure, on the web and on the Hugging Face Hub.
//!
//! Callers block, and only waiting is done on the I/O runtime. What was fetched is kept in the cache.

mod clients;
mod failure;
mod hub;
mod listing;
mod object;
mod profile;
mod reading;
mod runtime;
mod store;
mod upload;

pub(crate) use object::Object;
pub(crate) use reading::{fill, prefetch};
pub(crate) use runtime::at_once;
pub(crate) use store::{Storage, StorageOptions, is_url, shown};
pub(crate) use upload::Destination;
