//! Narrow columns stored row by row, so that a shuffled row costs a few cache lines and not one for each column.
//!
//! A row has its values, the widest first. Its booleans and its marks of null are bits in words of 4 bytes, which lie
//! among the values of that width.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, FixedSizeBinaryArray, RecordBatch, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{DataType, Field, Schema, ToByteSlice};

use crate::base::buffers::Pooled;
use crate::base::error::Result;
use crate::base::transpose::Lanes;

/// With fewer columns, their own cache misses cost about what a row's and its transposition do.
const MIN_COLUMNS: usize = 4;
const WORD_BYTES: usize = size_of::<u32>();
const WORD_BITS: usize = u32::BITS as usize;

/// How the values of one column are kept.
#[derive(Clone, Copy)]
enum Values {
    /// In the lane of this number.
    Lane(usize),
    /// As the flag of this number.
    Flag(usize),
}

struct PackedColumn {
    data_type: DataType,
    values: Values,
    /// The flag that is set for a null.
    null_flag: Option<usize>,
}

pub(crate) struct RowLayout {
    columns: Vec<PackedColumn>,
    /// The width of each lane: those of values, and then those of the words of flags.
    widths: Vec<usize>,
    first_word: usize,
    /// The numbers of the lanes of each width, and where those lie.
    groups: Vec<(Vec<usize>, Lanes)>,
    row_bytes: usize,
}

impl RowLayout {
    /// Those among `columns` of `schema` that are best stored by row, which may be none.
    pub(crate) fn narrow(schema: &Schema, columns: &[usize]) -> Vec<usize> {
        let is_narrow = |data_type: &DataType| data_type.is_primitive() || *data_type == DataType::Boolean;
        let narrow: Vec<_> =
            columns.iter().copied().filter(|&column| is_narrow(schema.field(column).data_type())).collect();
        if narrow.len() >= MIN_COLUMNS { narrow } else { Vec::new() }
    }

