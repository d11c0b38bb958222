//! Reading the boxes and masks of a row.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Float64Type, UInt8Type};

use super::codec;
use super::raster::{Raster, Scratch};
use super::sample::{ImageSample, Object};
use super::segmentation::{Outlines, holds_outlines};
use crate::base::error::{Error, Result};
use crate::ops::files::{FileColumn, holds_files};
use crate::ops::tensor::{Stated, Tensors};

const BOX_FORMAT: &str = "arrowfeed.box_format";

/// What the four numbers of a box mean. They are in pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BoxFormat {
    /// Left, top, right and bottom.
    #[default]
    Xyxy,
    /// Left, top, width and height.
    Xywh,
    /// The centre, the width and the height.
    Cxcywh,
}

impl FromStr for BoxFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known =
            [Self::Xyxy, Self::Xywh, Self::Cxcywh].into_iter().find(|format| format.name().eq_ignore_ascii_case(name));
        known
            .ok_or_else(|| Error::invalid(format!("box_format must be \"xyxy\", \"xywh\" or \"cxcywh\", not {name:?}")))
    }
}

impl BoxFormat {
    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The format that a chain has noted on its column of boxes.
    pub(super) fn of(field: &Field) -> Option<Self> {
        field.metadata().get(BOX_FORMAT)?.parse().ok()
    }

    fn corners(self, [a, b, c, d]: [f64; 4]) -> [f64; 4] {
        match self {
            Self::Xyxy => [a, b, c, d],
            Self::Xywh => [a, b, a + c, b + d],
            Self::Cxcywh => [a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0],
        }
    }

    pub(super) fn numbers(self, [left, top, right, bottom]: [f64; 4]) -> [f64; 4] {
        match self {
            Self::Xyxy => [left, top, right, bottom],
            Self::Xywh => [left, top, right - left, bottom - top],
            Self::Cxcywh => [(left + right) / 2.0, (top + bottom) / 2.0, right - left, bottom - top],
        }
    }
}

pub(crate) fn boxes_field(format: BoxFormat) -> Field {
    let one = DataType::FixedSizeList(Arc::new(Field::new_list_field(DataType::Float32, true)), 4);
    let mut field = Field::new("boxes", DataType::new_list(one, true), true);
    field.metadata_mut().insert(BOX_FORMAT, format.name());
    field
}

pub(super) struct Boxes(Tensors, BoxFormat);

impl Boxes {
    pub(super) fn check_type(field: &Field, format: BoxFormat) -> Result<()> {
        let Stated { values, shape, .. } = Stated::of_any(field)?;
        if !matches!(shape[..], [_, None | Some(4)]) || !values.is_numeric() {
            return Err(Error::invalid(format!(
                "boxes must be lists of lists of 4 numbers, not {}",
                field.data_type()
            )));
        }
        match BoxFormat::of(field).filter(|&noted| noted != format) {
            Some(noted) => Err(Error::invalid(format!("these boxes are {:?}; state that box_format", noted.name()))),
            None => Ok(()),
        }
    }

    pub(super) fn new(field: &Field, array: &ArrayRef, format: BoxFormat) -> Result<Self> {
        let tensors = Tensors::new(field, array).map_err(|error| error.noting("in the boxes"))?;
        Ok(Self(tensors.cast(&DataType::Float64)?, format))
    }

    /// A null counts as no boxes.
    pub(super) fn of_row(&self, row: usize) -> Result<Vec<Object>> {
        let Some((range, &[_, sides])) = self.0.get(row).filter(|(_, shape)| shape[0] > 0) else {
            return Ok(Vec::new());
        };
        if sides != 4 {
            return Err(Error::data(format!("a box must have 4 numbers, not {sides}")));
        }
        let object = |(index, &numbers): (usize, &[f64; 4])| match self.1.corners(numbers) {
            corners @ [left, top, right, bottom]
                if (right - left + bottom - top).is_finite() && left <= right && top <= bottom =>
            {
                Ok(Object { corners, index })
            }
            _ => Err(Error::data(format!("{numbers:?} is no box in the format {:?}; check box_format", self.1.name()))),
        };
        self.0.values.as_primitive::<Float64Type>().values()[range]
            .as_chunks()
            .0
            .iter()
            .enumerate()
            .map(object)
            .collect()
    }
}

