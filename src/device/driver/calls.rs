//! The calls that need a current context: streams, events, memory and kernels.

use std::ffi::{CStr, c_int, c_uint};
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use memmap2::MmapMut;

use super::api::{self, Api, Handle, Status, failure};
use super::{Gpu, number};
use crate::base::buffers::huge_pages;
use crate::base::error::{Error, Result};
use crate::base::size::bytes;
use crate::device::reaper;

const PTX: &str = concat!(include_str!("../kernels.ptx"), "\0");
const BLOCK_THREADS: usize = 256;
/// Enough to fill the largest GPU several times. Each thread loops over the rest, and so reads its arguments only once.
const MAX_BLOCKS: usize = 1 << 13;
/// The driver takes any lower number as its highest priority.
const HIGHEST_PRIORITY: c_int = -100;
const PAGE_BYTES: usize = 4096;
const FINISH: &str = "finish its work";

static RECLAIMER: OnceLock<fn()> = OnceLock::new();

/// Names a function that has the host's frameworks give back the GPU memory that they have cached but do not use.
pub fn set_reclaimer(reclaim: fn()) {
    RECLAIMER.get_or_init(|| reclaim);
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::device) enum MemoryKind {
    Pinned,
    Device,
}

/// An object of the driver's, which is destroyed with this.
pub(in crate::device) struct DriverObject {
    gpu: Arc<Gpu>,
    pub(in crate::device) handle: Handle,
    destroy: unsafe extern "C" fn(Handle) -> Status,
    /// The pages of pinned memory, which are unmapped once they are no longer registered.
    pages: Option<MmapMut>,
}

impl Drop for DriverObject {
    fn drop(&mut self) {
        // SAFETY: `destroy` was chosen for this handle, which has no other owner.
        if self.gpu.enter(|_| unsafe { (self.destroy)(self.handle) }.check("")).is_err() {
            // The GPU may still be reading them.
            std::mem::forget(self.pages.take());
        }
    }
}

/// Proof that a GPU's context is current on this thread.
pub(in crate::device) struct CurrentGpu<'a> {
    pub(in crate::device) gpu: &'a Arc<Gpu>,
    api: &'static Api,
    outer_capture_mode: c_int,
}

impl Drop for CurrentGpu<'_> {
    fn drop(&mut self) {
        // SAFETY: these undo `push`.
        unsafe {
            (self.api.cuThreadExchangeStreamCaptureMode)(&mut self.outer_capture_mode);
            (self.api.cuCtxPopCurrent_v2)(&mut Handle::default());
        }
    }
}

impl<'a> CurrentGpu<'a> {
    pub(super) fn push(gpu: &'a Arc<Gpu>) -> Result<Self> {
        let api = gpu.api;
        // In any other mode, an allocation here would spoil a CUDA graph that another thread is capturing.
        let mut mode = api::CAPTURE_MODE_RELAXED;
        // SAFETY: the context is retained, and the second call only swaps a setting of this thread with `mode`.
        unsafe {
            (api.cuCtxPushCurrent_v2)(gpu.context).check("use the GPU")?;
            (api.cuThreadExchangeStreamCaptureMode)(&mut mode);
        }
        Ok(Self { gpu, api, outer_capture_mode: mode })
    }

    fn create(
        &self,
        action: &str,
        create: impl FnOnce(*mut Handle) -> Status,
        destroy: unsafe extern "C" fn(Handle) -> Status,
    ) -> Result<DriverObject> {
        let mut handle = Handle::default();
        create(&mut handle).check(action)?;
        Ok(DriverObject { gpu: Arc::clone(self.gpu), handle, destroy, pages: None })
    }

    /// A stream that does not wait for the default one, and whose short kernels do not queue behind a model's.
    pub(in crate::device) fn stream(&self) -> Result<DriverObject> {
        // SAFETY: the call only writes the handle.
        let create =
            |to| unsafe { (self.api.cuStreamCreateWithPriority)(to, api::STREAM_NON_BLOCKING, HIGHEST_PRIORITY) };
        self.create("make a stream", create, self.api.cuStreamDestroy_v2)
    }

