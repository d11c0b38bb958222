//! Pixels, with crops and flips put off until they are needed.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use super::codec::{self, Header, Rect};
use super::gpu::JpegLayout;
use crate::base::error::Result;
use crate::ops::memory::zeroed;

/// The buffers that a thread keeps: a step's input and output, for an image and for its mask.
const MAX_SPARE: usize = 4;
/// A larger buffer, of RGB over five megapixels, is freed. Kept, it would hold that memory on every thread.
const MAX_SPARE_BYTES: usize = 16 << 20;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Bytes with arbitrary contents, which their thread uses again.
pub(super) struct Scratch {
    memory: Vec<u8>,
    len: usize,
}

impl Scratch {
    pub(super) fn new(len: usize) -> Result<Self> {
        let memory = SPARE.with_borrow_mut(Vec::pop).filter(|memory| memory.len() >= len);
        Ok(Self { memory: memory.map_or_else(|| zeroed(len), Ok)?, len })
    }
}

impl Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[..self.len]
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[..self.len]
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| {
            if spare.len() < MAX_SPARE && self.memory.len() <= MAX_SPARE_BYTES {
                spare.push(std::mem::take(&mut self.memory));
            }
        });
    }
}

/// Calls a function that is generic over the number of channels.
macro_rules! for_channels {
    ($channels:expr, $function:ident($($argument:expr),*)) => {
        match $channels {
            1 => $function::<1>($($argument),*),
            2 => $function::<2>($($argument),*),
            3 => $function::<3>($($argument),*),
            _ => $function::<4>($($argument),*),
        }
    };
}
pub(super) use for_channels;

enum Store<'a> {
    Encoded(&'a [u8], Header),
    Borrowed(&'a [u8]),
    Owned(Scratch),
}

/// An image of 1 to 4 interleaved channels. It is never empty.
pub(super) struct Raster<'a> {
    store: Store<'a>,
    stored_width: usize,
    pub(super) window: Rect,
    is_mirrored: bool,
    pub(super) channels: usize,
}

/// Rows of pixels that may lie apart, and may have to be read from right to left.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    bytes: &'a [u8],
    stride: usize,
    pub(super) height: usize,
    pub(super) width: usize,
    pub(super) channels: usize,
    pub(super) is_mirrored: bool,
}

impl<'a> View<'a> {
    #[inline(always)]
    pub(super) fn row(&self, y: usize) -> &'a [u8] {
        &self.bytes[y * self.stride..][..self.width * self.channels]
    }

    /// The same pixels as one long row, if they lie so.
    pub(super) fn joined(self) -> Self {
        match self.stride == self.width * self.channels && !self.is_mirrored {
            true => Self { height: 1, width: self.height * self.width, ..self },
            false => self,
        }
    }

    pub(super) fn copy_to(self, out: &mut [u8]) {
        fn mirror<const C: usize>(row: &[u8], out: &mut [u8]) {
            let pixels = row.as_chunks::<C>().0.iter().rev();
            out.as_chunks_mut::<C>().0.iter_mut().zip(pixels).for_each(|(out, pixel)| *out = *pixel);
        }
        let view = self.joined();
        for (y, out) in out.chunks_exact_mut(view.width * view.channels).enumerate() {
            match view.is_mirrored {
                true => for_channels!(view.channels, mirror(view.row(y), out)),
                false => out.copy_from_slice(view.row(y)),
            }
        }
    }
}

impl<'a> Raster<'a> {
    fn new(store: Store<'a>, height: usize, width: usize, channels: usize) -> Self {
        let window = Rect { top: 0, left: 0, height, width };
        Self { store, stored_width: width, window, is_mirrored: false, channels }
    }

    pub(super) fn encoded(bytes: &'a [u8], header: Header, channels: usize) -> Self {
        Self::new(Store::Encoded(bytes, header), header.height, header.width, channels)
    }

    pub(super) fn borrowed(pixels: &'a [u8], height: usize, width: usize, channels: usize) -> Self {
        Self::new(Store::Borrowed(pixels), height, width, channels)
    }

    pub(super) fn owned(pixels: Scratch, height: usize, width: usize, channels: usize) -> Self {
        Self::new(Store::Owned(pixels), height, width, channels)
    }

    /// The height and the width.
    pub(super) fn size(&self) -> (usize, usize) {
        (self.window.height, self.window.width)
    }

    pub(super) fn len(&self) -> usize {
        self.window.height * self.window.width * self.channels
    }

