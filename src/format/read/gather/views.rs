//! Gathering string views. Their bytes are copied too, so that a batch holds on to no more than its own rows.

use arrow::array::ByteView;
use arrow::buffer::{Buffer, NullBuffer};

use super::kernel::{damaged, not_text};
use super::{Chunks, Run, copy};
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};

pub(super) const VIEW_BYTES: usize = size_of::<u128>();
/// A value of up to this length lies in its view, behind the length.
const MAX_INLINE_BYTES: u32 = 12;

/// Views that have been gathered from `runs` of a node, and still point into the buffers of their chunks.
pub(super) struct Views<'a, C> {
    pub(super) chunks: &'a C,
    pub(super) node: usize,
    pub(super) runs: &'a [Run],
    pub(super) views: Pooled,
}

impl<'a, C: Chunks> Views<'a, C> {
    /// The bytes of the values that are not inline. The view of a null, which may hold anything, is cleared.
    pub(super) fn spans(&mut self, nulls: Option<&NullBuffer>) -> Result<Vec<&'a [u8]>> {
        let views = self.views.values::<u128>();
        let mut spans = Vec::with_capacity(views.len());
        let chunk_of_each = self.runs.iter().flat_map(|run| std::iter::repeat_n(run.chunk, run.len));
        for (row, (view, chunk)) in views.iter_mut().zip(chunk_of_each).enumerate() {
            let ByteView { length, buffer_index, offset, .. } = ByteView::from(*view);
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                *view = 0;
            } else if length > MAX_INLINE_BYTES {
                let buffer = self.chunks.data_buffer(chunk, self.node, buffer_index as usize);
                spans.push(buffer.get(offset as usize..offset as usize + length as usize).ok_or_else(damaged)?);
            }
        }
        Ok(spans)
    }

    /// The views, and the one buffer that they then point into. Both are valid for Arrow.
    pub(super) fn into_buffers(mut self, nulls: Option<&NullBuffer>, is_text: bool) -> Result<Vec<Buffer>> {
        let spans = self.spans(nulls)?;
        let total: usize = spans.iter().map(|span| span.len()).sum();
        i32::try_from(total).map_err(|_| Error::too_large())?;
        let mut data = Pooled::new(total)?;
        copy::concatenate_in_parallel(&spans, data.bytes())?;
        let data = data.finish();
        if is_text && simdutf8::basic::from_utf8(&data).is_err() {
            return Err(not_text());
        }
        let mut offset = 0;
        for view in self.views.values::<u128>() {
            let ByteView { length, prefix, .. } = ByteView::from(*view);
            if length <= MAX_INLINE_BYTES {
                check_inline(*view, length, is_text)?;
                continue;
            }
            let start = &data[offset as usize..][..4];
            // All the bytes are text, so a value is unless it starts within a character.
            if start != prefix.to_le_bytes() || (is_text && start[0] & 0xc0 == 0x80) {
                return Err(damaged());
            }
            *view = ByteView { length, prefix, buffer_index: 0, offset }.into();
            offset += length;
        }
        Ok(vec![self.views.finish(), data])
    }
}

fn check_inline(view: u128, length: u32, is_text: bool) -> Result<()> {
    const HIGH_BITS: u128 = u128::from_le_bytes([0x80; VIEW_BYTES]);
    let value = view >> u32::BITS;
    if value >> (8 * length) != 0 {
        return Err(damaged());
    }
    match is_text && value & HIGH_BITS != 0 && str::from_utf8(&value.to_le_bytes()).is_err() {
        true => Err(not_text()),
        false => Ok(()),
    }
}
