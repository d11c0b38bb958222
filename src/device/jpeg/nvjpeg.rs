//! nvJPEG's functions, as `nvjpeg.h` declares them, and its objects.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::{Arc, OnceLock};

use crate::base::error::Result;
use crate::base::library::c_functions;
use crate::device::driver::{CurrentGpu, Gpu, Handle, failure};
use crate::device::toolkit::ToolkitLibrary;

const NVJPEG: ToolkitLibrary = ToolkitLibrary { purpose: "decoding on the GPU", name: "nvJPEG", versions: [13, 12] };

pub(super) const BACKEND_GPU_HYBRID: c_int = 2;
pub(super) const BACKEND_HARDWARE: c_int = 3;
pub(super) const OUTPUT_YUV: c_int = 1;

/// An `nvjpegStatus_t`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(super) struct Status(c_int);

impl Status {
    pub(super) const SUCCESS: Self = Self(0);
    pub(super) const ALLOCATOR_FAILURE: Self = Self(5);

    /// Whether a file is bad, is of a kind that is not supported, or is incomplete.
    pub(super) fn is_about_a_file(self) -> bool {
        matches!(self.0, 3 | 4 | 10)
    }

    /// `action` completes "nvJPEG could not".
    pub(super) fn check(self, action: &str) -> Result<()> {
        let remedy = match self {
            Self::SUCCESS => return Ok(()),
            Self::ALLOCATOR_FAILURE => "the GPU is out of memory; free some, or use smaller batches",
            _ => "check that its release suits the driver, or leave out the device of decode",
        };
        Err(failure(format!("nvJPEG could not {action} (status {}): {remedy}", self.0)))
    }
}

/// An `nvjpegImage_t`.
#[repr(C)]
pub(super) struct OutputPlanes {
    pub(super) planes: [usize; 4],
    pub(super) pitches: [usize; 4],
}

c_functions! {
    pub(super) struct Nvjpeg {
        nvjpegCreateEx(c_int, *mut c_void, *mut c_void, c_uint, *mut Handle) -> Status;
        nvjpegDestroy(Handle) -> Status;
        nvjpegSetDeviceMemoryPadding(usize, Handle) -> Status;
        nvjpegSetPinnedMemoryPadding(usize, Handle) -> Status;
        nvjpegJpegStateCreate(Handle, *mut Handle) -> Status;
        nvjpegJpegStateDestroy(Handle) -> Status;
        nvjpegJpegStreamCreate(Handle, *mut Handle) -> Status;
        nvjpegJpegStreamDestroy(Handle) -> Status;
        nvjpegJpegStreamParseHeader(Handle, *const u8, usize, Handle) -> Status;
        nvjpegDecodeParamsCreate(Handle, *mut Handle) -> Status;
        nvjpegDecodeParamsDestroy(Handle) -> Status;
        nvjpegDecodeParamsSetOutputFormat(Handle, c_int) -> Status;
        nvjpegDecodeParamsSetROI(Handle, c_int, c_int, c_int, c_int) -> Status;
        nvjpegDecodeBatchedPreAllocate(Handle, Handle, c_int, c_int, c_int, c_int, c_int) -> Status;
        nvjpegDecodeBatchedSupported(Handle, Handle, *mut c_int) -> Status;
        nvjpegDecodeBatchedSupportedEx(Handle, Handle, Handle, *mut c_int) -> Status;
        nvjpegDecodeBatchedInitialize(Handle, Handle, c_int, c_int, c_int) -> Status;
        nvjpegDecodeBatched(Handle, Handle, *const *const u8, *const usize, *mut OutputPlanes, Handle) -> Status;
        nvjpegDecodeBatchedEx(
            Handle, Handle, *const *const u8, *const usize, *mut OutputPlanes, *mut Handle, Handle
        ) -> Status;
    }
}

pub(super) fn nvjpeg() -> Result<&'static Nvjpeg> {
    static LOADED: OnceLock<Nvjpeg> = OnceLock::new();
    NVJPEG.load(&LOADED, Nvjpeg::bind)
}

/// An object of nvJPEG's, which is destroyed with this.
pub(super) struct NvjpegObject {
    gpu: Arc<Gpu>,
    pub(super) handle: Handle,
    destroy: unsafe extern "C" fn(Handle) -> Status,
}

impl NvjpegObject {
    pub(super) fn new(
        gpu: &CurrentGpu,
        create: impl FnOnce(*mut Handle) -> Status,
        destroy: unsafe extern "C" fn(Handle) -> Status,
    ) -> Result<Self> {
        let mut handle = Handle::default();
        create(&mut handle).check("start")?;
        Ok(Self { gpu: Arc::clone(gpu.gpu), handle, destroy })
    }
}

impl Drop for NvjpegObject {
    fn drop(&mut self) {
        // SAFETY: `destroy` was chosen for this handle, which has no other owner.
        let _ = self.gpu.enter(|_| Ok(unsafe { (self.destroy)(self.handle) }));
    }
}
