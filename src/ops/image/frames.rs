//! Image steps for the frames of a clip. Every frame gets the draws of its row, and so the same crop and colours.

use arrow::datatypes::Field;
use datafusion::logical_expr::Expr;

use super::chain::Chain;
use super::codec::Rect;
pub(crate) use super::input::MOST_PIXELS;
use super::input::Start;
use super::output::End;
use super::parameters::Step;
use super::picture::Picture;
use super::raster::Raster;
pub(crate) use super::sample::check_pixels;
use super::sample::{Sample, Shape};
use super::targets::BoxFormat;
use crate::base::error::{Error, Result};
use crate::ops::chain::{Arguments, Setting};

/// Interleaved pixels, in rows that may be longer than the frame is wide.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub(crate) pixels: &'a [u8],
    pub(crate) height: usize,
    pub(crate) width: usize,
    pub(crate) stored_width: usize,
    pub(crate) channels: usize,
    /// As in EXIF.
    pub(crate) orientation: u8,
}

impl<'a> Frame<'a> {
    fn upright(self, most_pixels: u64) -> Result<Raster<'a>> {
        let Self { height, width, .. } = self;
        check_pixels((height, width), most_pixels)?;
        let mut raster = Raster::borrowed(self.pixels, height, self.stored_width, self.channels);
        raster.crop(Rect { top: 0, left: 0, height, width });
        raster.orient(self.orientation).map(|()| raster)
    }

    /// With its longer side at `side`. The frame is RGB.
    pub(crate) fn picture(self, side: usize) -> Result<Picture> {
        Picture::fitted(&mut Sample::new(self.upright(MOST_PIXELS)?, MOST_PIXELS), side)
    }
}

#[derive(Clone)]
pub(crate) struct FrameSteps(Chain);

impl FrameSteps {
    pub(crate) fn new(most_pixels: u64) -> Self {
        let (boxes, per_box, masks) = Default::default();
        let box_format = BoxFormat::Xyxy;
        Self(Chain::new(Start { decodes: None, exif: false, most_pixels, box_format, boxes, per_box, masks }))
    }

    pub(crate) fn push(&mut self, name: &str, settings: &[(String, Setting)], arguments: &mut Vec<Expr>) -> Result<()> {
        self.0.push(name, settings, arguments)?;
        match self.0.end {
            End::Jpeg(_) | End::Png => Err(Error::invalid(format!("{name} takes an image, not the frames of a video"))),
            _ => Ok(()),
        }
    }

    pub(crate) fn steps(&self) -> &[Step] {
        &self.0.steps
    }

    /// The field of the result, for clips of these frames, height, width and channels.
    pub(crate) fn field(&self, [frames, height, width, channels]: [Option<usize>; 4]) -> Result<Field> {
        let shape = self.0.after_steps(Shape { size: height.zip(width), channels, ..Shape::default() })?;
        self.0.end.tensor_field(&[frames], shape)
    }

    /// Runs the steps, and writes the result where `place` says, which is told its shape and its bytes.
    pub(crate) fn write<'o>(
        &self,
        frame: Frame,
        (arguments, row): (&Arguments, usize),
        place: impl FnOnce([usize; 3], usize) -> Result<&'o mut [u8]>,
    ) -> Result<()> {
        let Chain { start, steps, end, .. } = &self.0;
        let mut sample = Sample::new(frame.upright(start.most_pixels)?, start.most_pixels);
        steps.iter().try_for_each(|step| arguments.call(step, row).run(&mut sample))?;
        let (height, width) = sample.image.size();
        let out = place(end.in_order([height, width, sample.image.channels]), sample.image.len() * end.value_bytes())?;
        end.write(&mut sample, out)
    }
}
