//! The kinds of step. A new one is an entry in one of these tables, and a method in `builder`.

pub(super) mod features;
mod levels;
mod masking;
mod noises;
mod starts;
mod timing;

pub(super) use masking::draw_masks;
pub(super) use noises::OTHER_SOUNDS;
pub(super) use timing::resample;

use super::clip::Clip;
use super::shape::Shape;
use crate::base::error::Result;
use crate::ops::chain::{self, Medium, Parameter};

pub(crate) struct Sounds;

impl Medium for Sounds {
    type Shape = Shape;
    type Sample<'a> = Clip<'a>;
}

type Spec = chain::Spec<Sounds>;
pub(super) type Step = chain::Step<Sounds>;
pub(super) type Call<'a> = chain::Call<'a, Sounds>;

const LARGE: f64 = 1e9;
const RATE: Parameter = Parameter::whole("rate", 100.0, 10_000_000.0);

const TABLES: [&[Spec]; 6] =
    [starts::STEPS, timing::STEPS, levels::STEPS, noises::STEPS, features::STEPS, masking::STEPS];

pub(in crate::ops) fn named(name: &str) -> Option<&'static Spec> {
    TABLES.into_iter().flatten().find(|spec| spec.name == name)
}

fn on_samples(step: &Step, shape: Shape) -> Result<Shape> {
    shape.of_samples(step.spec.name)
}
