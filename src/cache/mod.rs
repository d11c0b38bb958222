//! Results kept on disk under the fingerprint of what made them.
//!
//! An entry is a folder that appears whole, by a rename. Its builder holds an exclusive file lock and
//! its readers a shared one, so a killed builder blocks nobody and eviction passes over what is in use.

mod blob;
mod blocks;
mod budget;
mod contents;
mod fingerprint;
mod joint;
mod lock;
mod spill;
mod store;
mod unsynced;

pub(crate) use blob::{BlobWriter, cached_arrays, cached_blob};
pub(crate) use blocks::{BlockStore, Blocks, remove_block, survey_blocks};
pub(crate) use budget::{DiskUsage, remove_unless_used, survey};
pub(crate) use fingerprint::{Fingerprint, Fingerprinter};
pub(crate) use joint::{Joint, PartLock, Turn, pause};
pub(crate) use spill::{SpillBlock, SpillFile};
pub(crate) use store::{Cache, Claim, Draft, DraftFile, Entry};
