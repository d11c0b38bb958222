//! The result of a chain: its type, and its arrays from the finished rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeListArray, Float32Array, LargeBinaryArray, ListArray, StructArray, UInt64Array};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef};

use super::codec;
use super::gpu::Normalizing;
use super::input::{ImageInput, Start};
use super::medium::Step;
use super::normalize::{Normalizer, STATISTICS};
use super::sample::{ImageSample, ImageShape, Object};
use super::steps::{ENCODE_JPEG, ENCODE_PNG, NORMALIZE, RANDOM_ERASING};
use super::targets::{Masks, boxes_field};
use crate::base::error::{Error, Result};
use crate::ops::chain::{Place, TensorColumn, TensorRow};
use crate::ops::tensor::{self, BFLOAT16, DTYPE, item_of};

pub(super) const IMAGE: &str = "image";
pub(super) const MASKS: &str = "masks";

/// How the pixels leave a chain.
pub(super) enum End {
    Pixels,
    Normalized(Box<Normalizer>),
    Jpeg(u8),
    Png,
}

/// A finished row.
pub(super) struct Finished {
    image: TensorRow,
    masks: Option<TensorRow>,
    objects: Vec<Object>,
}

impl End {
    /// The end that `steps` choose. Fails if a step follows it.
    pub(super) fn of(steps: &[Step]) -> Result<Self> {
        let mut end = Self::Pixels;
        for step in steps {
            let name = step.spec.name;
            let too_late = |end| Error::invalid(format!("{name} cannot follow {end}; move it before that"));
            match (&end, name) {
                (Self::Pixels, NORMALIZE) => end = Self::Normalized(Box::new(Normalizer::new(step))),
                (Self::Pixels, ENCODE_JPEG) => end = Self::Jpeg(step.fixed("quality")?[0] as u8),
                (Self::Pixels, ENCODE_PNG) => end = Self::Png,
                (Self::Pixels, _) | (Self::Normalized(_), RANDOM_ERASING) => {}
                (Self::Normalized(_), _) => return Err(too_late(NORMALIZE)),
                (Self::Jpeg(_) | Self::Png, _) => return Err(too_late("encoding")),
            }
        }
        Ok(end)
    }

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

    fn image_field(&self, shape: ImageShape) -> Result<Field> {
        if matches!(self, Self::Jpeg(_) | Self::Png) {
            return Ok(Field::new(IMAGE, DataType::LargeBinary, true));
        }
        self.tensor_field(&[], shape)
    }

    /// `frames` has the count of a clip's frames, and is empty for one image.
    pub(super) fn tensor_field(&self, frames: &[Option<usize>], shape: ImageShape) -> Result<Field> {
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

    pub(super) fn field(&self, start: &Start, shape: ImageShape, arguments: &[FieldRef]) -> Result<Field> {
        let mut parts = vec![self.image_field(shape)?];
        parts.extend(start.boxes.map(|_| boxes_field(start.box_format)));
        for (name, place) in start.per_box {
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

    pub(super) fn write(&self, sample: &mut ImageSample, out: &mut [u8]) -> Result<()> {
        let Self::Normalized(normalizer) = self else { return sample.image.copy_to(out) };
        // SAFETY: any bits are a valid `f32` or `u16`. Rows are whole numbers of them in an aligned buffer.
        unsafe {
            match self.value_bytes() {
                4 => normalizer.write(sample, out.align_to_mut().1),
                _ => normalizer.write_halves(sample, out.align_to_mut().1),
            }
        }
    }

    /// The image of a row, as a tensor or as the bytes of a file.
    pub(super) fn image(&self, sample: &mut ImageSample, place: Place) -> Result<TensorRow> {
        let (height, width) = sample.image.size();
        let channels = sample.image.channels;
        let file = match self {
            Self::Jpeg(quality) => codec::encode_jpeg(sample.image.pixels()?, height, width, channels, *quality)?,
            Self::Png => codec::encode_png(sample.image.pixels()?, height, width, channels)?,
            Self::Pixels | Self::Normalized(_) => {
                let shape = self.in_order([height, width, channels]);
                let len = sample.image.len() * self.value_bytes();
                return TensorRow::write(place, &shape, len, |out| self.write(sample, out));
            }
        };
        Ok(TensorRow::new(Vec::new(), Buffer::from_vec(file)))
    }

    /// The image of a row, and what follows it.
    pub(super) fn finish(&self, input: &ImageInput, sample: &mut ImageSample, places: [Place; 2]) -> Result<Finished> {
        let [image_place, masks_place] = places;
        let image = self.image(sample, image_place)?;
        let masks = input.start.masks.map(|_| {
            let (height, width) = sample.image.size();
            let stack = [sample.masks.len(), height, width];
            let shape = if input.has_stacked_masks() { &stack[..] } else { &stack[1..] };
            TensorRow::write(masks_place, shape, stack.iter().product(), |out| {
                out.chunks_exact_mut(height * width)
                    .zip(&mut sample.masks)
                    .try_for_each(|(out, mask)| mask.copy_to(out))
            })
        });
        Ok(Finished { image, masks: masks.transpose()?, objects: std::mem::take(&mut sample.objects) })
    }
}

/// The column of the `field` that [`End::field`] gave, from its finished rows.
pub(super) fn output_array<'a>(
    field: &Field,
    input: &ImageInput,
    images: TensorColumn<'a>,
    masks: Option<TensorColumn<'a>>,
    rows: &[Option<Finished>],
) -> Result<ArrayRef> {
    let parts = tensor::members(field);
    let image_rows = rows.iter().map(|row| row.as_ref().map(|row| &row.image));
    let images: ArrayRef = match parts.first().map_or(field, |image| image).data_type() {
        DataType::LargeBinary => Arc::new(image_rows.map(|row| row?.values.as_deref()).collect::<LargeBinaryArray>()),
        _ => images.finish(image_rows)?,
    };
    if parts.is_empty() {
        return Ok(images);
    }
    let nulls = images.nulls().cloned();
    let objects = || rows.iter().map(|row| row.as_ref().map_or(&[][..], |row| &row.objects));
    let lists = |field: &Field, items: ArrayRef| {
        let item = item_of(field.data_type()).ok_or_else(|| Error::internal("not a list"))?;
        let offsets = OffsetBuffer::from_lengths(objects().map(<[_]>::len));
        Ok::<ArrayRef, Error>(Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, nulls.clone())?))
    };
    let mut columns = vec![images];
    if input.start.boxes.is_some() {
        let numbers = objects().flatten().flat_map(|object| input.start.box_format.numbers(object.corners));
        let numbers = Arc::new(Float32Array::from_iter_values(numbers.map(|number| number as f32)));
        let item = Arc::new(Field::new_list_field(DataType::Float32, true));
        columns.push(lists(&parts[1], Arc::new(FixedSizeListArray::try_new(item, 4, numbers, None)?))?);
    }
    for (items, starts) in &input.per_box {
        let kept = objects().zip(starts).flat_map(|(kept, start)| kept.iter().map(move |object| start + object.index));
        let kept = arrow::compute::take(items, &UInt64Array::from_iter_values(kept.map(|item| item as u64)), None)?;
        columns.push(lists(&parts[columns.len()], kept)?);
    }
    if let Some(masks) = masks {
        columns.push(masks.finish(rows.iter().map(|row| row.as_ref()?.masks.as_ref()))?);
    }
    Ok(Arc::new(StructArray::try_new(parts.into(), columns, nulls)?))
}
