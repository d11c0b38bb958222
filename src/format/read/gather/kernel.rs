//! The gather itself, by type.

use arrow::array::{ArrayData, ArrayRef, BooleanBufferBuilder, OffsetSizeTrait, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::DataType;

use super::views::{VIEW_BYTES, Views};
use super::{Chunks, Role, Run, copy, node_count};
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::base::prefetch::prefetch;
use crate::format::schema::children;

pub(super) fn damaged() -> Error {
    Error::data("an offset or length points outside the data, so the file is damaged; restore it or write it again")
}

pub(super) fn not_text() -> Error {
    Error::data("the text is not valid UTF-8, so the file is damaged; write it again")
}

/// The elements of `runs` as one array. `data_type` is one that the kernel [supports](super::supports).
pub(crate) fn gather(chunks: &impl Chunks, data_type: &DataType, runs: &[Run]) -> Result<ArrayRef> {
    Level { chunks, node: 0, runs }.gather(data_type).map(make_array)
}

/// Shows `visit` the bytes that a gather would read, each level before its offsets are followed.
pub(crate) fn visit_spans(
    chunks: &impl Chunks,
    data_type: &DataType,
    runs: &[Run],
    visit: &mut dyn FnMut(&[&[u8]]),
) -> Result<()> {
    Level { chunks, node: 0, runs }.visit(data_type, visit)
}

/// The wanted elements of one node.
struct Level<'a, C> {
    chunks: &'a C,
    node: usize,
    runs: &'a [Run],
}

enum BufferLayout {
    Bits,
    Fixed(usize),
    Offsets {
        large: bool,
    },
    Views,
    /// This many child elements for each element.
    Nested(usize),
}

fn layout(data_type: &DataType) -> BufferLayout {
    use DataType::*;
    match data_type {
        Boolean => BufferLayout::Bits,
        Utf8 | Binary | List(_) | Map(..) => BufferLayout::Offsets { large: false },
        LargeUtf8 | LargeBinary | LargeList(_) => BufferLayout::Offsets { large: true },
        Utf8View | BinaryView => BufferLayout::Views,
        Dictionary(keys, _) => layout(keys),
        FixedSizeList(_, size) => BufferLayout::Nested(*size as usize),
        FixedSizeBinary(width) => BufferLayout::Fixed(*width as usize),
        other => other.primitive_width().map_or(BufferLayout::Nested(1), BufferLayout::Fixed),
    }
}

