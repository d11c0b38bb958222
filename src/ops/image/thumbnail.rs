//! Any column of images as small thumbnails for a person: normalisation undone, and boxes and masks drawn.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type};

use super::codec::{self, Rect};
use super::normalize::STATISTICS;
use super::output::{IMAGE, MASKS};
use super::raster::{Raster, Scratch};
use super::sample::{ImageSample, MAX_PIXELS, check_pixels};
use super::steps::{erase, resample};
use super::targets::{BoxFormat, Boxes, Masks};
use crate::base::error::{Error, Result};
use crate::ops::files::{FileColumn, first_files_are};
use crate::ops::tensor::{self, Stated, Tensors};

const COLOURS: [[u8; 3]; 8] = [
    [255, 64, 64],
    [64, 224, 64],
    [64, 144, 255],
    [255, 208, 0],
    [255, 64, 224],
    [0, 224, 224],
    [255, 136, 0],
    [176, 112, 255],
];
const BACKGROUND: u8 = 40;
const GAP: usize = 4;

/// RGB pixels.
pub(crate) struct Thumbnail {
    pixels: Vec<u8>,
    height: usize,
    width: usize,
}

impl Thumbnail {
    /// `colour` is given a row and a column.
    pub(crate) fn drawn(height: usize, width: usize, colour: impl Fn(usize, usize) -> [u8; 3]) -> Self {
        Self { pixels: (0..height * width).flat_map(|at| colour(at / width, at % width)).collect(), height, width }
    }

    /// Resizes an RGB image and its masks, so that the longer side is `side`.
    pub(super) fn fitted(sample: &mut ImageSample, side: usize) -> Result<Self> {
        let from = sample.image.size();
        let zoom = side as f64 / from.0.max(from.1) as f64;
        let [height, width] = [from.0, from.1].map(|length| ((length as f64 * zoom).round() as usize).max(1));
        sample.reshape((height, width), |raster, is_mask| {
            resample(raster, (height, width), if is_mask || zoom >= 2.0 { "nearest_exact" } else { "bilinear" })
        })?;
        Ok(Self { pixels: sample.image.pixels()?.to_vec(), height, width })
    }

    pub(crate) fn png(&self) -> Result<Vec<u8>> {
        codec::encode_png(&self.pixels, self.height, self.width, 3)
    }

    pub(crate) fn jpeg(&self) -> Result<Vec<u8>> {
        codec::encode_jpeg(&self.pixels, self.height, self.width, 3, 90)
    }

    /// A grid that is about as wide as tall. A null is an empty cell.
    pub(crate) fn sheet(thumbnails: &[Option<Self>]) -> Self {
        let cell = |side: fn(&Self) -> usize| thumbnails.iter().flatten().map(side).max().unwrap_or(1) + GAP;
        let (tall, wide) = (cell(|tile| tile.height), cell(|tile| tile.width));
        let across = (thumbnails.len() as f64).sqrt().ceil().max(1.0) as usize;
        let (height, width) = (thumbnails.len().div_ceil(across) * tall + GAP, across * wide + GAP);
        let mut pixels = vec![BACKGROUND; height * width * 3];
        for (nth, tile) in thumbnails.iter().enumerate().filter_map(|(nth, tile)| Some((nth, tile.as_ref()?))) {
            let top = nth / across * tall + (tall + GAP - tile.height) / 2;
            let left = nth % across * wide + (wide + GAP - tile.width) / 2;
            for (y, row) in tile.pixels.chunks_exact(tile.width * 3).enumerate() {
                pixels[((top + y) * width + left) * 3..][..row.len()].copy_from_slice(row);
            }
        }
        Self { pixels, height, width }
    }

