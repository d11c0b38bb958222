//! Operators: plain kernels, and the one adapter that makes a kernel a DataFusion UDF.

#[cfg_attr(not(feature = "audio"), path = "audio/absent.rs")]
pub mod audio;
pub(crate) mod chain;
pub(crate) mod draws;
pub(crate) mod families;
mod files;
mod function;
mod header;
#[cfg_attr(not(feature = "image"), path = "image/absent.rs")]
pub mod image;
pub(crate) mod json;
pub(crate) mod length;
#[cfg(feature = "image")]
pub(crate) mod picture;
pub mod random;
pub(crate) mod spelling;
pub(crate) mod tensor;
pub mod text;
mod udf;
#[cfg(feature = "image")]
pub mod video;
pub mod volume;

pub use function::Function;
pub(crate) use udf::{FieldKernel, Kernel, call, call_of, has_kernel, kernel_of, renamed};
