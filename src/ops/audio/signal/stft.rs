//! The short-time Fourier transform, with torch's framing.

use std::f64::consts::TAU;
use std::rc::Rc;
use std::sync::Arc;

use num_complex::Complex32;
use realfft::{RealFftPlanner, RealToComplex};
use wide::f32x8;

use super::planned;
use crate::base::error::{Error, Result};

/// Frames are handed on side by side, so that what follows is vectorised across them, and writes whole cache lines.
pub(super) const LANES: usize = 16;
/// One bin of several frames.
pub(super) type Lanes = [f32; LANES];

#[derive(Clone, Copy, PartialEq)]
pub(in crate::ops::audio) struct Framing {
    pub(in crate::ops::audio) n_fft: usize,
    pub(in crate::ops::audio) win_length: usize,
    pub(in crate::ops::audio) hop: usize,
    pub(in crate::ops::audio) window: &'static str,
    pub(in crate::ops::audio) normalized: bool,
    pub(in crate::ops::audio) center: bool,
    /// Or else the ends are padded with silence.
    pub(in crate::ops::audio) reflects: bool,
    pub(in crate::ops::audio) power: f32,
}

impl Framing {
    pub(in crate::ops::audio) const fn hann(n_fft: usize, hop: usize) -> Self {
        Self {
            n_fft,
            win_length: n_fft,
            hop,
            window: "hann",
            normalized: false,
            center: true,
            reflects: true,
            power: 2.0,
        }
    }

    pub(in crate::ops::audio) fn bins(&self) -> usize {
        self.n_fft / 2 + 1
    }

    pub(super) fn margin(&self) -> usize {
        if self.center { self.n_fft / 2 } else { 0 }
    }

    pub(in crate::ops::audio) fn frames(&self, samples: usize) -> Result<usize> {
        let room = (samples + 2 * self.margin()).checked_sub(self.n_fft).map(|room| room / self.hop + 1);
        room.ok_or_else(|| {
            Error::data(format!("{samples} samples are fewer than a frame of {}; pad them, or use center", self.n_fft))
        })
    }

    /// Periodic, and in the middle of the frame.
    fn weights(&self) -> Vec<f32> {
        let [flat, first, second] = match self.window {
            _ if self.win_length == 1 => [1.0, 0.0, 0.0],
            "hann" => [0.5, 0.5, 0.0],
            "hamming" => [0.54, 0.46, 0.0],
            "blackman" => [0.42, 0.5, 0.08],
            _ => [1.0, 0.0, 0.0],
        };
        let angles = (0..self.win_length).map(|nth| TAU * nth as f64 / self.win_length as f64);
        let own: Vec<f64> = angles.map(|angle| flat - first * angle.cos() + second * (2.0 * angle).cos()).collect();
        let norm = if self.normalized { own.iter().map(|weight| weight * weight).sum::<f64>().sqrt() } else { 1.0 };
        let mut weights = vec![0.0; (self.n_fft - self.win_length) / 2];
        weights.extend(own.iter().map(|weight| (weight / norm) as f32));
        weights.resize(self.n_fft, 0.0);
        weights
    }
}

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
        let (frame, spectrum, scratch) =
            (plan.fft.make_input_vec(), plan.fft.make_output_vec(), plan.fft.make_scratch_vec());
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
        let (mut bins, power) = (vec![[0.0; LANES]; self.framing.bins()], self.framing.power);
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
