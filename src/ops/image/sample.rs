//! One row on its way through a chain: an image, and the boxes and masks that follow its geometry.

use super::codec::Rect;
use super::raster::Raster;
use crate::base::error::{Error, Result};
use crate::ops::options::Numbers;

/// The default of `max_pixels`. It is where Pillow, too, takes an image for an attack.
pub(crate) const MAX_PIXELS: u64 = 178_956_970;

/// What is known of all rows before any is read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ImageShape {
    pub(super) size: Option<(usize, usize)>,
    pub(super) channels: Option<usize>,
    pub(super) has_boxes: bool,
    pub(super) has_masks: bool,
    pub(super) is_normalized: bool,
    pub(super) max_pixels: u64,
}

impl ImageShape {
    /// The shape with another height and width. Fails if those are over the limit.
    pub(super) fn sized(self, size: Option<(usize, usize)>) -> Result<Self> {
        if let Some(size) = size {
            check_pixels(size, self.max_pixels).map_err(|error| Error::invalid(error.reason()))?;
        }
        Ok(Self { size, ..self })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Object {
    /// Left, top, right and bottom.
    pub(super) corners: [f64; 4],
    /// The box's place among the row's boxes as they came.
    pub(super) index: usize,
}

/// A part to erase after normalising.
pub(super) struct Patch {
    pub(super) part: Rect,
    /// Empty for noise.
    pub(super) values: Numbers,
    pub(super) key: u64,
}

pub(crate) struct ImageSample<'a> {
    pub(super) image: Raster<'a>,
    pub(super) objects: Vec<Object>,
    pub(super) masks: Vec<Raster<'a>>,
    pub(super) has_mask_per_box: bool,
    /// `Some` from `normalize` on.
    pub(super) patches: Option<Vec<Patch>>,
    pub(super) max_pixels: u64,
    /// If there is one, the image has no pixels, and each step adds the numbers from which the GPU does its work.
    pub(super) record: Option<Vec<f64>>,
}

pub(crate) fn check_pixels((height, width): (usize, usize), most: u64) -> Result<()> {
    match (height as u64).saturating_mul(width as u64) {
        0 => Err(Error::data(format!("an image of {width} x {height} pixels is empty"))),
        pixels if pixels > most => Err(Error::data(format!(
            "{width} x {height} pixels are more than the limit of {most}; raise max_pixels if the image is genuine"
        ))),
        _ => Ok(()),
    }
}

impl<'a> ImageSample<'a> {
    pub(super) fn new(image: Raster<'a>, max_pixels: u64) -> Self {
        let (objects, masks) = Default::default();
        Self { image, objects, masks, has_mask_per_box: false, patches: None, max_pixels, record: None }
    }

    /// Whether a step that gives `size` has been recorded, and so has nothing left to do.
    pub(super) fn recorded(&mut self, size: (usize, usize), numbers: &[&[f64]]) -> bool {
        let Some(record) = &mut self.record else { return false };
        record.extend(numbers.iter().copied().flatten());
        self.image = Raster::borrowed(&[], size.0, size.1, self.image.channels);
        true
    }

    /// Changes the image and the masks to `size`. `change` is told whether it has a mask.
    pub(super) fn reshape(
        &mut self,
        size: (usize, usize),
        change: impl Fn(&mut Raster, bool) -> Result<()>,
    ) -> Result<()> {
        check_pixels(size, self.max_pixels)?;
        change(&mut self.image, false)?;
        self.masks.iter_mut().try_for_each(|mask| change(mask, true))
    }

    /// Makes each box the one around its moved corners.
    pub(super) fn move_boxes(&mut self, to: impl Fn(f64, f64) -> (f64, f64)) {
        for Object { corners, .. } in &mut self.objects {
            let [left, top, right, bottom] = *corners;
            let moved = [to(left, top), to(right, top), to(left, bottom), to(right, bottom)];
            let around = |[a, b, c, d]: [f64; 4], (x, y): (f64, f64)| [a.min(x), b.min(y), c.max(x), d.max(y)];
            *corners = moved.into_iter().fold([f64::MAX, f64::MAX, f64::MIN, f64::MIN], around);
        }
    }

    pub(super) fn keep_objects(&mut self, keep: impl Fn(&[f64; 4]) -> bool) {
        if self.has_mask_per_box {
            let mut kept = self.objects.iter().map(|object| keep(&object.corners));
            self.masks.retain(|_| kept.next().unwrap_or(false));
        }
        self.objects.retain(|object| keep(&object.corners));
    }

    /// Clamps the boxes to the image, and drops those of which less than a pixel is left.
    pub(super) fn tidy_boxes(&mut self) {
        let (height, width) = self.image.size();
        self.move_boxes(|x, y| (x.clamp(0.0, width as f64), y.clamp(0.0, height as f64)));
        self.keep_objects(|[left, top, right, bottom]| right - left >= 1.0 && bottom - top >= 1.0);
    }

    /// `part` lies inside the image.
    pub(super) fn crop(&mut self, part: Rect) {
        self.masks.iter_mut().chain([&mut self.image]).for_each(|raster| raster.crop(part));
        self.move_boxes(|x, y| (x - part.left as f64, y - part.top as f64));
    }

    /// A value for each channel, from one or as many.
    pub(super) fn per_channel(&self, name: &str, numbers: &Numbers) -> Result<[f64; 4]> {
        check_channels(name, numbers.len(), self.image.channels).map_err(Error::blame_data)?;
        Ok(std::array::from_fn(|channel| numbers.at(channel)))
    }
}

pub(super) fn check_channels(name: &str, count: usize, channels: usize) -> Result<()> {
    if count <= 1 || count == channels {
        return Ok(());
    }
    let channels = crate::base::size::counted(channels as u64, "channel");
    Err(Error::invalid(format!("{name} has {count} numbers, but the image has {channels}; give one, or one for each")))
}
