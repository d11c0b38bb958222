//! Changing the tempo and not the pitch, by a phase vocoder like torchaudio's.

use num_complex::{Complex32, Complex64};
use realfft::RealFftPlanner;

use super::planned;
use super::stft::Stft;
use crate::base::error::{Error, Result};
use crate::ops::audio::framing::Framing;
use crate::ops::memory::zeroed;

pub(in crate::ops::audio) fn stretched_length(samples: usize, factor: f64) -> usize {
    (samples as f64 / factor).round_ties_even() as usize
}

/// The magnitude of each bin, and its phase as a point on the unit circle, so that no angle is ever computed.
type Polar = Vec<(f64, Complex64)>;

fn polar(stft: &mut Stft, frame: usize, frames: usize) -> Result<Polar> {
    let split = |value: &Complex32| {
        let value = Complex64::new(value.re.into(), value.im.into());
        let magnitude = if frame < frames { value.norm_sqr().sqrt() } else { 0.0 };
        (magnitude, if magnitude > 0.0 { value / magnitude } else { Complex64::ONE })
    };
    Ok(stft.spectrum(frame)?.iter().map(split).collect())
}

/// Plays `samples` faster by `factor`, into all of `out`.
pub(in crate::ops::audio) fn stretch(samples: &[f32], factor: f64, n_fft: usize, out: &mut [f32]) -> Result<()> {
    let framing = Framing::hann(n_fft, n_fft / 4);
    let frames = framing.frames(samples.len())?;
    let mut stft = Stft::new(framing, samples);
    let inverse = planned(n_fft, |_| RealFftPlanner::<f32>::new().plan_fft_inverse(n_fft));
    let mut spectrum = inverse.make_input_vec();
    let mut frame = inverse.make_output_vec();
    let mut scratch = inverse.make_scratch_vec();
    let steps = (frames as f64 / factor).ceil() as usize;
    // Each sample's sum, and the sum of its squared weights.
    let mut sums = zeroed::<f32>(2 * ((steps * framing.hop).max(out.len()) + n_fft))?;
    let sums = sums.as_chunks_mut::<2>().0;
    let (mut at, mut earlier, mut later) = (0, polar(&mut stft, 0, frames)?, polar(&mut stft, 1, frames)?);
    let mut phases: Vec<_> = earlier.iter().map(|bin| bin.1).collect();
    for step in 0..steps {
        let time = step as f64 * factor;
        while at < time as usize {
            at += 1;
            earlier = std::mem::replace(&mut later, polar(&mut stft, at + 1, frames)?);
        }
        let share = time - at as f64;
        for ((out, phase), (earlier, later)) in spectrum.iter_mut().zip(&mut phases).zip(earlier.iter().zip(&later)) {
            let value = *phase * (earlier.0 + (later.0 - earlier.0) * share) / n_fft as f64;
            *out = Complex32::new(value.re as f32, value.im as f32);
            *phase *= later.1 * earlier.1.conj();
        }
        spectrum[0].im = 0.0;
        if n_fft.is_multiple_of(2) {
            spectrum[n_fft / 2].im = 0.0;
        }
        inverse.process_with_scratch(&mut spectrum, &mut frame, &mut scratch).map_err(Error::internal)?;
        for (sum, (value, weight)) in sums[step * framing.hop..].iter_mut().zip(frame.iter().zip(stft.weights())) {
            *sum = [sum[0] + value * weight, sum[1] + weight * weight];
        }
    }
    let evened = sums[framing.margin()..].iter().map(|&[sum, weight]| if weight > 1e-11 { sum / weight } else { 0.0 });
    out.iter_mut().zip(evened).for_each(|(out, value)| *out = value);
    Ok(())
}
