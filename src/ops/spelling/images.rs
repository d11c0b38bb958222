//! Building the operators of the `image` feature from their spellings.

use datafusion::logical_expr::Expr;

use super::Spelling;
use crate::base::error::Result;
use crate::ops::chain::{DECODE, FROM_ARRAY};
use crate::ops::{image, video};

impl Spelling {
    /// `None` unless it is one of them. `first` is its first argument.
    pub(super) fn of_images(&self, first: Expr) -> Result<Option<Expr>> {
        let built = match self.name.as_str() {
            "video_info" => Ok(video::info(first)),
            "image_info" if self.flag("exif")? => Ok(image::info_with_exif(first)),
            "image_info" => Ok(image::info(first)),
            "one_hot" => image::one_hot(first, self.number("num_classes")? as usize, self.number("smoothing")?),
            "mix_images" => self.mixing(first)?.build(),
            "image" => self.with_steps(self.image_start(first)?.build()?),
            _ => return Ok(None),
        };
        built.map(Some)
    }

    fn image_start(&self, column: Expr) -> Result<image::Image> {
        let start = match self.words("start").first().map(String::as_str) {
            Some(DECODE) => self.words("mode").into_iter().fold(image::decode(column), image::Image::mode),
            Some(FROM_ARRAY) => image::from_array(column),
            _ => return Err(self.lacks("start")),
        };
        let start = if self.flag("exif")? { start.exif(true) } else { start };
        let start = self.words("device").into_iter().fold(start, image::Image::device);
        let start = start.max_pixels(self.number("max_pixels")? as u64).per_box(self.words("per_box"));
        let format = self.choice("box_format")?;
        let start = self.column("boxes").into_iter().fold(start, |start, boxes| start.boxes(boxes, format));
        Ok(self.column("masks").into_iter().fold(start, image::Image::masks))
    }

    fn mixing(&self, images: Expr) -> Result<image::Mixing> {
        let (labels, classes) = (self.argument(1)?, self.number("num_classes")? as usize);
        let mixing = match (self.any_number("mixup_alpha"), self.any_number("cutmix_alpha")) {
            (Some(blend), Some(cut)) => image::mixup_or_cutmix(images, labels, classes).alpha(blend).cutmix_alpha(cut),
            (Some(blend), None) => image::mixup(images, labels, classes).alpha(blend),
            (None, _) => image::cutmix(images, labels, classes).alpha(self.number("cutmix_alpha")?),
        };
        Ok(mixing.smoothing(self.number("smoothing")?).probability(self.number("p")?))
    }
}
