//! Audio operators, with the meanings and defaults of torchaudio.
//!
//! A chain of steps is one function. Time is the last axis: samples are `[time]` or `[channels, time]`, and features
//! are `[bins, time]` or `[channels, bins, time]`.
//!
//! ```no_run
//! use arrowfeed::{Dataset, audio, col};
//!
//! let features = audio::decode(col("audio")).rate(16_000).random_crop(32_000).mel(80).hop_length(160).decibels();
//! let speech = Dataset::open("speech/")?.map("features", features)?.shuffle(0)?.batch(16)?;
//! for batch in speech.loader().build()?.epoch(0) {
//!     let batch = batch?;
//!     let (values, shape) = batch.tensor::<f32>("features")?;
//!     assert_eq!(shape[1..], [80, 201]);
//! }
//! # Ok::<(), arrowfeed::Error>(())
//! ```

mod arrays;
mod builder;
mod chain;
mod clip;
mod codec;
pub(crate) mod framing;
pub(crate) mod gpu;
pub(crate) mod masks;
mod on_gpu;
mod shape;
mod signal;
mod steps;
#[cfg(feature = "image")]
pub(super) mod thumbnail;

use super::chain::Steps;
pub use super::options::Setting;
pub(super) use builder::AUDIO_INFO;
pub use builder::{Audio, clips, decode, from_array, info};
pub(crate) use on_gpu::feature_chain;
pub(super) use steps::AudioFamily;

pub(super) static AUDIO: Steps = Steps::of::<AudioFamily>();
