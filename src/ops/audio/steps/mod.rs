//! The kinds of step. A new one is an entry in one of these tables, and a method in `builder`.

pub(super) mod features;
mod levels;
mod masking;
mod noises;
mod starts;
mod timing;

pub(super) use masking::draw_masks;
pub(super) use noises::OTHER_CLIPS;
pub(super) use timing::resample;

use super::clip::Clip;
use super::shape::AudioShape;
use crate::base::error::Result;
use crate::ops::chain::{self, Medium};
use crate::ops::options::Parameter;

pub(crate) struct AudioFamily;

impl Medium for AudioFamily {
    type Shape = AudioShape;
    type Sample<'a> = Clip<'a>;

    fn either(before: AudioShape, after: AudioShape) -> AudioShape {
        AudioShape { length: after.length.filter(|_| after.length == before.length), ..after }
    }
}

pub(super) type Spec = chain::Spec<AudioFamily>;
pub(super) type Step = chain::Step<AudioFamily>;
pub(super) type Call<'a> = chain::Call<'a, AudioFamily>;

/// The bound of a parameter that has no natural one. It keeps out infinities, and sizes whose products would overflow.
const LARGE: f64 = 1e9;
const RATE: Parameter = Parameter::whole("rate", 100.0, 10_000_000.0);

const TABLES: [&[Spec]; 6] =
    [starts::STEPS, timing::STEPS, levels::STEPS, noises::STEPS, features::STEPS, masking::STEPS];

pub(super) fn all() -> impl Iterator<Item = &'static Spec> {
    TABLES.into_iter().flatten()
}

fn on_samples(step: &Step, shape: AudioShape) -> Result<AudioShape> {
    shape.of_samples(step.spec.name)
}
