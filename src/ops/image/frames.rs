//! Image steps for the frames of a clip. Every frame gets the draws of its row, and so the same crop and colours.

use arrow::datatypes::Field;

use super::codec::Rect;
use super::medium::Step;
use super::output::End;
use super::raster::Raster;
use super::sample::{ImageSample, ImageShape};
pub(crate) use super::sample::{MAX_PIXELS, check_pixels};
use super::thumbnail::Thumbnail;
use crate::base::error::{Error, Result};
use crate::ops::chain::{Arguments, shape_after};

/// Interleaved pixels, in rows that may be longer than the frame is wide.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub(crate) pixels: &'a [u8],
    pub(crate) height: usize,
    pub(crate) width: usize,
    pub(crate) stored_width: usize,
    pub(crate) channels: usize,
    /// The orientation, numbered as in EXIF.
    pub(crate) orientation: u8,
}

impl<'a> Frame<'a> {
    fn upright(self, max_pixels: u64) -> Result<Raster<'a>> {
        let Self { height, width, .. } = self;
        check_pixels((height, width), max_pixels)?;
        let mut raster = Raster::borrowed(self.pixels, height, self.stored_width, self.channels);
        raster.crop(Rect { top: 0, left: 0, height, width });
        raster.orient(self.orientation).map(|()| raster)
    }

    /// A thumbnail of an RGB frame, whose longer side is `side`.
    pub(crate) fn thumbnail(self, side: usize) -> Result<Thumbnail> {
        Thumbnail::fitted(&mut ImageSample::new(self.upright(MAX_PIXELS)?, MAX_PIXELS), side)
    }
}

/// The steps of a video chain after its start.
pub(crate) struct FrameSteps<'a> {
    steps: &'a [Step],
    end: End,
    pub(crate) max_pixels: u64,
}

impl<'a> FrameSteps<'a> {
    /// Fails if a step is out of order, or does not suit frames.
    pub(crate) fn new(steps: &'a [Step], max_pixels: u64) -> Result<Self> {
        match (End::of(steps)?, steps.last()) {
            (End::Jpeg(_) | End::Png, Some(last)) => {
                Err(Error::invalid(format!("{} takes an image, not the frames of a video", last.spec.name)))
            }
            (end, _) => Ok(Self { steps, end, max_pixels }),
        }
    }

    /// The field of the result, for clips of these frames, height, width and channels.
    pub(crate) fn field(&self, [frames, height, width, channels]: [Option<usize>; 4]) -> Result<Field> {
        let first = ImageShape { size: height.zip(width), channels, max_pixels: self.max_pixels, ..Default::default() };
        self.end.tensor_field(&[frames], shape_after(self.steps, first)?)
    }

    /// Runs the steps, and writes the result where `place` says, which is told its shape and its bytes.
    pub(crate) fn write<'o>(
        &self,
        frame: Frame,
        arguments: &Arguments,
        row: usize,
        place: impl FnOnce([usize; 3], usize) -> Result<&'o mut [u8]>,
    ) -> Result<()> {
        let mut sample = ImageSample::new(frame.upright(self.max_pixels)?, self.max_pixels);
        arguments.apply(self.steps, row, &mut sample)?;
        let (height, width) = sample.image.size();
        let shape = self.end.in_order([height, width, sample.image.channels]);
        let out = place(shape, sample.image.len() * self.end.value_bytes())?;
        self.end.write(&mut sample, out)
    }
}
