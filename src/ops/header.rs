//! The operator that tells of files what their headers do, as a struct.

use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray, new_empty_array};
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use super::Kernel;
use super::files::{Encoded, check_type};
use crate::base::error::{Error, Result, catching};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::spelling::Spelling;

pub(super) struct Header {
    pub(super) name: &'static str,
    /// What the files are.
    pub(super) kind: &'static str,
    pub(super) fields: &'static [(&'static str, DataType)],
    /// Tells this from another operator of the same name.
    pub(super) variant: bool,
    /// Gives a value for each field.
    pub(super) read: fn(&[u8], bool) -> Result<Vec<ScalarValue>>,
}

impl Header {
    fn fields(&self) -> Fields {
        self.fields.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect()
    }
}

impl Kernel for Header {
    fn name(&self) -> &str {
        self.name
    }

    fn spelling(&self, arguments: &[Expr]) -> Option<Spelling> {
        Some(Spelling::new(self.name, arguments).with("exif", self.variant))
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name).debug(self.variant).finish()
    }

    fn output_type(&self, arguments: &[DataType]) -> Result<DataType> {
        check_type(&arguments[0], self.kind).map(|()| DataType::Struct(self.fields()))
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let files = Encoded::new(&arguments[0])?;
        let damaged = |_| Error::data(format!("this {} file is damaged; restore it, or leave it out", self.kind));
        let read =
            |row| catching(damaged, || files.get(row)?.map(|bytes| (self.read)(&bytes, self.variant)).transpose());
        let found = (0..rows).map(|row| read(row).map_err(|error| files.blame(row, error).at_element(row, rows)));
        let found = found.collect::<Result<Vec<_>>>()?;
        let column = |(nth, (_, data_type)): (usize, &(&str, DataType))| {
            let null = ScalarValue::try_new_null(data_type)?;
            let values = found.iter().map(|own| own.as_ref().map_or(&null, |own| &own[nth]).clone());
            Ok(if rows == 0 { new_empty_array(data_type) } else { ScalarValue::iter_to_array(values)? })
        };
        let columns = self.fields.iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(Arc::new(StructArray::try_new(self.fields(), columns, Some(found.iter().map(Option::is_some).collect()))?))
    }
}
