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
    target: DataType,
    /// Where in the file each value stands, if it has to be cast, and so may be to blame.
    places: Option<Vec<usize>>,
}

impl Texts {
    pub(super) fn new(target: &DataType) -> Self {
        let places = (*target != DataType::Utf8).then(Vec::new);
        Self { bytes: Vec::new(), ends: vec![0], target: target.clone(), places }
    }

    /// Ends a value: what was added to `bytes` since the last one.
    #[inline]
    pub(super) fn end_value(&mut self, at: usize) {
        self.ends.push(self.bytes.len() as i32);
        if let Some(places) = &mut self.places {
            places.push(at);
        }
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.ends.truncate(len + 1);
        self.places.iter_mut().for_each(|places| places.truncate(len));
        self.bytes.truncate(self.ends[len] as usize);
    }

    /// `first` is blamed for what no single value explains. `written` gives the value at a place as it stands in the file,
    /// if that differs from its text here.
    pub(super) fn finish<'a>(
        self,
        nulls: Option<NullBuffer>,
        first: usize,
        written: impl Fn(usize) -> Option<&'a [u8]>,
    ) -> Parse<ArrayRef> {
        let (bytes, target) = (self.bytes, &self.target);
        let is_fit = |text: &str| self.ends.iter().all(|&end| text.is_char_boundary(end as usize));
        if !simdutf8::basic::from_utf8(&bytes).is_ok_and(is_fit) {
            return fault(first, "the file has changed while it was read; open it again");
        }
        // SAFETY: the text was checked above, several times faster than Arrow would, and each row has a validity bit.
        let texts = unsafe { StringArray::new_unchecked(OffsetBuffer::new(self.ends.into()), bytes.into(), nulls) };
        let Some(places) = self.places else { return Ok(Arc::new(texts)) };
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
                let value = excerpt(written(places[row]).unwrap_or(texts.value(row).as_bytes()));
                fault(places[row], format!("{value} is not a value of {target}; repair it, or change types="))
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

/// An integer of up to 18 digits in its one plain spelling, which is the commonest kind of value.
#[inline]
pub(super) fn small_integer(text: &[u8]) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if !matches!(digits, [b'0'] | [b'1'..=b'9', ..]) || digits.len() > 18 {
        return None;
    }
    let add = |value: i64, digit: &u8| digit.is_ascii_digit().then(|| 10 * value + i64::from(digit - b'0'));
    digits.iter().try_fold(0, add).map(|value| if digits.len() < text.len() { -value } else { value })
}

/// `5.0` as `5`: pandas writes a column of integers so if it has a null.
pub(super) fn without_zero_fraction(number: &str) -> &str {
    number
        .split_once('.')
        .filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'))
        .map_or(number, |(whole, _)| whole)
}
