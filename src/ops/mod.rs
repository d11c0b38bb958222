//! Operators: plain kernels, and the one adapter that makes a kernel a DataFusion UDF.

mod function;
pub(crate) mod length;
pub mod text;
mod udf;

pub use function::Function;
pub(crate) use udf::{Kernel, call, kernel_of, renamed};