impl<'a, C: Chunks> Level<'a, C> {
    fn with<'b>(&self, node: usize, runs: &'b [Run]) -> Level<'b, C>
    where
        'a: 'b,
    {
        Level { chunks: self.chunks, node, runs }
    }

    fn len(&self) -> usize {
        self.runs.iter().map(|run| run.len).sum()
    }

    fn gather(&self, data_type: &DataType) -> Result<ArrayData> {
        let len = self.len();
        let nulls = self.nulls()?;
        let builder = ArrayData::builder(data_type.clone()).len(len).nulls(nulls.clone());
        let builder = match layout(data_type) {
            BufferLayout::Bits => builder.add_buffer(self.bits(Role::First)?.into_inner()),
            BufferLayout::Fixed(width) => builder.add_buffer(self.values(Role::First, width)?),
            BufferLayout::Views => {
                let buffers = self.views()?.into_buffers(nulls.as_ref(), *data_type == DataType::Utf8View)?;
                // SAFETY: there is a view for each element, and all were just checked.
                return Ok(unsafe { builder.buffers(buffers).build_unchecked() });
            }
            BufferLayout::Nested(size) => builder.child_data(self.children(data_type, &self.scaled(size)?)?),
            BufferLayout::Offsets { large } if data_type.is_nested() => {
                let (offsets, inner) = self.inner_runs(large)?;
                builder.add_buffer(offsets).child_data(self.children(data_type, &inner)?)
            }
            BufferLayout::Offsets { large } => {
                let (offsets, spans) = self.byte_spans(large)?;
                let bytes = self.joined(Role::Second, &spans)?;
                let is_valid = match data_type {
                    _ if self.chunks.has_checked_text() => true,
                    DataType::Utf8 => is_text(&bytes, offsets.typed_data::<i32>()),
                    DataType::LargeUtf8 => is_text(&bytes, offsets.typed_data::<i64>()),
                    _ => true,
                };
                // SAFETY: there are `len + 1` ascending offsets from 0 to the number of bytes, and text has been checked.
                let built =
                    is_valid.then(|| unsafe { builder.add_buffer(offsets).add_buffer(bytes).build_unchecked() });
                return built.ok_or_else(not_text);
            }
        };
        builder.align_buffers(true).build().map_err(|error| Error::from(error).blame_data())
    }

    fn visit(&self, data_type: &DataType, visit: &mut dyn FnMut(&[&[u8]])) -> Result<()> {
        let bit_spans = |role| {
            let span = |run: &Run| self.buffer(run, role).get(run.start / 8..(run.start + run.len).div_ceil(8));
            self.runs.iter().filter_map(span).collect::<Vec<_>>()
        };
        if self.chunks.has_nulls(self.node) {
            visit(&bit_spans(Role::Validity));
        }
        let inner = match layout(data_type) {
            BufferLayout::Bits => {
                visit(&bit_spans(Role::First));
                return Ok(());
            }
            BufferLayout::Fixed(width) => return self.spans(Role::First, width, 0).map(|spans| visit(&spans)),
            BufferLayout::Views => {
                visit(&self.spans(Role::First, VIEW_BYTES, 0)?);
                return self.views()?.spans(self.nulls()?.as_ref()).map(|spans| visit(&spans));
            }
            BufferLayout::Nested(size) => self.scaled(size)?,
            BufferLayout::Offsets { large } => {
                visit(&self.spans(Role::First, if large { 8 } else { 4 }, 1)?);
                if !data_type.is_nested() {
                    return self.byte_spans(large).map(|(_, spans)| visit(&spans));
                }
                self.inner_runs(large)?.1
            }
        };
        self.child_nodes(data_type).try_for_each(|(node, child)| self.with(node, &inner).visit(child, visit))
    }

    fn child_nodes<'t>(&self, data_type: &'t DataType) -> impl Iterator<Item = (usize, &'t DataType)> + use<'t, C> {
        children(data_type).into_iter().scan(self.node + 1, |next, child| {
            let node = *next;
            *next += node_count(child.data_type());
            Some((node, child.data_type()))
        })
    }

    fn children(&self, data_type: &DataType, runs: &[Run]) -> Result<Vec<ArrayData>> {
        let child = |(node, child)| match runs.iter().all(|run| run.start + run.len <= self.chunks.len(run.chunk, node))
        {
            true => self.with(node, runs).gather(child),
            false => Err(damaged()),
        };
        self.child_nodes(data_type).map(child).collect()
    }

    fn scaled(&self, size: usize) -> Result<Vec<Run>> {
        let scale = |run: &Run| {
            (run.start + run.len).checked_mul(size).ok_or_else(damaged)?;
            Ok(Run { chunk: run.chunk, start: run.start * size, len: run.len * size })
        };
        self.runs.iter().map(scale).collect()
    }

    #[inline(always)]
    fn buffer(&self, run: &Run, role: Role) -> &'a [u8] {
        self.chunks.buffer(run.chunk, self.node, role)
    }

    /// The bytes of each run, with `extra` elements after it.
    fn spans(&self, role: Role, width: usize, extra: usize) -> Result<Vec<&'a [u8]>> {
        let mut spans = Vec::with_capacity(self.runs.len());
        for run in self.runs {
            let range = run.start.saturating_mul(width)..(run.start + run.len + extra).saturating_mul(width);
            spans.push(self.buffer(run, role).get(range).ok_or_else(damaged)?);
        }
        Ok(spans)
    }

    fn values(&self, role: Role, width: usize) -> Result<Buffer> {
        self.joined(role, &self.spans(role, width, 0)?)
    }

    /// `spans`, which lie in the buffers of that `role`, one after another.
    fn joined(&self, role: Role, spans: &[&[u8]]) -> Result<Buffer> {
        if let ([span], [run]) = (spans, self.runs) {
            copy::touch(span);
            return Ok(self.chunks.share(run.chunk, self.node, role, span));
        }
        let mut out = Pooled::new(spans.iter().map(|span| span.len()).sum())?;
        copy::concatenate_in_parallel(spans, out.bytes())?;
        Ok(out.finish())
    }

    fn nulls(&self) -> Result<Option<NullBuffer>> {
        let bits = self.chunks.has_nulls(self.node).then(|| self.bits(Role::Validity)).transpose()?;
        Ok(bits.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0))
    }

    fn views(&self) -> Result<Views<'a, C>> {
        let spans = self.spans(Role::First, VIEW_BYTES, 0)?;
        let mut views = Pooled::of::<u128>(self.len())?;
        copy::concatenate(&spans, views.bytes());
        Ok(Views { chunks: self.chunks, node: self.node, runs: self.runs, views })
    }

    fn bits(&self, role: Role) -> Result<BooleanBuffer> {
        let mut out = BooleanBufferBuilder::new(self.len().min(1 << 20));
        for run in self.runs {
            match self.buffer(run, role) {
                [] if matches!(role, Role::Validity) => out.append_n(run.len, true),
                bits if (run.start + run.len).div_ceil(8) > bits.len() => return Err(damaged()),
                bits if run.len == 1 => out.append(bits[run.start / 8] >> (run.start % 8) & 1 == 1),
                bits => out.append_packed_range(run.start..run.start + run.len, bits),
            }
        }
        Ok(out.finish())
    }

    /// The new offsets, and the runs of the level below. No run is empty.
    fn inner_runs(&self, large: bool) -> Result<(Buffer, Vec<Run>)> {
        if large { self.offsets::<i64, _>(Some) } else { self.offsets::<i32, _>(Some) }
    }

    /// The new offsets, and the bytes of the strings.
    fn byte_spans(&self, large: bool) -> Result<(Buffer, Vec<&'a [u8]>)> {
        let span = |bytes: Run| self.buffer(&bytes, Role::Second).get(bytes.start..)?.get(..bytes.len);
        if large { self.offsets::<i64, _>(span) } else { self.offsets::<i32, _>(span) }
    }

    /// The new offsets, and what `below` makes of each run of the level below that is not empty. `None` means damage.
    fn offsets<O: OffsetSizeTrait, T>(&self, below: impl Fn(Run) -> Option<T>) -> Result<(Buffer, Vec<T>)> {
        /// Far enough ahead that a miss to memory ends before its row is reached.
        const PREFETCH_DISTANCE: usize = 48;
        let spans = self.spans(Role::First, size_of::<O>(), 1)?;
        // Buffers of old files need not be aligned.
        let read = |bytes: &[u8]| match (O::IS_LARGE, bytes.first_chunk::<8>(), bytes.first_chunk::<4>()) {
            (true, Some(bytes), _) => i64::from_ne_bytes(*bytes),
            (false, _, Some(bytes)) => i32::from_ne_bytes(*bytes).into(),
            _ => -1,
        };
        let fetch = |span: &&[u8]| {
            prefetch(span.as_ptr());
            prefetch(span.as_ptr().wrapping_add(size_of::<O>()));
        };
        let mut buffer = Pooled::of::<O>(self.len() + 1)?;
        let (out, mut inner) = (buffer.values::<O>(), Vec::with_capacity(self.runs.len()));
        let (mut filled, mut total) = (0, 0_usize);
        out[0] = O::usize_as(0);
        spans.iter().take(PREFETCH_DISTANCE).for_each(fetch);
        for (index, (span, run)) in spans.iter().zip(self.runs).enumerate() {
            spans.get(index + PREFETCH_DISTANCE).into_iter().for_each(fetch);
            let (first, last) = (read(span), read(&span[span.len() - size_of::<O>()..]));
            let mut ascending = (0..=last).contains(&first);
            let moved = |offset: i64| O::usize_as(total.wrapping_add(offset.wrapping_sub(first) as usize));
            if run.len == 1 {
                out[filled + 1] = moved(last);
            } else {
                let mut before = first;
                for (bytes, out) in span.chunks_exact(size_of::<O>()).skip(1).zip(&mut out[filled + 1..]) {
                    let offset = read(bytes);
                    ascending &= offset >= before;
                    (*out, before) = (moved(offset), offset);
                }
                // A file that is being rewritten may give another number each time.
                ascending &= before == last;
            }
            if !ascending {
                return Err(damaged());
            }
            let len = (last - first) as usize;
            (filled, total) = (filled + run.len, total.saturating_add(len));
            if len > 0 {
                inner.push(below(Run { chunk: run.chunk, start: first as usize, len }).ok_or_else(damaged)?);
            }
        }
        if total > O::MAX_OFFSET {
            return Err(Error::too_large());
        }
        Ok((buffer.finish(), inner))
    }
}

/// Whether `bytes` is UTF-8 and no offset cuts a character.
fn is_text<O: OffsetSizeTrait>(bytes: &[u8], offsets: &[O]) -> bool {
    simdutf8::basic::from_utf8(bytes).is_ok_and(|text| offsets.iter().all(|at| text.is_char_boundary(at.as_usize())))
}