pub(super) enum Masks {
    Classes(FileColumn),
    Arrays(Tensors),
    Outlines(Outlines),
}

impl Masks {
    /// Whether a row has a stack of masks, rather than one.
    pub(super) fn are_stacked(field: &Field) -> Result<bool> {
        if holds_files(field.data_type()) || holds_outlines(field.data_type()) {
            return Ok(holds_outlines(field.data_type()));
        }
        match Stated::of_any(field)? {
            Stated { values, shape, .. }
                if matches!(shape.len(), 2 | 3) && (values.is_integer() || values == DataType::Boolean) =>
            {
                Ok(shape.len() == 3)
            }
            _ => Err(Error::invalid(format!(
                "masks must be image files, integer arrays [H, W] or [N, H, W], or the segmentation of a COCO file, not {}",
                field.data_type()
            ))),
        }
    }

    pub(super) fn new(field: &Field, array: &ArrayRef) -> Result<Self> {
        Ok(match field.data_type() {
            found if holds_files(found) => Self::Classes(FileColumn::new(array)?),
            found if holds_outlines(found) => Self::Outlines(Outlines::new(array)?),
            _ => Self::Arrays(Tensors::new(field, array)?.cast(&DataType::UInt8)?),
        })
    }

    pub(super) fn of_row<'a>(&'a self, row: usize, sample: &ImageSample, exif: bool) -> Result<Vec<Raster<'a>>> {
        let size @ (height, width) = sample.image.size();
        let check_size = |tall: usize, wide: usize| match (tall, wide) == size {
            true => Ok(()),
            false => Err(Error::data(format!("the mask has {wide} x {tall} pixels, but the image {width} x {height}"))),
        };
        let drawn = |draw: &dyn Fn(&mut [u8]) -> Result<()>| {
            let mut pixels = Scratch::new(height * width)?;
            draw(&mut pixels).map(|()| Raster::owned(pixels, height, width, 1))
        };
        let missing = || Error::data("the mask is null; filter such rows out");
        match self {
            Self::Classes(files) => {
                let read = |bytes: &[u8]| {
                    let header = codec::header(bytes)?;
                    let orientation = if exif { codec::orientation(bytes, &header) } else { 1 };
                    let (tall, wide) = (header.height, header.width);
                    if orientation >= 5 { check_size(wide, tall) } else { check_size(tall, wide) }?;
                    let mut pixels = Scratch::new(tall * wide)?;
                    codec::decode_classes(bytes, &header, &mut pixels)?;
                    let mut mask = Raster::owned(pixels, tall, wide, 1);
                    mask.orient(orientation).map(|()| vec![mask])
                };
                let mask = files.with_file(row, |bytes| read(&bytes)).and_then(|mask| mask.ok_or_else(missing));
                mask.map_err(|error| error.noting("in the mask"))
            }
            Self::Outlines(outlines) => {
                outlines.objects(row).map(|object| drawn(&|out| outlines.draw(object, size, out))).collect()
            }
            Self::Arrays(tensors) => {
                let (range, shape) = tensors.get(row).ok_or_else(missing)?;
                if !matches!(shape, [0, _, _]) {
                    check_size(shape[shape.len() - 2], shape[shape.len() - 1])?;
                }
                let planes = tensors.values.as_primitive::<UInt8Type>().values()[range].chunks_exact(height * width);
                Ok(planes.map(|plane| Raster::borrowed(plane, height, width, 1)).collect())
            }
        }
    }
}
