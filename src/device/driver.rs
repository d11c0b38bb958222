//! The CUDA driver: every call that is made, with the context that it needs and errors that name a remedy.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUresult};

use super::reaper;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::interrupt::is_shutting_down;
use crate::base::process::generation;
use crate::base::size::{bytes, counted};

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
const BLOCK_THREADS: u64 = 256;
/// Enough to fill any GPU. The kernels loop over the rest.
const MOST_BLOCKS: u64 = 1 << 16;
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(2);
const NEVER: u64 = u64::MAX;
const FORKED: &str = "CUDA was started before this process forked, and cannot be used in the child; \
                      make the loader in the parent, or start processes with \"spawn\"";

static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// How many threads are using the driver.
static INSIDE: AtomicUsize = AtomicUsize::new(0);

/// The driver tears itself down at exit, and a call from another thread at that time can crash or hang the process.
extern "C" fn leave_the_driver() {
    IS_EXITING.store(true, Ordering::SeqCst);
    let (began, is_ours) = (Instant::now(), STARTED_IN.load(Ordering::Relaxed) == generation());
    while is_ours && INSIDE.load(Ordering::SeqCst) > 0 && began.elapsed() < PATIENCE_AT_EXIT {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `work`, which calls the driver, unless the process is ending. What is left then goes with it.
fn inside<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    start()?;
    INSIDE.fetch_add(1, Ordering::SeqCst);
    let is_ending = IS_EXITING.load(Ordering::SeqCst) || is_shutting_down();
    let result = if is_ending { Err(Error::interrupted()) } else { work() };
    INSIDE.fetch_sub(1, Ordering::SeqCst);
    result
}

/// The generation of the process that started the driver.
static STARTED_IN: AtomicU64 = AtomicU64::new(NEVER);

fn failure(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Device, message)
}

fn explained(doing: &str) -> impl Fn(DriverError) -> Error {
    move |error| {
        let name = error.error_name().map_or(format!("error {}", error.0 as u32), |name| name.to_string_lossy().into());
        let remedy = match error.0 {
            CUresult::CUDA_ERROR_NOT_INITIALIZED => FORKED,
            CUresult::CUDA_ERROR_NO_DEVICE => "no GPU is visible; check CUDA_VISIBLE_DEVICES, or leave out to_device",
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => "the GPU is out of memory; free some, or choose another",
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => "the kernels need a driver for CUDA 12 or later; update it",
            _ => "check that nvidia-smi works, and whether earlier work on this GPU failed",
        };
        failure(format!("CUDA could not {doing} ({name}): {remedy}"))
    }
}

fn start() -> Result<()> {
    match STARTED_IN.load(Ordering::Relaxed) {
        NEVER => {}
        started => return if started == generation() { Ok(()) } else { Err(failure(FORKED)) },
    }
    // SAFETY: this only loads the driver's library. Without one, any other call would panic.
    if !unsafe { sys::is_culib_present() } {
        return Err(failure(
            "there is no CUDA driver (libcuda.so.1 was not found); install NVIDIA's, or leave out to_device and \
             pin_memory; cuda.is_available() tells beforehand",
        ));
    }
    result::init().map_err(explained("start"))?;
    STARTED_IN.store(generation(), Ordering::Relaxed);
    Ok(())
}

fn visible() -> Result<usize> {
    start()?;
    Ok(result::device::get_count().map_err(explained("count the GPUs"))? as usize)
}

/// How many GPUs this process can use: 0 without a driver. It starts the driver, which a later fork cannot use.
pub fn device_count() -> usize {
    visible().unwrap_or(0)
}

/// Whether [`device_count`] is above 0.
pub fn is_available() -> bool {
    device_count() > 0
}

/// The GPU of this thread's current context, else the first.
fn current(count: usize) -> Result<usize> {
    let find = || {
        let mut device = 0;
        if result::ctx::get_current()?.is_none() {
            return Ok(0);
        }
        // SAFETY: a context is current, and the call only writes the handle.
        unsafe { sys::cuCtxGetDevice(&mut device) }.result()?;
        Ok((0..count).find(|&index| result::device::get(index as i32) == Ok(device)).unwrap_or(0))
    };
    find().map_err(explained("find the current GPU"))
}

/// A handle of the driver's, which may be used on any thread.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Handle(pub(super) usize);

impl Handle {
    fn of<T>(pointer: *mut T) -> Self {
        Self(pointer as usize)
    }

    pub(super) fn raw<T>(self) -> *mut T {
        self.0 as *mut T
    }
}

/// The primary context of a GPU, which is the one that frameworks use.
pub(super) struct Gpu {
    pub(super) index: usize,
    device: sys::CUdevice,
    context: Handle,
}

