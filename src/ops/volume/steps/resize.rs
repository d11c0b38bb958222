//! Resizing, one axis after another.

use std::ops::{Add, Mul};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, PrimitiveArray};
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};

use super::{AXES, Call, SIZE, Spec, plan_size, sizes};
use crate::base::buffers::Pooled;
use crate::base::error::Result;
use crate::ops::options::Parameter;
use crate::ops::volume::convert;
use crate::ops::volume::sample::VolumeSample;
use crate::ops::volume::strided::{Strided, checked_size};

pub(super) const STEPS: &[Spec] = &[Spec {
    name: "resize",
    parameters: &[
        SIZE,
        AXES.optional(),
        Parameter::word("interpolation", &["linear", "nearest"]),
        Parameter::flag("antialias"),
    ],
    plan: plan_size,
    apply: resize,
    ..Spec::PLAIN
}];

/// For each place in the result, the first that it takes, and its weights from there.
fn taps(from: usize, to: usize, antialias: bool) -> Vec<(usize, Vec<f64>)> {
    let zoom = from as f64 / to as f64;
    let reach = if antialias { zoom.max(1.0) } else { 1.0 };
    let of = |nth: usize| {
        let centre = (nth as f64 + 0.5) * zoom - 0.5;
        let (first, end) = (((centre - reach).floor() + 1.0) as usize, ((centre + reach).ceil() as usize).min(from));
        let weights = (first..end).map(|at| 1.0 - (at as f64 - centre).abs() / reach);
        let sum: f64 = weights.clone().sum();
        (first, weights.map(|weight| weight / sum).collect())
    };
    (0..to).map(of).collect()
}

fn blend<T>(
    array: &Strided,
    axis: usize,
    to: usize,
    antialias: bool,
    narrow: fn(f64) -> T::Native,
) -> Result<Strided<'static>>
where
    T: ArrowPrimitiveType<Native: Add<Output = T::Native> + Mul<Output = T::Native>>,
{
    let side = array.shape[axis];
    let mut shape = array.shape.clone();
    let values = cast(&array.values()?, &T::DATA_TYPE)?;
    shape[axis] = to;
    let mut made = Pooled::of::<T::Native>(checked_size(&shape)?)?;
    let inner = shape[axis + 1..].iter().product::<usize>();
    let taps = taps(side, to, antialias).into_iter();
    let taps: Vec<(usize, Vec<_>)> =
        taps.map(|(first, weights)| (first, weights.into_iter().map(narrow).collect())).collect();
    let slabs = values.as_primitive::<T>().values().chunks_exact(side * inner);
    for (from, out) in slabs.zip(made.values::<T::Native>().chunks_exact_mut(to * inner)) {
        for ((first, weights), out) in taps.iter().zip(out.chunks_exact_mut(inner)) {
            if let [only] = out {
                *only = weights
                    .iter()
                    .zip(&from[*first..])
                    .fold(Default::default(), |sum: T::Native, (&weight, &value)| sum + weight * value);
                continue;
            }
            out.fill(Default::default());
            for (&weight, line) in weights.iter().zip(from[first * inner..].chunks_exact(inner)) {
                out.iter_mut().zip(line).for_each(|(sum, &value)| *sum = *sum + weight * value);
            }
        }
    }
    Ok(Strided::of(&(Arc::new(PrimitiveArray::<T>::new(made.finish().into(), None)) as ArrayRef), shape))
}

fn resize(sample: &mut VolumeSample, call: &mut Call) -> Result<()> {
    let mut sizes = sizes(sample, call)?;
    let data_type = sample.volume.data_type.clone();
    let (is_linear, antialias) = (call.word("interpolation") == "linear", call.number("antialias") == 1.0);
    let is_narrow = data_type == DataType::Float32 || data_type.primitive_width() <= Some(2);
    sizes.retain(|&(axis, size)| size != sample.volume.shape[axis]);
    // The last axis is the slowest to blend, so it is done when the volume is smallest.
    sizes
        .sort_by_key(|&(axis, size)| if size < sample.volume.shape[axis] { (0, axis) } else { (1, usize::MAX - axis) });
    for (axis, to) in sizes {
        let mut shape = sample.volume.shape.clone();
        shape[axis] = to;
        checked_size(&shape)?;
        sample.along(axis, |array, axis, is_labels| {
            if is_labels || !is_linear {
                let from = array.shape[axis];
                return array.take(
                    axis,
                    &(0..to).map(|nth| Some((2 * nth + 1) * from / (2 * to))).collect::<Vec<_>>(),
                    0.0,
                );
            }
            *array = match is_narrow {
                true => blend::<Float32Type>(array, axis, to, antialias, |weight| weight as f32)?,
                false => blend::<Float64Type>(array, axis, to, antialias, |weight| weight)?,
            };
            Ok(())
        })?;
    }
    if sample.volume.data_type != data_type {
        sample.volume =
            Strided::of(&convert::nearest(sample.volume.values()?, &data_type)?, sample.volume.shape.clone());
    }
    Ok(())
}
