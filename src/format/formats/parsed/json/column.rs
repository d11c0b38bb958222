//! From the values of a column of JSON to an array of a known type.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, NullArray, StructArray, UInt64Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use super::cursor::Cursor;
use super::keys::KeyIndex;
use crate::format::formats::parsed::texts::{Texts, excerpt, small_integer, without_zero_fraction};
use crate::format::formats::parsed::{Parse, fault};
use crate::format::schema::cast_exactly;
use crate::ops::json::{NULL_MEANS, is_json};

enum Values {
    Null,
    /// The bits of booleans and of 64-bit numbers.
    Words(Vec<u64>),
    /// Strings, and whatever is cast from its text.
    Text(Texts),
    /// Any value as it was written. With the flag, `null` is text too.
    Json(Texts, bool),
    List(Vec<i32>, FieldRef, Box<JsonBuilder>),
    Object(KeyIndex, Fields, Vec<JsonBuilder>),
}

pub(super) struct JsonBuilder {
    data_type: DataType,
    valid: Vec<bool>,
    values: Values,
    /// Whether a key that the type lacks is passed over, as one of a row is that `columns=` leaves out.
    ignores_other_keys: bool,
}

impl JsonBuilder {
    pub(super) fn new(field: &Field) -> Self {
        use DataType::*;
        let values = match field.data_type() {
            _ if is_json(field) => {
                let spells_null = field.metadata().get(NULL_MEANS).is_none_or(|meaning| meaning != "null");
                Values::Json(Texts::new(field.data_type()), spells_null)
            }
            Null => Values::Null,
            Boolean | Int64 | UInt64 | Float64 => Values::Words(Vec::new()),
            List(item) | LargeList(item) | FixedSizeList(item, _) => {
                Values::List(vec![0], Arc::new(Field::clone(item).with_nullable(true)), Box::new(Self::new(item)))
            }
            Struct(fields) => {
                let mut keys = KeyIndex::default();
                fields.iter().for_each(|field| _ = keys.add(field.name().as_bytes()));
                Values::Object(keys, fields.clone(), fields.iter().map(|field| Self::new(field)).collect())
            }
            other => Values::Text(Texts::new(other)),
        };
        Self { data_type: field.data_type().clone(), valid: Vec::new(), values, ignores_other_keys: false }
    }

    pub(super) fn of_rows(field: &Field) -> Self {
        Self { ignores_other_keys: true, ..Self::new(field) }
    }

