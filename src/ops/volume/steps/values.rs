//! Steps that change a volume's values, and leave its labels alone.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type};

use super::{Call, Spec};
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::ops::options::Parameter;
use crate::ops::volume::convert::{self, NAMES};
use crate::ops::volume::sample::{ArrayType, VolumeSample, VolumeShape};
use crate::ops::volume::strided::Strided;

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: "cast",
        parameters: &[Parameter::word("dtype", NAMES)],
        plan: |step, shape| Ok(typed(shape, convert::named(step.word("dtype")))),
        apply: |sample, call| change(sample, |values| convert::rounded(values, &convert::named(call.word("dtype")))),
        ..Spec::FIXED
    },
    Spec {
        name: "clip",
        parameters: &[
            Parameter::number("min", f64::NEG_INFINITY, f64::INFINITY).or(&[f64::NEG_INFINITY]),
            Parameter::number("max", f64::NEG_INFINITY, f64::INFINITY).or(&[f64::INFINITY]),
        ],
        plan: |step, shape| step.number("min").zip(step.number("max")).map_or(Ok(()), check_bounds).map(|()| shape),
        apply: clip,
        ..Spec::PLAIN
    },
    Spec {
        name: "normalize",
        parameters: &[
            Parameter::number("mean", f64::MIN, f64::MAX).several().optional(),
            Parameter::number("std", 1e-30, f64::MAX).several().optional(),
            Parameter::flag("nonzero"),
        ],
        plan: |step, shape| match shape.axes.channel {
            None if step.count("mean").max(step.count("std")) > 1 => {
                Err(Error::invalid("a mean or std for each channel needs channel_axis at the start of the chain"))
            }
            _ => Ok(typed(shape, DataType::Float32)),
        },
        apply: normalize,
        ..Spec::ALWAYS
    },
];

fn typed(shape: VolumeShape, data_type: DataType) -> VolumeShape {
    VolumeShape { volume: ArrayType { data_type, ..shape.volume }, ..shape }
}

fn change(sample: &mut VolumeSample, make: impl FnOnce(ArrayRef) -> Result<ArrayRef>) -> Result<()> {
    sample.volume = Strided::of(&make(sample.volume.values()?)?, sample.volume.shape.clone());
    Ok(())
}

fn check_bounds((least, most): (f64, f64)) -> Result<()> {
    if least <= most {
        Ok(())
    } else {
        Err(Error::invalid(format!("min must be at most max, but {least} is above {most}")))
    }
}

fn clip(sample: &mut VolumeSample, call: &mut Call) -> Result<()> {
    let (least, most) = (call.number("min"), call.number("max"));
    check_bounds((least, most)).map_err(Error::blame_data)?;
    change(sample, |values| match values.as_primitive_opt::<Float32Type>() {
        Some(floats) => Ok(Arc::new(floats.unary::<_, Float32Type>(|value| value.clamp(least as f32, most as f32)))),
        None => {
            let clipped = convert::floats(&values)?.unary::<_, Float64Type>(|value| value.clamp(least, most));
            convert::nearest(Arc::new(clipped), values.data_type())
        }
    })
}

/// The mean of `term` over the values that count.
fn mean_of<'a>(lines: impl Iterator<Item = &'a [f32]>, skips_zeros: bool, term: impl Fn(f64) -> f64) -> f64 {
    // Several sums do not wait for one another.
    let (mut sums, mut counts) = ([0.0; 8], [0.0; 8]);
    for eight in lines.flat_map(|line| line.chunks(8)) {
        for ((sum, count), &value) in sums.iter_mut().zip(&mut counts).zip(eight) {
            let weight = if skips_zeros && value == 0.0 { 0.0 } else { 1.0 };
            (*sum, *count) = (*sum + weight * term(value.into()), *count + weight);
        }
    }
    sums.iter().sum::<f64>() / counts.iter().sum::<f64>().max(1.0)
}

fn normalize(sample: &mut VolumeSample, call: &mut Call) -> Result<()> {
    let (shape, skips_zeros) = (&sample.volume.shape, call.number("nonzero") == 1.0);
    let (channels, inner) = sample.axes.channel.map_or((1, &shape[..]), |axis| (shape[axis], &shape[axis + 1..]));
    let (inner, means, deviations) = (inner.iter().product::<usize>(), call.numbers("mean"), call.numbers("std"));
    if let Some(count) = [means.len(), deviations.len()].into_iter().find(|&count| count > 1 && count != channels) {
        return Err(Error::data(format!(
            "normalize has {count} numbers for {channels} channels; give one, or one for each"
        )));
    }
    change(sample, |values| {
        let values = cast(&values, &DataType::Float32)?;
        let (values, mut made) = (values.as_primitive::<Float32Type>().values(), Pooled::of::<f32>(values.len())?);
        for channel in 0..channels {
            let lines = || values.chunks_exact(inner).skip(channel).step_by(channels);
            let measured = if means.is_empty() || deviations.is_empty() {
                mean_of(lines(), skips_zeros, |measured| measured)
            } else {
                0.0
            };
            let deviation = match deviations.is_empty() {
                true => mean_of(lines(), skips_zeros, |value| (value - measured).powi(2)).sqrt(),
                false => deviations.at(channel),
            };
            let mean = if means.is_empty() { measured } else { means.at(channel) };
            let scale = if deviation == 0.0 { 1.0 } else { 1.0 / deviation };
            let scaled =
                |value: f32| if skips_zeros && value == 0.0 { 0.0 } else { ((f64::from(value) - mean) * scale) as f32 };
            for (line, out) in lines().zip(made.values::<f32>().chunks_exact_mut(inner).skip(channel).step_by(channels))
            {
                out.iter_mut().zip(line).for_each(|(out, &value)| *out = scaled(value));
            }
        }
        Ok(Arc::new(Float32Array::new(made.finish().into(), None)))
    })
}
