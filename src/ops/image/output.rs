//! The result of a chain: its type, and its arrays from the finished rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeListArray, Float32Array, LargeBinaryArray, ListArray, StructArray, UInt64Array};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef};

use super::codec;
use super::gpu::Normalizing;
use super::input::{Input, Start};
use super::normalize::{Normalizer, STATISTICS};
use super::sample::{Object, Sample, Shape};
use super::targets::{Masks, boxes_field};
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::ops::chain::joined;
use crate::ops::tensor::{self, BFLOAT16, DTYPE, item_of};

pub(super) const IMAGE: &str = "image";
pub(super) const MASKS: &str = "masks";

/// How the pixels leave a chain.
#[derive(Clone)]
pub(super) enum End {
    Pixels,
    Normalized(Box<Normalizer>),
    Jpeg(u8),
    Png,
}

/// A finished row. It has neither `bytes` nor `pixels` if they went straight into the column.
#[derive(Default)]
pub(super) struct Finished {
    /// The height, the width and the channels.
    shape: [usize; 3],
    bytes: Vec<u8>,
    pixels: Option<Pooled>,
    objects: Vec<Object>,
    masks: Vec<u8>,
}

impl End {
    pub(super) fn is_planar(&self) -> bool {
        matches!(self, Self::Normalized(normalizer) if normalizer.is_planar)
    }

    pub(super) fn normalizing(&self) -> Option<Normalizing> {
        let Self::Normalized(how) = self else { return None };
        let terms = std::array::from_fn(|nth| [how.scale, how.shift][nth / 4][nth % 4]);
        Some(Normalizing { terms, is_planar: how.is_planar, data_type: how.data_type() })
    }

    pub(super) fn in_order<T>(&self, [height, width, channels]: [T; 3]) -> [T; 3] {
        if self.is_planar() { [channels, height, width] } else { [height, width, channels] }
    }

    fn value_type(&self) -> DataType {
        if let Self::Normalized(normalizer) = self { normalizer.data_type() } else { DataType::UInt8 }
    }

    pub(super) fn value_bytes(&self) -> usize {
        self.value_type().primitive_width().unwrap_or(1)
    }

    /// The bytes of each image of `output`, if all have the same.
    pub(super) fn row_bytes_in(&self, output: &Field) -> Option<usize> {
        match parts_of(output).first().map_or(output, |image| image).data_type() {
            DataType::FixedSizeList(_, size) => Some(*size as usize * self.value_bytes()),
            _ => None,
        }
    }

    fn image_field(&self, shape: Shape) -> Result<Field> {
        if matches!(self, Self::Jpeg(_) | Self::Png) {
            return Ok(Field::new(IMAGE, DataType::LargeBinary, true));
        }
        self.tensor_field(&[], shape)
    }

    /// `frames` has the count of a clip's frames, and is empty for one image.
    pub(super) fn tensor_field(&self, frames: &[Option<usize>], shape: Shape) -> Result<Field> {
        let (height, width) = shape.size.unzip();
        let axes = &if self.is_planar() { "TCHW" } else { "THWC" }[1 - frames.len()..];
        let sides = [frames, &self.in_order([height, width, shape.channels])].concat();
        let mut field = tensor::field(IMAGE, self.value_type(), &sides, axes)?;
        if let Self::Normalized(normalizer) = self {
            let statistics = serde_json::json!([&*normalizer.mean, &*normalizer.deviation]);
            field.metadata_mut().insert(STATISTICS, statistics.to_string());
            if normalizer.dtype == BFLOAT16 {
                field.metadata_mut().insert(DTYPE, BFLOAT16);
            }
        }
        Ok(field)
    }

    pub(super) fn field(&self, start: &Start, shape: Shape, arguments: &[FieldRef]) -> Result<Field> {
        let mut parts = vec![self.image_field(shape)?];
        parts.extend(start.boxes.map(|_| boxes_field(start.box_format)));
        for (name, place) in &start.per_box {
            let item = item_of(arguments[*place].data_type()).ok_or_else(|| Error::internal("not a list"))?;
            let mut list = Field::new_list(name, Arc::clone(item), true);
            // A tensor's extension type would not fit a list.
            for (key, value) in arguments[*place].metadata().iter().filter(|(key, _)| !key.starts_with("ARROW:")) {
                list.metadata_mut().insert(key, value);
            }
            parts.push(list);
        }
        if let Some(place) = start.masks {
            let (height, width) = shape.size.unzip();
            let first = usize::from(!Masks::are_stacked(&arguments[place])?);
            parts.push(tensor::field(MASKS, DataType::UInt8, &[None, height, width][first..], &"NHW"[first..])?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Field::new_struct(IMAGE, parts, true) })
    }

    pub(super) fn write(&self, sample: &mut Sample, out: &mut [u8]) -> Result<()> {
        let Self::Normalized(normalizer) = self else { return sample.image.copy_to(out) };
        // SAFETY: any bits are a valid `f32` or `u16`. Rows are whole numbers of them in an aligned buffer.
        unsafe {
            match self.value_bytes() {
                4 => normalizer.write(sample, out.align_to_mut().1),
                _ => normalizer.write_halves(sample, out.align_to_mut().1),
            }
        }
    }

