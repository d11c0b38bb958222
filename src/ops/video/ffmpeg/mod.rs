//! FFmpeg, through its libraries. It is given bytes and constant options, and never a name or an address.

mod abi;
mod decoder;
mod library;
mod stream;

pub(super) use decoder::Decoder;
pub use library::offer_ffmpeg;
pub(super) use stream::{Packet, Stream};

/// Something that FFmpeg allocated, with the function that frees it. The pointer may be null.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut *mut T));

impl<T> Owned<T> {
    fn new(made: *mut T, free: unsafe extern "C" fn(*mut *mut T)) -> crate::Result<Self> {
        let exhausted = || std::io::Error::from(std::io::ErrorKind::OutOfMemory).into();
        if made.is_null() { Err(exhausted()) } else { Ok(Self(made, free)) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this alone owns it, and each of these functions takes a null too.
        unsafe { (self.1)(&raw mut self.0) }
    }
}
