//! What the GPU is to do for one batch. Workers write it down before any memory has been chosen.

use std::ffi::CStr;

use arrow::buffer::Buffer;

use super::parcel::aligned;

/// Where some values will be, or a plain argument of a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum At {
    /// Which of the uploaded buffers.
    Sent(usize),
    /// An offset among the results.
    Made(usize),
    /// An offset in memory that the next batch overwrites.
    Scratch(usize),
    /// A number, or an address of preloaded rows.
    Plain(u64),
}

pub(super) struct Launch {
    pub(super) kernel: &'static CStr,
    /// Each with the bytes that are added to it.
    pub(super) arguments: Vec<(At, usize)>,
}

#[derive(Default)]
pub(crate) struct Work {
    pub(crate) sent: Vec<Buffer>,
    pub(super) launches: Vec<Launch>,
    pub(super) made_bytes: usize,
    pub(super) scratch_bytes: usize,
}

impl Work {
    pub(crate) fn send(&mut self, buffer: Buffer) -> At {
        self.sent.push(buffer);
        At::Sent(self.sent.len() - 1)
    }

    /// Sends `buffer` for the `nth`, which goes too only if a kernel reads it.
    pub(crate) fn replace(&mut self, nth: usize, buffer: Buffer) -> At {
        if self.launches.iter().flat_map(|launch| &launch.arguments).any(|(at, _)| *at == At::Sent(nth)) {
            return self.send(buffer);
        }
        self.sent[nth] = buffer;
        At::Sent(nth)
    }

    pub(super) fn made(&mut self, len: usize) -> At {
        self.made_bytes += aligned(len);
        At::Made(self.made_bytes - aligned(len))
    }

    pub(super) fn scratch(&mut self, len: usize) -> At {
        self.scratch_bytes += aligned(len);
        At::Scratch(self.scratch_bytes - aligned(len))
    }

    /// Every kernel takes its number of threads, then memory, then numbers.
    pub(super) fn launch(&mut self, kernel: &'static CStr, threads: usize, memory: &[(At, usize)], numbers: &[usize]) {
        let plain = |&number: &usize| (At::Plain(number as u64), 0);
        if threads > 0 {
            let arguments =
                [plain(&threads)].into_iter().chain(memory.iter().copied()).chain(numbers.iter().map(plain));
            self.launches.push(Launch { kernel, arguments: arguments.collect() });
        }
    }
}
