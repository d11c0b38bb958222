//! An Arrow file may add to a dictionary but never replace it, so batches are moved onto one that only grows.

use std::collections::HashMap;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, UInt64Array, make_array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};

use crate::base::error::{Error, Result};
use crate::format::arrays;
use crate::format::schema::{cast_exactly, contains};

struct Growing {
    converter: RowConverter,
    keys: HashMap<Box<[u8]>, u64>,
    values: ArrayRef,
    /// The last dictionary seen, and the new key of each of its values.
    last: Option<(ArrayData, UInt64Array)>,
}

/// One for each dictionary of the schema, depth first.
#[derive(Default)]
pub(super) struct Dictionaries(Vec<Growing>);

impl Dictionaries {
    pub(super) fn unify(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut seen = 0;
        let columns = batch.columns().iter().zip(batch.schema_ref().fields()).map(|(column, field)| {
            self.rewrite(column.to_data(), &mut seen).map(make_array).map_err(|error| error.in_column(field.name()))
        });
        arrays::batch(batch.schema_ref(), columns.collect::<Result<_>>()?, batch.num_rows())
    }

    fn rewrite(&mut self, data: ArrayData, seen: &mut usize) -> Result<ArrayData> {
        let DataType::Dictionary(key_type, value_type) = data.data_type().clone() else {
            if !contains(data.data_type(), |inner| matches!(inner, DataType::Dictionary(..))) {
                return Ok(data);
            }
            let children = data.child_data().iter().map(|child| self.rewrite(child.clone(), seen));
            let children = children.collect::<Result<_>>()?;
            return Ok(data.into_builder().child_data(children).build()?);
        };
        if *seen == self.0.len() {
            let converter = RowConverter::new(vec![SortField::new(*value_type.clone())])?;
            self.0.push(Growing { converter, keys: HashMap::new(), values: new_empty_array(&value_type), last: None });
        }
        let (growing, array) = (&mut self.0[*seen], make_array(data));
        *seen += 1;
        let dictionary = array.as_any_dictionary();
        let keys = take(&growing.adopt(dictionary.values())?, dictionary.keys(), None)?;
        let keys = cast_exactly(&keys, &key_type).map_err(|_| {
            Error::invalid(format!("there are more distinct values than {key_type} keys; cast it to {value_type}"))
        })?;
        let rebuilt = keys.to_data().into_builder().data_type(array.data_type().clone());
        Ok(rebuilt.child_data(vec![growing.values.to_data()]).build()?)
    }
}

impl Growing {
    /// The key of each of `values`, after adding those that are new.
    fn adopt(&mut self, values: &ArrayRef) -> Result<UInt64Array> {
        if let Some((_, keys)) = self.last.as_ref().filter(|(last, _)| last.ptr_eq(&values.to_data())) {
            return Ok(keys.clone());
        }
        let (rows, mut added) = (self.converter.convert_columns(std::slice::from_ref(values))?, Vec::new());
        let keys = UInt64Array::from_iter_values((0..).zip(&rows).map(|(index, row)| {
            let next = self.keys.len() as u64;
            *self.keys.entry(row.as_ref().into()).or_insert_with(|| {
                added.push(index);
                next
            })
        }));
        if !added.is_empty() {
            self.values = concat(&[&self.values, &take(values, &UInt64Array::from(added), None)?])?;
        }
        Ok(self.last.insert((values.to_data(), keys)).1.clone())
    }
}