    /// The file, if the image is just its window and a GPU may decode that.
    pub(super) fn plain_jpeg(&self) -> Option<(&'a [u8], JpegLayout)> {
        let Store::Encoded(bytes, header) = &self.store else { return None };
        (!self.is_mirrored).then(|| codec::plain_jpeg(bytes, header))?.map(|layout| (*bytes, layout))
    }

    /// `part` lies inside the image.
    pub(super) fn crop(&mut self, part: Rect) {
        let left = if self.is_mirrored { self.window.width - part.left - part.width } else { part.left };
        self.window = Rect { top: self.window.top + part.top, left: self.window.left + left, ..part };
    }

    pub(super) fn mirror(&mut self) {
        self.is_mirrored = !self.is_mirrored;
    }

    pub(super) fn view(&mut self) -> Result<View<'_>> {
        let (height, width) = self.size();
        let channels = self.channels;
        let is_mirrored = self.is_mirrored;
        if let Store::Encoded(bytes, header) = &self.store {
            let mut pixels = Scratch::new(self.len())?;
            codec::decode(bytes, header, channels, self.window, &mut pixels)?;
            *self = Self { is_mirrored, ..Self::owned(pixels, height, width, channels) };
        }
        let stored = match &self.store {
            Store::Borrowed(pixels) | Store::Encoded(pixels, _) => pixels,
            Store::Owned(pixels) => &**pixels,
        };
        let stride = self.stored_width * channels;
        let bytes = &stored[self.window.top * stride + self.window.left * channels..];
        Ok(View { bytes, stride, height, width, channels, is_mirrored })
    }

    pub(super) fn copy_to(&mut self, out: &mut [u8]) -> Result<()> {
        match &self.store {
            Store::Encoded(bytes, header) if !self.is_mirrored => {
                codec::decode(bytes, header, self.channels, self.window, out)
            }
            _ => self.view().map(|view| view.copy_to(out)),
        }
    }

    fn is_tight(&self) -> bool {
        self.window.width == self.stored_width && !self.is_mirrored
    }

    /// The rows, one straight after another.
    pub(super) fn pixels(&mut self) -> Result<&[u8]> {
        if !(self.is_tight() && matches!(self.store, Store::Borrowed(_))) {
            return self.pixels_mut().map(|pixels| &*pixels);
        }
        let len = self.len();
        Ok(&self.view()?.bytes[..len])
    }

    pub(super) fn pixels_mut(&mut self) -> Result<&mut [u8]> {
        let (height, width) = self.size();
        let len = self.len();
        if !(self.is_tight() && matches!(self.store, Store::Owned(_))) {
            let mut pixels = Scratch::new(len)?;
            self.copy_to(&mut pixels)?;
            *self = Self::owned(pixels, height, width, self.channels);
        }
        Ok(match &mut self.store {
            Store::Owned(pixels) => &mut pixels[self.window.top * width * self.channels..][..len],
            _ => &mut [],
        })
    }

    /// Replaces the image by the one that `make` writes from it.
    pub(super) fn remake(
        &mut self,
        (height, width): (usize, usize),
        channels: usize,
        make: impl FnOnce(&[u8], &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let pixels = self.pixels()?;
        let mut out = Scratch::new(height * width * channels)?;
        make(pixels, &mut out)?;
        *self = Self::owned(out, height, width, channels);
        Ok(())
    }

    pub(super) fn turn_upside_down(&mut self) -> Result<()> {
        let row = self.window.width * self.channels;
        self.remake(self.size(), self.channels, |pixels, out| {
            out.chunks_exact_mut(row).zip(pixels.rchunks_exact(row)).for_each(|(out, row)| out.copy_from_slice(row));
            Ok(())
        })
    }

    /// Stands the image upright, from an EXIF orientation.
    pub(super) fn orient(&mut self, orientation: u8) -> Result<()> {
        fn transpose<const C: usize>(pixels: &[u8], height: usize, width: usize, out: &mut [u8]) {
            let pixels = pixels.as_chunks::<C>().0;
            for (x, row) in out.as_chunks_mut::<C>().0.chunks_exact_mut(height).enumerate() {
                row.iter_mut().enumerate().for_each(|(y, out)| *out = pixels[y * width + x]);
            }
        }
        let (height, width) = self.size();
        let channels = self.channels;
        if orientation >= 5 {
            self.remake((width, height), channels, |pixels, out| {
                for_channels!(channels, transpose(pixels, height, width, out));
                Ok(())
            })?;
        }
        if matches!(orientation, 3 | 4 | 7 | 8) {
            self.turn_upside_down()?;
        }
        if matches!(orientation, 2 | 3 | 6 | 7) {
            self.mirror();
        }
        Ok(())
    }
}
