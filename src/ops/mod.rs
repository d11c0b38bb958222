//! Operators, and the one adapter that makes a kernel a DataFusion UDF.
//!
//! An operator that users call is a [`Declaration`](operator::Declaration), or a step of a [`chain`]. The [`registry`]
//! lists both. A kernel that only planning adds implements [`Kernel`] or [`FieldKernel`] itself.

#[cfg_attr(not(feature = "audio"), path = "audio/absent.rs")]
pub mod audio;
mod chain;
pub(crate) mod draws;
mod files;
mod function;
mod header;
#[cfg_attr(not(feature = "image"), path = "image/absent.rs")]
pub mod image;
pub(crate) mod json;
pub(crate) mod length;
mod memory;
pub(crate) mod operator;
pub(crate) mod options;
pub mod random;
pub(crate) mod registry;
pub(crate) mod shared;
pub(crate) mod tensor;
#[cfg(test)]
mod testing;
pub mod text;
#[cfg(feature = "image")]
pub(crate) mod thumbnail;
mod tokenizer;
mod udf;
#[cfg(feature = "image")]
pub mod video;
pub mod volume;

pub use function::Function;
pub(crate) use udf::{FieldKernel, Kernel, SavedCall, Show, call, call_of, has_kernel, kernel_of, renamed};