    fn outline(&mut self, corners: [f64; 4], colour: [u8; 3]) {
        let [left, top, right, bottom] =
            std::array::from_fn(|at| (corners[at] as usize).min([self.width, self.height][at % 2] - 1));
        let (height, width) = (bottom - top + 1, right - left + 1);
        let (thin, flat) = (width.min(2), height.min(2));
        let edges = [
            Rect { top, left, height: flat, width },
            Rect { top: bottom + 1 - flat, left, height: flat, width },
            Rect { top, left, height, width: thin },
            Rect { top, left: right + 1 - thin, height, width: thin },
        ];
        edges
            .into_iter()
            .for_each(|edge| erase(&mut self.pixels, edge, 3, [self.width * 3, 3, 1], |channel| colour[channel]));
    }
}

/// Whether the channels of an image of this shape come first.
pub(super) fn is_planar(axes: &str, shape: &[usize]) -> bool {
    shape.len() == 3 && if axes.len() == 3 { axes.starts_with(['C', 'c']) } else { shape[2] > 4 }
}

fn holds_pixels(field: &Field) -> bool {
    let is_few = |side: &Option<usize>| side.is_none_or(|side| side <= 4);
    Stated::of(field).ok().flatten().is_some_and(|Stated { values, shape, axes }| match &shape[..] {
        [_, _] => values == DataType::UInt8,
        [first, _, last] => (is_few(first) || is_few(last)) && values.is_numeric() && axes != "NHW",
        _ => false,
    })
}

type Column<'a> = (&'a FieldRef, &'a ArrayRef);

/// The image of a column, and the columns among which its boxes and masks may be.
fn unwrapped(batch: &RecordBatch, column: usize) -> (Column<'_>, Vec<Column<'_>>) {
    let (field, array) = (&batch.schema_ref().fields()[column], batch.column(column));
    let parts: Vec<_> =
        tensor::members(field).iter().zip(array.as_struct_opt().map_or(&[][..], |members| members.columns())).collect();
    match parts.first().copied().filter(|(first, _)| first.name() == IMAGE) {
        Some(image) => (image, parts),
        None => ((field, array), batch.schema_ref().fields().iter().zip(batch.columns()).collect()),
    }
}

/// Whether a column holds images, going by its type and its first files.
pub(crate) fn shows_images(batch: &RecordBatch, column: usize) -> bool {
    let ((field, array), _) = unwrapped(batch, column);
    holds_pixels(field) || first_files_are(array, codec::is_image)
}

/// A row of a column that [`shows_images`], with its longer side at `side`.
pub(crate) fn thumbnail(batch: &RecordBatch, column: usize, row: usize, side: usize) -> Result<Option<Thumbnail>> {
    let batch = batch.slice(row, 1);
    let ((field, array), others) = unwrapped(&batch, column);
    let Some(image) = (if holds_pixels(field) { restored(field, array) } else { decoded(array) })? else {
        return Ok(None);
    };
    let masks = others.iter().find(|(other, _)| other.name() == MASKS && tensor::is_tensor(other) && other != &field);
    let masks = masks.map(|(field, array)| Masks::new(field, array)).transpose()?;
    let mut sample = ImageSample::new(image, MAX_PIXELS);
    let longest = sample.image.size().0.max(sample.image.size().1);
    // Masks of another size belong to another column.
    sample.masks = masks.as_ref().and_then(|masks| masks.of_row(0, &sample, false).ok()).unwrap_or_default();
    let mut thumbnail = Thumbnail::fitted(&mut sample, side)?;
    let zoom = side as f64 / longest as f64;
    for (nth, mask) in sample.masks.iter_mut().enumerate() {
        for (pixel, &class) in thumbnail.pixels.chunks_exact_mut(3).zip(mask.pixels()?).filter(|(_, class)| **class > 0)
        {
            let colour = COLOURS[(nth + usize::from(class) - 1) % COLOURS.len()];
            pixel.iter_mut().zip(colour).for_each(|(value, tint)| *value = value.midpoint(tint));
        }
    }
    if let Some((field, array, format)) =
        others.iter().find_map(|(field, array)| Some((field, array, BoxFormat::of(field)?)))
    {
        for object in Boxes::new(field, array, format)?.of_row(0)? {
            thumbnail.outline(object.corners.map(|at| at * zoom), COLOURS[object.index % COLOURS.len()]);
        }
    }
    Ok(Some(thumbnail))
}

