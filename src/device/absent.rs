//! Stands in for `device` without the `cuda` feature. No value of these types can be made.

/// A part of a batch's memory on a GPU.
#[derive(Clone, Debug)]
pub enum DeviceMemory {}

pub(crate) enum Offer {}

impl Offer {
    pub(crate) fn during<T>(&self, _: impl FnOnce() -> T) -> T {
        match *self {}
    }
}

/// A framework's allocator of pinned memory.
#[derive(Clone)]
pub enum PinnedAllocator {}
