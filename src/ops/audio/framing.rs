//! How samples are cut into frames, as torch does it.

use std::f64::consts::TAU;

use crate::base::error::{Error, Result};

pub(super) const WHISPER_RATE: u32 = 16_000;

/// Cutting a longer clip would leave its transcript with words that the model cannot hear.
pub(super) fn check_whisper_length(samples: usize, rate: u32) -> Result<()> {
    let seconds = samples as f64 / f64::from(rate);
    // Resampling and lossy codecs add a few samples.
    if seconds <= 30.1 {
        return Ok(());
    }
    Err(Error::data(format!(
        "this clip lasts {seconds:.1} s, and whisper_features takes 30; filter such rows out, or cut them with \
         decode(duration=30)"
    )))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Framing {
    pub(crate) n_fft: usize,
    pub(crate) win_length: usize,
    pub(crate) hop: usize,
    pub(crate) window: &'static str,
    pub(crate) normalized: bool,
    pub(crate) center: bool,
    /// Whether the ends are padded by reflection. Otherwise they are padded with silence.
    pub(crate) reflects: bool,
    pub(crate) power: f32,
}

impl Framing {
    pub(crate) const fn hann(n_fft: usize, hop: usize) -> Self {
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

    pub(crate) fn bins(&self) -> usize {
        self.n_fft / 2 + 1
    }

    pub(crate) fn margin(&self) -> usize {
        if self.center { self.n_fft / 2 } else { 0 }
    }

    pub(crate) fn frames(&self, samples: usize) -> Result<usize> {
        let room = (samples + 2 * self.margin()).checked_sub(self.n_fft).map(|room| room / self.hop + 1);
        room.ok_or_else(|| {
            Error::data(format!("{samples} samples are fewer than a frame of {}; pad them, or use center", self.n_fft))
        })
    }

    /// How many frames reach into these samples, when silence follows them.
    pub(crate) fn frames_with_samples(&self, samples: usize) -> usize {
        (samples + self.margin()).div_ceil(self.hop)
    }

    /// Periodic, and in the middle of the frame.
    pub(super) fn weights(&self) -> Vec<f32> {
        let [flat, first, second] = match self.window {
            _ if self.win_length == 1 => [1.0, 0.0, 0.0],
            "hann" => [0.5, 0.5, 0.0],
            "hamming" => [0.54, 0.46, 0.0],
            "blackman" => [0.42, 0.5, 0.08],
            _ => [1.0, 0.0, 0.0],
        };
        let angles = (0..self.win_length).map(|nth| TAU * nth as f64 / self.win_length as f64);
        let window: Vec<f64> = angles.map(|angle| flat - first * angle.cos() + second * (2.0 * angle).cos()).collect();
        let norm = if self.normalized { window.iter().map(|weight| weight * weight).sum::<f64>().sqrt() } else { 1.0 };
        let mut weights = vec![0.0; (self.n_fft - self.win_length) / 2];
        weights.extend(window.iter().map(|weight| (weight / norm) as f32));
        weights.resize(self.n_fft, 0.0);
        weights
    }
}
