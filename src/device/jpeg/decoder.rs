//! One nvJPEG decoder, which takes a batch at a time.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::Planes;
use super::nvjpeg::{self, Nvjpeg, NvjpegObject, OutputPlanes, Status, nvjpeg};
use crate::base::error::{Error, Result};
use crate::device::driver::{CurrentGpu, DriverObject, Handle};

const BACKEND: &str = "ARROWFEED_NVJPEG_BACKEND";
/// nvJPEG frees its buffers to grow them, which stalls the trainer. With this much slack, it seldom has to.
const PADDING_BYTES: usize = 16 << 20;

/// One file of a batch.
pub(super) struct DecodeTask<'a> {
    /// The file's place in the batch.
    pub(super) nth: usize,
    pub(super) bytes: &'a [u8],
    pub(super) planes: Planes,
}

/// The state of one nvJPEG decoder. Making one takes about 100 ms.
pub(super) struct Decoder {
    nvjpeg: &'static Nvjpeg,
    /// Whether it uses the JPEG hardware. Otherwise it runs on the CUDA cores, and decodes whole images.
    pub(super) is_hardware: bool,
    state: NvjpegObject,
    header: NvjpegObject,
    /// The parameters of each image.
    parameters: Vec<NvjpegObject>,
    /// The number of images that `state` is set up for.
    set_up_for: Option<usize>,
    stream: DriverObject,
    done: DriverObject,
    /// The library's handle comes last, as the other objects must be destroyed first.
    library: NvjpegObject,
}

/// The hardware decoder where there is one, and whether there is.
fn open_library(gpu: &CurrentGpu, nvjpeg: &Nvjpeg) -> Result<(NvjpegObject, bool)> {
    let open = |backend| {
        // SAFETY: without allocators it uses CUDA's own, and it only writes the handle.
        let create = |to| unsafe { (nvjpeg.nvjpegCreateEx)(backend, null_mut(), null_mut(), 0, to) };
        Ok((NvjpegObject::new(gpu, create, nvjpeg.nvjpegDestroy)?, backend == nvjpeg::BACKEND_HARDWARE))
    };
    match std::env::var(BACKEND).unwrap_or_default().as_str() {
        "" => open(nvjpeg::BACKEND_HARDWARE).or_else(|_| open(nvjpeg::BACKEND_GPU_HYBRID)),
        "hardware" => open(nvjpeg::BACKEND_HARDWARE),
        "cores" => open(nvjpeg::BACKEND_GPU_HYBRID),
        other => Err(Error::invalid(format!("{BACKEND} is {other:?}; set it to \"hardware\" or \"cores\""))),
    }
}

impl Decoder {
    pub(super) fn new(gpu: &CurrentGpu) -> Result<Self> {
        let nvjpeg = nvjpeg()?;
        let (library, is_hardware) = open_library(gpu, nvjpeg)?;
        for set_padding in [nvjpeg.nvjpegSetDeviceMemoryPadding, nvjpeg.nvjpegSetPinnedMemoryPadding] {
            // SAFETY: the library is alive.
            unsafe { set_padding(PADDING_BYTES, library.handle) }.check("start")?;
        }
        // SAFETY: the library is alive, and each call only writes a handle.
        let child = |create: unsafe extern "C" fn(Handle, *mut Handle) -> Status, destroy| unsafe {
            NvjpegObject::new(gpu, |to| create(library.handle, to), destroy)
        };
        let state = child(nvjpeg.nvjpegJpegStateCreate, nvjpeg.nvjpegJpegStateDestroy)?;
        if is_hardware {
            // Whatever the sizes, this turns a pool on. Without it nvJPEG allocates and frees for each image, which
            // stalls the trainer and takes three times as long.
            // SAFETY: the objects are alive.
            unsafe {
                (nvjpeg.nvjpegDecodeBatchedPreAllocate)(library.handle, state.handle, 1, 1, 1, 0, nvjpeg::OUTPUT_YUV)
            }
            .check("start")?;
        }
        Ok(Self {
            nvjpeg,
            is_hardware,
            state,
            header: child(nvjpeg.nvjpegJpegStreamCreate, nvjpeg.nvjpegJpegStreamDestroy)?,
            parameters: Vec::new(),
            set_up_for: None,
            stream: gpu.stream()?,
            done: gpu.event()?,
            library,
        })
    }

