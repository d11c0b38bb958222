//! Convolution by FFT, a block at a time.

use realfft::RealFftPlanner;

use super::planned;
use crate::base::error::{Error, Result};

/// Fills `out` with the full convolution from its sample `skip` on.
pub(in crate::ops::audio) fn convolve(samples: &[f32], response: &[f32], skip: usize, out: &mut [f32]) -> Result<()> {
    let size = (4 * response.len()).max(1024).min(samples.len() + response.len()).next_power_of_two();
    let plans = planned(size, |_| {
        let mut planner = RealFftPlanner::<f32>::new();
        (planner.plan_fft_forward(size), planner.plan_fft_inverse(size))
    });
    let (forward, inverse) = &*plans;
    let mut block = vec![0.0; size];
    let transform = |part: &[f32], block: &mut [f32]| {
        let mut spectrum = forward.make_output_vec();
        block[..part.len()].copy_from_slice(part);
        block[part.len()..].fill(0.0);
        forward.process(block, &mut spectrum).map(|()| spectrum).map_err(Error::internal)
    };
    let (filter, step) = (transform(response, &mut block)?, size + 1 - response.len());
    out.fill(0.0);
    for (start, part) in (0..).step_by(step).zip(samples.chunks(step)) {
        let mut spectrum = transform(part, &mut block)?;
        spectrum.iter_mut().zip(&filter).for_each(|(bin, weight)| *bin *= weight / size as f32);
        // Samples that are not finite would leave these so.
        (spectrum[0].im, spectrum[size / 2].im) = (0.0, 0.0);
        inverse.process(&mut spectrum, &mut block).map_err(Error::internal)?;
        let (sums, values) = (out.iter_mut().skip(start.max(skip) - skip), &block[skip.saturating_sub(start)..]);
        sums.zip(values).for_each(|(sum, value)| *sum += value);
    }
    Ok(())
}