impl Gpu {
    pub(super) fn open(index: Option<usize>) -> Result<Arc<Self>> {
        let count = visible()?;
        let index = index.map_or_else(|| current(count), Ok)?;
        if index >= count {
            let count = counted(count as u64, "GPU");
            return Err(failure(format!(
                "there is no cuda:{index}: this process sees {count}, counted from 0; check CUDA_VISIBLE_DEVICES"
            )));
        }
        let device = result::device::get(index as i32).map_err(explained("find the GPU"))?;
        // SAFETY: the driver gave this device.
        let context = unsafe { result::primary_ctx::retain(device) }.map_err(explained("open the GPU"))?;
        static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
        if !IS_REGISTERED.swap(true, Ordering::Relaxed) {
            // SAFETY: the handler only waits. Registered after the driver's own, it runs before them.
            unsafe { libc::atexit(leave_the_driver) };
        }
        Ok(Arc::new(Self { index, device, context: Handle::of(context) }))
    }

    /// Fails in the child of a fork, where no call may be made and no lock taken.
    pub(super) fn check_process(&self) -> Result<()> {
        start()
    }

    /// Runs `work` with this context current, and then restores the caller's, so that a framework's device stays.
    pub(super) fn enter<T>(self: &Arc<Self>, work: impl FnOnce(&Current) -> Result<T>) -> Result<T> {
        inside(|| {
            // SAFETY: the context is retained.
            unsafe { sys::cuCtxPushCurrent_v2(self.context.raw()) }.result().map_err(explained("use the GPU"))?;
            // Otherwise an allocation here would spoil a CUDA graph that another thread is capturing.
            let mut current = Current { gpu: self, mode: sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED };
            current.exchange_mode();
            work(&current)
        })
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and everything made in it holds this object.
        let _ = inside(|| Ok(unsafe { result::primary_ctx::release(self.device) }));
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Pinned,
    Device,
}

/// Proof that a GPU's context is current on this thread.
pub(super) struct Current<'a> {
    gpu: &'a Arc<Gpu>,
    mode: sys::CUstreamCaptureMode,
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        self.exchange_mode();
        // SAFETY: `enter` pushed it, and the call only writes the handle.
        unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}

/// The object is destroyed with this.
pub(super) struct Owned {
    gpu: Arc<Gpu>,
    pub(super) handle: Handle,
    destroy: unsafe fn(Handle) -> CUresult,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: `destroy` was chosen for this handle, which has no other owner.
        let _ = self.gpu.enter(|_| Ok(unsafe { (self.destroy)(self.handle) }));
    }
}

