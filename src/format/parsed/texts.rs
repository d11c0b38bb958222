//! Collecting text, and giving it a type that the user stated.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{DataType, Float64Type, TimeUnit};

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

    /// `written` gives the value at a place as it stands in the file, if that differs from its text here.
    pub(super) fn finish<'a>(
        self,
        nulls: Option<NullBuffer>,
        target: &DataType,
        written: impl Fn(usize) -> Option<&'a [u8]>,
    ) -> Parse<ArrayRef> {
        let first = self.places.first().copied().unwrap_or(0);
        let texts = StringArray::try_new(OffsetBuffer::new(self.ends.into()), self.bytes.into(), nulls)
            .or_else(|error| fault(first, error.to_string()))?;
        if target == &DataType::Utf8 {
            return Ok(Arc::new(texts));
        }
        let cast = arrow::compute::cast(&texts, target)
            .or_else(|error| fault(first, format!("this cannot be read as {target} ({error}); change types=")))?;
        // A cast drops the time from a date, and the last digits from a time or a decimal, without a word.
        let finer = match target {
            DataType::Date32 | DataType::Date64 => Some(DataType::Timestamp(TimeUnit::Microsecond, None)),
            DataType::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, zone) => {
                Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
            }
            _ => target.is_decimal().then_some(DataType::Decimal256(76, 36)),
        };
        let changed = finer.and_then(|finer| {
            distinct(&arrow::compute::cast(&texts, &finer).ok()?, &arrow::compute::cast(&cast, &finer).ok()?).ok()
        });
        let overflows = || {
            let [exact, narrow] =
                [&texts as &dyn Array, &cast].map(|values| arrow::compute::cast(values, &DataType::Float64).ok());
            let pairs = exact
                .as_ref()?
                .as_primitive::<Float64Type>()
                .values()
                .iter()
                .zip(narrow.as_ref()?.as_primitive::<Float64Type>().values());
            Some(pairs.map(|(exact, narrow)| Some(exact.is_finite() && narrow.is_infinite())).collect())
        };
        let changed = if target.is_floating() { overflows() } else { changed };
        let (nulls, is_changed) =
            (cast.logical_nulls(), |row| changed.as_ref().is_some_and(|changed| changed.value(row)));
        let lost = (0..texts.len()).find(|&row| {
            texts.is_valid(row) && (nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) || is_changed(row))
        });
        match lost {
            Some(row) => {
                let value = excerpt(written(self.places[row]).unwrap_or(texts.value(row).as_bytes()));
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

/// `5.0` as `5`: pandas writes a column of integers so if it has a null.
pub(super) fn without_zero_fraction(number: &str) -> &str {
    number
        .split_once('.')
        .filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'))
        .map_or(number, |(whole, _)| whole)
}
