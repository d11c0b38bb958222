//! Clips of video files, as tensors of frames. The image steps apply to all frames of a clip alike.
//!
//! Decoding needs the libraries of FFmpeg 4.4 to 9, which are found at run time: in the folder that
//! `ARROWFEED_FFMPEG` names, or else where the system keeps libraries, or beside the `ffmpeg` command.
//!
//! ```no_run
//! use arrowfeed::{Dataset, col, video};
//!
//! let clips = video::decode(col("video"), 16).stride(4).start("random").random_resized_crop(112).random_flip();
//! let actions = Dataset::open("actions/")?.map("video", clips)?.shuffle(0)?.batch(8)?;
//! for batch in actions.loader().build()?.epoch(0) {
//!     let batch = batch?;
//!     let (pixels, shape) = batch.tensor::<u8>("video")?;
//!     assert_eq!(shape[1..], [16, 112, 112, 3]);
//! }
//! # Ok::<(), arrowfeed::Error>(())
//! ```

mod builder;
mod chain;
mod container;
pub(crate) mod ffmpeg;
mod order;
mod reader;
mod starts;
pub(super) mod thumbnail;

use super::chain::Steps;
pub use super::options::Setting;
pub(super) use builder::VIDEO_INFO;
pub use builder::{Video, decode, from_array, info};

pub(super) static VIDEO: Steps = Steps::of::<chain::VideoFamily>();
