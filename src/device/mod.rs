//! Pinned memory, the upload and the GPU's kernels. The driver is loaded at run time, so one build serves machines
//! with and without a GPU.

mod conveyor;
mod driver;
mod operators;
mod parcel;
mod pool;
mod reaper;
mod tensor;
mod work;

pub(crate) use conveyor::Conveyor;
pub use driver::{device_count, is_available};
pub(crate) use operators::{Lists, Padding};
pub(crate) use parcel::{Offer, Parcel};
pub use tensor::{DeviceMemory, DeviceTensor, RawEvent, RawStream};
pub(crate) use work::{At, Work};
