//! One row on its way through a chain.

use std::ops::{Deref, DerefMut, Range};
use std::slice::ChunksExactMut;

use super::shape::Stage;
use crate::base::error::{Error, Result};
use crate::ops::memory::zeroed;

/// The default of `max_samples` is 1 GB of floats: over four hours at 16 kHz.
pub(super) const MAX_SAMPLES: usize = 250_000_000;

pub(super) enum Values<'a> {
    Owned(Vec<f32>),
    /// The row's place in the batch.
    Placed(&'a mut [f32]),
}

impl Deref for Values<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match self {
            Self::Owned(values) => values,
            Self::Placed(values) => values,
        }
    }
}

impl DerefMut for Values<'_> {
    fn deref_mut(&mut self) -> &mut [f32] {
        match self {
            Self::Owned(values) => values,
            Self::Placed(values) => values,
        }
    }
}

/// Channels of bins of `length` values. It is never empty, and samples have one bin.
pub(crate) struct Clip<'a> {
    pub(super) values: Values<'a>,
    pub(super) channels: usize,
    pub(super) bins: usize,
    pub(super) length: usize,
    /// 0 if it is unknown.
    pub(super) rate: u32,
    pub(super) stage: Stage,
    pub(super) max_samples: usize,
    /// The row's place in the batch, while that is free.
    pub(super) place: Option<&'a mut [f32]>,
}

pub(super) fn check_size(count: usize, max_samples: usize) -> Result<()> {
    match count {
        0 => Err(Error::data("no samples are left of this clip; leave it out")),
        _ if count > max_samples => Err(Error::data(format!(
            "{count} samples are more than the limit of {max_samples}; decode a part with duration, or raise max_samples"
        ))),
        _ => Ok(()),
    }
}

impl Clip<'_> {
    /// `values` has one channel after another.
    pub(super) fn of_samples(values: Vec<f32>, channels: usize, rate: u32, max_samples: usize) -> Self {
        let (length, stage) = (values.len() / channels, Stage::Samples);
        Self { values: Values::Owned(values), channels, bins: 1, length, rate, stage, max_samples, place: None }
    }

    /// A floor under a logarithm would turn what is not a number into silence, unseen.
    pub(super) fn check_finite(&self) -> Result<()> {
        if self.stage == Stage::Samples { super::gpu::check_samples(&self.values, f32::is_finite) } else { Ok(()) }
    }

    /// Each bin of each channel.
    pub(super) fn rows(&mut self) -> ChunksExactMut<'_, f32> {
        self.values.chunks_exact_mut(self.length)
    }

    /// Replaces each channel by what `make` writes from it, which must be all of its second argument.
    pub(super) fn remake(
        &mut self,
        (bins, length): (usize, usize),
        mut make: impl FnMut(&[f32], &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let count = self.channels.saturating_mul(bins).saturating_mul(length);
        check_size(count, self.max_samples)?;
        let mut made = match self.place.take_if(|place| place.len() == count) {
            Some(place) => Values::Placed(place),
            None => Values::Owned(zeroed(count)?),
        };
        let channels = self.values.chunks_exact(self.bins * self.length);
        channels.zip(made.chunks_exact_mut(bins * length)).try_for_each(|(from, to)| make(from, to))?;
        if let Values::Placed(place) = std::mem::replace(&mut self.values, made) {
            self.place = Some(place);
        }
        (self.bins, self.length) = (bins, length);
        Ok(())
    }

    /// Keeps this stretch of time, with `fill` beyond the end.
    pub(super) fn cut(&mut self, part: Range<usize>, fill: f32) -> Result<()> {
        let length = self.length;
        if part == (0..length) {
            return Ok(());
        }
        self.remake((self.bins, part.len()), |from, to| {
            for (from, to) in from.chunks_exact(length).zip(to.chunks_exact_mut(part.len())) {
                let kept = &from[part.start..part.end.min(length)];
                to[..kept.len()].copy_from_slice(kept);
                to[kept.len()..].fill(fill);
            }
            Ok(())
        })
    }

    /// To the mean of the channels.
    pub(super) fn downmix(&mut self) -> Result<()> {
        let channels = std::mem::replace(&mut self.channels, 1);
        if channels == 1 {
            return Ok(());
        }
        let (shape, size) = ((self.bins, self.length), self.bins * self.length);
        self.bins *= channels;
        self.remake(shape, |all, mean| {
            mean.fill(0.0);
            all.chunks_exact(size).for_each(|one| mean.iter_mut().zip(one).for_each(|(sum, value)| *sum += value));
            mean.iter_mut().for_each(|sum| *sum /= channels as f32);
            Ok(())
        })
    }
}
