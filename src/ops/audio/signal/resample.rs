//! Resampling by a sinc under a Hann window, as torchaudio does it. Silence lies before and after each clip.

use std::f64::consts::PI;

use wide::f32x8;

use super::planned;
use crate::base::error::Result;
use crate::ops::memory::zeroed;

/// Where a filter for each phase would be more than this many weights, fewer are interpolated.
const MAX_EXACT: usize = 1 << 16;
/// Between two zero crossings. The error of interpolating is then about 1e-6.
const STEPS: f64 = 1024.0;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::ops::audio) struct Resampling {
    from: usize,
    to: usize,
    crossings: usize,
    rolloff: f64,
}

struct Filters {
    /// A row of `taps` for each phase, and one more for a whole sample on.
    weights: Vec<f32x8>,
    /// The length of each filter, in groups of eight weights.
    taps: usize,
    /// How many taps come before the sample at or before the output's time.
    before: usize,
    phases: usize,
}

impl Resampling {
    pub(in crate::ops::audio) fn new(from: usize, to: usize) -> Self {
        let common = num_integer::gcd(from, to);
        Self { from: from / common, to: to / common, crossings: 6, rolloff: 0.99 }
    }

    pub(in crate::ops::audio) fn with_filter(self, crossings: usize, rolloff: f64) -> Self {
        Self { crossings, rolloff, ..self }
    }

    pub(in crate::ops::audio) fn changes_nothing(&self) -> bool {
        self.from == self.to
    }

    pub(in crate::ops::audio) fn length(&self, samples: usize) -> usize {
        (samples as u128 * self.to as u128).div_ceil(self.from as u128) as usize
    }

    fn filters(&self, cutoff: f64, phases: usize) -> Filters {
        let (reach, crossings) = (self.reach(cutoff), self.crossings as f64);
        let taps = (2 * reach).div_ceil(8);
        let weight = |phase: usize, tap: usize| {
            let time = ((tap as f64 - (reach - 1) as f64) - phase as f64 / phases as f64) * cutoff;
            let sinc = if time == 0.0 { 1.0 } else { (PI * time).sin() / (PI * time) };
            if time.abs() < crossings { sinc * (time * PI / crossings / 2.0).cos().powi(2) * cutoff } else { 0.0 }
        };
        let eight =
            |at: usize| std::array::from_fn::<_, 8, _>(|nth| weight(at / taps, at % taps * 8 + nth) as f32).into();
        Filters { weights: (0..(phases + 1) * taps).map(eight).collect(), taps, before: reach - 1, phases }
    }

    fn reach(&self, cutoff: f64) -> usize {
        (self.crossings as f64 / cutoff).ceil() as usize
    }

    /// Fills `out`, which may be longer or shorter than [`length`](Self::length).
    pub(in crate::ops::audio) fn run(&self, samples: &[f32], out: &mut [f32]) -> Result<()> {
        let cutoff = self.rolloff * self.to.min(self.from) as f64 / self.from as f64;
        let is_exact = self.to * 2 * self.reach(cutoff) <= MAX_EXACT;
        let phases = if is_exact { self.to } else { (STEPS * cutoff).ceil() as usize };
        let filters = planned((self.crossings, cutoff, phases), |_| self.filters(cutoff, phases));
        let Filters { weights, taps, before, phases } = &*filters;
        let mut padded = zeroed::<f32>(before + samples.len() + taps * 8)?;
        padded[*before..][..samples.len()].copy_from_slice(samples);
        let filtered = |first: usize, phase: usize| {
            let pairs = padded[first..][..taps * 8].as_chunks::<8>().0.iter().zip(&weights[phase * taps..][..*taps]);
            pairs.fold(f32x8::ZERO, |sum, (samples, weights)| sum + f32x8::from(*samples) * *weights)
        };
        let (out, silence) = out.split_at_mut(out.len().min(self.length(samples.len())));
        silence.fill(0.0);
        let (stride, extra, zoom) = (self.from / self.to, self.from % self.to, *phases as f64 / self.to as f64);
        let (mut first, mut phase) = (0, 0);
        for out in out {
            *out = if is_exact {
                filtered(first, phase).reduce_add()
            } else {
                let place = phase as f64 * zoom;
                let (lower, upper) = (filtered(first, place as usize), filtered(first, place as usize + 1));
                (lower + (upper - lower) * (place - place as usize as f64) as f32).reduce_add()
            };
            let carries = phase + extra >= self.to;
            (first, phase) = (first + stride + usize::from(carries), phase + extra - if carries { self.to } else { 0 });
        }
        Ok(())
    }
}