    /// Waiting for this event leaves the core to the workers, rather than spinning.
    pub(in crate::device) fn event(&self) -> Result<DriverObject> {
        // SAFETY: the call only writes the handle.
        let create = |to| unsafe { (self.api.cuEventCreate)(to, api::EVENT_DISABLE_TIMING | api::EVENT_BLOCKING_SYNC) };
        self.create("make an event", create, self.api.cuEventDestroy_v2)
    }

    /// `None` if memory is short, even once closed loaders and the frameworks' caches have given theirs back.
    ///
    /// Dropping the memory blocks until the work that was queued on it has run, so leave that to the reaper.
    pub(in crate::device) fn allocate(&self, place: MemoryKind, size: usize) -> Result<Option<DriverObject>> {
        if let memory @ Some(_) = self.allocate_now(place, size)? {
            return Ok(memory);
        }
        self.reclaim()?;
        self.allocate_now(place, size)
    }

    pub(in crate::device) fn reclaim(&self) -> Result<()> {
        if let Some(reclaim) = RECLAIMER.get() {
            reclaim();
        }
        reaper::catch_up()
    }

    fn allocate_now(&self, place: MemoryKind, size: usize) -> Result<Option<DriverObject>> {
        let mut start = Handle::default();
        let mut pages = None;
        let (status, destroy) = if place == MemoryKind::Device {
            // SAFETY: the call only writes the address.
            (unsafe { (self.api.cuMemAlloc_v2)(&mut start, size) }, self.api.cuMemFree_v2)
        } else {
            // The driver's own allocation has small pages. It takes ten times as long, and stalls others' launches.
            let Ok(mapped) = huge_pages(size) else { return Ok(None) };
            let mapped = pages.insert(mapped);
            mapped.iter_mut().step_by(PAGE_BYTES).for_each(|byte| *byte = 0);
            start = Handle(mapped.as_mut_ptr() as usize);
            // SAFETY: the pages stay mapped until they are unregistered.
            let status = unsafe { (self.api.cuMemHostRegister_v2)(start, size, api::MEMHOSTREGISTER_PORTABLE) };
            (status, self.api.cuMemHostUnregister)
        };
        if status == Status::OUT_OF_MEMORY {
            return Ok(None);
        }
        status.check("allocate memory")?;
        Ok(Some(DriverObject { gpu: Arc::clone(self.gpu), handle: start, destroy, pages }))
    }

    /// Says that `what` does not fit, with the sizes.
    pub(in crate::device) fn shortage(&self, place: MemoryKind, what: &str, size: usize, remedy: &str) -> Error {
        let size = bytes(size as u64);
        let index = self.gpu.index;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the call only writes the two numbers.
        let is_known = unsafe { (self.api.cuMemGetInfo_v2)(&mut free, &mut total) }.check("").is_ok();
        let (free, total) = (bytes(free as u64), bytes(total as u64));
        failure(match place {
            MemoryKind::Device if is_known => {
                format!("out of memory: {what} needs {size}, but cuda:{index} has {free} free of {total}; {remedy}")
            }
            MemoryKind::Device => format!("out of memory: {what} needs {size} on cuda:{index}; {remedy}"),
            MemoryKind::Pinned => format!("out of memory: {what} needs {size} of pinned memory; {remedy}"),
        })
    }

    /// # Safety
    /// `stream` is one of this context, or a default stream.
    pub(in crate::device) unsafe fn record(&self, event: &DriverObject, stream: Handle) -> Result<()> {
        // SAFETY: by the caller.
        unsafe { (self.api.cuEventRecord)(event.handle, stream) }.check("record an event")
    }

    /// Makes later work on `stream` wait for `event`. The host goes on.
    ///
    /// # Safety
    /// As for [`record`](Self::record).
    pub(in crate::device) unsafe fn order(&self, event: &DriverObject, stream: Handle) -> Result<()> {
        // SAFETY: by the caller.
        unsafe { (self.api.cuStreamWaitEvent)(stream, event.handle, 0) }.check("make a stream wait")
    }

