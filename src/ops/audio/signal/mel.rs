//! Linear maps of the bins of a spectrogram: the mel filters, and the cosine transform of MFCC.

use std::f64::consts::PI;
use std::rc::Rc;

use super::planned;
use super::stft::{LANES, Stft, store};
use crate::base::error::Result;
use crate::ops::audio::gpu::Filters;

/// Where Slaney's scale turns from linear to logarithmic: at 1 kHz, which is 15 mels.
const KNEE: (f64, f64) = (1000.0, 15.0);
/// The mels of Slaney's scale for each factor of 6.4 in its logarithmic part.
const MELS_PER_STEP: f64 = 27.0;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::ops::audio) struct MelScale {
    pub(in crate::ops::audio) rate: u32,
    /// The number of bins of the spectrogram.
    pub(in crate::ops::audio) bins: usize,
    pub(in crate::ops::audio) mels: usize,
    pub(in crate::ops::audio) f_min: f64,
    pub(in crate::ops::audio) f_max: f64,
    pub(in crate::ops::audio) is_slaney: bool,
    pub(in crate::ops::audio) has_equal_areas: bool,
}

/// For each bin of the result, the first bin that it takes and its weights from there. A mel filter has only a few.
pub(in crate::ops::audio) struct Bank(Vec<(usize, Vec<f32>)>);

impl MelScale {
    fn mel(&self, hertz: f64) -> f64 {
        match self.is_slaney {
            true if hertz < KNEE.0 => hertz / KNEE.0 * KNEE.1,
            true => KNEE.1 + (hertz / KNEE.0).log(6.4) * MELS_PER_STEP,
            false => 2595.0 * (1.0 + hertz / 700.0).log10(),
        }
    }

    fn hertz(&self, mel: f64) -> f64 {
        match self.is_slaney {
            true if mel < KNEE.1 => mel / KNEE.1 * KNEE.0,
            true => KNEE.0 * 6.4_f64.powf((mel - KNEE.1) / MELS_PER_STEP),
            false => 700.0 * (10.0_f64.powf(mel / 2595.0) - 1.0),
        }
    }

    fn filter(&self, nth: usize) -> (usize, Vec<f32>) {
        let (lowest, highest) = (self.mel(self.f_min), self.mel(self.f_max));
        let corner = |at: usize| self.hertz(lowest + (highest - lowest) * at as f64 / (self.mels + 1) as f64);
        let (left, top, right) = (corner(nth), corner(nth + 1), corner(nth + 2));
        let spacing = f64::from(self.rate / 2) / (self.bins - 1).max(1) as f64;
        let height = if self.has_equal_areas { 2.0 / (right - left) } else { 1.0 };
        let weight =
            |hertz: f64| ((hertz - left) / (top - left)).min((right - hertz) / (right - top)).max(0.0) * height;
        let [first, end] = [left, right].map(|hertz| ((hertz / spacing).ceil() as usize).min(self.bins));
        (first, (first..end).map(|bin| weight(bin as f64 * spacing) as f32).collect())
    }

    pub(in crate::ops::audio) fn bank(self) -> Rc<Bank> {
        planned(self, |scale| Bank((0..scale.mels).map(|nth| scale.filter(nth)).collect()))
    }
}

impl Bank {
    /// The first `count` terms of the orthonormal DCT-II.
    pub(in crate::ops::audio) fn cosines(bins: usize, count: usize) -> Rc<Self> {
        let weight = |term: usize, bin: usize| {
            let scale = (if term == 0 { 1.0 } else { 2.0 } / bins as f64).sqrt();
            (scale * (PI / bins as f64 * (bin as f64 + 0.5) * term as f64).cos()) as f32
        };
        planned((bins, count), |_| {
            Self((0..count).map(|term| (0, (0..bins).map(|bin| weight(term, bin)).collect())).collect())
        })
    }

    pub(in crate::ops::audio) fn for_the_gpu(&self) -> Filters {
        Filters::new(self.0.iter().map(|(first, weights)| (*first, &weights[..])))
    }

    /// Both are `[bins, frames]`.
    pub(in crate::ops::audio) fn apply(&self, values: &[f32], out: &mut [f32]) {
        let frames = out.len() / self.0.len();
        for ((first, weights), out) in self.0.iter().zip(out.chunks_exact_mut(frames)) {
            out.fill(0.0);
            for (weight, row) in weights.iter().zip(values[first * frames..].chunks_exact(frames)) {
                out.iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value);
            }
        }
    }

    /// Writes the first `frames` of each row of `out`, without ever holding the whole spectrogram.
    pub(in crate::ops::audio) fn apply_to(&self, stft: Stft, frames: usize, out: &mut [f32]) -> Result<()> {
        let stride = out.len() / self.0.len();
        stft.powers(frames, |frame, count, bins| {
            for ((first, weights), row) in self.0.iter().zip(out.chunks_exact_mut(stride)) {
                let mut sums = [0.0; LANES];
                for (weight, bin) in weights.iter().zip(&bins[*first..]) {
                    sums.iter_mut().zip(bin).for_each(|(sum, power)| *sum += weight * power);
                }
                store(&sums, &mut row[frame..][..count]);
            }
        })
    }
}
