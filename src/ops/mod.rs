//! Operators: plain kernels, and the one adapter that makes a kernel a DataFusion UDF.

pub(crate) mod draws;
mod function;
pub(crate) mod length;
pub mod random;
pub mod text;
mod udf;

pub use function::Function;
pub(crate) use udf::{Kernel, call, kernel_of, renamed};
