//! The size of rows that no file of the user's holds.
//!
//! It decides how many rows a window of a shuffle has, so it is part of the stored format: never change it. It is the
//! same however the rows are cut into chunks, and nulls count for nothing, so that a column may be absent from some.

use arrow::array::{Array, AsArray, GenericByteArray, GenericByteViewArray, RecordBatch};
use arrow::datatypes::{ArrowNativeType, ByteArrayType, ByteViewType, DataType};

use crate::format::arrays::Lists;

/// What a list, a string or a dictionary's key counts, besides its items.
const HEAD: usize = 4;

pub(crate) fn of_batch(batch: &RecordBatch) -> u64 {
    let stored = crate::format::features::as_stored(batch);
    stored.as_ref().unwrap_or(batch).columns().iter().map(|column| of_array(column) as u64).sum()
}

fn of_array(array: &dyn Array) -> usize {
    use DataType::*;
    let present = array.len() - array.logical_null_count();
    let items = match array.data_type() {
        List(_) | LargeList(_) | FixedSizeList(..) => {
            Lists::new(array).map_or(0, |lists| of_array(&lists.items_of(array.len())))
        }
        Map(..) => {
            let (entries, offsets) = (array.as_map().entries(), array.as_map().offsets());
            of_array(&entries.slice(offsets[0] as usize, (offsets[array.len()] - offsets[0]) as usize))
        }
        Utf8 => spanned(array.as_string::<i32>()),
        LargeUtf8 => spanned(array.as_string::<i64>()),
        Binary => spanned(array.as_binary::<i32>()),
        LargeBinary => spanned(array.as_binary::<i64>()),
        Utf8View => viewed(array.as_string_view()),
        BinaryView => viewed(array.as_binary_view()),
        Dictionary(..) => 0,
        Struct(_) => return array.as_struct().columns().iter().map(|field| of_array(field)).sum(),
        FixedSizeBinary(width) => return present * width.as_usize(),
        other => return present * other.primitive_width().unwrap_or(1),
    };
    HEAD * present + items
}

fn spanned(array: &GenericByteArray<impl ByteArrayType>) -> usize {
    let offsets = array.value_offsets();
    offsets[array.len()].as_usize() - offsets[0].as_usize()
}

fn viewed<T: ByteViewType + ?Sized>(array: &GenericByteViewArray<T>) -> usize {
    array.lengths().enumerate().filter(|&(row, _)| array.is_valid(row)).map(|(_, len)| len as usize).sum()
}
