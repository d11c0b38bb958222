//! The CUDA driver: starting it, choosing a GPU, and entering its context.

mod api;
mod calls;

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use self::api::{Api, FORKED};
pub(super) use self::api::{Handle, failure};
pub use self::calls::set_reclaimer;
pub(super) use self::calls::{CurrentGpu, DriverObject, MemoryKind};
use crate::base::error::{Error, Result};
use crate::base::interrupt::is_shutting_down;
use crate::base::process::generation;
use crate::base::size::counted;

/// How long an exit waits for calls into the driver, which take milliseconds unless the GPU hangs.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(2);
const NEVER: u64 = u64::MAX;

/// The generation of the process that started the driver.
static STARTED_IN: AtomicU64 = AtomicU64::new(NEVER);
static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// How many threads are using the driver.
static INSIDE: AtomicUsize = AtomicUsize::new(0);

/// Has the process's exit wait for our threads to leave CUDA. Call it after each library has registered its own
/// handlers, as they run last to first.
///
/// CUDA tears itself down at exit, and a call from another thread at that time can crash or hang the process.
pub(super) fn guard_exit() {
    extern "C" fn leave_the_driver() {
        let is_first = !IS_EXITING.swap(true, Ordering::SeqCst);
        let is_ours = STARTED_IN.load(Ordering::Relaxed) == generation();
        let began = Instant::now();
        while is_first && is_ours && INSIDE.load(Ordering::SeqCst) > 0 && began.elapsed() < PATIENCE_AT_EXIT {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    // SAFETY: the handler only waits.
    unsafe { libc::atexit(leave_the_driver) };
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

fn start() -> Result<&'static Api> {
    let api = Api::get()?;
    match STARTED_IN.load(Ordering::Relaxed) {
        NEVER => {
            // SAFETY: it may be called any number of times.
            unsafe { (api.cuInit)(0) }.check("start")?;
            STARTED_IN.store(generation(), Ordering::Relaxed);
        }
        started if started != generation() => return Err(failure(FORKED)),
        _ => {}
    }
    Ok(api)
}

/// Fails without a driver, and in the child of a fork, where no call may be made and no lock taken.
pub(crate) fn check_process() -> Result<()> {
    start().map(drop)
}

/// The number that `call` writes.
fn number(action: &str, call: impl FnOnce(*mut c_int) -> api::Status) -> Result<c_int> {
    let mut number = 0;
    call(&mut number).check(action).map(|()| number)
}

/// The latest major release of CUDA that the driver can run.
pub(super) fn cuda_release() -> Result<u32> {
    let api = start()?;
    // SAFETY: the call only writes the number.
    number("tell its version", |version| unsafe { (api.cuDriverGetVersion)(version) }).map(|full| full as u32 / 1000)
}

fn visible() -> Result<usize> {
    let api = start()?;
    // SAFETY: the call only writes the number.
    number("count the GPUs", |count| unsafe { (api.cuDeviceGetCount)(count) }).map(|count| count as usize)
}

/// How many GPUs this process can use: 0 without a driver. It starts the driver, which a later fork cannot use.
pub fn device_count() -> usize {
    visible().unwrap_or(0)
}

/// Whether [`device_count`] is above 0.
pub fn is_available() -> bool {
    device_count() > 0
}

/// Fails unless there is such a GPU. It makes no context there.
pub(crate) fn check_index(index: usize) -> Result<()> {
    let count = visible()?;
    if index < count {
        return Ok(());
    }
    let count = counted(count as u64, "GPU");
    Err(failure(format!(
        "there is no cuda:{index}: this process sees {count}, counted from 0; check CUDA_VISIBLE_DEVICES"
    )))
}

fn device_at(api: &Api, index: usize) -> Result<c_int> {
    // SAFETY: the call only writes the number.
    number("find the GPU", |device| unsafe { (api.cuDeviceGet)(device, index as c_int) })
}

/// The GPU of this thread's current context, else the first.
pub(crate) fn current_index() -> Result<usize> {
    const ACTION: &str = "find the current GPU";
    let api = start()?;
    let mut context = Handle::default();
    // SAFETY: the call only writes the handle.
    unsafe { (api.cuCtxGetCurrent)(&mut context) }.check(ACTION)?;
    if context == Handle::default() {
        return Ok(0);
    }
    // SAFETY: a context is current, and the call only writes the number.
    let current = number(ACTION, |device| unsafe { (api.cuCtxGetDevice)(device) })?;
    Ok((0..visible()?).find(|&index| device_at(api, index).is_ok_and(|device| device == current)).unwrap_or(0))
}

/// The primary context of a GPU, which is the one that frameworks use.
pub(super) struct Gpu {
    pub(super) index: usize,
    api: &'static Api,
    device: c_int,
    context: Handle,
}

impl Gpu {
    pub(super) fn open(index: usize) -> Result<Arc<Self>> {
        check_index(index)?;
        let api = start()?;
        let device = device_at(api, index)?;
        let mut context = Handle::default();
        // SAFETY: the driver gave this device.
        unsafe { (api.cuDevicePrimaryCtxRetain)(&mut context, device) }.check("open the GPU")?;
        static IS_GUARDED: AtomicBool = AtomicBool::new(false);
        if !IS_GUARDED.swap(true, Ordering::Relaxed) {
            guard_exit();
        }
        Ok(Arc::new(Self { index, api, device, context }))
    }

    /// Runs `work` with this context current, and then restores the caller's, so that a framework's device stays.
    pub(super) fn enter<T>(self: &Arc<Self>, work: impl FnOnce(&CurrentGpu) -> Result<T>) -> Result<T> {
        inside(|| work(&CurrentGpu::push(self)?))
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and everything made in it holds this object.
        let _ = inside(|| Ok(unsafe { (self.api.cuDevicePrimaryCtxRelease_v2)(self.device) }));
    }
}
