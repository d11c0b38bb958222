//! An array as a view of bytes. Crops, flips, transposes and changes of type wait until its values are needed.

use std::ops::{Deref, Range};

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;

use super::convert;
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};

#[derive(Clone)]
pub(crate) enum Bytes<'a> {
    Borrowed(&'a [u8]),
    Shared(Buffer),
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Bytes<'_> {
    pub(super) fn slice(self, part: Range<usize>) -> Self {
        match self {
            Self::Borrowed(bytes) => Self::Borrowed(&bytes[part]),
            Self::Shared(bytes) => Self::Shared(bytes.slice_with_length(part.start, part.len())),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Strided<'a> {
    bytes: Bytes<'a>,
    stored: DataType,
    is_swapped: bool,
    /// What the values are read as. It must hold them all.
    pub(super) data_type: DataType,
    pub(crate) shape: Vec<usize>,
    /// The step along each axis. It and the start are in bytes.
    strides: Vec<isize>,
    start: usize,
}

fn width_of(data_type: &DataType) -> usize {
    if let DataType::FixedSizeBinary(width) = data_type {
        *width as usize
    } else {
        data_type.primitive_width().unwrap_or(1)
    }
}

/// The number of values, if a column can hold that many in a row.
pub(super) fn checked_size(shape: &[usize]) -> Result<usize> {
    let size =
        shape.iter().try_fold(1_usize, |size, &side| size.checked_mul(side)).filter(|&size| size <= i32::MAX as usize);
    size.ok_or_else(|| Error::data(format!("the shape {shape:?} has over 2,147,483,647 values; crop it first")))
}

fn pick<const N: usize>(bytes: &[u8], (start, stride): (usize, isize), out: &mut [u8]) {
    for (nth, out) in out.as_chunks_mut::<N>().0.iter_mut().enumerate() {
        out.copy_from_slice(&bytes[start.wrapping_add_signed(nth as isize * stride)..][..N]);
    }
}

impl<'a> Strided<'a> {
    /// Values in row-major order, from `start` on.
    pub(super) fn new(bytes: Bytes<'a>, start: usize, stored: DataType, shape: Vec<usize>, is_swapped: bool) -> Self {
        let stride = |axis: usize| (width_of(&stored) * shape[axis + 1..].iter().product::<usize>()) as isize;
        let strides = (0..shape.len()).map(stride).collect();
        Self { bytes, data_type: stored.clone(), stored, is_swapped, shape, strides, start }
    }

    pub(super) fn of(values: &ArrayRef, shape: Vec<usize>) -> Self {
        Self::new(Bytes::Shared(values.to_data().buffers()[0].clone()), 0, values.data_type().clone(), shape, false)
    }

    /// Scales the strides, for values that lie `step` bytes apart.
    pub(super) fn spread(&mut self, step: usize) {
        let width = width_of(&self.stored) as isize;
        self.strides.iter_mut().for_each(|stride| *stride = *stride / width * step as isize);
    }

    pub(crate) fn crop(&mut self, axis: usize, part: Range<usize>) {
        self.start = self.start.wrapping_add_signed(part.start as isize * self.strides[axis]);
        self.shape[axis] = part.len();
    }

    pub(super) fn flip(&mut self, axis: usize) {
        self.start = self.start.wrapping_add_signed((self.shape[axis] as isize - 1) * self.strides[axis]);
        self.strides[axis] = -self.strides[axis];
    }

    pub(super) fn transpose(&mut self, order: &[usize]) {
        (self.shape, self.strides) = order.iter().map(|&axis| (self.shape[axis], self.strides[axis])).unzip();
    }

    /// The bytes of the values, in the type that they are read as.
    pub(crate) fn byte_len(&self) -> usize {
        self.shape.iter().product::<usize>() * width_of(&self.data_type)
    }

    /// How many of the first axes remain when those that lie in one stretch are taken together.
    fn outer_axes(&self) -> usize {
        let mut stretch = width_of(&self.stored);
        let continues = |&axis: &usize| {
            let follows = self.shape[axis] == 1 || self.strides[axis] == stretch as isize;
            stretch *= self.shape[axis];
            follows
        };
        self.shape.len() - (0..self.shape.len()).rev().take_while(continues).count()
    }

    fn copy_from(&self, axis: usize, outer: usize, start: usize, out: &mut [u8]) {
        if axis == outer {
            return out.copy_from_slice(&self.bytes[start..][..out.len()]);
        }
        let (stride, each) = (self.strides[axis], out.len() / self.shape[axis]);
        match (axis + 1 == outer, each) {
            (true, 1) => pick::<1>(&self.bytes, (start, stride), out),
            (true, 2) => pick::<2>(&self.bytes, (start, stride), out),
            (true, 4) => pick::<4>(&self.bytes, (start, stride), out),
            (true, 8) => pick::<8>(&self.bytes, (start, stride), out),
            _ => {
                for (nth, out) in out.chunks_exact_mut(each).enumerate() {
                    self.copy_from(axis + 1, outer, start.wrapping_add_signed(nth as isize * stride), out);
                }
            }
        }
    }

    fn copy_stored(&self, out: &mut [u8]) {
        if !out.is_empty() {
            self.copy_from(0, self.outer_axes(), self.start, out);
        }
        if self.is_swapped {
            out.chunks_exact_mut(width_of(&self.stored)).for_each(<[u8]>::reverse);
        }
    }

    /// Writes the values in row-major order.
    pub(crate) fn copy_to(&self, out: &mut [u8]) -> Result<()> {
        match self.stored == self.data_type {
            true => self.copy_stored(out),
            false => out.copy_from_slice(&self.buffer()?),
        }
        Ok(())
    }

    /// The values in row-major order, and without a copy if they lie so.
    pub(crate) fn values(&self) -> Result<ArrayRef> {
        let (count, width) = (checked_size(&self.shape)?, width_of(&self.stored));
        let is_aligned =
            |all: &Buffer| !self.stored.is_primitive() || (all.as_ptr() as usize + self.start).is_multiple_of(width);
        let buffer = match &self.bytes {
            Bytes::Shared(all) if count > 0 && self.outer_axes() == 0 && !self.is_swapped && is_aligned(all) => {
                all.slice_with_length(self.start, count * width)
            }
            _ => {
                let mut copy = Pooled::new(count * width)?;
                self.copy_stored(copy.bytes());
                copy.finish()
            }
        };
        let stored = make_array(ArrayData::builder(self.stored.clone()).len(count).add_buffer(buffer).build()?);
        convert::exactly(stored, &self.data_type)
    }

    pub(crate) fn buffer(&self) -> Result<Buffer> {
        Ok(self.values()?.to_data().buffers()[0].slice_with_length(0, self.byte_len()))
    }

    /// Makes `axis` of the places that `sources` name in it. Where they name none, the value is `fill`.
    pub(super) fn take(&mut self, axis: usize, sources: &[Option<usize>], fill: f64) -> Result<()> {
        let side = self.shape[axis];
        let mut shape = self.shape.clone();
        let width = width_of(&self.data_type);
        shape[axis] = sources.len();
        let mut made = Pooled::new(checked_size(&shape)? * width)?;
        let inner = shape[axis + 1..].iter().product::<usize>();
        let blank = convert::bytes_of(fill, &self.data_type)?.repeat(inner);
        let all = self.buffer()?;
        let each = inner * width;
        for (from, to) in all.chunks_exact(side * each).zip(made.bytes().chunks_exact_mut(sources.len() * each)) {
            let mut done = 0;
            for run in sources.chunk_by(|a, b| a.is_some() && a.map(|a| a + 1) == *b) {
                let part = run[0].map_or(&blank[..], |first| &from[first * each..][..run.len() * each]);
                to[done..][..part.len()].copy_from_slice(part);
                done += part.len();
            }
        }
        *self = Self::new(Bytes::Shared(made.finish()), 0, self.data_type.clone(), shape, false);
        Ok(())
    }
}
