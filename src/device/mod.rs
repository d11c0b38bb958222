//! Pinned memory, the upload and the GPU's kernels. The driver is loaded at run time, so one build serves machines
//! with and without a GPU.

mod allocator;
mod driver;
mod fft;
mod jpeg;
mod launcher;
mod operators;
mod pinned;
mod pool;
mod reaper;
mod tensor;
mod toolkit;
mod upload_stream;
mod work;

pub use allocator::PinnedAllocator;
pub(crate) use driver::{check_index, check_process, current_index};
pub use driver::{device_count, is_available, set_reclaimer};
pub(crate) use fft::check_cufft;
pub(crate) use jpeg::{Jpeg, JpegDecoders, MAX_DECODERS, check_nvjpeg};
pub(crate) use operators::{DecodedImage, DeviceLists, ImageSource, Padding, RowNumbers, Signals, Span};
pub(crate) use pinned::Offer;
pub use tensor::{DeviceMemory, DeviceTensor, RawEvent, RawStream};
pub use toolkit::offer_cuda_libraries;
pub(crate) use upload_stream::{Traffic, Upload, UploadStream};
pub(crate) use work::{At, Work};
