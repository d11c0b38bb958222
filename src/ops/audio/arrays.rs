//! Audio that is decoded already: lists or tensors of numbers, or Hugging Face's struct of those and a rate.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::{DataType, Field, Float32Type};

use super::clip::{Clip, MAX_SAMPLES, check_size};
use super::shape::{AudioShape, Note, Rate, Stage};
use crate::base::error::{Error, Result};
use crate::ops::draws::Draws;
use crate::ops::files::holds_files;
use crate::ops::tensor::{Stated, Tensors};

const SAMPLES: &str = "array";
const RATE: &str = "sampling_rate";
/// No recording has more channels. An array that seems to has its time first, or holds features.
const MAX_CHANNELS: usize = 256;

fn within_struct(field: &Field) -> Option<&Field> {
    let DataType::Struct(parts) = field.data_type() else { return None };
    parts
        .find(RATE)
        .filter(|(_, rate)| rate.data_type().is_numeric())
        .and(parts.find(SAMPLES))
        .map(|(_, samples)| &**samples)
}

/// What the values must be multiplied by to lie within -1 and 1.
fn scale_of(field: &Field, values: &DataType) -> Result<f32> {
    match values {
        DataType::Int16 => Ok(1.0 / 32_768.0),
        _ if values.is_floating() => Ok(1.0),
        _ if holds_files(field.data_type()) => Err(Error::invalid("these are files, not samples; use decode")),
        other => Err(Error::invalid(format!("samples must be floats from -1 to 1, or int16, not {other}; cast them"))),
    }
}

/// `rate` is what the user states, and `features` whether they say that the arrays are no samples.
pub(super) fn plan(column: &Field, rate: Option<u32>, features: bool) -> Result<AudioShape> {
    let (inner, note) = (within_struct(column), Note::of(column));
    let Stated { values, shape: sides, .. } = Stated::of_any(inner.unwrap_or(column))?;
    scale_of(column, &values)?;
    let rate = match (rate, note.and_then(|note| note.rate)) {
        (Some(stated), Some(noted)) if stated != noted => {
            return Err(Error::invalid(format!("the column's rate is {noted}, not {stated}; to change it, resample")));
        }
        (Some(rate), _) | (_, Some(rate)) => Rate::Known(rate),
        _ if inner.is_some() => Rate::OfEachRow,
        _ => Rate::Unknown,
    };
    let stage = note.map_or(if features { Stage::Features } else { Stage::Samples }, |note| note.stage);
    let (channels, bins, length) = match (stage == Stage::Samples, &sides[..]) {
        (true, &[length]) => (None, None, length),
        (true, &[channels, length]) => (Some(channels), None, length),
        (false, &[bins, length]) => (None, bins, length),
        (false, &[channels, bins, length]) => (Some(channels), bins, length),
        _ => {
            return Err(Error::invalid(format!(
                "samples are [time] or [channels, time], and features have bins before the time; these have {} axes",
                sides.len()
            )));
        }
    };
    Ok(AudioShape { stage, rate, channels, bins, length })
}

pub(super) struct Arrays {
    tensors: Tensors,
    scale: f32,
    shape: AudioShape,
    rates: Option<UInt32Array>,
    column: ArrayRef,
}

impl Arrays {
    pub(super) fn new(field: &Field, column: &ArrayRef, shape: AudioShape) -> Result<Self> {
        let part = |name| column.as_struct_opt().and_then(|parts| parts.column_by_name(name));
        let (field, array, rates) = match (within_struct(field), part(SAMPLES), part(RATE)) {
            (Some(inner), Some(array), Some(rates)) => {
                (inner, array, Some(arrow::compute::cast(rates, &DataType::UInt32)?.as_primitive().clone()))
            }
            _ => (field, column, None),
        };
        let tensors = Tensors::new(field, array)?;
        let scale = scale_of(field, tensors.values.data_type())?;
        Ok(Self { tensors: tensors.cast(&DataType::Float32)?, scale, shape, rates, column: column.clone() })
    }

    fn rate(&self, row: usize) -> Result<u32> {
        let of_row = self.rates.as_ref().map(|rates| if rates.is_valid(row) { rates.value(row) } else { 0 });
        match (self.shape.rate, of_row) {
            (Rate::Known(stated), Some(of_row)) if stated != of_row => {
                Err(Error::data(format!("this row's rate is {of_row}, not {stated}; leave out rate, and resample")))
            }
            (Rate::Known(rate), _) => Ok(rate),
            (_, Some(of_row)) => super::codec::check_rate(of_row).map(|()| of_row),
            (_, None) => Ok(0),
        }
    }

    pub(super) fn clip<'a>(&self, row: usize, max_samples: usize) -> Result<Option<Clip<'a>>> {
        let Some((range, sides)) = self.tensors.get(row).filter(|_| self.column.is_valid(row)) else { return Ok(None) };
        check_size(range.len(), max_samples)?;
        let (channels, length) = (self.shape.channels.map_or(1, |_| sides[0]), sides[sides.len() - 1]);
        if channels > MAX_CHANNELS {
            return Err(Error::data(format!(
                "the shape {sides:?} would have {channels} channels; put the time last, or say that these are features"
            )));
        }
        let values = &self.tensors.values.as_primitive::<Float32Type>().values()[range];
        let clip = Clip::of_samples(
            values.iter().map(|value| value * self.scale).collect(),
            channels,
            self.rate(row)?,
            max_samples,
        );
        Ok(Some(Clip { bins: clip.length / length, length, stage: self.shape.stage, ..clip }))
    }
}

/// Fails unless a row of `field` is one clip of one channel, or a list of such.
pub(super) fn check_choices(field: &Field) -> Result<()> {
    let Stated { values, shape, axes } = Stated::of_any(field)?;
    scale_of(field, &values)?;
    if Note::of(field).is_some_and(|note| note.rate.is_none()) {
        return Err(Error::invalid("the rate of these clips is not known; give rate to their decode or from_array"));
    }
    match shape.len() {
        1 | 2 if axes.len() < 2 => Ok(()),
        _ => Err(Error::invalid("the samples of one channel are needed, or a list of such clips")),
    }
}

/// The clip in a row of a column that passed [`check_choices`], or one drawn from its list, at `rate`.
pub(super) fn choose((field, row): (&Field, ArrayRef), rate: u32, draws: &mut Draws) -> Result<Clip<'static>> {
    let (mut values, mut levels) = (row, Stated::of_any(field)?.shape.len());
    let none = || Error::data("the clip to add or to convolve with is null or empty; give each row one");
    while levels > 0 {
        let one = values.slice(if values.len() > 1 { draws.below(values.len()) } else { 0 }, 1);
        let items = crate::ops::tensor::unlisted(&one)?.0;
        values = Some(items).filter(|items| one.is_valid(0) && !items.is_empty()).ok_or_else(none)?;
        levels -= 1;
    }
    let (scale, floats) = (scale_of(field, values.data_type())?, arrow::compute::cast(&values, &DataType::Float32)?);
    if floats.null_count() > 0 {
        return Err(none());
    }
    let samples = floats.as_primitive::<Float32Type>().values().iter().map(|value| value * scale).collect();
    let own_rate = Note::of(field).and_then(|note| note.rate).filter(|_| rate > 0).unwrap_or(rate);
    let mut clip = Clip::of_samples(samples, 1, own_rate, MAX_SAMPLES);
    clip.check_finite()?;
    super::steps::resample(&mut clip, rate).map(|()| clip)
}
