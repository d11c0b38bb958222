//! Decoding JPEG files into device memory, on nvJPEG.
//!
//! nvJPEG gives the planes as they are stored, and a kernel of ours makes pixels of them as the CPU does. nvJPEG itself
//! either repeats chroma, which is up to 57 grey levels off, or blends it at a quarter of the speed, wrongly at the
//! edges of a crop, and with waits for the whole GPU.

mod decoder;
mod nvjpeg;

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use self::decoder::{DecodeTask, Decoder};
use self::nvjpeg::nvjpeg;
use super::driver::{CurrentGpu, check_process};
use super::pinned::BumpAllocator;
use super::pool::BlockPool;
use super::reaper;
use super::work::Work;
use crate::base::error::Result;
use crate::ops::image::gpu::{JpegLayout, Rect};

/// While one batch is in the hardware, the host prepares the next. Each decoder holds memory for a whole batch.
pub(crate) const MAX_DECODERS: usize = 2;
/// The side of the largest minimum coded unit, in pixels.
const MCU_SIDE: usize = 16;

/// Fails, and names the package, unless nvJPEG can be loaded.
pub(crate) fn check_nvjpeg() -> Result<()> {
    nvjpeg().map(drop)
}

/// A file, and the part of it that is wanted.
#[derive(Clone, Copy)]
pub(crate) struct Jpeg<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) layout: JpegLayout,
    pub(crate) window: Rect,
}

impl Jpeg<'_> {
    /// The whole MCUs that the window depends on. Chroma is blended with its neighbours, which may lie outside.
    fn region(&self) -> Rect {
        let span = |start: usize, len: usize, side: usize| {
            let first = start.saturating_sub(1) / MCU_SIDE * MCU_SIDE;
            (first, (start + len + 1).next_multiple_of(MCU_SIDE).min(side) - first)
        };
        let (top, height) = span(self.window.top, self.window.height, self.layout.size.0);
        let (left, width) = span(self.window.left, self.window.width, self.layout.size.1);
        Rect { top, left, height, width }
    }
}

/// The samples of a region of a file, on the GPU.
#[derive(Clone, Copy)]
pub(crate) struct Planes {
    pub(super) layout: JpegLayout,
    pub(super) region: Rect,
    /// The addresses of luma, and of blue and red chroma.
    pub(super) starts: [usize; 3],
    /// The bytes from one row to the next, in every plane.
    pub(super) pitch: usize,
}

impl Planes {
    /// Lays the planes of `file` out in `memory`. Their `starts` are offsets in it.
    fn new(file: &Jpeg, is_cropped: bool, memory: &mut BumpAllocator) -> Self {
        let (height, width) = file.layout.size;
        let region = if is_cropped { file.region() } else { Rect { top: 0, left: 0, height, width } };
        let pitch = region.width.next_multiple_of(MCU_SIDE);
        let down = file.layout.stretch.0;
        let starts = [1, down, down].map(|stretch| memory.take(pitch * region.height.next_multiple_of(2) / stretch));
        Self { layout: file.layout, region, starts, pitch }
    }
}

#[derive(Default)]
struct Decoders {
    idle: Vec<Decoder>,
    busy: usize,
}

/// The decoders of one loader, which its workers share, and the memory that they write to.
pub(crate) struct JpegDecoders {
    pool: Arc<BlockPool>,
    decoders: Mutex<Decoders>,
    returned: Condvar,
}

impl JpegDecoders {
    pub(super) fn new(pool: Arc<BlockPool>) -> Self {
        Self { pool, decoders: Mutex::default(), returned: Condvar::new() }
    }

    fn with_decoder<T>(&self, gpu: &CurrentGpu, work: impl FnOnce(&mut Decoder) -> Result<T>) -> Result<T> {
        let mut decoders = self.decoders.lock();
        self.returned.wait_while(&mut decoders, |decoders| decoders.busy == MAX_DECODERS);
        decoders.busy += 1;
        let idle = decoders.idle.pop();
        drop(decoders);
        let mut decoder = idle.map_or_else(|| Decoder::new(gpu), Ok);
        let result = decoder.as_mut().map_err(|error| error.clone()).and_then(work);
        let mut decoders = self.decoders.lock();
        decoders.busy -= 1;
        decoders.idle.extend(decoder);
        self.returned.notify_one();
        result
    }

    /// The planes of each file, for the calls of `work` to read. `None` if nvJPEG does not take the file.
    pub(crate) fn decode(&self, work: &mut Work, files: &[Jpeg]) -> Result<Vec<Option<Planes>>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        self.pool.gpu.enter(|gpu| {
            self.with_decoder(gpu, |decoder| {
                let mut memory = BumpAllocator::default();
                let all: Vec<_> =
                    files.iter().map(|file| Planes::new(file, decoder.is_hardware, &mut memory)).collect();
                let lease = self.pool.take(gpu, memory.end)?;
                let mut tasks = Vec::with_capacity(files.len());
                for (nth, (file, planes)) in files.iter().zip(all).enumerate() {
                    let planes = Planes { starts: planes.starts.map(|offset| lease.start() + offset), ..planes };
                    let task = DecodeTask { nth, bytes: file.bytes, planes };
                    if decoder.takes(gpu, &task)? {
                        tasks.push(task);
                    }
                }
                let mut decoded = vec![None; files.len()];
                // SAFETY: the lease has room for all, and its pool gives only blocks that no queued work uses.
                unsafe { decoder.decode(gpu, &tasks, &mut |task| decoded[task.nth] = Some(task.planes)) }?;
                work.decoded.push(lease);
                Ok(decoded)
            })
        })
    }
}

impl Drop for JpegDecoders {
    fn drop(&mut self) {
        if check_process().is_ok() {
            let idle = std::mem::take(&mut self.decoders.get_mut().idle);
            reaper::later(move || drop(idle));
            self.pool.close();
        }
    }
}
