//! The operators that give what the headers of files state, as a struct.

use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray, new_empty_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::ScalarValue;

use super::files::{FileColumn, check_type};
use super::operator::{Inputs, Operator, plain_field};
use crate::base::error::{Error, Result, catching};

pub(super) struct FileInfo {
    /// What the files are, such as "image".
    pub(super) kind: &'static str,
    pub(super) fields: &'static [(&'static str, DataType)],
    /// Gives a value for each field, from a file's bytes.
    pub(super) read: fn(&[u8]) -> Result<Vec<ScalarValue>>,
}

impl FileInfo {
    fn fields(&self) -> Fields {
        self.fields.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect()
    }
}

impl Operator for FileInfo {
    fn output_field(&self, inputs: &[FieldRef]) -> Result<Field> {
        check_type(inputs[0].data_type(), self.kind).map(|()| plain_field(DataType::Struct(self.fields())))
    }

    fn run(&self, &Inputs { arrays, rows, .. }: &Inputs) -> Result<ArrayRef> {
        let files = FileColumn::new(&arrays[0])?;
        let damaged = |_| Error::data(format!("this {} file is damaged; restore it, or leave it out", self.kind));
        let read = |row| files.with_file(row, |bytes| catching(damaged, || (self.read)(&bytes)));
        let found = (0..rows).map(|row| read(row).map_err(|error| error.at_element(row, rows)));
        let found = found.collect::<Result<Vec<_>>>()?;
        let column = |(nth, (_, data_type)): (usize, &(&str, DataType))| {
            let null = ScalarValue::try_new_null(data_type)?;
            let values = found.iter().map(|file| file.as_ref().map_or(&null, |values| &values[nth]).clone());
            Ok(if rows == 0 { new_empty_array(data_type) } else { ScalarValue::iter_to_array(values)? })
        };
        let columns = self.fields.iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(Arc::new(StructArray::try_new(self.fields(), columns, Some(found.iter().map(Option::is_some).collect()))?))
    }
}
