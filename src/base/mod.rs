//! What every other layer needs: errors, hashing, buffers and threads.

pub(crate) mod buffers;
pub(crate) mod endian;
pub(crate) mod error;
pub(crate) mod hash;
pub(crate) mod hub;
pub(crate) mod interrupt;
pub(crate) mod io_threads;
pub(crate) mod launcher;
#[cfg(any(feature = "cuda", feature = "image"))]
pub(crate) mod library;
pub(crate) mod mapping;
pub(crate) mod memory;
pub(crate) mod notice;
pub(crate) mod on_error;
pub(crate) mod prefetch;
pub(crate) mod process;
pub(crate) mod scratch;
pub(crate) mod size;
pub(crate) mod stopwatch;
pub(crate) mod striped;
pub(crate) mod transpose;
pub(crate) mod workers;
