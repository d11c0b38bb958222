//! The driver's functions, as `cuda.h` declares them.
//!
//! Results are plain integers, since a newer driver has codes that no enum of ours would.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::sync::OnceLock;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::library::{c_functions, open};

/// `libcuda.so`, without the version, may be the toolkit's stub, which finds no GPU.
const LIBRARY: &str = "libcuda.so.1";
pub(super) const FORKED: &str = "CUDA was started before this process forked, and cannot be used in the child; \
                                 make the loader in the parent, or start processes with \"spawn\"";

pub(super) const STREAM_NON_BLOCKING: c_uint = 1;
pub(super) const EVENT_BLOCKING_SYNC: c_uint = 1;
pub(super) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(super) const MEMHOSTREGISTER_PORTABLE: c_uint = 1;
pub(super) const CAPTURE_MODE_RELAXED: c_int = 2;

/// An address, or an object of the driver or of one of its libraries. It may be used on any thread.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub(in crate::device) struct Handle(pub(in crate::device) usize);

/// A `CUresult`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(super) struct Status(c_int);

impl Status {
    const SUCCESS: Self = Self(0);
    pub(super) const OUT_OF_MEMORY: Self = Self(2);
    const NOT_INITIALIZED: Self = Self(3);
    const NO_DEVICE: Self = Self(100);
    const UNSUPPORTED_PTX_VERSION: Self = Self(222);
    pub(super) const NOT_READY: Self = Self(600);

    /// `action` completes "CUDA could not".
    pub(super) fn check(self, action: &str) -> Result<()> {
        let remedy = match self {
            Self::SUCCESS => return Ok(()),
            Self::NOT_INITIALIZED => FORKED,
            Self::NO_DEVICE => "no GPU is visible; check CUDA_VISIBLE_DEVICES, or leave out to_device",
            Self::OUT_OF_MEMORY => "the GPU is out of memory; free some, or choose another",
            Self::UNSUPPORTED_PTX_VERSION => "the kernels need a driver for CUDA 12 or later; update it",
            _ => "check that nvidia-smi works, and whether earlier work on this GPU failed",
        };
        let name = self.name().unwrap_or_else(|| format!("error {}", self.0));
        Err(failure(format!("CUDA could not {action} ({name}): {remedy}")))
    }

    fn name(self) -> Option<String> {
        let mut name = std::ptr::null();
        // SAFETY: the call writes a static string, or null for a code that it does not know.
        unsafe {
            (Api::get().ok()?.cuGetErrorName)(self, &mut name);
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }
}

pub(in crate::device) fn failure(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Device, message)
}

type Arguments = *mut *mut c_void;

c_functions! {
    pub(super) struct Api {
        cuInit(c_uint) -> Status;
        cuDriverGetVersion(*mut c_int) -> Status;
        cuGetErrorName(Status, *mut *const c_char) -> Status;
        cuDeviceGetCount(*mut c_int) -> Status;
        cuDeviceGet(*mut c_int, c_int) -> Status;
        cuDevicePrimaryCtxRetain(*mut Handle, c_int) -> Status;
        cuDevicePrimaryCtxRelease_v2(c_int) -> Status;
        cuCtxPushCurrent_v2(Handle) -> Status;
        cuCtxPopCurrent_v2(*mut Handle) -> Status;
        cuCtxGetCurrent(*mut Handle) -> Status;
        cuCtxGetDevice(*mut c_int) -> Status;
        cuCtxSynchronize() -> Status;
        cuThreadExchangeStreamCaptureMode(*mut c_int) -> Status;
        cuStreamCreateWithPriority(*mut Handle, c_uint, c_int) -> Status;
        cuStreamDestroy_v2(Handle) -> Status;
        cuStreamSynchronize(Handle) -> Status;
        cuStreamWaitEvent(Handle, Handle, c_uint) -> Status;
        cuStreamIsCapturing(Handle, *mut c_int) -> Status;
        cuEventCreate(*mut Handle, c_uint) -> Status;
        cuEventDestroy_v2(Handle) -> Status;
        cuEventRecord(Handle, Handle) -> Status;
        cuEventQuery(Handle) -> Status;
        cuEventSynchronize(Handle) -> Status;
        cuMemAlloc_v2(*mut Handle, usize) -> Status;
        cuMemFree_v2(Handle) -> Status;
        cuMemHostRegister_v2(Handle, usize, c_uint) -> Status;
        cuMemHostUnregister(Handle) -> Status;
        cuMemGetInfo_v2(*mut usize, *mut usize) -> Status;
        cuMemcpyHtoDAsync_v2(usize, *const u8, usize, Handle) -> Status;
        cuMemcpyDtoHAsync_v2(*mut u8, usize, usize, Handle) -> Status;
        cuModuleLoadData(*mut Handle, *const u8) -> Status;
        cuModuleUnload(Handle) -> Status;
        cuModuleGetFunction(*mut Handle, Handle, *const c_char) -> Status;
        cuLaunchKernel(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, Arguments, Arguments
        ) -> Status;
    }
}

impl Api {
    pub(super) fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Api> = OnceLock::new();
        if let Some(loaded) = LOADED.get() {
            return Ok(loaded);
        }
        let loaded = open(Path::new(LIBRARY)).and_then(|library| Self::bind(vec![library])).map_err(|reason| {
            failure(format!(
                "there is no CUDA driver ({reason}); install NVIDIA's, or leave out to_device and pin_memory; \
                 cuda.is_available() tells beforehand"
            ))
        })?;
        Ok(LOADED.get_or_init(|| loaded))
    }
}
