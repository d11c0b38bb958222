//! Gathering a dictionary column as its keys, into one dictionary for all chunks.

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray, UInt64Array, downcast_integer, make_array,
};
use arrow::datatypes::{ArrowNativeType, ArrowPrimitiveType, DataType};

use super::kernel::damaged;
use super::{Chunks, Run, gather};
use crate::base::error::{Error, Result};
use crate::format::columns::dictionaries::{GrowingDictionary, are_equal};
use crate::format::schema::cast_exactly;

/// Every batch brings all of the dictionary along, and what works on it pays for its size. So dictionaries that differ
/// are merged only up to this many values.
const MAX_MERGED_VALUES: usize = 1 << 16;
/// Each of a chunk's values takes 8 bytes to renumber.
const MAX_RENUMBERED_VALUES: usize = 1 << 22;

pub(crate) struct SharedDictionary {
    data_type: DataType,
    values: ArrayRef,
    /// For each chunk, the new key of each of its own. It is empty if all chunks have the same dictionary.
    new_keys: Vec<UInt64Array>,
}

impl SharedDictionary {
    /// From the dictionary of each chunk. `None` if they do not fit in one, or if `data_type` has none.
    pub(crate) fn new(data_type: &DataType, mut of_chunks: impl Iterator<Item = Option<ArrayRef>>) -> Option<Self> {
        let DataType::Dictionary(key_type, value_type) = data_type else { return None };
        // Each dictionary, with the number of chunks in a row that have it.
        let mut stretches = vec![(of_chunks.next()??, 1)];
        let mut differing_values = 0;
        for dictionary in of_chunks {
            match (dictionary?, stretches.last_mut()) {
                (same, Some((last, count))) if are_equal(last, &same) => (*last, *count) = (same, *count + 1),
                (other, _) => {
                    differing_values += other.len();
                    (differing_values <= MAX_RENUMBERED_VALUES).then(|| stretches.push((other, 1)))?;
                }
            }
        }
        if let [(values, _)] = &stretches[..] {
            return Some(Self { data_type: data_type.clone(), values: values.clone(), new_keys: Vec::new() });
        }
        let key_bits = 8 * key_type.primitive_width()? - usize::from(key_type.is_signed_integer());
        let max_values = MAX_MERGED_VALUES.min(1 << key_bits.min(31));
        let (mut merged, mut new_keys) = (GrowingDictionary::new(value_type).ok()?, Vec::new());
        for (dictionary, count) in stretches {
            let keys = merged.adopt(&dictionary).ok().filter(|_| merged.len() <= max_values)?;
            new_keys.extend(std::iter::repeat_n(keys, count));
        }
        Some(Self { data_type: data_type.clone(), values: merged.values().ok()?, new_keys })
    }

    /// The rows of `runs`, whose keys are the first node of `chunks`. Those may be narrower in the `stored_type`.
    pub(crate) fn gather(&self, chunks: &impl Chunks, stored_type: &DataType, runs: &[Run]) -> Result<ArrayRef> {
        let (DataType::Dictionary(key_type, _), DataType::Dictionary(stored_keys, _)) = (&self.data_type, stored_type)
        else {
            return Err(Error::internal("no dictionary"));
        };
        let mut keys = cast_exactly(&gather(chunks, stored_keys, runs)?, key_type).map_err(|_| damaged())?;
        if !self.new_keys.is_empty() {
            macro_rules! renumbered {
                ($key:ty) => {
                    self.renumbered::<$key>(keys.as_primitive(), runs)?
                };
            }
            keys = downcast_integer! { **key_type => (renumbered), _ => return Err(damaged()) };
        }
        let data = keys.into_data().into_builder().data_type(self.data_type.clone());
        data.child_data(vec![self.values.to_data()]).build().map(make_array).map_err(|_| damaged())
    }

    fn renumbered<K: ArrowPrimitiveType>(&self, keys: &PrimitiveArray<K>, runs: &[Run]) -> Result<ArrayRef> {
        let tables = runs.iter().flat_map(|run| std::iter::repeat_n(self.new_keys[run.chunk].values(), run.len));
        let mut renumbered = Vec::with_capacity(keys.len());
        for (row, (key, table)) in keys.values().iter().zip(tables).enumerate() {
            renumbered.push(match table.get(key.as_usize()) {
                Some(&new) => K::Native::usize_as(new as usize),
                None if keys.is_null(row) => K::Native::ZERO,
                None => return Err(damaged()),
            });
        }
        Ok(std::sync::Arc::new(PrimitiveArray::<K>::new(renumbered.into(), keys.nulls().cloned())))
    }
}
