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

pub(crate) mod builder;
mod chain;
mod codec;
mod decoding;
pub(crate) mod frames;
pub(crate) mod gpu;
mod info;
mod input;
pub(crate) mod methods;
mod mixing;
mod normalize;
mod one_hot;
mod output;
pub(crate) mod parameters;
mod passes;
pub(crate) mod picture;
mod raster;
mod sample;
mod segmentation;
mod steps;
mod targets;

pub use super::chain::Setting;
pub(crate) use builder::before_normalize;
pub use builder::{Image, decode, from_array};
pub(crate) use decoding::{decodes_on_gpu, decoding};
pub(crate) use info::sizes_of;
pub use info::{info, info_with_exif};
pub(crate) use mixing::mixed;
pub use mixing::{Mixing, cutmix, mixup, mixup_or_cutmix};
pub use one_hot::one_hot;
pub(crate) use passes::tail;
pub(crate) use segmentation::segmentation_fields;
pub(crate) use steps::named;
pub use targets::BoxFormat;
pub(crate) use targets::boxes_field;
