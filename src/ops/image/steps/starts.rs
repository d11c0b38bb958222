//! The steps that start a chain. The chain itself reads the row, by their parameters.

use crate::ops::chain::{DECODE, FROM_ARRAY};
use crate::ops::image::medium::{Parameter, Spec};
use crate::ops::image::sample::MAX_PIXELS;

const DECODING: &[Parameter] = &[
    Parameter::word("mode", &["RGB", "L", "RGBA"]),
    Parameter::flag("exif"),
    Parameter::input("boxes").optional(),
    Parameter::word("box_format", &["xyxy", "xywh", "cxcywh"]),
    Parameter::column_names("per_box"),
    Parameter::input("masks").optional(),
    Parameter::whole("max_pixels", 1.0, f64::INFINITY).or(&[MAX_PIXELS as f64]),
    Parameter::word("device", &["cpu", "cuda"]).hint("to_device chooses the GPU"),
];

pub(super) const STEPS: &[Spec] = &[
    Spec { name: DECODE, parameters: DECODING, ..Spec::FIXED },
    // From `boxes` to `max_pixels`.
    Spec { name: FROM_ARRAY, parameters: DECODING.split_at(7).0.split_at(2).1, ..Spec::FIXED },
];
