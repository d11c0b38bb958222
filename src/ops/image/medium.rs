//! The types of a chain, for images.

use super::sample::{ImageSample, ImageShape};
use crate::ops::chain::{self, Medium};
pub(super) use crate::ops::options::{Numbers, Parameter};

pub(crate) struct ImageFamily;

impl Medium for ImageFamily {
    type Shape = ImageShape;
    type Sample<'a> = ImageSample<'a>;

    fn either(before: ImageShape, after: ImageShape) -> ImageShape {
        let size = after.size.filter(|_| after.size == before.size);
        let channels = after.channels.filter(|_| after.channels == before.channels);
        ImageShape { size, channels, ..after }
    }
}

pub(crate) type Spec = chain::Spec<ImageFamily>;
pub(crate) type Step = chain::Step<ImageFamily>;
pub(crate) type Call<'a> = chain::Call<'a, ImageFamily>;
