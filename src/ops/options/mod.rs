//! The parameters that operators and steps declare, the settings that callers give, and the options that result.

mod bound;
mod parameter;
mod setting;

pub(crate) use bound::Options;
pub(crate) use parameter::{Kind, Numbers, Parameter};
pub(crate) use setting::Part;
pub use setting::{Setting, Settings};
