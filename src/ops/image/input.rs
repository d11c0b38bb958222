//! Where a chain starts: its options, and the columns that it reads.

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, FieldRef, UInt8Type};

use super::codec;
use super::medium::Step;
use super::raster::Raster;
use super::sample::{ImageSample, ImageShape, check_pixels};
use super::targets::{BoxFormat, Boxes, Masks};
use crate::base::error::{Error, Result};
use crate::ops::chain::Arguments;
use crate::ops::files::{self, FileColumn};
use crate::ops::tensor::{Stated, Tensors, item_of, unlisted};

/// With fewer values than this, an image takes less time than waking a thread.
const FEW_VALUES: usize = 16 << 10;

/// The options of a chain's first step. The images are its first argument, and the numbers here place the others.
#[derive(Clone, Copy)]
pub(super) struct Start<'a> {
    /// The channels to decode to, or `None` for arrays of pixels.
    pub(super) decodes: Option<usize>,
    exif: bool,
    /// Whether a loader is to decode on the GPU. Anything else runs the chain on the CPU.
    pub(super) is_for_gpu: bool,
    pub(super) max_pixels: u64,
    pub(super) box_format: BoxFormat,
    pub(super) boxes: Option<usize>,
    pub(super) per_box: &'a [(String, usize)],
    pub(super) masks: Option<usize>,
}

impl<'a> Start<'a> {
    pub(super) fn of(step: &'a Step) -> Self {
        Self {
            // A mode has a letter for each channel.
            decodes: Some(step.word("mode").len()).filter(|&channels| channels > 0),
            exif: step.is_on("exif"),
            is_for_gpu: step.word("device") == "cuda",
            max_pixels: step.number("max_pixels").unwrap_or_default() as u64,
            box_format: step.word("box_format").parse().unwrap_or_default(),
            boxes: step.place("boxes"),
            per_box: step.columns("per_box"),
            masks: step.place("masks"),
        }
    }

    pub(super) fn has_targets(&self) -> bool {
        self.boxes.is_some() || self.masks.is_some()
    }

    /// What is known of the rows without their columns.
    pub(super) fn shape(&self) -> ImageShape {
        ImageShape {
            channels: self.decodes,
            has_boxes: self.boxes.is_some(),
            has_masks: self.masks.is_some(),
            max_pixels: self.max_pixels,
            ..ImageShape::default()
        }
    }

    /// What is known of the rows from the fields of the arguments, or why those will not do.
    pub(super) fn plan(&self, fields: &[FieldRef]) -> Result<ImageShape> {
        self.boxes.map(|place| Boxes::check_type(&fields[place], self.box_format)).transpose()?;
        if let Some((name, place)) =
            self.per_box.iter().find(|(_, place)| item_of(fields[*place].data_type()).is_none())
        {
            return Err(
                Error::invalid(format!("per_box needs lists, not {}", fields[*place].data_type())).in_column(name)
            );
        }
        let shape = self.shape();
        if self.decodes.is_some() {
            return files::check_type(fields[0].data_type(), "image").map(|()| shape);
        }
        let Stated { values, shape: sides, .. } = Stated::of_any(&fields[0])?;
        match sides[..] {
            [height, width] if values.is_integer() => {
                Ok(ImageShape { size: height.zip(width), channels: Some(1), ..shape })
            }
            [height, width, channels @ (None | Some(1..=4))] if values.is_integer() => {
                Ok(ImageShape { size: height.zip(width), channels, ..shape })
            }
            _ if files::holds_files(fields[0].data_type()) => {
                Err(Error::invalid("these are image files, not arrays of pixels; use decode"))
            }
            _ => Err(not_pixels(&values, sides.iter().map(|side| side.map_or("?".into(), |side| side.to_string())))),
        }
    }
}

fn not_pixels(values: &DataType, sides: impl Iterator<Item = String>) -> Error {
    let (values, sides) = (values.to_string().to_lowercase(), sides.collect::<Vec<_>>());
    let remedy = if sides.len() == 4 { "for clips, use video.from_array" } else { "steps go before normalize" };
    Error::invalid(format!(
        "an image must be uint8 [height, width] or [height, width, 1 to 4 channels], not {values} [{}]; {remedy}",
        sides.join(", ")
    ))
}

enum Images {
    Files(FileColumn, usize),
    Arrays(Tensors),
}

/// The images of one batch, and the boxes and masks that go with them.
pub(super) struct ImageInput<'a> {
    pub(super) start: Start<'a>,
    images: Images,
    boxes: Option<Boxes>,
    /// The items of each, and where the rows start among them.
    pub(super) per_box: Vec<(ArrayRef, Vec<usize>)>,
    /// The masks, and whether each row has a stack of them.
    masks: Option<(Masks, bool)>,
}