    /// For [narrow](Self::narrow) columns, each with whether it may hold a null.
    pub(crate) fn new<'a>(types: impl IntoIterator<Item = (&'a DataType, bool)>) -> Self {
        let (mut widths, mut flags) = (Vec::new(), 0_usize);
        let mut new_flag = || {
            flags += 1;
            flags - 1
        };
        let column = |(data_type, is_nullable): (&DataType, bool)| {
            let values = match data_type.primitive_width() {
                Some(width) => {
                    widths.push(width);
                    Values::Lane(widths.len() - 1)
                }
                None => Values::Flag(new_flag()),
            };
            PackedColumn { data_type: data_type.clone(), values, null_flag: is_nullable.then(&mut new_flag) }
        };
        let columns = types.into_iter().map(column).collect();
        let first_word = widths.len();
        widths.resize(first_word + flags.div_ceil(WORD_BITS), WORD_BYTES);

        let row_bytes = widths.iter().sum();
        let mut by_width: Vec<_> = (0..widths.len()).collect();
        by_width.sort_by_key(|&lane| std::cmp::Reverse(widths[lane]));
        let mut end = 0;
        let group = |lanes: &[usize]| {
            let (offset, width) = (end, widths[lanes[0]]);
            end += width * lanes.len();
            (lanes.to_vec(), Lanes { offset, width, row_bytes })
        };
        let groups = by_width.chunk_by(|&one, &next| widths[one] == widths[next]).map(group).collect();
        Self { columns, widths, first_word, groups, row_bytes }
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    /// The column that holds the rows.
    pub(crate) fn field(&self) -> Field {
        Field::new("rows", DataType::FixedSizeBinary(self.row_bytes as i32), false)
    }

    pub(crate) fn columns(&self) -> usize {
        self.columns.len()
    }

    /// The rows of all `batches`, which have nulls only where the layout allows for them.
    pub(crate) fn pack(&self, batches: &[RecordBatch]) -> Result<ArrayRef> {
        let mut rows = Pooled::new(batches.iter().map(RecordBatch::num_rows).sum::<usize>() * self.row_bytes)?;
        let mut rest = rows.bytes();
        for batch in batches {
            self.pack_into(
                batch.columns(),
                rest.split_off_mut(..batch.num_rows() * self.row_bytes).unwrap_or_default(),
            )?;
        }
        Ok(Arc::new(FixedSizeBinaryArray::try_new(self.row_bytes as i32, rows.finish(), None)?))
    }

    fn pack_into(&self, arrays: &[ArrayRef], rows: &mut [u8]) -> Result<()> {
        let len = arrays[0].len();
        let mut words = vec![vec![0_u32; len]; self.widths.len() - self.first_word];
        let mut set = |flag: usize, bits: &BooleanBuffer| {
            bits.set_indices().for_each(|row| words[flag / WORD_BITS][row] |= 1 << (flag % WORD_BITS));
        };
        let mut values = Vec::with_capacity(self.first_word);
        for (column, array) in self.columns.iter().zip(arrays) {
            match column.values {
                Values::Lane(_) => values.push(array.to_data().buffers()[0].clone()),
                Values::Flag(flag) => set(flag, array.as_boolean().values()),
            }
            if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
                set(column.null_flag.ok_or_else(unexpected_null)?, &!nulls.inner());
            }
        }
        let lanes = values.iter().map(Buffer::as_slice).chain(words.iter().map(|words| words.to_byte_slice()));
        let lanes: Vec<_> = lanes.collect();
        for (numbers, places) in &self.groups {
            places.write(&numbers.iter().map(|&lane| lanes[lane]).collect::<Vec<_>>(), rows);
        }
        Ok(())
    }

    /// The columns of `len` rows. `gather` is asked for a few of those at a time, and gives them as they were packed.
    pub(crate) fn unpack(
        &self,
        len: usize,
        gather: impl Fn(Range<usize>) -> Result<ArrayRef>,
    ) -> Result<Vec<ArrayRef>> {
        /// Rows of this size in all are still in the second-level cache when they are transposed.
        const PIECE_BYTES: usize = 192 << 10;
        let piece_rows = (PIECE_BYTES / self.row_bytes).max(1).next_multiple_of(64);
        let mut lanes = self.widths.iter().map(|width| Pooled::new(len * width)).collect::<Result<Vec<_>>>()?;
        for start in (0..len).step_by(piece_rows) {
            let piece = start..len.min(start + piece_rows);
            let rows = gather(piece.clone())?;
            let targets = lanes.iter_mut().zip(&self.widths);
            let mut targets: Vec<_> =
                targets.map(|(lane, width)| &mut lane.bytes()[piece.start * width..piece.end * width]).collect();
            for (numbers, places) in &self.groups {
                let mut of_group: Vec<_> = numbers.iter().map(|&lane| std::mem::take(&mut targets[lane])).collect();
                places.read(rows.as_fixed_size_binary().value_data(), &mut of_group);
            }
        }
        self.columns_of(len, lanes.into_iter().map(Pooled::finish).collect())
    }

    fn columns_of(&self, len: usize, mut lanes: Vec<Buffer>) -> Result<Vec<ArrayRef>> {
        let words = lanes.split_off(self.first_word);
        let any_set: Vec<u32> =
            words.iter().map(|words| words.typed_data::<u32>().iter().fold(0, |all, word| all | word)).collect();
        let bits = |flag: usize, when_set: bool| {
            let words: &[u32] = words[flag / WORD_BITS].typed_data();
            BooleanBuffer::collect_bool(len, |row| (words[row] >> (flag % WORD_BITS) & 1 == 1) == when_set)
        };
        let column = |column: &PackedColumn| {
            let used_flag = column.null_flag.filter(|flag| any_set[flag / WORD_BITS] >> (flag % WORD_BITS) & 1 == 1);
            let nulls = used_flag.map(|flag| NullBuffer::new(bits(flag, false)));
            Ok(match column.values {
                Values::Flag(flag) => Arc::new(BooleanArray::new(bits(flag, true), nulls)) as ArrayRef,
                Values::Lane(lane) => {
                    let data = ArrayData::builder(column.data_type.clone()).len(len).nulls(nulls);
                    make_array(data.add_buffer(std::mem::take(&mut lanes[lane])).build()?)
                }
            })
        };
        self.columns.iter().map(column).collect()
    }
}

fn unexpected_null() -> crate::Error {
    crate::Error::data("a column has a null that its file does not declare, so the file is damaged; write it again")
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Float32Array, Int8Array, Int64Array};

    use super::*;

    #[test]
    fn any_slice_of_any_narrow_columns_comes_back() {
        let column = |nth: usize| {
            let values = (0..3000)
                .map(move |row| (nth.is_multiple_of(3) || !(row + nth).is_multiple_of(7)).then_some(row * nth));
            match nth % 5 {
                0 => {
                    Arc::new(BooleanArray::from_iter(values.map(|value| value.map(|value| value % 3 == 0)))) as ArrayRef
                }
                1 => Arc::new(Int8Array::from_iter(values.map(|value| value.map(|value| value as i8)))),
                2 => Arc::new(Float32Array::from_iter(values.map(|value| value.map(|value| value as f32)))),
                3 => Arc::new(Int64Array::from_iter(values.map(|value| value.map(|value| value as i64)))),
                _ => Arc::new(Decimal128Array::from_iter(values.map(|value| value.map(|value| value as i128)))),
            }
        };
        let arrays: Vec<_> = (0..70).map(|nth| column(nth).slice(5, 2990)).collect();
        let layout = RowLayout::new(arrays.iter().map(|array| (array.data_type(), array.null_count() > 0)));
        let batch = RecordBatch::try_from_iter(arrays.iter().map(|array| ("", Arc::clone(array)))).unwrap();
        let rows = layout.pack(&[batch.slice(0, 1001), batch.slice(1001, 1989)]).unwrap();
        assert_eq!(layout.unpack(2990, |piece| Ok(rows.slice(piece.start, piece.len()))).unwrap(), arrays);
        let without_nulls = RowLayout::new(arrays.iter().map(|array| (array.data_type(), false)));
        assert!(without_nulls.pack(&[batch]).is_err());
    }
}
