//! Integration tests of the Rust API.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a failure here fails a test")]

mod audio;
mod chains;
mod device;
mod files;
mod images;
mod laziness;
mod plans;
mod records;
mod resume;
mod sessions;
mod split_records;
mod storage;
mod support;
mod training;
mod volumes;
