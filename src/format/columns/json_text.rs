//! Values as JSON text.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, LargeStringBuilder, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

use crate::base::error::{Error, Result};
use crate::format::chat_fields::is_chat_item;
use crate::ops::json::{is_json, keeps_null};
use crate::ops::tensor::item_of;

static ANYWHERE: LazyLock<EncoderOptions> = LazyLock::new(|| Exact { in_chat: false }.options());
static IN_CHAT: LazyLock<EncoderOptions> = LazyLock::new(|| Exact { in_chat: true }.options());

pub(crate) fn encoder<'a>(field: &'a FieldRef, array: &'a dyn Array) -> Result<NullableEncoder<'a>> {
    Ok(make_encoder(field, array, &ANYWHERE)?)
}

/// Part of a chat as a column of JSON. With `spells_null`, a null becomes JSON's own.
pub(crate) fn chat_texts(field: &FieldRef, array: &dyn Array, spells_null: bool) -> Result<ArrayRef> {
    let (mut encoder, nulls) = (make_encoder(field, array, &IN_CHAT)?, array.logical_nulls());
    let (mut texts, mut text) = (LargeStringBuilder::new(), Vec::new());
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            texts.append_option(spells_null.then_some("null"));
            continue;
        }
        text.clear();
        encoder.encode(row, &mut text);
        texts.append_value(str::from_utf8(&text).map_err(Error::internal)?);
    }
    Ok(Arc::new(texts.finish()))
}

/// Arrow would write NaN and infinity as null, a column of JSON as quoted text, and a message's absent keys.
#[derive(Debug)]
struct Exact {
    in_chat: bool,
}

impl Exact {
    fn options(self) -> EncoderOptions {
        EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(self))
    }
}

impl EncoderFactory for Exact {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            data_type if data_type.is_string() && is_json(innermost(field)) => {
                Box::new(JsonEncoder(cast(array, &DataType::Utf8View)?.as_string_view().clone()))
            }
            data_type if data_type.is_floating() => {
                let values = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
                Box::new(FloatEncoder { values, is_double: data_type == &DataType::Float64 })
            }
            DataType::Struct(fields) if self.in_chat => {
                let members = fields.iter().zip(array.as_struct().columns()).map(|(field, column)| {
                    Ok(MemberEncoder {
                        key: format!("{}:", serde_json::Value::from(field.name().as_str())),
                        values: make_encoder(field, column, options)?,
                        nulls: column.logical_nulls(),
                        keeps_null: keeps_null(field, fields),
                    })
                });
                Box::new(ObjectEncoder(members.collect::<Result<_, ArrowError>>()?))
            }
            data_type if !self.in_chat && item_of(data_type).is_some_and(|item| is_chat_item(item)) => {
                return make_encoder(field, array, &IN_CHAT).map(Some);
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// Arrow encodes the items of a list with the field of the list.
fn innermost(field: &FieldRef) -> &FieldRef {
    item_of(field.data_type()).map_or(field, innermost)
}

struct JsonEncoder(StringViewArray);

impl Encoder for JsonEncoder {
    /// Valid JSON has line ends only between its tokens.
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.extend(self.0.value(row).bytes().filter(|byte| !matches!(byte, b'\n' | b'\r')));
    }
}

struct FloatEncoder {
    values: Float64Array,
    is_double: bool,
}

impl Encoder for FloatEncoder {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        // Writing to memory cannot fail.
        let _ = match self.values.value(row) {
            f64::INFINITY => write!(out, "Infinity"),
            f64::NEG_INFINITY => write!(out, "-Infinity"),
            value if self.is_double => write!(out, "{value:?}"),
            value => write!(out, "{:?}", value as f32),
        };
    }
}

struct MemberEncoder<'a> {
    key: String,
    values: NullableEncoder<'a>,
    nulls: Option<arrow::buffer::NullBuffer>,
    keeps_null: bool,
}

struct ObjectEncoder<'a>(Vec<MemberEncoder<'a>>);

impl Encoder for ObjectEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.push(b'{');
        let start = out.len();
        for member in &mut self.0 {
            let is_null = member.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            if is_null && !member.keeps_null {
                continue;
            }
            out.extend((out.len() > start).then_some(b','));
            out.extend_from_slice(member.key.as_bytes());
            if is_null { out.extend_from_slice(b"null") } else { member.values.encode(row, out) }
        }
        out.push(b'}');
    }
}
