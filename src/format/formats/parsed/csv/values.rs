//! From the cells of a column to an array.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, BooleanArray, NullBufferBuilder, PrimitiveArray};
use arrow::datatypes::{DataType, Date32Type, Float64Type, Int64Type, TimestampMicrosecondType, UInt64Type};

use super::dates::{self, Moment};
use super::evidence::{Reading, boolean};
use super::numbers::{self, Number};
use super::records::{CsvCell, Dialect};
use crate::format::formats::parsed::Parse;
use crate::format::formats::parsed::texts::{Texts, small_integer, without_zero_fraction};

/// The markers that the user stated, if any.
#[derive(Clone)]
pub(super) struct Nulls(pub(super) Option<Vec<String>>);

impl Nulls {
    #[inline]
    fn is_stated(&self, cell: &[u8]) -> bool {
        self.0.iter().flatten().any(|marker| marker.as_bytes() == cell)
    }

    /// The trimmed cell, unless it is a null in a column that is not text.
    #[inline]
    pub(super) fn value<'a>(&self, cell: &'a [u8]) -> Option<&'a [u8]> {
        let cell = cell.trim_ascii();
        let is_usual = || matches!(cell, b"NA" | b"N/A" | b"n/a" | b"#N/A" | b"null" | b"NULL" | b"None" | b"\\N");
        Some(cell).filter(|_| !(cell.is_empty() || self.is_stated(cell) || (self.0.is_none() && is_usual())))
    }
}

pub(super) fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        other => other.is_string() || other.is_binary(),
    }
}

pub(super) struct CsvColumn<'a, C> {
    pub(super) cells: C,
    pub(super) bytes: &'a [u8],
    pub(super) dialect: Dialect,
    pub(super) nulls: &'a Nulls,
    pub(super) reading: &'a Reading,
}

impl<C: ExactSizeIterator<Item = CsvCell> + Clone> CsvColumn<'_, C> {
    /// For a type that the first pass found, and that therefore fits every cell.
    pub(super) fn found(self) -> Parse<ArrayRef> {
        let Reading { data_type, decimal, day_first } = self.reading;
        let whole = |cell: &[u8]| match numbers::parse(cell, *decimal)? {
            Number::Whole(whole) => Some(whole),
            Number::Real => None,
        };
        let moment = |cell: &[u8]| dates::parse(cell, day_first.unwrap_or(true));
        Ok(match data_type {
            DataType::Boolean => {
                let values = self.cells.map(|cell| boolean(self.nulls.value(cell.raw(self.bytes))?));
                Arc::new(values.collect::<BooleanArray>())
            }
            DataType::Int64 => {
                self.primitive::<Int64Type>(|cell| small_integer(cell).or_else(|| whole(cell)?.try_into().ok()))
            }
            DataType::UInt64 => self.primitive::<UInt64Type>(|cell| whole(cell)?.try_into().ok()),
            DataType::Float64 => self.primitive::<Float64Type>(|cell| {
                let as_written = (*decimal == b'.').then(|| fast_float2::parse(cell).ok()).flatten();
                as_written.or_else(|| numbers::normalise(cell, *decimal)?.parse().ok())
            }),
            DataType::Date32 => {
                self.primitive::<Date32Type>(|cell| Some(Date32Type::from_naive_date(moment(cell)?.time.date())))
            }
            DataType::Timestamp(..) => {
                self.primitive::<TimestampMicrosecondType>(|cell| Some(moment(cell)?.time.and_utc().timestamp_micros()))
            }
            _ => return self.stated(),
        })
    }

    fn primitive<T: ArrowPrimitiveType>(self, parse: impl Fn(&[u8]) -> Option<T::Native>) -> ArrayRef {
        let mut valid = NullBufferBuilder::new(self.cells.len());
        let value = |cell: CsvCell| {
            let value = self.nulls.value(cell.raw(self.bytes)).and_then(&parse);
            valid.append(value.is_some());
            value.unwrap_or_default()
        };
        let values: Vec<_> = self.cells.map(value).collect();
        Arc::new(PrimitiveArray::<T>::new(values.into(), valid.finish()).with_data_type(self.reading.data_type.clone()))
    }

    /// For any type. Cells are respelled as Arrow's cast expects them, and one that does not fit is an error.
    pub(super) fn stated(self) -> Parse<ArrayRef> {
        let (target, first) = (&self.reading.data_type, self.cells.clone().next().map_or(0, |cell| cell.start));
        let (mut texts, mut valid, is_text) = (Texts::new(target), NullBufferBuilder::new(0), is_text(target));
        texts.bytes.reserve(self.cells.clone().map(|cell| cell.raw(self.bytes).len()).sum());
        for cell in self.cells {
            let text = self.dialect.text(cell, self.bytes);
            let value = if is_text {
                Some(&*text)
                    .filter(|text| !(self.nulls.is_stated(text) || (self.dialect.keeps_blanks && cell.is_absent())))
            } else {
                self.nulls.value(&text)
            };
            valid.append(value.is_some());
            let value = value.unwrap_or_default();
            let respelled = match target {
                _ if is_text => None,
                // The cast would take a dot for the decimal mark.
                _ if target.is_numeric()
                    && self.reading.decimal == b','
                    && value.contains(&b'.')
                    && numbers::normalise(value, b',').is_none() =>
                {
                    Some("?".into())
                }
                _ if target.is_integer() => numbers::normalise(value, self.reading.decimal)
                    .map(|text| without_zero_fraction(&text).to_owned().into()),
                _ if target.is_numeric() => numbers::normalise(value, self.reading.decimal),
                _ if target.is_temporal() => sure_date(value, self.reading.day_first).map(|moment| iso(moment).into()),
                _ => None,
            };
            texts.bytes.extend_from_slice(respelled.as_ref().map_or(value, |text| text.as_bytes()));
            texts.end_value(cell.start);
        }
        texts.finish(valid.finish(), first, |at| Some(self.dialect.cell_at(self.bytes, at)))
    }
}

fn sure_date(cell: &[u8], day_first: Option<bool>) -> Option<Moment> {
    let by = |day_first| dates::parse(cell, day_first);
    day_first.map_or_else(|| by(true).filter(|&moment| Some(moment) == by(false)), by)
}

fn iso(moment: Moment) -> String {
    match moment.has_time {
        true => format!("{:?}{}", moment.time, if moment.has_zone { "Z" } else { "" }),
        false => moment.time.date().to_string(),
    }
}
