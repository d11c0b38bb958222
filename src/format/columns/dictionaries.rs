//! One dictionary for arrays that each have their own.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};

use crate::base::error::Result;
use crate::format::arrays;

/// The distinct values of all dictionaries so far, in the order in which they first came.
pub(crate) struct GrowingDictionary {
    value_type: DataType,
    converter: RowConverter,
    keys: HashMap<Box<[u8]>, u64>,
    pieces: Vec<ArrayRef>,
    /// The last dictionary seen, and the new key of each of its values.
    last: Option<(ArrayData, UInt64Array)>,
}

impl GrowingDictionary {
    pub(crate) fn new(value_type: &DataType) -> Result<Self> {
        let converter = RowConverter::new(vec![SortField::new(value_type.clone())])?;
        Ok(Self { value_type: value_type.clone(), converter, keys: HashMap::new(), pieces: Vec::new(), last: None })
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    /// The same array for as long as nothing is added.
    pub(crate) fn values(&mut self) -> Result<ArrayRef> {
        self.pieces = vec![arrays::join(&self.value_type, &self.pieces)?];
        Ok(Arc::clone(&self.pieces[0]))
    }

    /// The key of each of `values`, after adding those that are new.
    pub(crate) fn adopt(&mut self, values: &ArrayRef) -> Result<UInt64Array> {
        if let Some((_, keys)) = self.last.as_ref().filter(|(last, _)| last.ptr_eq(&values.to_data())) {
            return Ok(keys.clone());
        }
        let (rows, mut added) = (self.converter.convert_columns(std::slice::from_ref(values))?, Vec::new());
        let keys = UInt64Array::from_iter_values((0..).zip(&rows).map(|(index, row)| {
            let next = self.keys.len() as u64;
            self.keys.get(row.as_ref()).copied().unwrap_or_else(|| {
                added.push(index);
                self.keys.insert(row.as_ref().into(), next);
                next
            })
        }));
        if !added.is_empty() {
            self.pieces.push(take(values, &UInt64Array::from(added), None)?);
        }
        Ok(self.last.insert((values.to_data(), keys)).1.clone())
    }
}

pub(crate) fn are_equal(one: &ArrayRef, other: &ArrayRef) -> bool {
    let [one, other] = [one, other].map(Array::to_data);
    one.ptr_eq(&other) || one == other
}
