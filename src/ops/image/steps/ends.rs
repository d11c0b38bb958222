//! The steps that end a chain. They only choose how its result is written.

use super::{LARGE, PER_CHANNEL};
use crate::base::error::Error;
use crate::ops::image::medium::{Parameter, Spec};
use crate::ops::image::sample::{ImageShape, check_channels};

pub(in crate::ops::image) const NORMALIZE: &str = "normalize";
pub(in crate::ops::image) const ENCODE_JPEG: &str = "encode_jpeg";
pub(in crate::ops::image) const ENCODE_PNG: &str = "encode_png";

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: NORMALIZE,
        parameters: &[
            Parameter::number("mean", -LARGE, LARGE).counts(PER_CHANNEL),
            Parameter::number("std", 1e-9, LARGE).counts(PER_CHANNEL),
            Parameter::word("layout", &["CHW", "HWC"]),
            Parameter::word("dtype", &["float32", "float16", "bfloat16"]),
        ],
        plan: |step, shape| {
            let [mean, deviation] = ["mean", "std"].map(|name| step.constant(name).unwrap_or_default());
            if let Some(large) = mean.iter().find(|&&mean| mean > 1.0) {
                return Err(Error::invalid(format!(
                    "normalize takes statistics from 0 to 1, but the mean is {large}; divide mean and std by 255"
                )));
            }
            let channels = shape.channels.unwrap_or(mean.len().max(deviation.len()));
            check_channels("mean", mean.len(), channels)?;
            check_channels("std", deviation.len(), channels)?;
            Ok(ImageShape { is_normalized: true, ..shape })
        },
        apply: |sample, _| {
            sample.patches = Some(Vec::new());
            Ok(())
        },
        ..Spec::FIXED
    },
    Spec {
        name: ENCODE_JPEG,
        parameters: &[Parameter::whole("quality", 1.0, 100.0).or(&[75.0])],
        plan: super::colour::needs_colour,
        ..Spec::FIXED
    },
    Spec { name: ENCODE_PNG, ..Spec::FIXED },
];
