//! A batch as one row, with the borders between its sequences that FlashAttention takes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema, SchemaRef};

use super::pack::{label_source, labels, position_ids};
use crate::base::error::{Error, Result};
use crate::exec::batching::{LABELS, PADDED, POSITION_IDS};
use crate::format::arrays::{self, Lists};
use crate::format::schema::cast_exactly;
use crate::ops::tensor::item_of;

/// Marks a column of a flattened batch whose one value stands for the whole batch, and so has no dimension for it.
pub(crate) const WHOLE_BATCH: &str = "arrowfeed.whole_batch";
const BORDERS: [&str; 2] = ["cu_seq_lens_q", "cu_seq_lens_k"];
const LONGEST: [&str; 2] = ["max_length_q", "max_length_k"];

pub(crate) fn marked(mut field: Field, mark: &str) -> Field {
    field.metadata_mut().insert(mark, "true");
    field
}

pub(crate) fn list_of(name: &str, item: &DataType) -> Field {
    Field::new_list(name, Field::new_list_field(item.clone(), true), true)
}

/// The column that labels are to be made from. Packed rows have their labels, and a class for each row is no token.
fn labels_from(rows: &Schema) -> Option<String> {
    let lists = Schema::new(
        rows.fields().iter().filter(|field| item_of(field.data_type()).is_some()).cloned().collect::<Vec<_>>(),
    );
    let is_needed =
        rows.index_of(POSITION_IDS).is_err() && rows.index_of(LABELS).is_ok() == lists.index_of(LABELS).is_ok();
    label_source(&lists).filter(|_| is_needed).map(|index| lists.field(index).name().clone())
}

/// The columns of a flattened batch of `rows`.
pub(crate) fn schema(rows: &Schema) -> Result<Schema> {
    if rows.fields().iter().all(|field| item_of(field.data_type()).is_none()) {
        return Err(Error::invalid("flatten needs a column of lists; tokenize the text first"));
    }
    let has_labels = labels_from(rows).is_some();
    let kept_fields = rows.fields().iter().filter(|field| !(has_labels && field.name() == LABELS)).map(|field| {
        match item_of(field.data_type()) {
            Some(item) => marked(list_of(field.name(), item.data_type()), PADDED),
            None => marked(list_of(field.name(), field.data_type()), WHOLE_BATCH),
        }
    });
    let added = [(POSITION_IDS, rows.index_of(POSITION_IDS).is_err()), (LABELS, has_labels)]
        .into_iter()
        .filter(|added| added.1);
    let fields = kept_fields
        .chain(added.map(|(name, _)| marked(list_of(name, &DataType::Int64), PADDED)))
        .chain(BORDERS.map(|name| marked(list_of(name, &DataType::Int32), WHOLE_BATCH)))
        .chain(LONGEST.map(|name| marked(Field::new(name, DataType::Int64, true), WHOLE_BATCH)));
    Ok(Schema::new(fields.collect::<Vec<_>>()))
}

pub(crate) fn one_list(items: ArrayRef) -> Result<ArrayRef> {
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    i32::try_from(items.len()).map_err(|_| Error::too_large())?;
    Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths([items.len()]), items, None)?))
}

/// Where each row lies among the items, which must be the same in every list column.
fn rows_of(batch: &RecordBatch) -> Result<Vec<Range<usize>>> {
    let (rows, mut known) = (batch.num_rows(), Vec::new());
    for (field, column) in batch
        .schema_ref()
        .fields()
        .iter()
        .zip(batch.columns())
        .filter(|(field, _)| item_of(field.data_type()).is_some())
    {
        let lists = Lists::new(column)?;
        let column_lengths: Vec<_> =
            (0..rows).map(|row| lists.start(row) - lists.start(0)..lists.start(row + 1) - lists.start(0)).collect();
        if let Some(row) = (0..rows)
            .find(|&row| column.is_null(row) || known.get(row).is_some_and(|known| *known != column_lengths[row]))
        {
            let message =
                "flatten needs lists that are not null and are equally long in each row; filter or drop the others";
            return Err(Error::data(message).at_element(row, rows).in_column(field.name()));
        }
        known = column_lengths;
    }
    Ok(known)
}

pub(crate) fn flatten(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let items = |name: &str| {
        let (index, batch_schema) = (batch.schema_ref().index_of(name)?, batch.schema_ref());
        let column = batch.column(index);
        Ok::<_, Error>(if item_of(batch_schema.field(index).data_type()).is_some() {
            Lists::new(column)?.items_of(column.len())
        } else {
            Arc::clone(column)
        })
    };
    let mut segments = rows_of(batch)?;
    let (total, is_packed) = (segments.last().map_or(0, |last| last.end), batch.column_by_name(POSITION_IDS).is_some());
    if is_packed {
        let positions = cast_exactly(&items(POSITION_IDS)?, &DataType::Int64)?;
        let positions = positions.as_primitive::<Int64Type>().values();
        let mut starts: Vec<_> = (0..positions.len())
            .filter(|&at| positions[at] == 0)
            .chain(segments.iter().map(|row| row.start))
            .chain([total])
            .collect();
        starts.sort_unstable();
        segments = starts.windows(2).map(|pair| pair[0]..pair[1]).collect();
    }
    segments.retain(|segment| !segment.is_empty());
    let label_source = labels_from(batch.schema_ref());
    let column = |field: &FieldRef| match (field.name().as_str(), &label_source) {
        (name, _) if LONGEST.contains(&name) => {
            Ok(Arc::new(Int64Array::from(vec![segments.iter().map(Range::len).max().unwrap_or(0) as i64])) as _)
        }
        (name, _) if BORDERS.contains(&name) => one_list(Arc::new(Int32Array::from_iter_values(
            [0].into_iter().chain(segments.iter().map(|segment| segment.end as i32)),
        ))),
        (POSITION_IDS, _) if !is_packed => one_list(position_ids(&segments, total)?),
        (LABELS, Some(source)) => one_list(labels(&items(source)?, &segments, &[], false)?),
        (name, _) => one_list(items(name)?),
    };
    arrays::batch(schema, schema.fields().iter().map(column).collect::<Result<_>>()?, 1)
}