    /// Sets the parameters of a batch's next file, and says whether it can be decoded with them.
    pub(super) fn takes(&mut self, gpu: &CurrentGpu, DecodeTask { nth, bytes, planes }: &DecodeTask) -> Result<bool> {
        let nvjpeg = self.nvjpeg;
        let library = self.library.handle;
        if *nth == self.parameters.len() {
            // SAFETY: the call only writes the handle.
            let create = |to| unsafe { (nvjpeg.nvjpegDecodeParamsCreate)(library, to) };
            self.parameters.push(NvjpegObject::new(gpu, create, nvjpeg.nvjpegDecodeParamsDestroy)?);
        }
        let parameters = self.parameters[*nth].handle;
        let header = self.header.handle;
        let region = planes.region;
        let [left, top, width, height] = [region.left, region.top, region.width, region.height].map(|at| at as c_int);
        let mut is_refused = 1;
        // SAFETY: the objects are alive, and the calls only read `bytes`.
        unsafe {
            (nvjpeg.nvjpegDecodeParamsSetOutputFormat)(parameters, nvjpeg::OUTPUT_YUV).check("take a format")?;
            (nvjpeg.nvjpegDecodeParamsSetROI)(parameters, left, top, width, height).check("take a crop")?;
            let mut status = (nvjpeg.nvjpegJpegStreamParseHeader)(library, bytes.as_ptr(), bytes.len(), header);
            if status == Status::SUCCESS {
                status = match self.is_hardware {
                    true => (nvjpeg.nvjpegDecodeBatchedSupportedEx)(library, header, parameters, &mut is_refused),
                    false => (nvjpeg.nvjpegDecodeBatchedSupported)(library, header, &mut is_refused),
                };
            }
            Ok(status == Status::SUCCESS && is_refused == 0)
        }
    }

    /// Decodes the files, and waits for them.
    ///
    /// # Safety
    /// The planes have room for their regions, and no queued work uses that memory.
    unsafe fn run(&mut self, gpu: &CurrentGpu, tasks: &[DecodeTask]) -> Result<Status> {
        let nvjpeg = self.nvjpeg;
        let library = self.library.handle;
        let state = self.state.handle;
        if self.set_up_for.take() != Some(tasks.len()) {
            // SAFETY: the objects are alive.
            unsafe {
                (nvjpeg.nvjpegDecodeBatchedInitialize)(library, state, tasks.len() as c_int, 1, nvjpeg::OUTPUT_YUV)
            }
            .check("set up a batch")?;
        }
        let starts: Vec<_> = tasks.iter().map(|task| task.bytes.as_ptr()).collect();
        let lens: Vec<_> = tasks.iter().map(|task| task.bytes.len()).collect();
        let mut parameters: Vec<_> = tasks.iter().map(|task| self.parameters[task.nth].handle).collect();
        let destination = |&DecodeTask { planes: Planes { starts: [luma, blue, red], pitch, .. }, .. }: &DecodeTask| {
            OutputPlanes { planes: [luma, blue, red, 0], pitches: [pitch, pitch, pitch, 0] }
        };
        let mut to: Vec<_> = tasks.iter().map(destination).collect();
        let starts = starts.as_ptr();
        let lens = lens.as_ptr();
        let to = to.as_mut_ptr();
        let stream = self.stream.handle;
        // SAFETY: by the caller. Each array has an item for each image, and all is borrowed until the wait is over.
        let status = unsafe {
            match self.is_hardware {
                true => {
                    (nvjpeg.nvjpegDecodeBatchedEx)(library, state, starts, lens, to, parameters.as_mut_ptr(), stream)
                }
                false => (nvjpeg.nvjpegDecodeBatched)(library, state, starts, lens, to, stream),
            }
        };
        // SAFETY: the stream is our own.
        unsafe { gpu.record(&self.done, stream) }?;
        gpu.wait(&self.done)?;
        // After a failure, the state has to be set up again.
        self.set_up_for = (status == Status::SUCCESS).then_some(tasks.len());
        Ok(status)
    }

    /// Like [`run`](Self::run), but a file that fails takes no other with it. `keep` is shown those that worked.
    pub(super) unsafe fn decode(
        &mut self,
        gpu: &CurrentGpu,
        tasks: &[DecodeTask],
        keep: &mut dyn FnMut(&DecodeTask),
    ) -> Result<()> {
        if tasks.is_empty() {
            return Ok(());
        }
        // SAFETY: by the caller.
        unsafe {
            let mut status = self.run(gpu, tasks)?;
            if status == Status::ALLOCATOR_FAILURE {
                gpu.reclaim()?;
                status = self.run(gpu, tasks)?;
            }
            if !status.is_about_a_file() {
                return status.check("decode a batch").map(|()| tasks.iter().for_each(keep));
            }
            if tasks.len() > 1 {
                let (first, second) = tasks.split_at(tasks.len() / 2);
                self.decode(gpu, first, keep)?;
                self.decode(gpu, second, keep)?;
            }
        }
        Ok(())
    }
}
