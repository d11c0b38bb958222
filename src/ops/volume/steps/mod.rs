//! The kinds of step. A new one is an entry in one of these tables, and a method in `builder`.

mod geometry;
mod resize;
mod values;

use super::convert::NAMES;
use super::sample::{Sample, Shape};
use crate::base::error::{Error, Result};
use crate::ops::chain::{self, DECODE, FROM_ARRAY, Medium, Parameter};

pub(crate) struct Volumes;

impl Medium for Volumes {
    type Shape = Shape;
    type Sample<'a> = Sample<'a>;
}

type Spec = chain::Spec<Volumes>;
pub(super) type Step = chain::Step<Volumes>;
type Call<'a> = chain::Call<'a, Volumes>;

pub(super) const LABELS: &str = "labels";
pub(super) const MOST_BYTES: f64 = (1_u64 << 31) as f64;
const LONGEST: f64 = i32::MAX as f64;
const HIGHEST_RANK: f64 = 64.0;
const AXES: Parameter = Parameter::whole("axes", -HIGHEST_RANK, HIGHEST_RANK).several();
const SIZE: Parameter = Parameter::whole("size", 1.0, LONGEST).several();
const CHANNEL_AXIS: Parameter = Parameter::whole("channel_axis", -HIGHEST_RANK, HIGHEST_RANK).optional();

/// The chain itself reads the row, by their parameters.
const STARTS: &[Spec] = &[
    Spec {
        name: DECODE,
        parameters: &[
            Parameter::whole("ndim", 1.0, HIGHEST_RANK).or(&[3.0]),
            Parameter::word("dtype", NAMES),
            Parameter::text("key"),
            Parameter::column(LABELS).optional(),
            Parameter::text("labels_key"),
            CHANNEL_AXIS,
            Parameter::whole("max_bytes", 1.0, 1e15).or(&[MOST_BYTES]),
        ],
        ..Spec::FIXED
    },
    Spec { name: FROM_ARRAY, parameters: &[Parameter::column(LABELS).optional(), CHANNEL_AXIS], ..Spec::FIXED },
];

pub(in crate::ops) fn named(name: &str) -> Option<&'static Spec> {
    [STARTS, geometry::STEPS, resize::STEPS, values::STEPS].into_iter().flatten().find(|spec| spec.name == name)
}

/// For a step that gives its axes a `size`.
fn plan_size(step: &Step, mut shape: Shape) -> Result<Shape> {
    let axes = shape.axes.meant(&step.fixed("axes")?, step.count("size"))?;
    if ![0, 1, axes.len()].contains(&step.count("start")) {
        return Err(Error::invalid(format!("start needs a number for each of the {} axes", axes.len())));
    }
    for (nth, axis) in axes.into_iter().enumerate() {
        shape.set_side(axis, step.constant("size").map(|size| size.at(nth) as usize));
    }
    Ok(shape)
}

/// The axes of such a step, each with its size.
fn sizes(sample: &Sample, call: &Call) -> Result<Vec<(usize, usize)>> {
    let size = call.numbers("size");
    let axes = sample.axes.meant(&call.numbers("axes"), size.len())?;
    Ok(axes.into_iter().enumerate().map(|(nth, axis)| (axis, size.at(nth) as usize)).collect())
}
