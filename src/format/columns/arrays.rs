//! Joining and measuring arrays of any type, where Arrow's own kernels need help.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, FixedSizeListArray, LargeListArray, ListArray, RecordBatch,
    RecordBatchOptions, UInt64Array, make_array, new_empty_array,
};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::{concat, interleave, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::memory;
use crate::format::schema::{cast_exactly, contains};

pub(crate) fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// Batches of columns that come in pieces of their own. A batch ends wherever a piece does.
pub(crate) fn side_by_side(
    schema: &SchemaRef,
    mut columns: Vec<Vec<ArrayRef>>,
    mut rows: usize,
) -> Result<Vec<RecordBatch>> {
    columns.iter_mut().for_each(|pieces| pieces.reverse());
    let mut batches = Vec::new();
    while rows > 0 {
        let len = columns.iter().filter_map(|pieces| pieces.last()).map(|piece| piece.len()).min().unwrap_or(rows);
        let front = |pieces: &mut Vec<ArrayRef>| {
            let piece = pieces.pop()?;
            pieces.extend((piece.len() > len).then(|| piece.slice(len, piece.len() - len)));
            Some(piece.slice(0, len))
        };
        batches.push(batch(schema, columns.iter_mut().filter_map(front).collect(), len)?);
        rows -= len;
    }
    Ok(batches)
}

/// The bytes of the rows that `array` shows, whatever the buffers under it hold besides.
pub(crate) fn logical_bytes(array: &dyn Array) -> usize {
    match array.data_type() {
        DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) => {
            Lists::new(array).map_or(0, |lists| 4 * array.len() + logical_bytes(&lists.items_of(array.len())))
        }
        DataType::Map(..) => {
            let (entries, offsets) = (array.as_map().entries(), array.as_map().offsets());
            4 * array.len()
                + logical_bytes(&entries.slice(offsets[0] as usize, (offsets[array.len()] - offsets[0]) as usize))
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(|column| logical_bytes(column)).sum(),
        DataType::Utf8View => 16 * array.len() + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => 16 * array.len() + array.as_binary_view().total_buffer_bytes_used(),
        DataType::Dictionary(..) => logical_bytes(array.as_any_dictionary().keys()),
        _ => array.to_data().get_slice_memory_size().unwrap_or(array.len()),
    }
}

pub(crate) fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| logical_bytes(column)).sum()
}

/// `batch` in slices of equal length, which on average take no more than `max_bytes`.
pub(crate) fn cut_by_bytes(batch: &RecordBatch, max_bytes: usize) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    let step = (max_bytes.saturating_mul(rows) / batch_bytes(batch).max(1)).max(1);
    (0..rows).step_by(step).map(move |start| batch.slice(start, step.min(rows - start)))
}

/// The rows in `ranges`. Unless they are all, they are copied, so that they do not keep the others alive.
pub(crate) fn take_ranges(array: ArrayRef, ranges: &[Range<u64>]) -> Result<ArrayRef> {
    if matches!(ranges, [whole] if whole.end - whole.start == array.len() as u64) {
        return Ok(array);
    }
    let rows: Vec<u64> = ranges.iter().cloned().flatten().collect();
    Ok(take(&array, &UInt64Array::from(rows), None)?)
}

/// Element `row` of array `index`, for each `(index, row)` of `picks`.
pub(crate) fn pick(arrays: &[&dyn Array], picks: &[(usize, usize)]) -> Result<ArrayRef> {
    combine(arrays, &|arrays| interleave(arrays, picks))
}

pub(crate) fn join(data_type: &DataType, arrays: &[ArrayRef]) -> Result<ArrayRef> {
    match arrays {
        [] => Ok(new_empty_array(data_type)),
        [only] => Ok(Arc::clone(only)),
        _ => combine(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &concat),
    }
}

/// The rows for which a condition holds. A null does not.
pub(crate) fn holding(verdicts: &BooleanArray) -> BooleanBuffer {
    verdicts.nulls().map_or_else(|| verdicts.values().clone(), |known| verdicts.values() & known.inner())
}

type Kernel<'a> = &'a dyn Fn(&[&dyn Array]) -> Result<ArrayRef, ArrowError>;

