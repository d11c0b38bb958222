//! The gather kernel: rows from any number of chunks into one array.
//!
//! It works a level at a time (all offsets, then all values), so that the misses of many rows are in
//! flight together. It checks exactly the offsets and text that it reads, so no file is validated whole.

mod copy;
mod dictionary;
mod kernel;
mod views;

use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
pub(crate) use copy::concatenate;
pub(crate) use dictionary::SharedDictionary;
pub(crate) use kernel::{gather, visit_spans};

use crate::format::schema::{children, contains};
use crate::order::Starts;

/// Adjacent elements of one chunk.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) chunk: usize,
    pub(crate) start: usize,
    pub(crate) len: usize,
}

pub(crate) fn runs(starts: &Starts, rows: &[u64]) -> Vec<Run> {
    let single = |&row: &u64| {
        let (chunk, start) = starts.find(row);
        Run { chunk, start: start as usize, len: 1 }
    };
    // A shuffle puts neighbours side by side now and then, and joining so few would cost more than it saves.
    let neighbours = rows.iter().zip(rows.iter().skip(1)).filter(|&(row, next)| row + 1 == *next).count();
    if neighbours <= rows.len() / 16 {
        return rows.iter().map(single).collect();
    }
    let mut runs = Vec::with_capacity(rows.len() - neighbours);
    for adjacent in rows.chunk_by(|a, b| a + 1 == *b) {
        if let [row] = adjacent {
            runs.push(single(row));
            continue;
        }
        for (chunk, range) in starts.split(adjacent[0]..adjacent[0] + adjacent.len() as u64) {
            runs.push(Run { chunk, start: range.start as usize, len: (range.end - range.start) as usize });
        }
    }
    runs
}

/// One of an array's buffers, in Arrow's order.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// Empty if nothing is null.
    Validity = 0,
    /// Fixed-width values, bits, offsets, views, or the keys of a dictionary.
    First = 1,
    /// The bytes of strings.
    Second = 2,
}

/// The buffers of one column. Its nested arrays are nodes, numbered depth first from 0.
pub(crate) trait Chunks {
    /// The number of elements.
    fn len(&self, chunk: usize, node: usize) -> usize;

    fn buffer(&self, chunk: usize, node: usize, role: Role) -> &[u8];

    /// One of the buffers that string views point into. It is empty if there is no such buffer.
    fn data_buffer(&self, chunk: usize, node: usize, index: usize) -> &[u8];

    /// `span`, which lies in that buffer, without a copy.
    fn share(&self, chunk: usize, node: usize, role: Role, span: &[u8]) -> Buffer;

    /// Whether the rows that are being gathered have passed the check for UTF-8 before, which is then left out.
    fn has_checked_text(&self) -> bool {
        false
    }

    /// False if no chunk has a null in this node.
    fn has_nulls(&self, node: usize) -> bool;
}

/// `span` as a slice of `owner`, in which it lies.
pub(crate) fn slice_of(owner: &Buffer, span: &[u8]) -> Buffer {
    owner.slice_with_length(span.as_ptr() as usize - owner.as_ptr() as usize, span.len())
}

/// Whether the kernel handles this type. A dictionary has [`SharedDictionary`], and the rest go through Arrow's.
pub(crate) fn supports(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Boolean | Utf8 | LargeUtf8 | Binary | LargeBinary | Utf8View | BinaryView | FixedSizeBinary(1..) => true,
        List(_) | LargeList(_) | FixedSizeList(_, 1..) | Struct(_) | Map(..) => {
            children(data_type).iter().all(|child| supports(child.data_type()))
        }
        other => other.is_primitive(),
    }
}

pub(crate) fn has_views(data_type: &DataType) -> bool {
    contains(data_type, |inner| matches!(inner, DataType::Utf8View | DataType::BinaryView))
}

/// Whether the runs are so short that copying their bytes costs no more than pointing at them.
pub(crate) fn are_scattered(runs: &[Run]) -> bool {
    runs.iter().map(|run| run.len).sum::<usize>() <= 4 * runs.len()
}

pub(crate) fn node_count(data_type: &DataType) -> usize {
    1 + children(data_type).iter().map(|child| node_count(child.data_type())).sum::<usize>()
}
