//! Steps that mix, scale or filter without changing the length.

use super::{Call, LARGE, Spec, on_samples};
use crate::base::error::{Error, Result};
use crate::ops::audio::clip::Clip;
use crate::ops::audio::shape::AudioShape;
use crate::ops::audio::signal::{mean_of, mean_square};
use crate::ops::options::Parameter;

/// Added to the variance, as in wav2vec 2.0.
const MIN_VARIANCE: f64 = 1e-7;

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: "downmix",
        plan: |_, shape| Ok(AudioShape { channels: None, ..shape }),
        apply: |clip, _| clip.downmix(),
        ..Spec::FIXED
    },
    Spec {
        name: "gain",
        parameters: &[Parameter::number("db", -200.0, 200.0)],
        plan: on_samples,
        apply: |clip, call| {
            rescale(&mut clip.values, 0.0, 10.0_f64.powf(call.number("db") / 20.0));
            Ok(())
        },
        ..Spec::PLAIN
    },
    Spec {
        name: "preemphasis",
        parameters: &[Parameter::number("coeff", 0.0, 1.0).or(&[0.97])],
        plan: on_samples,
        apply: |clip, call| {
            let coeff = call.number("coeff") as f32;
            clip.rows().for_each(|row| (1..row.len()).rev().for_each(|at| row[at] -= coeff * row[at - 1]));
            Ok(())
        },
        ..Spec::PLAIN
    },
    Spec {
        name: "normalize",
        parameters: &[
            Parameter::word("mode", &["peak", "rms", "standard", "per_feature"]),
            Parameter::number("level", 0.0, LARGE).optional(),
        ],
        plan: |step, shape| match step.word("mode") {
            "standard" | "per_feature" if step.is_stated("level") => {
                Err(Error::invalid("level of normalize is for the modes \"peak\" and \"rms\"; leave it out"))
            }
            _ => Ok(shape),
        },
        apply: normalize,
        ..Spec::PLAIN
    },
];

fn rescale(values: &mut [f32], mean: f64, factor: f64) {
    values.iter_mut().for_each(|value| *value = ((f64::from(*value) - mean) * factor) as f32);
}

fn standardize(values: &mut [f32]) {
    let mean = mean_of(values, |value| value);
    let variance = mean_of(values, |value| (value - mean).powi(2));
    rescale(values, mean, 1.0 / (variance + MIN_VARIANCE).sqrt());
}

fn normalize(clip: &mut Clip, call: &mut Call) -> Result<()> {
    let (found, usual) = match call.word("mode") {
        "peak" => (clip.values.iter().fold(0.0_f32, |peak, value| peak.max(value.abs())).into(), 1.0),
        "rms" => (mean_square(&clip.values).sqrt(), 0.1),
        mode => {
            let together = if mode == "standard" { clip.values.len() } else { clip.length };
            clip.values.chunks_exact_mut(together).for_each(standardize);
            return Ok(());
        }
    };
    if found > 0.0 {
        rescale(&mut clip.values, 0.0, call.stated("level").unwrap_or(usual) / found);
    }
    Ok(())
}