fn decoded(array: &ArrayRef) -> Result<Option<Raster<'static>>> {
    let files = FileColumn::new(array)?;
    let Some(bytes) = files.get(0)? else { return Ok(None) };
    let header = codec::header(&bytes)?;
    check_pixels((header.height, header.width), MAX_PIXELS)?;
    let mut pixels = Scratch::new(header.height * header.width * 3)?;
    Raster::encoded(&bytes, header, 3).copy_to(&mut pixels)?;
    Ok(Some(Raster::owned(pixels, header.height, header.width, 3)))
}

fn restored(field: &Field, array: &ArrayRef) -> Result<Option<Raster<'static>>> {
    let tensors = Tensors::new(field, array)?;
    let restore =
        |(range, shape): (Range<usize>, _)| restore(field, &tensors.values.slice(range.start, range.len()), shape);
    tensors.get(0).map(restore).transpose()
}

/// The frames that `choose` picks from their count, of the one clip in `array`.
pub(crate) fn frames_of(
    field: &Field,
    array: &ArrayRef,
    choose: fn(usize) -> Vec<usize>,
    side: usize,
) -> Result<Option<Vec<Option<Thumbnail>>>> {
    let tensors = Tensors::new(field, array)?;
    let Some((range, shape)) = tensors.get(0) else { return Ok(None) };
    let size = shape[1..].iter().product::<usize>();
    let frame = |nth: usize| {
        let image = restore(field, &tensors.values.slice(range.start + nth * size, size), &shape[1..])?;
        Thumbnail::fitted(&mut ImageSample::new(image, MAX_PIXELS), side).map(Some)
    };
    choose(shape[0]).into_iter().map(frame).collect::<Result<_>>().map(Some)
}

fn restore(field: &Field, values: &ArrayRef, shape: &[usize]) -> Result<Raster<'static>> {
    let (stated, values) = (Stated::of_any(field)?, arrow::compute::cast(values, &DataType::Float32)?);
    let widen =
        |value: f32| if tensor::is_bfloat16(field) { half::bf16::from_bits(value as u16).to_f32() } else { value };
    let values: Vec<_> = values.as_primitive::<Float32Type>().values().iter().copied().map(widen).collect();
    let (height, width, channels, strides) = match *shape {
        [channels, height, width] if is_planar(stated.axes.trim_start_matches('T'), shape) => {
            (height, width, channels, [1, height * width])
        }
        [height, width, channels] => (height, width, channels, [channels, 1]),
        [height, width] => (height, width, 1, [1, 0]),
        _ => return Err(Error::internal("not an image")),
    };
    check_pixels((height, width * channels.min(1)), MAX_PIXELS)?;
    let noted = field.metadata().get(STATISTICS).and_then(|json| serde_json::from_str::<[Vec<f32>; 2]>(json).ok());
    let [mean, deviation] =
        noted.filter(|noted| noted.iter().all(|numbers| !numbers.is_empty())).unwrap_or_else(|| {
            let (least, most) =
                values.iter().fold((f32::MAX, f32::MIN), |(least, most), &value| (least.min(value), most.max(value)));
            let (least, most) = if stated.values == DataType::UInt8 { (0.0, 255.0) } else { (least, most) };
            [vec![-least / (most - least)], vec![1.0 / (most - least)]]
        });
    let mut pixels = Scratch::new(height * width * 3)?;
    for (at, out) in pixels.iter_mut().enumerate() {
        let channel = if channels < 3 { 0 } else { at % 3 };
        let value = values[at / 3 * strides[0] + channel * strides[1]];
        *out = ((value * deviation[channel % deviation.len()] + mean[channel % mean.len()]) * 255.0 + 0.5) as u8;
    }
    Ok(Raster::owned(pixels, height, width, 3))
}
