//! The driver of the chains of image, audio, video and volume steps. A chain is one kernel that holds its steps.

mod builder;
mod call;
mod column;
mod kernel;
mod shared;
mod step;

pub(crate) use builder::{ChainBuilder, chain_builder, option_methods, step_methods};
pub(crate) use call::{Arguments, Call};
pub(crate) use column::{Place, TensorColumn, TensorRow, make_rows};
pub(crate) use kernel::{Chain, Family, Steps, with_step};
pub(crate) use shared::{Branch, SharedRow, SharesDecode, Sharing};
pub(crate) use step::{DECODE, FROM_ARRAY, Medium, Spec, Step, is_start, shape_after};
