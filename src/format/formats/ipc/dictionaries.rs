//! An Arrow file may add to a dictionary but never replace it, so batches are moved onto one that only grows.

use arrow::array::{Array, ArrayData, AsArray, RecordBatch, make_array};
use arrow::compute::take;
use arrow::datatypes::DataType;

use crate::base::error::{Error, Result};
use crate::format::arrays;
use crate::format::columns::dictionaries::GrowingDictionary;
use crate::format::schema::{cast_exactly, contains};

/// One for each dictionary of the schema, depth first.
#[derive(Default)]
pub(super) struct Dictionaries(Vec<GrowingDictionary>);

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
            self.0.push(GrowingDictionary::new(&value_type)?);
        }
        let (growing, array) = (&mut self.0[*seen], make_array(data));
        *seen += 1;
        let dictionary = array.as_any_dictionary();
        let keys = take(&growing.adopt(dictionary.values())?, dictionary.keys(), None)?;
        let keys = cast_exactly(&keys, &key_type).map_err(|_| {
            Error::invalid(format!("there are more distinct values than {key_type} keys; cast it to {value_type}"))
        })?;
        let rebuilt = keys.to_data().into_builder().data_type(array.data_type().clone());
        Ok(rebuilt.child_data(vec![growing.values()?.to_data()]).build()?)
    }
}
