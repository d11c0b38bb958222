//! Collecting text, and giving it a type that the user stated.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::{Parse, fault};

pub(super) struct Texts {
    pub(super) bytes: Vec<u8>,
    ends: Vec<i32>,
    /// Where in the file each value stands.
    places: Vec<usize>,
}

impl Texts {
    pub(super) fn new() -> Self {
        Self { bytes: Vec::new(), ends: vec![0], places: Vec::new() }
    }

    /// Ends a value: what was added to `bytes` since the last one.
    pub(super) fn end_value(&mut self, at: usize) {
        self.ends.push(self.bytes.len() as i32);
        self.places.push(at);
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.ends.truncate(len + 1);
        self.places.truncate(len);
        self.bytes.truncate(self.ends[len] as usize);
    }

    pub(super) fn finish(self, nulls: Option<NullBuffer>, target: &DataType) -> Parse<ArrayRef> {
        let first = self.places.first().copied().unwrap_or(0);
        let texts = StringArray::try_new(OffsetBuffer::new(self.ends.into()), self.bytes.into(), nulls)
            .or_else(|error| fault(first, error.to_string()))?;
        if target == &DataType::Utf8 {
            return Ok(Arc::new(texts));
        }
        let cast = arrow::compute::cast(&texts, target)
            .or_else(|error| fault(first, format!("this cannot be read as {target} ({error}); change types=")))?;
        let lost = cast
            .logical_nulls()
            .and_then(|nulls| (0..texts.len()).find(|&row| nulls.is_null(row) && texts.is_valid(row)));
        match lost {
            Some(row) => {
                let value = excerpt(texts.value(row).as_bytes());
                fault(self.places[row], format!("{value} is not a value of {target}; repair it, or change types="))
            }
            None => Ok(cast),
        }
    }
}

/// The start of a value, quoted for a message.
pub(super) fn excerpt(bytes: &[u8]) -> String {
    let start: String = String::from_utf8_lossy(&bytes[..bytes.len().min(200)]).chars().take(40).collect();
    format!("{start:?}{}", if start.len() < bytes.len() { "..." } else { "" })
}
