//! Where a chain starts: its options, and the columns that it reads.

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, FieldRef, UInt8Type};
use datafusion::logical_expr::Expr;

use super::codec;
use super::raster::Raster;
use super::sample::{Sample, Shape, check_pixels};
use super::targets::{BoxFormat, Boxes, Masks};
use crate::base::error::{Error, Result};
use crate::ops::chain::{DECODE, FROM_ARRAY, Setting};
use crate::ops::files::{self, Encoded};
use crate::ops::spelling::Spelling;
use crate::ops::tensor::{Stated, Tensors, item_of, unlisted};

/// Where Pillow, too, takes an image for an attack.
pub(crate) const MOST_PIXELS: u64 = 178_956_970;
/// With fewer values than this, an image takes less time than waking a thread.
const FEW_VALUES: usize = 16 << 10;

/// The image is the function's first argument. The numbers here are the places of the others.
#[derive(Clone, Debug)]
pub(super) struct Start {
    /// The channels to decode to, or `None` for arrays of pixels.
    pub(super) decodes: Option<usize>,
    pub(super) exif: bool,
    pub(super) most_pixels: u64,
    pub(super) box_format: BoxFormat,
    pub(super) boxes: Option<usize>,
    pub(super) per_box: Vec<(String, usize)>,
    pub(super) masks: Option<usize>,
}

pub(super) const MODES: [(&str, usize); 3] = [("L", 1), ("RGB", 3), ("RGBA", 4)];

impl Start {
    pub(super) fn spelling(&self, arguments: &[Expr]) -> Spelling {
        let mode = MODES.iter().find(|(_, channels)| Some(*channels) == self.decodes).map(|(mode, _)| *mode);
        Spelling::new("image", &arguments[..1])
            .with("start", if self.decodes.is_some() { DECODE } else { FROM_ARRAY })
            .with_any("mode", mode)
            .with("exif", self.exif)
            .with("max_pixels", self.most_pixels)
            .with("box_format", self.box_format.name().as_str())
            .with_any("boxes", self.boxes.map(|place| arguments[place].clone()))
            .with("per_box", self.per_box.iter().map(|(name, _)| name.as_str()).collect::<Setting>())
            .with_any("masks", self.masks.map(|place| arguments[place].clone()))
    }

    pub(super) fn plan(&self, fields: &[FieldRef]) -> Result<Shape> {
        self.boxes.map(|place| Boxes::check_type(&fields[place], self.box_format)).transpose()?;
        if let Some((name, place)) =
            self.per_box.iter().find(|(_, place)| item_of(fields[*place].data_type()).is_none())
        {
            return Err(
                Error::invalid(format!("per_box needs lists, not {}", fields[*place].data_type())).in_column(name)
            );
        }
        let shape = Shape { has_boxes: self.boxes.is_some(), has_masks: self.masks.is_some(), ..Shape::default() };
        if self.decodes.is_some() {
            return files::check_type(fields[0].data_type(), "image")
                .map(|()| Shape { channels: self.decodes, ..shape });
        }
        let Stated { values, shape: sides, .. } = Stated::of_any(&fields[0])?;
        match sides[..] {
            [height, width] if values.is_integer() => Ok(Shape { size: height.zip(width), channels: Some(1), ..shape }),
            [height, width, channels @ (None | Some(1..=4))] if values.is_integer() => {
                Ok(Shape { size: height.zip(width), channels, ..shape })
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
    Files(Encoded, usize),
    Arrays(Tensors),
}

/// The arguments of one call.
pub(super) struct Input<'a> {
    start: &'a Start,
    images: Images,
    boxes: Option<Boxes>,
    /// The items of each, and where the rows start among them.
    pub(super) per_box: Vec<(ArrayRef, Vec<usize>)>,
    masks: Option<(Masks, bool)>,
}

impl<'a> Input<'a> {
    pub(super) fn new(start: &'a Start, fields: &[FieldRef], arrays: &[ArrayRef]) -> Result<Self> {
        let images = match start.decodes {
            Some(channels) => Images::Files(Encoded::new(&arrays[0])?, channels),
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

    pub(super) fn is_light(&self, rows: usize) -> bool {
        matches!(&self.images, Images::Arrays(tensors) if tensors.values.len() < FEW_VALUES * rows)
    }

    /// Small arrays of one shape, one above another, if nothing goes with them. That saves the work for each row.
    pub(super) fn as_one_image(&self) -> Option<Sample<'_>> {
        let (Images::Arrays(tensors), None, None) = (&self.images, &self.boxes, &self.masks) else { return None };
        let (shape, pixels) = (tensors.common_shape()?, tensors.values.as_primitive::<UInt8Type>().values());
        let (width, channels) = (shape[1], shape.get(2).copied().unwrap_or(1));
        let is_small = (1..FEW_VALUES).contains(&(shape[0] * width * channels)) && channels <= 4;
        let all = || Raster::borrowed(pixels, pixels.len() / (width * channels), width, channels);
        is_small.then(|| Sample::new(all(), u64::MAX))
    }

    /// What `work` makes of a row, unless its image is null.
    pub(super) fn with_row<T>(&self, row: usize, work: impl FnOnce(&mut Sample) -> Result<T>) -> Result<Option<T>> {
        let most = self.start.most_pixels;
        let begin = |image: Raster| {
            let mut sample = Sample::new(image, most);
            self.add_targets(row, &mut sample)?;
            work(&mut sample).map(Some)
        };
        match &self.images {
            Images::Files(files, channels) => {
                let read = || {
                    let Some(bytes) = files.get(row)? else { return Ok(None) };
                    let header = codec::header(&bytes)?;
                    check_pixels((header.height, header.width), most)?;
                    let mut image = Raster::encoded(&bytes, header, *channels);
                    if self.start.exif {
                        image.orient(codec::orientation(&bytes, &header))?;
                    }
                    begin(image)
                };
                read().map_err(|error| files.blame(row, error))
            }
            Images::Arrays(tensors) => {
                let Some((range, shape)) = tensors.get(row) else { return Ok(None) };
                let channels = shape.get(2).copied().unwrap_or(1);
                check_pixels((shape[0], shape[1]), most)?;
                if !(1..=4).contains(&channels) {
                    return Err(not_pixels(&DataType::UInt8, shape.iter().map(usize::to_string)).blame_data());
                }
                let pixels = &tensors.values.as_primitive::<UInt8Type>().values()[range];
                begin(Raster::borrowed(pixels, shape[0], shape[1], channels))
            }
        }
    }

    fn add_targets<'s>(&'s self, row: usize, sample: &mut Sample<'s>) -> Result<()> {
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