impl Current<'_> {
    fn exchange_mode(&mut self) {
        // SAFETY: the call only swaps a setting of this thread with `mode`.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut self.mode) };
    }

    fn own(&self, handle: Handle, destroy: unsafe fn(Handle) -> CUresult) -> Owned {
        Owned { gpu: Arc::clone(self.gpu), handle, destroy }
    }

    /// One that does not wait for the default stream.
    pub(super) fn stream(&self) -> Result<Owned> {
        let stream = result::stream::create(result::stream::StreamKind::NonBlocking);
        // SAFETY: the handle is that stream.
        let destroy = |stream: Handle| unsafe { sys::cuStreamDestroy_v2(stream.raw()) };
        Ok(self.own(Handle::of(stream.map_err(explained("make a stream"))?), destroy))
    }

    /// Waiting for it leaves the core to the workers, rather than spinning.
    pub(super) fn event(&self) -> Result<Owned> {
        let flags =
            sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 | sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32;
        let mut event = null_mut();
        // SAFETY: the call only writes the handle.
        unsafe { sys::cuEventCreate(&mut event, flags) }.result().map_err(explained("make an event"))?;
        // SAFETY: the handle is that event.
        Ok(self.own(Handle::of(event), |event| unsafe { sys::cuEventDestroy_v2(event.raw()) }))
    }

    /// `None` if memory is short. It must be dropped only once no work uses it.
    pub(super) fn allocate(&self, place: Place, size: usize) -> Result<Option<Owned>> {
        if let memory @ Some(_) = self.allocate_now(place, size)? {
            return Ok(memory);
        }
        reaper::catch_up()?;
        self.allocate_now(place, size)
    }

    fn allocate_now(&self, place: Place, size: usize) -> Result<Option<Owned>> {
        // SAFETY: `size` is above 0, and each kind of memory is freed by its own call. Pinned memory is zeroed, as it
        // is lent as slices. It is not write-combined, since the host reads it too.
        let made = unsafe {
            match place {
                Place::Device => result::malloc_sync(size)
                    .map(|start| self.own(Handle(start as usize), |start| sys::cuMemFree_v2(start.0 as u64))),
                Place::Pinned => result::malloc_host(size, sys::CU_MEMHOSTALLOC_PORTABLE).map(|start| {
                    start.cast::<u8>().write_bytes(0, size);
                    self.own(Handle::of(start), |start| sys::cuMemFreeHost(start.raw()))
                }),
            }
        };
        match made {
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
            made => made.map(Some).map_err(explained("allocate memory")),
        }
    }

    /// Says that `what` does not fit, with the sizes.
    pub(super) fn shortage(&self, place: Place, what: &str, size: usize, remedy: &str) -> Error {
        let (size, index) = (bytes(size as u64), self.gpu.index);
        failure(match (place, result::mem_get_info()) {
            (Place::Device, Ok((free, total))) => {
                let (free, total) = (bytes(free as u64), bytes(total as u64));
                format!("out of memory: {what} needs {size}, but cuda:{index} has {free} free of {total}; {remedy}")
            }
            (Place::Device, _) => format!("out of memory: {what} needs {size} on cuda:{index}; {remedy}"),
            (Place::Pinned, _) => format!("out of memory: {what} needs {size} of pinned memory; {remedy}"),
        })
    }

    /// # Safety
    /// `stream` is one of this context, or a default stream.
    pub(super) unsafe fn record(&self, event: &Owned, stream: Handle) -> Result<()> {
        // SAFETY: by the caller.
        unsafe { result::event::record(event.handle.raw(), stream.raw()) }.map_err(explained("record an event"))
    }

    /// Makes later work on `stream` wait for `event`. The host goes on.
    ///
    /// # Safety
    /// As for [`record`](Self::record).
    pub(super) unsafe fn order(&self, event: &Owned, stream: Handle) -> Result<()> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: by the caller.
        unsafe { result::stream::wait_event(stream.raw(), event.handle.raw(), flags) }
            .map_err(explained("make a stream wait"))
    }

    pub(super) fn is_done(&self, event: &Owned) -> Result<bool> {
        // SAFETY: the event is alive.
        match unsafe { result::event::query(event.handle.raw()) } {
            Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
            outcome => outcome.map(|()| true).map_err(explained("finish its work")),
        }
    }

    pub(super) fn wait(&self, event: &Owned) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { result::event::synchronize(event.handle.raw()) }.map_err(explained("finish its work"))
    }

    pub(super) fn wait_for_stream(&self, stream: &Owned) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { result::stream::synchronize(stream.handle.raw()) }.map_err(explained("finish its work"))
    }

    /// Waits for every stream of the GPU, the framework's too.
    pub(super) fn wait_for_all(&self) -> Result<()> {
        result::ctx::synchronize().map_err(explained("finish its work"))
    }

    /// The same for every other GPU that this process uses.
    pub(super) fn wait_for_others(&self) -> Result<()> {
        for index in (0..visible()?).filter(|&index| index != self.gpu.index) {
            let (mut flags, mut is_active) = (0, 0);
            let device = result::device::get(index as i32).map_err(explained("find a GPU"))?;
            // SAFETY: the call only writes the two numbers.
            let state = unsafe { sys::cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_active) };
            state.result().map_err(explained("find a GPU"))?;
            if is_active != 0 {
                Gpu::open(Some(index))?.enter(|other| other.wait_for_all())?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// `from` is pinned, and stays as it is until the copy has run. `to` has room for it until then.
    pub(super) unsafe fn upload(&self, from: *const u8, len: usize, to: u64, stream: &Owned) -> Result<()> {
        // SAFETY: by the caller.
        unsafe { sys::cuMemcpyHtoDAsync_v2(to, from.cast(), len, stream.handle.raw()) }
            .result()
            .map_err(explained("upload a batch"))
    }

    /// Copies after the work on `stream`, and waits.
    ///
    /// # Safety
    /// `from` has as many bytes as `to`.
    pub(super) unsafe fn download(&self, from: u64, to: &mut [u8], stream: &Owned) -> Result<()> {
        // SAFETY: by the caller, and `to` is borrowed until the copy has run.
        unsafe { result::memcpy_dtoh_async(to, from, stream.handle.raw()) }.map_err(explained("download a tensor"))?;
        self.wait_for_stream(stream)
    }

    pub(super) fn kernels(&self) -> Result<Owned> {
        // SAFETY: the text ends with a null.
        let module = unsafe { result::module::load_data(PTX.as_ptr().cast()) };
        // SAFETY: the handle is that module.
        let unload = |module: Handle| unsafe { sys::cuModuleUnload(module.raw()) };
        Ok(self.own(Handle::of(module.map_err(explained("load the kernels"))?), unload))
    }

    pub(super) fn kernel(&self, module: &Owned, name: &CStr) -> Result<Handle> {
        // SAFETY: the module is alive.
        let kernel = unsafe { result::module::get_function(module.handle.raw(), name.to_owned()) };
        kernel.map(Handle::of).map_err(explained("find a kernel"))
    }

    /// The first argument is the number of threads, which is above 0.
    ///
    /// # Safety
    /// The arguments are those that the kernel declares, and their memory stays until it has run.
    pub(super) unsafe fn launch(&self, kernel: Handle, arguments: &mut [u64], stream: &Owned) -> Result<()> {
        let grid = (arguments[0].div_ceil(BLOCK_THREADS).min(MOST_BLOCKS) as u32, 1, 1);
        // The driver ignores the last null. It lets the tests count the arguments.
        let mut pointers: Vec<_> =
            arguments.iter_mut().map(|own| std::ptr::from_mut(own).cast::<c_void>()).chain([null_mut()]).collect();
        // SAFETY: by the caller.
        unsafe {
            result::launch_kernel(
                kernel.raw(),
                grid,
                (BLOCK_THREADS as u32, 1, 1),
                0,
                stream.handle.raw(),
                &mut pointers,
            )
        }
        .map_err(explained("launch a kernel"))
    }
}
