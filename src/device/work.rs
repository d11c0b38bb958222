//! What the GPU is to do for one batch. Workers write it down before any memory has been chosen.

use std::ffi::CStr;
use std::ops::Range;

use arrow::buffer::Buffer;

use super::fft::Fft;
use super::pinned::BumpAllocator;
use super::pool::Lease;
use crate::base::error::Result;

/// Where some values will be, or a plain argument of a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum At {
    /// Which of the uploaded buffers, and an offset in it.
    Sent(usize, usize),
    /// An offset among the results.
    Made(usize),
    /// An offset in memory that the next upload overwrites.
    Scratch(usize),
    /// A number, or an address that is known already.
    Plain(usize),
}

impl At {
    pub(crate) const NULL: Self = Self::Plain(0);

    pub(crate) fn offset(self, bytes: usize) -> Self {
        match self {
            Self::Sent(nth, offset) => Self::Sent(nth, offset + bytes),
            Self::Made(offset) => Self::Made(offset + bytes),
            Self::Scratch(offset) => Self::Scratch(offset + bytes),
            Self::Plain(address) => Self::Plain(address + bytes),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum GpuFunction {
    Kernel(&'static CStr),
    /// A transform, whose arguments are the spectra and the frames.
    Fft(Fft),
}

pub(super) struct GpuCall {
    /// A call depends only on those of earlier stages.
    pub(super) stage: usize,
    pub(super) function: GpuFunction,
    pub(super) arguments: Range<usize>,
}

#[derive(Default)]
pub(crate) struct Work {
    pub(crate) sent: Vec<Buffer>,
    pub(super) calls: Vec<GpuCall>,
    pub(super) arguments: Vec<At>,
    /// The stage of the next call.
    stage: usize,
    pub(super) made: BumpAllocator,
    pub(super) scratch: BumpAllocator,
    /// The images that have been decoded for the calls to read.
    pub(super) decoded: Vec<Lease>,
}

impl AsMut<Self> for Work {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl Work {
    pub(crate) fn send(&mut self, buffer: Buffer) -> At {
        self.sent.push(buffer);
        At::Sent(self.sent.len() - 1, 0)
    }

    /// Sends `buffer` for the `nth`, which goes too only if a kernel reads it.
    pub(crate) fn replace(&mut self, nth: usize, buffer: Buffer) -> At {
        if self.arguments.iter().any(|at| matches!(*at, At::Sent(read, _) if read == nth)) {
            return self.send(buffer);
        }
        self.sent[nth] = buffer;
        At::Sent(nth, 0)
    }

    pub(crate) fn made(&mut self, len: usize) -> At {
        At::Made(self.made.take(len))
    }

    pub(super) fn scratch(&mut self, len: usize) -> At {
        At::Scratch(self.scratch.take(len))
    }

    /// Calls `add` for each item, whose work depends on no other's. Their calls of one kernel can then be one launch.
    pub(crate) fn side_by_side<W: AsMut<Self>, I, T>(
        owner: &mut W,
        items: impl IntoIterator<Item = I>,
        mut add: impl FnMut(&mut W, I) -> Result<T>,
    ) -> Result<Vec<T>> {
        let first = owner.as_mut().stage;
        let mut last = first;
        let results = items.into_iter().map(|item| {
            owner.as_mut().stage = first;
            let result = add(owner, item);
            last = last.max(owner.as_mut().stage);
            result
        });
        let results = results.collect();
        owner.as_mut().stage = last;
        results
    }

    pub(super) fn call(&mut self, function: GpuFunction, arguments: impl IntoIterator<Item = At>) {
        let start = self.arguments.len();
        self.arguments.extend(arguments);
        self.calls.push(GpuCall { stage: self.stage, function, arguments: start..self.arguments.len() });
        self.stage += 1;
    }

    /// Every kernel takes its number of threads, then memory, then numbers.
    pub(super) fn launch(&mut self, kernel: &'static CStr, threads: usize, memory: &[At], numbers: &[usize]) {
        if threads > 0 {
            let numbers = numbers.iter().copied().map(At::Plain);
            self.call(GpuFunction::Kernel(kernel), [At::Plain(threads)].iter().chain(memory).copied().chain(numbers));
        }
    }
}