/// Arrow's kernels repeat a dictionary for each input, which is slow and overflows small keys.
fn combine(arrays: &[&dyn Array], kernel: Kernel) -> Result<ArrayRef> {
    let dictionaries: Vec<_> = arrays.iter().filter_map(|array| array.as_any_dictionary_opt()).collect();
    let Some(first) = dictionaries.first() else { return Ok(kernel(arrays)?) };
    let values = first.values().to_data();
    if dictionaries.iter().all(|other| other.values().to_data().ptr_eq(&values)) {
        let keys = kernel(&dictionaries.iter().map(|dictionary| dictionary.keys()).collect::<Vec<_>>())?.to_data();
        let data = keys.into_builder().data_type(first.data_type().clone()).child_data(vec![values]);
        return Ok(make_array(data.build()?));
    }
    kernel(arrays).or_else(|_| {
        let plain = arrays.iter().map(|array| cast_exactly(*array, values.data_type())).collect::<Result<Vec<_>>>()?;
        cast_exactly(&kernel(&plain.iter().map(AsRef::as_ref).collect::<Vec<_>>())?, first.data_type())
    })
}

/// One batch of all the rows. A column that passes 2 GiB gets 64-bit offsets.
pub(crate) fn join_batches(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (index, field) in schema.fields().iter().enumerate() {
        let mut parts: Vec<_> = batches.iter().map(|batch| Arc::clone(batch.column(index))).collect();
        let mut data_type = field.data_type().clone();
        let bytes: usize = parts.iter().map(|part| logical_bytes(part)).sum();
        if parts.len() > 1 {
            // Arrow would abort.
            memory::check(bytes as u64, "joining these rows", "ask for fewer rows at a time")
                .map_err(|error| error.in_column(field.name()))?;
        }
        if bytes > i32::MAX as usize {
            data_type = with_large_offsets(&data_type);
            parts = parts.iter().map(|part| cast_exactly(part, &data_type)).collect::<Result<_>>()?;
        }
        columns.push(join(&data_type, &parts).map_err(|error| error.in_column(field.name()))?);
        fields.push(Field::clone(field).with_data_type(data_type));
    }
    let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
    batch(&schema, columns, batches.iter().map(RecordBatch::num_rows).sum())
}

fn with_large_offsets(data_type: &DataType) -> DataType {
    let inner =
        |field: &Arc<Field>| Arc::new(Field::clone(field).with_data_type(with_large_offsets(field.data_type())));
    match data_type {
        DataType::Utf8 => DataType::LargeUtf8,
        DataType::Binary => DataType::LargeBinary,
        DataType::List(item) | DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        other => other.clone(),
    }
}

/// Runs `work` on `items`, or on ever smaller halves of them while a result would pass 2 GiB.
pub(crate) fn in_halves<I, T>(items: &[I], work: &mut dyn FnMut(&[I]) -> Result<T>) -> Result<Vec<T>> {
    match work(items) {
        Err(error) if error.kind() == ErrorKind::TooLarge && items.len() > 1 => {
            let (first, second) = items.split_at(items.len() / 2);
            let mut results = in_halves(first, work)?;
            results.append(&mut in_halves(second, work)?);
            Ok(results)
        }
        result => Ok(vec![result?]),
    }
}

/// Drops the bytes that view arrays keep of rows that they no longer show.
fn compact(data: ArrayData) -> Result<ArrayData> {
    Ok(match data.data_type() {
        DataType::Utf8View => make_array(data).as_string_view().gc().into_data(),
        DataType::BinaryView => make_array(data).as_binary_view().gc().into_data(),
        other if contains(other, |inner| matches!(inner, DataType::Utf8View | DataType::BinaryView)) => {
            let children = data.child_data().iter().cloned().map(compact).collect::<Result<_>>()?;
            data.into_builder().child_data(children).build()?
        }
        _ => data,
    })
}

/// The rows of `array`, without the buffers that it shares with others. A dictionary stays shared.
pub(crate) fn copied(array: &ArrayRef) -> Result<ArrayRef> {
    let all = take(array, &UInt64Array::from_iter_values(0..array.len() as u64), None)?;
    compact(all.into_data()).map(make_array)
}