    /// Makes room for the text of `factor` times as many rows as it has, which saves copying it as it grows.
    pub(super) fn reserve(&mut self, factor: usize) {
        match &mut self.values {
            Values::Null | Values::Words(_) => {}
            Values::Text(texts) | Values::Json(texts, _) => texts.bytes.reserve(factor * texts.bytes.len()),
            Values::List(_, _, items) => items.reserve(factor),
            Values::Object(_, _, members) => members.iter_mut().for_each(|member| member.reserve(factor)),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.valid.len()
    }

    fn push_null(&mut self, at: usize) {
        self.valid.push(false);
        match &mut self.values {
            Values::Null => {}
            Values::Words(words) => words.push(0),
            Values::Text(texts) | Values::Json(texts, _) => texts.end_value(at),
            Values::List(ends, _, items) => ends.push(items.len() as i32),
            Values::Object(_, _, members) => members.iter_mut().for_each(|member| member.push_null(at)),
        }
    }

    fn truncate(&mut self, len: usize) {
        self.valid.truncate(len);
        match &mut self.values {
            Values::Null => {}
            Values::Words(words) => words.truncate(len),
            Values::Text(texts) | Values::Json(texts, _) => texts.truncate(len),
            Values::List(ends, _, items) => {
                ends.truncate(len + 1);
                items.truncate(ends[len] as usize);
            }
            Values::Object(_, _, members) => members.iter_mut().for_each(|member| member.truncate(len)),
        }
    }

    /// Adds the value at `cursor`. Only a stated type can fail to hold it.
    pub(super) fn push(&mut self, cursor: &mut Cursor) -> Parse<()> {
        let (next, at, row) = (cursor.peek(), cursor.at(), self.valid.len());
        let misfit = |cursor: &Cursor| {
            let value = excerpt(&cursor.bytes[at..cursor.at()]);
            fault(at, format!("{value} is not a value of {}; repair it, or change types=", self.data_type))
        };
        match (&mut self.values, next) {
            (Values::Json(texts, spells_null), _) if *spells_null || !matches!(next, Some(b'n' | b'N')) => {
                texts.bytes.extend_from_slice(cursor.skip()?);
                texts.end_value(at);
            }
            (_, Some(mark @ (b'n' | b'N'))) if mark == b'n' || !self.data_type.is_floating() => {
                return cursor.word().map(|_| self.push_null(at));
            }
            (Values::Text(texts), _) => {
                texts.bytes.extend_from_slice(if next == Some(b'"') { cursor.string()? } else { cursor.skip()? });
                texts.end_value(at);
            }
            (Values::Words(words), _) => {
                let text = if next == Some(b'"') { cursor.string()? } else { cursor.skip()? };
                let Some(bits) = bits(text, &self.data_type) else { return misfit(cursor) };
                words.push(bits);
            }
            (Values::List(ends, _, items), Some(b'[')) => {
                cursor.array(|cursor| items.push(cursor))?;
                if matches!(self.data_type, DataType::FixedSizeList(_, size) if ends[row] + size != items.len() as i32)
                {
                    return misfit(cursor);
                }
                ends.push(items.len() as i32);
            }
            (Values::Object(keys, _, members), Some(b'{')) => {
                let mut guess = 0;
                cursor.object(|cursor, key| {
                    let Some(place) = keys.find(key, guess) else {
                        if self.ignores_other_keys {
                            return cursor.skip().map(drop);
                        }
                        return fault(
                            cursor.at(),
                            format!("the key {} is not in the stated type; add it to types=", excerpt(key)),
                        );
                    };
                    guess = place + 1;
                    // Of a repeated key, the last value counts.
                    if members[place].len() > row {
                        members[place].truncate(row);
                    }
                    members[place].push(cursor).map_err(|fault| fault.within(&keys.names[place]))
                })?;
                members.iter_mut().filter(|member| member.len() == row).for_each(|member| member.push_null(at));
            }
            _ => return cursor.skip().and_then(|_| misfit(cursor)),
        }
        self.valid.push(true);
        Ok(())
    }

    /// `at` is blamed for what no single value explains.
    pub(super) fn finish(self, at: usize) -> Parse<ArrayRef> {
        let (len, nulls) = (self.len(), Some(NullBuffer::from(self.valid)).filter(|nulls| nulls.null_count() > 0));
        let array: Result<ArrayRef, _> = match self.values {
            Values::Null => Ok(Arc::new(NullArray::new(len))),
            Values::Text(texts) | Values::Json(texts, _) => return texts.finish(nulls, at, |_| None),
            Values::Words(words) => Ok(match self.data_type {
                DataType::Boolean => Arc::new(BooleanArray::new(words.iter().map(|&word| word != 0).collect(), nulls)),
                DataType::Int64 => Arc::new(Int64Array::new(arrow::buffer::Buffer::from_vec(words).into(), nulls)),
                DataType::Float64 => Arc::new(Float64Array::new(arrow::buffer::Buffer::from_vec(words).into(), nulls)),
                _ => Arc::new(UInt64Array::new(words.into(), nulls)),
            }),
            Values::List(ends, item, items) => {
                ListArray::try_new(item, OffsetBuffer::new(ends.into()), items.finish(at)?, nulls)
                    .map(|lists| Arc::new(lists) as _)
            }
            Values::Object(keys, fields, members) => {
                let finish = |(member, name): (Self, &String)| member.finish(at).map_err(|fault| fault.within(name));
                let members = members.into_iter().zip(&keys.names).map(finish).collect::<Parse<_>>()?;
                StructArray::try_new_with_length(fields, members, nulls, len).map(|objects| Arc::new(objects) as _)
            }
        };
        let typed = array.map_err(Into::into).and_then(|array| cast_exactly(&array, &self.data_type));
        typed.or_else(|error| {
            fault(at, format!("rows from here on do not fit {} ({error}); change types=", self.data_type))
        })
    }
}

fn bits(bytes: &[u8], data_type: &DataType) -> Option<u64> {
    let text = || str::from_utf8(bytes).ok();
    match data_type {
        DataType::Boolean => text()?.parse::<bool>().ok().map(u64::from),
        DataType::Int64 => {
            small_integer(bytes).or_else(|| without_zero_fraction(text()?).parse().ok()).map(i64::cast_unsigned)
        }
        DataType::Float64 => fast_float2::parse(bytes).ok().map(f64::to_bits),
        _ => text()?.parse().ok(),
    }
}