    /// `out` is the row's place in the column, if that is known in advance.
    pub(super) fn finish(&self, sample: &mut Sample, out: Option<&mut [u8]>) -> Result<Finished> {
        let ((height, width), channels) = (sample.image.size(), sample.image.channels);
        let mut row = Finished { shape: [height, width, channels], ..Finished::default() };
        match (self, out) {
            (Self::Jpeg(quality), _) => {
                row.bytes = codec::encode_jpeg(sample.image.pixels()?, height, width, channels, *quality)?
            }
            (Self::Png, _) => row.bytes = codec::encode_png(sample.image.pixels()?, height, width, channels)?,
            (_, Some(out)) if out.len() == sample.image.len() * self.value_bytes() => self.write(sample, out)?,
            (_, Some(_)) => return Err(Error::data("this image does not have the shape that its column states")),
            (_, None) => {
                self.write(sample, row.pixels.insert(Pooled::new(sample.image.len() * self.value_bytes())?).bytes())?
            }
        }
        row.objects = std::mem::take(&mut sample.objects);
        row.masks = vec![0; sample.masks.len() * height * width];
        row.masks
            .chunks_exact_mut(height * width)
            .zip(&mut sample.masks)
            .try_for_each(|(out, mask)| mask.copy_to(out))?;
        Ok(row)
    }

    /// `direct` holds the pixels, if they were written straight into it.
    pub(super) fn array(
        &self,
        field: &Field,
        (start, input): (&Start, &Input),
        mut rows: Vec<Option<Finished>>,
        direct: Option<Buffer>,
    ) -> Result<ArrayRef> {
        let nulls = rows.iter().any(Option::is_none).then(|| rows.iter().map(Option::is_some).collect::<NullBuffer>());
        let parts = parts_of(field);
        let image = match parts.first().map_or(field, |image| image).data_type() {
            DataType::LargeBinary => {
                Arc::new(rows.iter().map(|row| Some(&row.as_ref()?.bytes)).collect::<LargeBinaryArray>())
            }
            data_type => {
                let pixels =
                    rows.iter_mut().flatten().filter_map(|row| row.pixels.as_mut()).map(|pixels| &*pixels.bytes());
                let values = direct.map_or_else(|| joined(pixels.collect()), Ok)?;
                let shapes = rows.iter().flat_map(|row| row.as_ref().map_or([0; 3], |row| self.in_order(row.shape)));
                tensor::array(data_type, values, rows.len(), shapes, nulls.clone())?
            }
        };
        if parts.is_empty() {
            return Ok(image);
        }
        let objects = || rows.iter().map(|row| row.as_ref().map_or(&[][..], |row| &row.objects));
        let lists = |field: &Field, items: ArrayRef| {
            let item = item_of(field.data_type()).ok_or_else(|| Error::internal("not a list"))?;
            let offsets = OffsetBuffer::from_lengths(objects().map(<[_]>::len));
            Ok::<ArrayRef, Error>(Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, nulls.clone())?))
        };
        let mut columns = vec![image];
        if start.boxes.is_some() {
            let numbers = objects().flatten().flat_map(|object| start.box_format.numbers(object.corners));
            let numbers = Arc::new(Float32Array::from_iter_values(numbers.map(|number| number as f32)));
            let item = Arc::new(Field::new_list_field(DataType::Float32, true));
            columns.push(lists(&parts[1], Arc::new(FixedSizeListArray::try_new(item, 4, numbers, None)?))?);
        }
        for (items, starts) in &input.per_box {
            let kept = objects()
                .zip(starts)
                .flat_map(|(own, start)| own.iter().map(move |object| (start + object.index) as u64));
            let kept = arrow::compute::take(items, &UInt64Array::from_iter_values(kept), None)?;
            columns.push(lists(&parts[columns.len()], kept)?);
        }
        if start.masks.is_some() {
            columns.push(masks(&parts[columns.len()], &rows, nulls.clone())?);
        }
        Ok(Arc::new(StructArray::try_new(parts.into(), columns, nulls)?))
    }
}

/// The image and what follows it, or nothing if `field` is an image alone.
pub(super) fn parts_of(field: &Field) -> &[FieldRef] {
    match field.data_type() {
        DataType::Struct(parts) if !tensor::is_tensor(field) => parts,
        _ => &[],
    }
}

fn masks(field: &Field, rows: &[Option<Finished>], nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let rank = tensor::Stated::of_any(field)?.shape.len();
    let shape = |row: &Finished| [row.masks.len() / (row.shape[0] * row.shape[1]), row.shape[0], row.shape[1]];
    let shapes = rows.iter().flat_map(|row| row.as_ref().map_or([0; 3], shape).into_iter().skip(3 - rank));
    let blank = vec![0; if let DataType::FixedSizeList(_, size) = field.data_type() { *size as usize } else { 0 }];
    let values = joined(rows.iter().map(|row| &row.as_ref().map_or(&blank, |row| &row.masks)[..]).collect())?;
    tensor::array(field.data_type(), values, rows.len(), shapes, nulls)
}
