//! The columns of a flattened batch, which is one row.

use arrow::datatypes::{DataType, Field, Schema};

use super::batch::PADDED;
use super::pack::{LABELS, POSITION_IDS, label_source};
use crate::base::error::{Error, Result};
use crate::ops::tensor::item_of;

/// Marks a column of a flattened batch whose one value stands for the whole batch, and so has no dimension for it.
pub(crate) const WHOLE_BATCH: &str = "arrowfeed.whole_batch";
pub(crate) const BORDERS: [&str; 2] = ["cu_seq_lens_q", "cu_seq_lens_k"];
pub(crate) const LONGEST: [&str; 2] = ["max_length_q", "max_length_k"];

pub(crate) fn marked(mut field: Field, mark: &str) -> Field {
    field.metadata_mut().insert(mark, "true");
    field
}

pub(crate) fn list_of(name: &str, item: &DataType) -> Field {
    Field::new_list(name, Field::new_list_field(item.clone(), true), true)
}

/// The column that labels are to be made from. Packed rows have their labels, and a class for each row is no token.
pub(crate) fn labels_from(rows: &Schema) -> Option<String> {
    let lists = Schema::new(
        rows.fields().iter().filter(|field| item_of(field.data_type()).is_some()).cloned().collect::<Vec<_>>(),
    );
    let is_needed =
        rows.index_of(POSITION_IDS).is_err() && rows.index_of(LABELS).is_ok() == lists.index_of(LABELS).is_ok();
    label_source(&lists).filter(|_| is_needed).map(|index| lists.field(index).name().clone())
}

pub(super) fn schema(rows: &Schema) -> Result<Schema> {
    if rows.fields().iter().all(|field| item_of(field.data_type()).is_none()) {
        return Err(Error::invalid("flatten needs a column of lists; tokenize the text first"));
    }
    let has_labels = labels_from(rows).is_some();
    let own = rows.fields().iter().filter(|field| !(has_labels && field.name() == LABELS)).map(|field| {
        match item_of(field.data_type()) {
            Some(item) => marked(list_of(field.name(), item.data_type()), PADDED),
            None => marked(list_of(field.name(), field.data_type()), WHOLE_BATCH),
        }
    });
    let added = [(POSITION_IDS, rows.index_of(POSITION_IDS).is_err()), (LABELS, has_labels)]
        .into_iter()
        .filter(|added| added.1);
    let fields = own
        .chain(added.map(|(name, _)| marked(list_of(name, &DataType::Int64), PADDED)))
        .chain(BORDERS.map(|name| marked(list_of(name, &DataType::Int32), WHOLE_BATCH)))
        .chain(LONGEST.map(|name| marked(Field::new(name, DataType::Int64, true), WHOLE_BATCH)));
    Ok(Schema::new(fields.collect::<Vec<_>>()))
}
