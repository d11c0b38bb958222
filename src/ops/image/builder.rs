//! Building a chain.

use datafusion::logical_expr::Expr;

use super::medium::ImageFamily;
use super::methods::pixel_methods;
use super::targets::BoxFormat;
use crate::ops::chain::{ChainBuilder, DECODE, FROM_ARRAY, chain_builder, option_methods, step_methods};
use crate::ops::options::Setting;

/// Decodes image files, whatever their format, to `uint8` of height, width and channels.
///
/// The column holds bytes, or Hugging Face's struct of `bytes` and `path`.
pub fn decode(column: Expr) -> Image {
    Image { chain: ChainBuilder::new(DECODE, column) }
}

/// Starts from `uint8` tensors or nested lists: height, width and, perhaps, 1 to 4 channels.
pub fn from_array(column: Expr) -> Image {
    Image { chain: ChainBuilder::new(FROM_ARRAY, column) }
}

chain_builder! {
    /// A chain of image steps. Each method adds a step, or sets an option of the last one.
    ///
    /// A wrong parameter fails in [`map`](crate::Dataset::map), or for its row if it is an expression.
    Image for ImageFamily
}

/// Options of the start, which may be given at any point.
impl Image {
    fn start_option(self, name: &str, setting: impl Into<Setting>) -> Self {
        Self { chain: self.chain.start_option(name, setting) }
    }

    /// What to decode to: `"RGB"`, the default, `"L"` or `"RGBA"`.
    pub fn mode(self, mode: impl Into<String>) -> Self {
        self.start_option("mode", mode.into().as_str())
    }

    /// Whether to stand images upright by their EXIF orientation. Boxes and masks are those of the upright image.
    pub fn exif(self, exif: bool) -> Self {
        self.start_option("exif", exif)
    }

    /// Where JPEG files are decoded: `"cpu"`, the default, or `"cuda"`, the GPU that
    /// [`to_device`](crate::Dataset::to_device) names. All steps of the chain then run there, with the CPU's draws.
    ///
    /// It needs nvJPEG, which does not notice all the damage that the CPU does. Other files are decoded by the CPU.
    pub fn device(self, device: impl Into<String>) -> Self {
        self.start_option("device", device.into().as_str())
    }

    /// Larger images are refused from their header, before anything is allocated. The default is 178,956,970.
    pub fn max_pixels(self, max_pixels: u64) -> Self {
        self.start_option("max_pixels", max_pixels)
    }

    /// Boxes that follow the geometry. The result is then a struct of `image`, `boxes` and the rest.
    ///
    /// A box of which a step leaves less than a pixel is dropped.
    pub fn boxes(self, column: Expr, box_format: BoxFormat) -> Self {
        self.start_option("boxes", column).start_option("box_format", box_format.name().as_str())
    }

    /// List columns with an item for each box, which is dropped with it.
    pub fn per_box(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names: Setting = names.into_iter().map(|name| Setting::from(name.into().as_str())).collect();
        self.start_option("per_box", names)
    }

    /// Masks that follow the geometry: image files of classes, integer tensors, or the `segmentation` of COCO.
    pub fn masks(self, column: Expr) -> Self {
        self.start_option("masks", column)
    }
}

pixel_methods!(Image);

step_methods! {
    Image:
    /// The crop of SSD. Options: `min_scale`, `max_scale`, `min_aspect_ratio`, `max_aspect_ratio`, `sampler_options`,
    /// `trials`.
    random_iou_crop();
    /// To the bytes of a JPEG file, of a quality from 1 to 100.
    encode_jpeg(quality);
    /// To the bytes of a PNG file.
    encode_png();
}

option_methods! {
    Image:
    /// The least share of each side that the crop keeps.
    min_scale;
    /// The largest share of each side that the crop keeps.
    max_scale;
    /// The least ratio of the crop's width to its height.
    min_aspect_ratio;
    /// The largest ratio of the crop's width to its height.
    max_aspect_ratio;
    /// The overlaps from which one is drawn that some box must reach. 1 stands for no crop.
    sampler_options;
    /// How many crops are tried for each overlap.
    trials;
}
