//! Rows of one array, as an Arrow column.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, StringArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field};

use super::NumpySource;
use super::arrays::Array;
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::base::workers::share;
use crate::format::Source;
use crate::format::read::gather::concatenate;
use crate::ops::tensor;
use crate::ops::volume::strided::Bytes;

/// Rows that are smaller take less time than waking a thread.
const MIN_PARALLEL_BYTES: usize = 64 << 10;

/// Adjacent rows of one file.
struct FileRun<'a> {
    array: &'a Array,
    file: usize,
    /// Among the rows of the source, and then of the file.
    first: u64,
    start: usize,
    rows: usize,
    bytes: usize,
}

impl FileRun<'_> {
    fn is_plain(&self) -> bool {
        let Array { member, header, .. } = self.array;
        let is_in_order = header.step == header.width && !(header.is_fortran && header.shape.len() > 1);
        member.deflated.is_none() && !header.is_swapped && is_in_order
    }

    /// Where a plain run starts in its file.
    fn offset(&self) -> usize {
        self.array.member.stored.start + self.array.header.start + self.start * (self.bytes / self.rows)
    }

    fn copy_to(&self, source: &NumpySource, out: &mut [u8]) -> Result<()> {
        let Array { member, header, .. } = self.array;
        let view = member.view(header, Bytes::Shared(source.files.bytes(self.file)?));
        let mut view = view.map_err(|error| source.origin(self.first).blame(error))?;
        if !source.per_file {
            view.crop(0, self.start..self.start + self.rows);
        }
        view.copy_to(out)
    }
}

fn values(source: &NumpySource, runs: &[FileRun]) -> Result<Buffer> {
    if let [only] = runs
        && only.is_plain()
        && only.offset().is_multiple_of(only.array.header.width)
        && let Some(file) = source.files.mapped(only.file).filter(|file| file.as_ptr().align_offset(8) == 0)
    {
        return Ok(file.slice_with_length(only.offset(), only.bytes));
    }
    let total = runs.iter().map(|run| run.bytes).sum();
    let (mut all, is_light) = (Pooled::new(total)?, total < MIN_PARALLEL_BYTES * runs.len());
    let span = |run: &FileRun| {
        source.files.mapped(run.file).filter(|_| run.is_plain()).map(|file| &file[run.offset()..][..run.bytes])
    };
    match runs.iter().map(span).collect::<Option<Vec<_>>>() {
        Some(spans) if is_light => concatenate(&spans, all.bytes()),
        _ => {
            let mut rest = all.bytes();
            let mut jobs = runs.iter().map(|run| (run, rest.split_off_mut(..run.bytes).unwrap_or_default()));
            let copy = |(run, out): (&FileRun, _)| run.copy_to(source, out);
            if is_light { jobs.try_for_each(copy) } else { share(jobs, copy).map(drop) }?;
        }
    }
    Ok(all.finish())
}

/// NumPy pads each text with zeros.
fn text(bytes: &[u8], is_swapped: bool) -> String {
    let code =
        |&bytes: &[u8; 4]| if is_swapped { u32::from_ne_bytes(bytes).swap_bytes() } else { u32::from_ne_bytes(bytes) };
    let all: String = bytes.as_chunks().0.iter().map(|unit| char::from_u32(code(unit)).unwrap_or('\u{fffd}')).collect();
    all.trim_end_matches('\0').to_owned()
}

pub(super) fn gather<'a>(source: &'a NumpySource, column: usize, field: &Field, rows: &[u64]) -> Result<ArrayRef> {
    let sides = |array: &'a Array| &array.header.shape[usize::from(!source.per_file)..];
    let run = |run: crate::format::read::gather::Run, first: &mut usize| {
        let (array, at) = (&source.arrays[run.chunk][column], std::mem::replace(first, *first + run.len));
        let bytes = run.len * array.header.width * sides(array).iter().product::<usize>();
        FileRun { array, file: run.chunk, first: rows[at], start: run.start, rows: run.len, bytes }
    };
    let runs = crate::format::read::gather::runs(&source.rows, rows).into_iter().filter(|in_file| in_file.len > 0);
    let runs: Vec<_> = runs.scan(0, |first, in_file| Some(run(in_file, first))).collect();
    if runs.iter().map(|run| run.bytes / run.array.header.width).sum::<usize>() > i32::MAX as usize {
        return Err(Error::too_large());
    }
    runs.iter().try_for_each(|run| run.array.verify(&source.files, run.file))?;
    let (values, arrays) =
        (values(source, &runs)?, runs.iter().flat_map(|run| std::iter::repeat_n(run.array, run.rows)));
    let mut rest = values.as_slice();
    let cells =
        arrays.clone().map(|array| (rest.split_off(..array.header.width).unwrap_or_default(), array.header.is_swapped));
    Ok(match field.data_type() {
        DataType::Boolean => Arc::new(values.iter().map(|&byte| Some(byte != 0)).collect::<BooleanArray>()),
        DataType::Utf8 => {
            Arc::new(cells.map(|(bytes, is_swapped)| Some(text(bytes, is_swapped))).collect::<StringArray>())
        }
        DataType::Binary => {
            let trimmed = cells
                .map(|(bytes, _)| Some(&bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]));
            Arc::new(trimmed.collect::<BinaryArray>())
        }
        number if number.is_primitive() => arrow::array::make_array(
            arrow::array::ArrayData::builder(number.clone()).len(rows.len()).add_buffer(values).build()?,
        ),
        tensors => tensor::array(tensors, values, rows.len(), arrays.flat_map(sides).copied(), None)?,
    })
}
