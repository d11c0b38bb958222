//! Rows as values of a template, and values as Python prints them.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Int64Type};
use minijinja::Value;
use minijinja::value::ValueKind;
use serde_json::value::RawValue;

use crate::base::error::{Error, Result};
use crate::ops::json::{is_json, keeps_null};

/// A column's value, which may be JSON text.
pub(super) fn from_row(array: &dyn Array, row: usize) -> Result<Value> {
    parsed(from_arrow(array, row)?)
}

fn parsed(text: Value) -> Result<Value> {
    let Some(json) = text.as_str() else { return Ok(text) };
    let value = serde_json::from_str(json).and_then(|value| as_written(&value, json));
    value
        .map_err(|error| Error::data(format!("this text is not JSON: {error}; repair it, as by writing a NaN as null")))
}

/// serde_json reads `-0` and integers beyond 64 bits as floats, so their text is read again.
fn as_written(value: &serde_json::Value, text: &str) -> serde_json::Result<Value> {
    use serde_json::Value::{Array, Object};
    match value {
        _ if !may_hide_integer(value) => Ok(Value::from_serialize(value)),
        Array(items) => {
            let texts: Vec<&RawValue> = serde_json::from_str(text)?;
            items.iter().zip(texts).map(|(item, text)| as_written(item, text.get())).collect()
        }
        Object(members) => {
            let texts: HashMap<String, &RawValue> = serde_json::from_str(text)?;
            members.iter().map(|(key, member)| Ok((key.as_str(), as_written(member, texts[key].get())?))).collect()
        }
        _ => Ok(text.trim().parse::<i128>().map_or_else(|_| Value::from_serialize(value), Value::from)),
    }
}

fn may_hide_integer(value: &serde_json::Value) -> bool {
    match value {
        serde_json::Value::Array(items) => items.iter().any(may_hide_integer),
        serde_json::Value::Object(members) => members.values().any(may_hide_integer),
        _ => value.is_f64() && value.as_f64().is_some_and(|float| float == 0.0 || float.abs() >= i64::MAX as f64),
    }
}

fn from_field(field: &Field, array: &dyn Array, row: usize) -> Result<Value> {
    if is_json(field) { from_row(array, row) } else { from_arrow(array, row) }
}

fn from_arrow(array: &dyn Array, row: usize) -> Result<Value> {
    use DataType::*;
    let (data_type, cast) = (array.data_type(), |target: &DataType| arrow::compute::cast(&array.slice(row, 1), target));
    Ok(match data_type {
        _ if array.is_null(row) || data_type.is_null() => Value::from(()),
        Utf8 => array.as_string::<i32>().value(row).into(),
        Boolean => array.as_boolean().value(row).into(),
        List(item) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|nth| from_field(item, &items, nth)).collect::<Result<Value>>()?
        }
        LargeList(item) | FixedSizeList(item, _) => from_arrow(&cast(&List(item.clone()))?, 0)?,
        Dictionary(_, values) => from_arrow(&cast(values)?, 0)?,
        Struct(fields) => {
            // Arrow gives every message the fields of all, and templates ask whether a key is there.
            let is_there = |(field, column): &(&FieldRef, &ArrayRef)| {
                (column.is_valid(row) && !column.data_type().is_null()) || keeps_null(field, fields)
            };
            let members = fields.iter().zip(array.as_struct().columns()).filter(is_there);
            let members = members.map(|(field, column)| Ok((field.name().as_str(), from_field(field, column, row)?)));
            members.collect::<Result<Value>>()?
        }
        Map(..) => {
            let entries = array.as_map().value(row);
            let entry = |nth| Ok((from_arrow(entries.column(0), nth)?, from_arrow(entries.column(1), nth)?));
            (0..entries.len()).map(entry).collect::<Result<Value>>()?
        }
        _ if data_type.is_integer() => cast(&Int64)?.as_primitive::<Int64Type>().value(0).into(),
        _ if data_type.is_numeric() => cast(&Float64)?.as_primitive::<Float64Type>().value(0).into(),
        _ => from_arrow(&cast(&Utf8)?, 0)?,
    })
}

/// The options of Python's `json.dumps`, or else its `repr`.
#[derive(Default)]
pub(super) struct Style {
    pub(super) is_json: bool,
    pub(super) indent: Option<usize>,
    pub(super) separators: Option<(String, String)>,
    pub(super) sort_keys: bool,
    pub(super) ensure_ascii: bool,
}

impl Style {
    pub(super) fn print(&self, value: &Value, depth: usize) -> String {
        let items = || value.try_iter().into_iter().flatten();
        let default = (if self.indent.is_some() { "," } else { ", " }, ": ");
        let (comma, colon) = self.separators.as_ref().map_or(default, |(comma, colon)| (comma, colon));
        let (open, parts, close): (_, Vec<_>, _) = match (value.kind(), value.as_str()) {
            (_, Some(text)) => return self.quoted(text),
            (ValueKind::Seq | ValueKind::Iterable, _) => {
                ('[', items().map(|item| self.print(&item, depth + 1)).collect(), ']')
            }
            (ValueKind::Map, _) => {
                let mut keys: Vec<_> = items().collect();
                if self.sort_keys {
                    keys.sort();
                }
                let name = |key: &Value| if self.is_json { self.quoted(&key.to_string()) } else { self.print(key, 0) };
                let member = |key: &Value| {
                    format!("{}{colon}{}", name(key), self.print(&value.get_item(key).unwrap_or_default(), depth + 1))
                };
                ('{', keys.iter().map(member).collect(), '}')
            }
            (ValueKind::None | ValueKind::Undefined, _) if self.is_json => return "null".to_owned(),
            (ValueKind::Bool, _) if self.is_json => return value.is_true().to_string(),
            (ValueKind::Number, _) if !value.is_integer() => {
                return float(f64::try_from(value.clone()).unwrap_or(f64::NAN));
            }
            _ => return value.to_string(),
        };
        let line = |depth: usize| {
            self.indent
                .filter(|_| !parts.is_empty())
                .map_or(String::new(), |width| format!("\n{}", " ".repeat(width * depth)))
        };
        format!("{open}{}{}{}{close}", line(depth + 1), parts.join(&format!("{comma}{}", line(depth + 1))), line(depth))
    }

    fn quoted(&self, text: &str) -> String {
        if self.is_json {
            let json = serde_json::Value::from(text).to_string();
            let escaped =
                |unit: u16| if unit < 0x7f { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
            return if self.ensure_ascii { json.encode_utf16().map(escaped).collect() } else { json };
        }
        let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
        let escaped = text.chars().map(|mark| match mark {
            '\\' | '\n' | '\r' | '\t' => mark.escape_default().to_string(),
            _ if mark == quote => format!("\\{mark}"),
            _ if mark.is_control() || mark == '\u{a0}' => format!("\\x{:02x}", u32::from(mark)),
            _ => mark.to_string(),
        });
        format!("{quote}{}{quote}", escaped.collect::<String>())
    }
}

/// Python changes to an exponent where Rust's debug form does, but gives it a sign and two digits.
fn float(value: f64) -> String {
    let text = format!("{value:?}");
    let parts = text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
    parts.map_or(text.clone(), |(digits, power)| format!("{digits}e{power:+03}"))
}