/// Collects small batches into ones that are worth storing.
pub(crate) struct Coalescer {
    schema: SchemaRef,
    pending: Vec<RecordBatch>,
    bytes: usize,
}

impl Coalescer {
    /// Beside a batch of this size, its header and its entry in an index are negligible.
    const ENOUGH_BYTES: usize = 512 << 10;

    pub(crate) fn new(schema: SchemaRef) -> Self {
        Self { schema, pending: Vec::new(), bytes: 0 }
    }

    /// The batches that are now complete.
    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        let bytes = batch_bytes(&batch);
        // A large batch stands alone, which saves copying it.
        let mut complete: Vec<_> = if bytes >= Self::ENOUGH_BYTES { self.flush()? } else { None }.into_iter().collect();
        self.bytes += bytes;
        self.pending.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
        if self.bytes >= Self::ENOUGH_BYTES {
            complete.extend(self.flush()?);
        }
        Ok(complete)
    }

    pub(crate) fn flush(&mut self) -> Result<Option<RecordBatch>> {
        self.bytes = 0;
        if self.pending.is_empty() {
            return Ok(None);
        }
        let joined = join_batches(&self.schema, &std::mem::take(&mut self.pending))?;
        batch(&self.schema, compacted(&joined)?.columns().to_vec(), joined.num_rows()).map(Some)
    }
}

/// Without the bytes of other rows that its views keep, which would be written along with it.
pub(crate) fn compacted(rows: &RecordBatch) -> Result<RecordBatch> {
    let columns = rows.columns().iter().map(|column| compact(column.to_data()).map(make_array));
    batch(rows.schema_ref(), columns.collect::<Result<_, Error>>()?, rows.num_rows())
}

/// The same lists, of what `change` makes of their items. `item` gives those their name and metadata.
pub(crate) fn with_items(
    array: &ArrayRef,
    item: &Field,
    change: impl FnOnce(&ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let (lists, rows, nulls) = (Lists::new(array)?, array.len(), array.nulls().cloned());
    let items = change(&lists.items_of(rows))?;
    let item = Arc::new(item.clone().with_data_type(items.data_type().clone()));
    let lengths = (0..rows).map(|row| lists.range(row).len());
    Ok(match array.data_type() {
        DataType::List(_) => Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths(lengths), items, nulls)?),
        DataType::FixedSizeList(_, size) => {
            Arc::new(FixedSizeListArray::try_new_with_length(item, *size, items, nulls, rows)?)
        }
        _ => Arc::new(LargeListArray::try_new(item, OffsetBuffer::from_lengths(lengths), items, nulls)?),
    })
}

/// Any kind of list array, as its items and the range of each row.
pub(crate) struct Lists<'a> {
    pub(crate) items: &'a ArrayRef,
    borders: Borders<'a>,
}

enum Borders<'a> {
    Small(&'a [i32]),
    Large(&'a [i64]),
    Every(usize),
}

impl<'a> Lists<'a> {
    pub(crate) fn new(array: &'a dyn Array) -> Result<Self> {
        let small = array.as_list_opt().map(|list| (list.values(), Borders::Small(list.offsets())));
        let large = || array.as_list_opt().map(|list| (list.values(), Borders::Large(list.offsets())));
        let fixed =
            || array.as_fixed_size_list_opt().map(|list| (list.values(), Borders::Every(list.value_length() as usize)));
        let (items, borders) = small.or_else(large).or_else(fixed).ok_or_else(|| Error::internal("not a list"))?;
        Ok(Self { items, borders })
    }

    /// Where `row` starts among the items. The number of rows gives the end.
    pub(crate) fn start(&self, row: usize) -> usize {
        match self.borders {
            Borders::Small(offsets) => offsets[row] as usize,
            Borders::Large(offsets) => offsets[row] as usize,
            Borders::Every(size) => row * size,
        }
    }

    pub(crate) fn range(&self, row: usize) -> Range<usize> {
        self.start(row)..self.start(row + 1)
    }

    /// The items of the first `rows` rows.
    pub(crate) fn items_of(&self, rows: usize) -> ArrayRef {
        self.items.slice(self.start(0), self.start(rows) - self.start(0))
    }
}
