//! The kinds of step. A new one is an entry in one of these tables, and a method in `methods`.

mod colour;
mod crops;
mod detection;
mod ends;
mod erasing;
mod filters;
mod policies;
pub(super) mod resize;
mod starts;
mod warps;

pub(super) use colour::TONES;
pub(super) use ends::{ENCODE_JPEG, ENCODE_PNG, NORMALIZE};
pub(super) use erasing::{RANDOM_ERASING, erase};
pub(super) use resize::resample;

use super::medium::{Numbers, Parameter, Spec};

/// No side of an image that any format or memory holds is longer.
const MAX_SIDE: f64 = 1_000_000.0;
/// The bound of a parameter that has no natural one. It keeps out infinities, and sizes whose products would overflow.
const LARGE: f64 = 1e9;
const SIZE: Parameter = Parameter::whole("size", 1.0, MAX_SIDE).counts(&[1, 2]);
const PER_CHANNEL: &[usize] = &[1, 2, 3, 4];
const FILL: Parameter = Parameter::whole("fill", 0.0, 255.0).counts(PER_CHANNEL).or(&[0.0]);

const TABLES: [&[Spec]; 10] = [
    starts::STEPS,
    resize::STEPS,
    crops::STEPS,
    warps::STEPS,
    detection::STEPS,
    colour::STEPS,
    filters::STEPS,
    erasing::STEPS,
    policies::STEPS,
    ends::STEPS,
];

pub(super) fn all() -> impl Iterator<Item = &'static Spec> {
    TABLES.into_iter().flatten()
}

/// The height and the width, from one number or two.
fn sides(size: Numbers) -> (usize, usize) {
    (size.at(0) as usize, size.at(1) as usize)
}

/// To the nearest whole number, ties to even, without the call that `round` is on plain x86-64.
#[inline(always)]
fn nearest(value: f32) -> f32 {
    const SHIFT: f32 = 12_582_912.0;
    (value + SHIFT) - SHIFT
}
