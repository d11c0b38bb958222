//! The features that Whisper takes. Frames that hold only padding all have one value, and are not computed.

use std::f32::consts::LOG10_E;

use wide::f32x8;

use super::mel::MelScale;
use super::stft::Stft;
use super::{each, highest};
use crate::base::error::Result;
use crate::ops::audio::framing::{Framing, WHISPER_RATE};

pub(in crate::ops::audio) const RATE: u32 = WHISPER_RATE;
pub(in crate::ops::audio) const FRAMES: usize = 3000;
pub(in crate::ops::audio) const FRAMING: Framing = Framing::hann(400, 160);
pub(in crate::ops::audio) const SAMPLES: usize = FRAMES * FRAMING.hop;
/// All is kept within 80 decibels of the peak.
pub(in crate::ops::audio) const PEAK_RATIO: f32 = 1e-8;

pub(in crate::ops::audio) fn mel_scale(mels: usize) -> MelScale {
    let bins = FRAMING.bins();
    MelScale { rate: RATE, bins, mels, f_min: 0.0, f_max: 8000.0, is_slaney: true, has_equal_areas: true }
}

/// `out` is `[mels, FRAMES]`.
pub(in crate::ops::audio) fn features(samples: &[f32], out: &mut [f32]) -> Result<()> {
    let samples = &samples[..samples.len().min(SAMPLES)];
    let heard = FRAMING.frames_with_samples(samples.len()).min(FRAMES);
    mel_scale(out.len() / FRAMES).bank().apply_to(Stft::new(FRAMING, samples).padded_to(SAMPLES), heard, out)?;
    let floor = out.chunks_exact(FRAMES).map(|row| highest(&row[..heard]) * PEAK_RATIO).fold(1e-10, f32::max);
    let scaled = |powers: f32x8| powers.fast_max(floor.into()).ln() * (LOG10_E / 4.0) + 1.0;
    let silence = scaled(f32x8::ZERO).to_array()[0];
    for row in out.chunks_exact_mut(FRAMES) {
        each(&mut row[..heard], scaled);
        row[heard..].fill(silence);
    }
    Ok(())
}
