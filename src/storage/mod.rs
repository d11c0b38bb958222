//! Objects in S3, Google Cloud Storage, Azure and HDFS, on the web and on the Hugging Face Hub.
//!
//! Callers block, and only waiting is done on the I/O runtime. What was fetched is kept in the cache.

#[cfg_attr(not(feature = "cloud"), path = "absent/clients.rs")]
mod clients;
mod connection;
mod failure;
#[cfg(feature = "cloud")]
mod google;
#[cfg_attr(not(feature = "hdfs"), path = "absent/hdfs.rs")]
mod hdfs;
mod hub;
mod listing;
mod object;
#[cfg(feature = "cloud")]
mod profile;
mod reading;
mod retry;
mod runtime;
mod store;
mod upload;

pub(crate) use hub::Hub;
pub(crate) use object::Object;
pub(crate) use reading::{fill, prefetch};
pub(crate) use runtime::at_once;
pub(crate) use store::{Storage, StorageOptions, is_url, shown};
pub(crate) use upload::Destination;
