//! Each operator as calls of the kernels in `kernels.cu`. Those for any column are here.

mod audio;
mod images;

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::DataType;

pub(crate) use self::audio::Signals;
pub(crate) use self::images::{DecodedImage, ImageSource};
use super::work::{At, Work};

/// `Number` in the kernels. bfloat16 is stored as `uint16`.
fn code(data_type: &DataType, is_bfloat16: bool) -> usize {
    use DataType::*;
    let all = [Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64];
    all.iter().position(|known| known == data_type && !is_bfloat16).unwrap_or(all.len())
}

fn width(data_type: &DataType) -> usize {
    data_type.primitive_width().unwrap_or(1)
}

/// The first value and the number of values of a row.
pub(crate) type Span = (usize, usize);

pub(crate) struct Padding {
    pub(crate) width: usize,
    pub(crate) is_left: bool,
    pub(crate) bits: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct RowNumbers {
    at: At,
    /// The bytes of one number.
    bytes: usize,
    count: usize,
}

/// Some lists among those that are preloaded.
pub(crate) struct DeviceLists {
    /// Where the items are. Without this, every item is 1.
    pub(crate) values: Option<At>,
    pub(crate) value_bytes: usize,
    pub(crate) spans: Vec<Span>,
}

impl Work {
    pub(crate) fn widen(&mut self, values: At, len: usize, from: &DataType, to: &DataType) -> At {
        let out = self.made(len * width(to));
        self.launch(c"widen", len, &[out, values], &[code(from, false), width(from), code(to, false), width(to)]);
        out
    }

    /// Sends row numbers, in 32 bits where they fit: copying them is most of what a preloaded batch costs the host.
    pub(crate) fn send_rows(&mut self, rows: &ScalarBuffer<u64>) -> RowNumbers {
        let is_narrow = rows.iter().fold(0, |all, row| all | row) <= u32::MAX.into();
        let numbers = if is_narrow { rows.iter().map(|&row| row as u32).collect() } else { rows.inner().clone() };
        RowNumbers { at: self.send(numbers), bytes: if is_narrow { 4 } else { 8 }, count: rows.len() }
    }

    pub(crate) fn gather(&mut self, table: At, row_bytes: usize, rows: RowNumbers) -> At {
        let out = self.made(rows.count * row_bytes);
        let unit = 1 << row_bytes.trailing_zeros().min(4);
        let units = row_bytes / unit;
        self.launch(c"gather", rows.count * units, &[out, table, rows.at], &[rows.bytes, units, unit]);
        out
    }

    /// The lists one after another, each padded or not.
    pub(crate) fn spread(
        &mut self,
        DeviceLists { values, value_bytes, spans }: DeviceLists,
        padding: Option<Padding>,
    ) -> At {
        let longest = spans.iter().map(|&(_, len)| len).max().unwrap_or(0);
        let mut table = Vec::with_capacity(3 * spans.len());
        let mut end = 0;
        for &(start, len) in &spans {
            let room = padding.as_ref().map_or(len, |padding| padding.width);
            let before = if padding.as_ref().is_some_and(|padding| padding.is_left) { room - len } else { 0 };
            table.extend([start, len, end + before].map(|number| number as i64));
            end += room;
        }
        let out = self.made(end * value_bytes);
        let table = self.send(table.into());
        let (width, bits) = padding.as_ref().map_or((longest, 0), |padding| (padding.width, padding.bits as usize));
        let memory = [out, values.unwrap_or(At::NULL), table];
        self.launch(c"spread", spans.len() * width, &memory, &[width, value_bytes, padding.is_some().into(), bits]);
        out
    }
}
