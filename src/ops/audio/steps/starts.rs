//! The steps that start a chain. The chain itself reads the row, by their parameters.

use super::{LARGE, RATE, Spec, resample};
use crate::ops::audio::clip::MOST_SAMPLES;
use crate::ops::audio::shape::{Rate, Shape};
use crate::ops::chain::{DECODE, FROM_ARRAY, Parameter};

const MAX_SAMPLES: Parameter = Parameter::whole("max_samples", 1.0, i32::MAX as f64).or(&[MOST_SAMPLES as f64]);

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: DECODE,
        parameters: &[
            RATE.optional(),
            Parameter::flag("mono").or(&[1.0]),
            Parameter::number("offset", 0.0, LARGE).or(&[0.0]),
            Parameter::number("duration", 0.0, LARGE).optional(),
            MAX_SAMPLES,
        ],
        plan: |step, shape| {
            let rate = step.fixed("rate")?.first().map_or(Rate::OfEachRow, |&rate| Rate::Known(rate as u32));
            Ok(Shape { rate, channels: (step.fixed("mono")?[0] == 0.0).then_some(None), ..shape })
        },
        apply: |clip, call| resample(clip, call.stated("rate").map_or(clip.rate, |rate| rate as u32)),
        ..Spec::ALWAYS
    },
    Spec { name: FROM_ARRAY, parameters: &[RATE.optional(), Parameter::flag("features"), MAX_SAMPLES], ..Spec::FIXED },
];
