//! The steps that start a chain. The chain itself reads the row, by their parameters.

use super::{LARGE, RATE, Spec, resample};
use crate::ops::audio::clip::MAX_SAMPLES;
use crate::ops::audio::shape::{AudioShape, Rate};
use crate::ops::chain::{DECODE, FROM_ARRAY};
use crate::ops::options::Parameter;

const SAMPLE_LIMIT: Parameter = Parameter::whole("max_samples", 1.0, i32::MAX as f64).or(&[MAX_SAMPLES as f64]);

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: DECODE,
        parameters: &[
            RATE.optional(),
            Parameter::flag("mono").or(&[1.0]),
            Parameter::number("offset", 0.0, LARGE).or(&[0.0]),
            Parameter::number("duration", 0.0, LARGE).optional(),
            SAMPLE_LIMIT,
        ],
        plan: |step, shape| {
            let rate = step.fixed("rate")?.first().map_or(Rate::OfEachRow, |&rate| Rate::Known(rate as u32));
            Ok(AudioShape { rate, channels: (step.fixed("mono")?[0] == 0.0).then_some(None), ..shape })
        },
        apply: |clip, call| resample(clip, call.stated("rate").map_or(clip.rate, |rate| rate as u32)),
        ..Spec::ALWAYS
    },
    Spec { name: FROM_ARRAY, parameters: &[RATE.optional(), Parameter::flag("features"), SAMPLE_LIMIT], ..Spec::FIXED },
];
