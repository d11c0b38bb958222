//! What the GPU is told of audio operators. It is plain data, so that plans and uploads build without the operators.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Float16Type, Float32Type, Float64Type};
use datafusion::logical_expr::Expr;

use super::framing::{Framing, WHISPER_RATE, check_whisper_length};
use crate::base::error::{Error, Result};
use crate::base::workers::share;
use crate::ops::tensor::Tensors;

/// Weighted sums of bins.
#[derive(Clone)]
pub(crate) struct Filters {
    pub(crate) count: usize,
    /// For each filter its first bin, its first weight and its length, as `u32`, and one more to align them.
    pub(crate) spans: Buffer,
    pub(crate) weights: Buffer,
}

impl Filters {
    /// From each filter's first bin and its weights.
    pub(super) fn new<'a>(filters: impl Iterator<Item = (usize, &'a [f32])>) -> Self {
        let (mut spans, mut all) = (Vec::new(), Vec::new());
        for (first, weights) in filters {
            spans.extend([first, all.len(), weights.len(), 0].map(|number| number as u32));
            all.extend_from_slice(weights);
        }
        Self { count: spans.len() / 4, spans: Buffer::from_vec(spans), weights: Buffer::from_vec(all) }
    }
}

/// The one length that every clip is cut or padded to.
#[derive(Clone, Copy)]
pub(crate) struct FixedLength {
    pub(crate) samples: usize,
    pub(crate) frames: usize,
}

/// From samples to their powers, filtered or not.
#[derive(Clone)]
pub(crate) struct Transform {
    pub(crate) framing: Framing,
    pub(crate) window: Buffer,
    /// For each bin `k`, the real and imaginary parts of `exp(-2πik / n_fft)`.
    pub(crate) twiddles: Buffer,
    pub(crate) filters: Option<Filters>,
    /// Frames that hold only that padding are left out.
    pub(crate) padded_to: Option<FixedLength>,
}

/// `ln(max(value + offset, least, peak * peak_ratio)) * scale + shift`
#[derive(Clone, Copy)]
pub(crate) struct Logarithm {
    pub(crate) offset: f32,
    pub(crate) least: f32,
    pub(crate) peak_ratio: Option<f32>,
    pub(crate) scale: f32,
    pub(crate) shift: f32,
    /// Frames of silence are added up to this number.
    pub(crate) frames: Option<usize>,
}

#[derive(Clone)]
pub(crate) enum FeatureStep {
    Transform(Transform),
    Filter(Filters),
    Logarithm(Logarithm),
    Mask,
}

impl FeatureStep {
    /// The bins and the length that it makes of these.
    pub(crate) fn result(&self, bins: usize, length: usize) -> Result<(usize, usize)> {
        Ok(match self {
            Self::Transform(Transform { framing, filters, padded_to, .. }) => {
                if padded_to.is_some() {
                    check_whisper_length(length, WHISPER_RATE)?;
                }
                let heard = padded_to.map(|fixed| framing.frames_with_samples(length).min(fixed.frames));
                let frames = heard.map_or_else(|| framing.frames(length), Ok)?;
                (filters.as_ref().map_or(framing.bins(), |filters| filters.count), frames)
            }
            Self::Filter(filters) => (filters.count, length),
            Self::Logarithm(logarithm) => (bins, logarithm.frames.unwrap_or(length)),
            Self::Mask => (bins, length),
        })
    }
}

#[derive(Clone)]
pub(crate) struct Features {
    pub(crate) steps: Vec<FeatureStep>,
    /// The names of the chain's steps.
    pub(crate) names: Vec<&'static str>,
    pub(crate) has_channels: bool,
}

impl Features {
    pub(crate) fn takes_samples(&self) -> bool {
        matches!(self.steps.first(), Some(FeatureStep::Transform(_)))
    }

    pub(crate) fn takes_any_lengths(&self) -> bool {
        matches!(self.steps.first(), Some(FeatureStep::Transform(Transform { padded_to: Some(_), .. })))
    }
}

/// A chain, taken apart.
pub(crate) struct FeatureChain {
    pub(crate) input: Expr,
    pub(crate) features: Features,
    /// The draws of each step that masks.
    pub(crate) draws: Vec<Expr>,
    /// Fails for the rows whose samples the CPU would refuse. Features have none.
    pub(crate) check: Option<Expr>,
}

pub(super) fn check_samples<T: Copy>(samples: &[T], is_finite: impl Fn(T) -> bool) -> Result<()> {
    // Without an early exit, this is vectorised.
    match samples.iter().fold(true, |all, &sample| all & is_finite(sample)) {
        true => Ok(()),
        false => Err(Error::data("this clip has samples that are NaN or infinite; restore it, or leave it out")),
    }
}

/// The GPU cannot refuse a row, so the host looks for samples that are NaN or infinite.
fn check_finite(values: &dyn Array) -> Result<()> {
    match values.data_type() {
        DataType::Float16 => check_samples(values.as_primitive::<Float16Type>().values(), half::f16::is_finite),
        DataType::Float32 => check_samples(values.as_primitive::<Float32Type>().values(), f32::is_finite),
        DataType::Float64 => {
            check_samples(values.as_primitive::<Float64Type>().values(), |value| (value as f32).is_finite())
        }
        _ => Ok(()),
    }
}

/// Fails for the first row whose samples are not finite, or whose number of them fails `check_count`.
pub(crate) fn check_clips(
    field: &Field,
    column: &ArrayRef,
    check_count: impl Fn(usize) -> Result<()> + Sync,
) -> Result<()> {
    let (tensors, rows) = (Tensors::new(field, column)?, column.len());
    let check = |row| {
        let Some((range, _)) = tensors.get(row) else { return Ok(()) };
        let checked =
            check_count(range.len()).and_then(|()| check_finite(&tensors.values.slice(range.start, range.len())));
        checked.map_err(|error| error.at_element(row, rows))
    };
    share(0..rows, check).map(drop)
}
