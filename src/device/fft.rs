//! Real FFTs, on cuFFT.

use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use super::driver::{CurrentGpu, DriverObject, Gpu, Handle, failure};
use super::toolkit::ToolkitLibrary;
use crate::base::buffers::size_class;
use crate::base::error::Result;
use crate::base::library::c_functions;

const CUFFT: ToolkitLibrary = ToolkitLibrary { purpose: "a spectrogram on the GPU", name: "cuFFT", versions: [12, 11] };
const REAL_TO_COMPLEX: c_int = 0x2a;
const COMPLEX_TO_COMPLEX: c_int = 0x29;
const FORWARD: c_int = -1;
const ALLOC_FAILED: c_int = 2;

c_functions! {
    struct Cufft {
        cufftPlan1d(*mut c_int, c_int, c_int, c_int) -> c_int;
        cufftSetStream(c_int, Handle) -> c_int;
        cufftExecR2C(c_int, usize, usize) -> c_int;
        cufftExecC2C(c_int, usize, usize, c_int) -> c_int;
        cufftDestroy(c_int) -> c_int;
    }
}

fn cufft() -> Result<&'static Cufft> {
    static LOADED: OnceLock<Cufft> = OnceLock::new();
    CUFFT.load(&LOADED, Cufft::bind)
}

/// Fails, and names the package, unless cuFFT can be loaded.
pub(crate) fn check_cufft() -> Result<()> {
    cufft().map(drop)
}

/// The transform of some frames of real samples.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Fft {
    size: usize,
    frames: usize,
}

impl Fft {
    /// It may take a quarter more frames, so that batches of all lengths need only a few plans.
    pub(super) fn new(size: usize, frames: usize) -> Self {
        Self { size, frames: size_class(frames.max(8)) }
    }

    /// Whether pairs of samples are taken for complex numbers, and transformed in place. Unpacking the spectrum where it
    /// is read is faster than cuFFT's own real transform, except for a power of two.
    pub(super) fn is_packed(self) -> bool {
        self.size.is_multiple_of(2) && !self.size.is_power_of_two()
    }

    /// The complex numbers that a frame becomes.
    pub(super) fn spectrum_len(self) -> usize {
        self.size / 2 + usize::from(!self.is_packed())
    }

    pub(super) fn frame_bytes(self) -> usize {
        self.frames * self.size * size_of::<f32>()
    }

    pub(super) fn spectrum_bytes(self) -> usize {
        self.frames * self.spectrum_len() * size_of::<[f32; 2]>()
    }
}

fn check(status: c_int, action: &str) -> Result<()> {
    let remedy = match status {
        0 => return Ok(()),
        ALLOC_FAILED => "the GPU is out of memory; free some",
        _ => "check that its release suits the driver, or compute the features before to_device",
    };
    Err(failure(format!("cuFFT could not {action} (status {status}): {remedy}")))
}

pub(super) struct FftPlan {
    cufft: &'static Cufft,
    gpu: Arc<Gpu>,
    handle: c_int,
    is_packed: bool,
}

impl FftPlan {
    pub(super) fn new(gpu: &CurrentGpu, fft: Fft, stream: &DriverObject) -> Result<Self> {
        let cufft = cufft()?;
        let mut handle = 0;
        let is_packed = fft.is_packed();
        let (size, kind) = if is_packed { (fft.size / 2, COMPLEX_TO_COMPLEX) } else { (fft.size, REAL_TO_COMPLEX) };
        // SAFETY: the call only writes the handle.
        let mut create = || unsafe { (cufft.cufftPlan1d)(&mut handle, size as c_int, kind, fft.frames as c_int) };
        if create() != 0 {
            gpu.reclaim()?;
            check(create(), "plan a transform")?;
        }
        let plan = Self { cufft, gpu: Arc::clone(gpu.gpu), handle, is_packed };
        // SAFETY: the plan is alive, and its owner keeps the stream.
        check(unsafe { (cufft.cufftSetStream)(handle, stream.handle) }, "take a stream").map(|()| plan)
    }

    /// # Safety
    /// Both addresses have room for the plan's frames until the transform has run.
    pub(super) unsafe fn run(&self, _: &CurrentGpu, frames: usize, spectra: usize) -> Result<()> {
        // SAFETY: by the caller.
        let status = unsafe {
            match self.is_packed {
                true => (self.cufft.cufftExecC2C)(self.handle, frames, spectra, FORWARD),
                false => (self.cufft.cufftExecR2C)(self.handle, frames, spectra),
            }
        };
        check(status, "run a transform")
    }
}

impl Drop for FftPlan {
    fn drop(&mut self) {
        // SAFETY: the plan has no other owner.
        let _ = self.gpu.enter(|_| Ok(unsafe { (self.cufft.cufftDestroy)(self.handle) }));
    }
}
