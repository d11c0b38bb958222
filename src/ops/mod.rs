//! Operators: plain kernels, and the one adapter that makes a kernel a DataFusion UDF.

pub(crate) mod draws;
mod function;
pub mod image;
pub(crate) mod length;
pub mod random;
pub(crate) mod tensor;
pub mod text;
mod udf;

pub use function::Function;
pub(crate) use udf::{FieldKernel, Kernel, call, call_of, has_kernel, kernel_of, renamed};
