//! SpecAugment.

use super::{Call, LARGE, Spec};
use crate::base::error::Result;
use crate::ops::audio::clip::Clip;
use crate::ops::audio::masks::Masks;
use crate::ops::audio::signal::mean_of;
use crate::ops::options::Parameter;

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

/// The numbers of one row's [`Masks`].
pub(in crate::ops::audio) fn draw_masks(call: &mut Call) -> Vec<f64> {
    let settings = ["zero_masking", "n_time_masks", "time_mask_param", "max_time_share", "freq_mask_param"];
    let mut numbers: Vec<_> = settings.map(|name| call.number(name)).into();
    numbers.extend((0..2 * (call.whole("n_time_masks") + call.whole("n_freq_masks"))).map(|_| call.draws.unit()));
    numbers
}

fn mask(clip: &mut Clip, call: &mut Call) -> Result<()> {
    let masks = Masks(&draw_masks(call));
    let value = if masks.are_zero() { 0.0 } else { mean_of(&clip.values, |value| value) as f32 };
    let (bins, frames) = (clip.bins, clip.length);
    for (band, times) in masks.parts(bins, frames) {
        for channel in clip.values.chunks_exact_mut(bins * frames) {
            let rows = channel[band.start * frames..band.end * frames].chunks_exact_mut(frames);
            rows.for_each(|row| row[times.clone()].fill(value));
        }
    }
    Ok(())
}
