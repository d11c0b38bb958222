//! Operators on arrays of any number of dimensions, such as medical scans, with a label volume following along.
//!
//! Sizes are for the last axes, as many as they have numbers. One number is for all axes. Both pass over the axis
//! that `channel_axis` names, and the option `axes` overrules them.
//!
//! ```no_run
//! use arrowfeed::{Dataset, OpenOptions, col, volume};
//!
//! let scans = Dataset::open_with(["scans/*.npz"], &OpenOptions::default().per_file(true))?;
//! let patches = volume::from_array(col("ct")).labels(col("mask")).random_crop([64, 64, 64]).random_flip().normalize();
//! for batch in scans.map("patch", patches)?.select(["patch"])?.unnest("patch", "")?.batch(2)?.loader().build()?.epoch(0) {
//!     let batch = batch?;
//!     let (values, shape) = batch.tensor::<f32>("volume")?;
//!     assert_eq!(shape[1..], [64, 64, 64]);
//! }
//! # Ok::<(), arrowfeed::Error>(())
//! ```

mod builder;
mod chain;
mod convert;
mod input;
pub(crate) mod npy;
pub(crate) mod npz;
mod sample;
mod steps;
pub(crate) mod strided;

use super::chain::Steps;
pub use super::options::Setting;
pub use builder::{Volume, decode, from_array};

pub(super) static VOLUME: Steps = Steps::of::<steps::VolumeFamily>();
