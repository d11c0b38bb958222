//! Image operators, with the meanings and defaults of torchvision's v2 transforms.
//!
//! A chain of steps is one function. Crops that come first go into the decoder, and a last flip, the normalisation
//! and the layout are one pass into the batch.
//!
//! ```no_run
//! use arrowfeed::{Dataset, col, image};
//!
//! let augmented = image::decode(col("image"))
//!     .random_resized_crop(224)
//!     .scale((0.2, 1.0))
//!     .random_flip()
//!     .normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
//! let photos = Dataset::open("photos/")?.map("image", augmented)?.shuffle(0)?.batch(64)?;
//! for batch in photos.loader().build()?.epoch(0) {
//!     let batch = batch?;
//!     let (pixels, shape) = batch.tensor::<f32>("image")?;
//!     assert_eq!(shape[1..], [3, 224, 224]);
//! }
//! # Ok::<(), arrowfeed::Error>(())
//! ```

mod builder;
mod chain;
mod codec;
mod decoding;
pub(crate) mod frames;
pub(crate) mod gpu;
mod info;
mod input;
pub(crate) mod medium;
pub(crate) mod methods;
mod mixing;
mod normalize;
mod one_hot;
mod output;
mod passes;
mod raster;
mod sample;
mod segmentation;
mod steps;
mod targets;
pub(crate) mod thumbnail;

use super::chain::Steps;
pub use super::options::Setting;
pub use builder::{Image, decode, from_array};
pub(crate) use chain::before_normalize;
pub(crate) use decoding::{decodes_on_gpu, decoding};
pub(super) use info::IMAGE_INFO;
pub(crate) use info::sizes_of;
pub use info::{info, info_with_exif};
pub(super) use medium::ImageFamily;
pub(crate) use mixing::mixed;
pub(super) use mixing::{CUTMIX, MIXUP, MIXUP_OR_CUTMIX};
pub use mixing::{Mixing, cutmix, mixup, mixup_or_cutmix};
pub(super) use one_hot::ONE_HOT;
pub use one_hot::one_hot;
pub(crate) use passes::tail;
pub(crate) use segmentation::segmentation_fields;
pub use targets::BoxFormat;
pub(crate) use targets::boxes_field;

pub(super) static IMAGE: Steps = Steps::of::<ImageFamily>();
