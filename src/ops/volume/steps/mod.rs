//! The kinds of step. A new one is an entry in one of these tables, and a method in `builder`.

mod geometry;
mod resize;
mod values;

use super::convert::NAMES;
use super::sample::{VolumeSample, VolumeShape};
use crate::base::error::{Error, Result};
use crate::ops::chain::{self, DECODE, FROM_ARRAY, Medium};
use crate::ops::options::Parameter;

pub(crate) struct VolumeFamily;

impl Medium for VolumeFamily {
    type Shape = VolumeShape;
    type Sample<'a> = VolumeSample<'a>;

    /// The messages about axes are shared by all steps, so the step is named here.
    fn plan(step: &Step, before: VolumeShape) -> Result<VolumeShape> {
        (step.spec.plan)(step, before).map_err(|error| error.noting(&format!("in {}", step.spec.name)))
    }

    fn either(before: VolumeShape, mut after: VolumeShape) -> VolumeShape {
        for axis in 0..before.axes.rank() {
            if after.volume.sides[axis] != before.volume.sides[axis] {
                after.set_side(axis, None);
            }
        }
        after
    }
}

pub(super) type Spec = chain::Spec<VolumeFamily>;
pub(super) type Step = chain::Step<VolumeFamily>;
type Call<'a> = chain::Call<'a, VolumeFamily>;

pub(super) const LABELS: &str = "labels";
/// The default of `max_bytes`, near which an array would no longer fit in one of Arrow's lists.
pub(super) const MAX_BYTES: f64 = (1_u64 << 31) as f64;
const MAX_SIDE: f64 = i32::MAX as f64;
/// NumPy's own limit.
const MAX_RANK: f64 = 64.0;
const AXES: Parameter = Parameter::whole("axes", -MAX_RANK, MAX_RANK).several();
const SIZE: Parameter = Parameter::whole("size", 1.0, MAX_SIDE).several();
const CHANNEL_AXIS: Parameter = Parameter::whole("channel_axis", -MAX_RANK, MAX_RANK).optional();

/// The chain itself reads the row, by their parameters.
const STARTS: &[Spec] = &[
    Spec {
        name: DECODE,
        parameters: &[
            Parameter::whole("ndim", 1.0, MAX_RANK).or(&[3.0]),
            Parameter::word("dtype", NAMES),
            Parameter::text("key"),
            Parameter::column(LABELS).optional(),
            Parameter::text("labels_key"),
            CHANNEL_AXIS,
            Parameter::whole("max_bytes", 1.0, 1e15).or(&[MAX_BYTES]),
        ],
        ..Spec::FIXED
    },
    Spec { name: FROM_ARRAY, parameters: &[Parameter::column(LABELS).optional(), CHANNEL_AXIS], ..Spec::FIXED },
];

pub(super) fn all() -> impl Iterator<Item = &'static Spec> {
    [STARTS, geometry::STEPS, resize::STEPS, values::STEPS].into_iter().flatten()
}

/// The `plan` of a step that gives its axes a `size`.
fn plan_size(step: &Step, mut shape: VolumeShape) -> Result<VolumeShape> {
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
fn sizes(sample: &VolumeSample, call: &Call) -> Result<Vec<(usize, usize)>> {
    let size = call.numbers("size");
    let axes = sample.axes.meant(&call.numbers("axes"), size.len())?;
    Ok(axes.into_iter().enumerate().map(|(nth, axis)| (axis, size.at(nth) as usize)).collect())
}
