//! What the chains of images, sounds, videos and volumes share. A chain is one function that holds its steps.

mod call;
mod column;
mod parameters;
mod setting;
mod step;
mod written;

pub(crate) use call::{Arguments, Call, check_numbers};
pub(crate) use column::{Made, TensorColumn, joined};
pub(crate) use parameters::{Numbers, Parameter};
pub(crate) use setting::Part;
pub use setting::Setting;
pub(crate) use step::{Medium, Spec, Step};
pub(crate) use written::{Written, option_methods, step_methods};

/// The first steps of the chains of sounds, videos and volumes.
pub(crate) const DECODE: &str = "decode";
pub(crate) const FROM_ARRAY: &str = "from_array";

pub(crate) fn is_start(name: &str) -> bool {
    [DECODE, FROM_ARRAY].contains(&name)
}
