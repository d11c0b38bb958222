//! The parts of a chain, for images.

use super::sample::{Sample, Shape};
use crate::ops::chain::{self, Medium};
pub(super) use crate::ops::chain::{Numbers, Parameter};

pub(crate) struct Images;

impl Medium for Images {
    type Shape = Shape;
    type Sample<'a> = Sample<'a>;
}

pub(crate) type Spec = chain::Spec<Images>;
pub(crate) type Step = chain::Step<Images>;
pub(crate) type Call<'a> = chain::Call<'a, Images>;