    /// Whether work on `stream` would go into a CUDA graph, or spoil one.
    ///
    /// # Safety
    /// As for [`record`](Self::record).
    pub(in crate::device) unsafe fn is_capturing(&self, stream: Handle) -> bool {
        // SAFETY: by the caller. The call fails for the legacy stream while a stream that waits for it is captured.
        !matches!(number("", |status| unsafe { (self.api.cuStreamIsCapturing)(stream, status) }), Ok(0))
    }

    pub(in crate::device) fn is_done(&self, event: &DriverObject) -> Result<bool> {
        // SAFETY: the event is alive.
        match unsafe { (self.api.cuEventQuery)(event.handle) } {
            Status::NOT_READY => Ok(false),
            status => status.check(FINISH).map(|()| true),
        }
    }

    pub(in crate::device) fn wait(&self, event: &DriverObject) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { (self.api.cuEventSynchronize)(event.handle) }.check(FINISH)
    }

    pub(in crate::device) fn wait_for_stream(&self, stream: &DriverObject) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { (self.api.cuStreamSynchronize)(stream.handle) }.check(FINISH)
    }

    /// Waits for every stream of the GPU. That spoils any CUDA graph that is being captured, so only a user's own call
    /// may lead here, never a thread of ours.
    pub(in crate::device) fn wait_for_all(&self) -> Result<()> {
        // SAFETY: a context is current.
        unsafe { (self.api.cuCtxSynchronize)() }.check(FINISH)
    }

    /// # Safety
    /// `from` is pinned, and stays as it is until the copy has run. `to` has room for it until then.
    pub(in crate::device) unsafe fn upload(
        &self,
        from: usize,
        len: usize,
        to: usize,
        stream: &DriverObject,
    ) -> Result<()> {
        // SAFETY: by the caller.
        unsafe { (self.api.cuMemcpyHtoDAsync_v2)(to, from as *const u8, len, stream.handle) }.check("upload a batch")
    }

    /// Copies after the work on `stream`, and waits.
    ///
    /// # Safety
    /// `from` has as many bytes as `to`.
    pub(in crate::device) unsafe fn download(&self, from: usize, to: &mut [u8], stream: &DriverObject) -> Result<()> {
        // SAFETY: by the caller, and `to` is borrowed until the copy has run.
        unsafe { (self.api.cuMemcpyDtoHAsync_v2)(to.as_mut_ptr(), from, to.len(), stream.handle) }
            .check("download a tensor")?;
        self.wait_for_stream(stream)
    }

    pub(in crate::device) fn kernels(&self) -> Result<DriverObject> {
        // SAFETY: the text ends with a null.
        let load = |to| unsafe { (self.api.cuModuleLoadData)(to, PTX.as_ptr()) };
        self.create("load the kernels", load, self.api.cuModuleUnload)
    }

    pub(in crate::device) fn kernel(&self, module: &DriverObject, name: &CStr) -> Result<Handle> {
        let mut kernel = Handle::default();
        // SAFETY: the module is alive.
        unsafe { (self.api.cuModuleGetFunction)(&mut kernel, module.handle, name.as_ptr()) }.check("find a kernel")?;
        Ok(kernel)
    }

    /// Runs `calls` calls of a kernel side by side. The largest has work for `threads`, which is above 0.
    ///
    /// # Safety
    /// The device memory at `arguments` has those that the kernel declares, for one call after another. It and the
    /// memory that they name stay until the kernel has run.
    pub(in crate::device) unsafe fn launch(
        &self,
        kernel: Handle,
        mut arguments: usize,
        calls: u16,
        threads: usize,
        stream: &DriverObject,
    ) -> Result<()> {
        let blocks = threads.div_ceil(BLOCK_THREADS).min(MAX_BLOCKS.div_ceil(calls.into())) as c_uint;
        let mut parameters = [(&raw mut arguments).cast()];
        let calls = calls.into();
        let block = BLOCK_THREADS as c_uint;
        let parameters = parameters.as_mut_ptr();
        // SAFETY: by the caller.
        unsafe {
            (self.api.cuLaunchKernel)(kernel, blocks, calls, 1, block, 1, 1, 0, stream.handle, parameters, null_mut())
        }
        .check("launch a kernel")
    }
}
