//! The short-time Fourier transform.

use std::rc::Rc;
use std::sync::Arc;

use num_complex::Complex32;
use realfft::{RealFftPlanner, RealToComplex};
use wide::f32x8;

use super::planned;
use crate::base::error::{Error, Result};
use crate::ops::audio::framing::Framing;

/// Frames are handed on side by side, so that what follows is vectorised across them, and writes whole cache lines.
pub(super) const LANES: usize = 16;
/// One bin of several frames.
pub(super) type Lanes = [f32; LANES];

struct Plan {
    weights: Vec<f32>,
    fft: Arc<dyn RealToComplex<f32>>,
}

pub(in crate::ops::audio) struct Stft<'a> {
    framing: Framing,
    plan: Rc<Plan>,
    samples: &'a [f32],
    /// Silence follows the samples up to this length, without being stored.
    length: usize,
    frame: Vec<f32>,
    spectrum: Vec<Complex32>,
    scratch: Vec<Complex32>,
}

impl<'a> Stft<'a> {
    pub(in crate::ops::audio) fn new(framing: Framing, samples: &'a [f32]) -> Self {
        let plan = planned(framing, |framing| Plan {
            weights: framing.weights(),
            fft: RealFftPlanner::new().plan_fft_forward(framing.n_fft),
        });
        let frame = plan.fft.make_input_vec();
        let spectrum = plan.fft.make_output_vec();
        let scratch = plan.fft.make_scratch_vec();
        Self { framing, plan, samples, length: samples.len(), frame, spectrum, scratch }
    }

    pub(super) fn padded_to(self, length: usize) -> Self {
        Self { length, ..self }
    }

    pub(super) fn weights(&self) -> &[f32] {
        &self.plan.weights
    }

    fn sample(&self, at: isize) -> f32 {
        let last = self.length as isize - 1;
        let at = match self.framing.reflects {
            true if !(0..=last).contains(&at) => last - (at.rem_euclid((2 * last).max(1)) - last).abs(),
            _ => at,
        };
        self.samples.get(at as usize).copied().unwrap_or(0.0)
    }

    pub(super) fn spectrum(&mut self, frame: usize) -> Result<&[Complex32]> {
        let start = (frame * self.framing.hop) as isize - self.framing.margin() as isize;
        match self.samples.get(start as usize..).and_then(|rest| rest.get(..self.frame.len())) {
            Some(inside) => {
                let pairs = inside.iter().zip(&self.plan.weights);
                self.frame.iter_mut().zip(pairs).for_each(|(out, (sample, weight))| *out = sample * weight);
            }
            None => {
                for nth in 0..self.frame.len() {
                    self.frame[nth] = self.sample(start + nth as isize) * self.plan.weights[nth];
                }
            }
        }
        let done = self.plan.fft.process_with_scratch(&mut self.frame, &mut self.spectrum, &mut self.scratch);
        done.map(|()| &self.spectrum[..]).map_err(Error::internal)
    }

    /// Gives `take` the powers of the first `frames`, several at a time: the first's number, how many, and the bins.
    pub(super) fn powers(mut self, frames: usize, mut take: impl FnMut(usize, usize, &[Lanes])) -> Result<()> {
        let mut bins = vec![[0.0; LANES]; self.framing.bins()];
        let power = self.framing.power;
        for first in (0..frames).step_by(LANES) {
            let count = LANES.min(frames - first);
            for lane in 0..count {
                bins.iter_mut().zip(self.spectrum(first + lane)?).for_each(|(bin, value)| bin[lane] = value.norm_sqr());
            }
            if power == 1.0 {
                super::each(bins.as_flattened_mut(), f32x8::sqrt);
            } else if power != 2.0 {
                bins.as_flattened_mut().iter_mut().for_each(|square| *square = square.powf(power / 2.0));
            }
            take(first, count, &bins);
        }
        Ok(())
    }

    /// `out` is `[bins, frames]`.
    pub(in crate::ops::audio) fn spectrogram(self, out: &mut [f32]) -> Result<()> {
        let frames = out.len() / self.framing.bins();
        self.powers(frames, |first, count, bins| {
            out.chunks_exact_mut(frames).zip(bins).for_each(|(row, bin)| store(bin, &mut row[first..][..count]));
        })
    }
}

#[inline(always)]
pub(super) fn store(lanes: &Lanes, out: &mut [f32]) {
    match out.first_chunk_mut() {
        Some(whole) => *whole = *lanes,
        None => out.copy_from_slice(&lanes[..out.len()]),
    }
}