impl<'a> ImageInput<'a> {
    pub(super) fn new(start: &'a Step, Arguments { fields, arrays, .. }: &Arguments) -> Result<Self> {
        let start = Start::of(start);
        let images = match start.decodes {
            Some(channels) => Images::Files(FileColumn::new(&arrays[0])?, channels),
            None => Images::Arrays(Tensors::new(&fields[0], &arrays[0])?.cast(&DataType::UInt8)?),
        };
        let masks = |field: &Field, array| Ok::<_, Error>((Masks::new(field, array)?, Masks::are_stacked(field)?));
        Ok(Self {
            start,
            images,
            boxes: start.boxes.map(|place| Boxes::new(&fields[place], &arrays[place], start.box_format)).transpose()?,
            per_box: start.per_box.iter().map(|(_, place)| unlisted(&arrays[*place])).collect::<Result<_>>()?,
            masks: start.masks.map(|place| masks(&fields[place], &arrays[place])).transpose()?,
        })
    }

    /// A row's file, if the column's own memory has it.
    pub(super) fn stored(&self, row: usize) -> Option<Buffer> {
        if let Images::Files(files, _) = &self.images { files.stored(row) } else { None }
    }

    pub(super) fn has_stacked_masks(&self) -> bool {
        self.masks.as_ref().is_some_and(|(_, are_stacked)| *are_stacked)
    }

    /// Whether the images are too small to be worth other threads.
    pub(super) fn is_light(&self, rows: usize) -> bool {
        matches!(&self.images, Images::Arrays(tensors) if tensors.values.len() < FEW_VALUES * rows)
    }

    /// Small arrays of one shape, one above another, if nothing goes with them. That saves the work for each row.
    pub(super) fn as_one_image(&self) -> Option<ImageSample<'_>> {
        let (Images::Arrays(tensors), None, None) = (&self.images, &self.boxes, &self.masks) else { return None };
        let (shape, pixels) = (tensors.common_shape()?, tensors.values.as_primitive::<UInt8Type>().values());
        let (width, channels) = (shape[1], shape.get(2).copied().unwrap_or(1));
        let is_small = (1..FEW_VALUES).contains(&(shape[0] * width * channels)) && channels <= 4;
        let all = || Raster::borrowed(pixels, pixels.len() / (width * channels), width, channels);
        is_small.then(|| ImageSample::new(all(), u64::MAX))
    }

    /// What `work` makes of a row, unless its image is null.
    pub(super) fn with_row<T>(
        &self,
        row: usize,
        work: impl FnOnce(&mut ImageSample) -> Result<T>,
    ) -> Result<Option<T>> {
        let max_pixels = self.start.max_pixels;
        let begin = |image: Raster| {
            let mut sample = ImageSample::new(image, max_pixels);
            self.add_targets(row, &mut sample)?;
            work(&mut sample)
        };
        match &self.images {
            Images::Files(files, channels) => files.with_file(row, |bytes| {
                let header = codec::header(&bytes)?;
                check_pixels((header.height, header.width), max_pixels)?;
                let mut image = Raster::encoded(&bytes, header, *channels);
                if self.start.exif {
                    image.orient(codec::orientation(&bytes, &header))?;
                }
                begin(image)
            }),
            Images::Arrays(tensors) => {
                let Some((range, shape)) = tensors.get(row) else { return Ok(None) };
                let channels = shape.get(2).copied().unwrap_or(1);
                check_pixels((shape[0], shape[1]), max_pixels)?;
                if !(1..=4).contains(&channels) {
                    return Err(not_pixels(&DataType::UInt8, shape.iter().map(usize::to_string)).blame_data());
                }
                let pixels = &tensors.values.as_primitive::<UInt8Type>().values()[range];
                begin(Raster::borrowed(pixels, shape[0], shape[1], channels)).map(Some)
            }
        }
    }

    fn add_targets<'s>(&'s self, row: usize, sample: &mut ImageSample<'s>) -> Result<()> {
        if let Some(boxes) = &self.boxes {
            sample.objects = boxes.of_row(row)?;
        }
        let boxes = sample.objects.len();
        let check_count = |what: &str, count: usize| match count == boxes {
            true => Ok(()),
            false => {
                Err(Error::data(format!("{what} must have an item for each of the {boxes} boxes, but has {count}")))
            }
        };
        for ((name, _), (_, starts)) in self.start.per_box.iter().zip(&self.per_box) {
            check_count(name, starts[row + 1] - starts[row])?;
        }
        if let Some((masks, are_stacked)) = &self.masks {
            sample.masks = masks.of_row(row, sample, self.start.exif)?;
            sample.has_mask_per_box = *are_stacked && self.boxes.is_some();
        }
        if sample.has_mask_per_box { check_count("masks", sample.masks.len()) } else { Ok(()) }
    }
}
