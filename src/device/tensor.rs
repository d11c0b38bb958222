//! Tensors on a GPU, and how to use them in the right order.

use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::buffer::MutableBuffer;
use arrow::datatypes::ArrowNativeType;

use super::driver::Handle;
use super::pool::Lease;
use crate::base::error::{Error, Result};

/// A `CUstream` or `cudaStream_t`. Null is the default stream.
pub type RawStream = *mut c_void;
/// A `CUevent` or `cudaEvent_t`.
pub type RawEvent = *mut c_void;

/// A part of a batch's memory on a GPU. It keeps the whole batch's memory, which is used again after its last part.
#[derive(Clone)]
pub struct DeviceMemory {
    pub(super) lease: Arc<Lease>,
    pub(super) offset: usize,
}

impl DeviceMemory {
    /// The GPU's number.
    pub fn device(&self) -> usize {
        self.lease.pool.gpu.index
    }

    /// The `CUdeviceptr` for work on `stream`, which is made to wait for the upload. The host does not wait.
    ///
    /// The memory may be dropped as soon as that work is queued: it is not written again before the work has run.
    ///
    /// # Safety
    /// `stream` is a stream of this GPU's primary context, and lives until the whole batch has been dropped.
    pub unsafe fn on_stream(&self, stream: RawStream) -> Result<u64> {
        // SAFETY: by the caller.
        unsafe { self.lease.lend(Handle(stream as usize)) }?;
        Ok((self.lease.start() + self.offset) as u64)
    }

    /// The `CUdeviceptr`, and the event that any work on it must wait for. Both last as long as this does.
    ///
    /// As the streams are then unknown, the memory is freed rather than used again, which is slower.
    pub fn with_event(&self) -> (u64, RawEvent) {
        self.lease.expose();
        ((self.lease.start() + self.offset) as u64, self.lease.ready().handle.0 as RawEvent)
    }

    /// Says that the streams given to [`on_stream`](Self::on_stream) so far have queued all their work on the batch.
    #[doc(hidden)]
    pub fn release_streams(&self) {
        self.lease.release();
    }

    /// How many bytes this lies after `earlier`, if it does in the same allocation.
    #[doc(hidden)]
    pub fn offset_from(&self, earlier: &Self) -> Option<usize> {
        self.offset.checked_sub(earlier.offset).filter(|_| Arc::ptr_eq(&self.lease, &earlier.lease))
    }

    /// Blocks until the values are there.
    pub fn wait(&self) -> Result<()> {
        self.lease.pool.gpu.enter(|gpu| gpu.wait(self.lease.ready()))
    }

    /// The first `len` bytes, after all work that is queued on them.
    #[doc(hidden)]
    pub fn download(&self, len: usize) -> Result<MutableBuffer> {
        let pool = &self.lease.pool;
        let mut bytes = MutableBuffer::try_from_len_zeroed(len).map_err(|_| Error::out_of_memory())?;
        let len = len.min(self.lease.size().saturating_sub(self.offset));
        pool.gpu.enter(|gpu| {
            if self.lease.is_shared() {
                gpu.wait_for_all()?;
            }
            let from = self.lease.start() + self.offset;
            // SAFETY: those bytes lie within the lease.
            if len > 0 { unsafe { gpu.download(from, &mut bytes[..len], &pool.stream) } } else { Ok(()) }
        })?;
        Ok(bytes)
    }
}

impl fmt::Debug for DeviceMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuda:{}", self.device())
    }
}

/// Values of `T` on a GPU, in row-major order. They may still be on their way: see [`DeviceMemory`].
#[derive(Clone, Debug)]
pub struct DeviceTensor<T> {
    memory: DeviceMemory,
    shape: Vec<usize>,
    values: PhantomData<T>,
}

impl<T: ArrowNativeType> DeviceTensor<T> {
    pub(crate) fn new(memory: DeviceMemory, shape: Vec<usize>) -> Self {
        Self { memory, shape, values: PhantomData }
    }

    /// The length of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the values are, and how to wait for them.
    pub fn memory(&self) -> &DeviceMemory {
        &self.memory
    }

    /// A copy on the host, for tests and debugging. Once the address has been taken, it waits for the whole GPU.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        Ok(self.memory.download(self.len() * size_of::<T>())?.typed_data().to_vec())
    }
}
