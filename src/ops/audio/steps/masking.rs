//! SpecAugment.

use std::ops::Range;

use super::{Call, LARGE, Spec};
use crate::base::error::Result;
use crate::ops::audio::clip::Clip;
use crate::ops::audio::signal::mean_of;
use crate::ops::chain::Parameter;
use crate::ops::draws::Draws;

/// The defaults are the paper's for LibriSpeech.
pub(super) const STEPS: &[Spec] = &[Spec {
    name: "spec_augment",
    parameters: &[
        Parameter::whole("n_time_masks", 0.0, 10_000.0).or(&[2.0]),
        Parameter::whole("time_mask_param", 0.0, LARGE).or(&[100.0]),
        Parameter::whole("n_freq_masks", 0.0, 10_000.0).or(&[2.0]),
        Parameter::whole("freq_mask_param", 0.0, LARGE).or(&[27.0]),
        Parameter::number("max_time_share", 0.0, 1.0).or(&[1.0]),
        Parameter::flag("zero_masking"),
    ],
    plan: |step, shape| shape.of_features(step.spec.name),
    apply: mask,
    ..Spec::RANDOM
}];

fn span(draws: &mut Draws, bound: usize, size: usize) -> Range<usize> {
    let width = draws.unit() * bound.min(size) as f64;
    let start = (draws.unit() * (size as f64 - width)) as usize;
    start..start + width as usize
}

fn mask(clip: &mut Clip, call: &mut Call) -> Result<()> {
    let value = if call.number("zero_masking") == 1.0 { 0.0 } else { mean_of(&clip.values, |value| value) as f32 };
    let (bins, frames, widest) = (clip.bins, clip.length, call.whole("freq_mask_param"));
    let longest = call.whole("time_mask_param").min((frames as f64 * call.number("max_time_share")) as usize);
    for _ in 0..call.whole("n_time_masks") {
        let times = span(&mut call.draws, longest, frames);
        clip.rows().for_each(|row| row[times.clone()].fill(value));
    }
    for _ in 0..call.whole("n_freq_masks") {
        let band = span(&mut call.draws, widest, bins);
        let channels = clip.values.chunks_exact_mut(bins * frames);
        channels.for_each(|channel| channel[band.start * frames..band.end * frames].fill(value));
    }
    Ok(())
}
