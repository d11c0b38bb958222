//! The parts of a message, in the forms that OpenAI and transformers give them.

use minijinja::Value;
use minijinja::value::ValueKind;

use crate::base::error::{Error, Result};

pub(super) fn member(object: &Value, key: &str) -> Value {
    object.get_attr(key).unwrap_or_default()
}

/// None, unless `value` is a list.
pub(super) fn items(value: &Value) -> Vec<Value> {
    value.try_iter().ok().filter(|_| value.kind() == ValueKind::Seq).map(Iterator::collect).unwrap_or_default()
}

/// A copy of `object` with another value under `key`.
pub(super) fn with_member(object: &Value, key: &str, value: Value) -> Value {
    let keys = object.try_iter().into_iter().flatten();
    let pair = |name: Value| {
        let value = if name.as_str() == Some(key) { value.clone() } else { object.get_item(&name).unwrap_or_default() };
        (name, value)
    };
    keys.map(pair).collect()
}

pub(super) fn is_assistant(message: &Value) -> bool {
    matches!(member(message, "role").as_str(), Some("assistant" | "model"))
}

pub(super) fn calls_of(message: &Value) -> Vec<Value> {
    items(&member(message, "tool_calls"))
}

pub(super) fn name_of(call: &Value) -> String {
    let function = Some(member(call, "function")).filter(|function| !function.is_undefined());
    member(function.as_ref().unwrap_or(call), "name").as_str().unwrap_or_default().to_owned()
}

/// The content, or its parts that are text.
pub(super) fn texts_of(message: &Value) -> Vec<String> {
    let content = member(message, "content");
    let parts = items(&content).into_iter().map(|part| member(&part, "text"));
    parts.chain([content.clone()]).filter_map(|text| text.as_str().map(str::to_owned)).collect()
}

/// The assistant's turns that get labels: all or the last, less those whose `weight` is 0.
pub(super) fn wanted_turns(messages: &[Value], only_last: bool) -> Result<Vec<usize>> {
    let mut weighted = Vec::new();
    for (turn, message) in messages.iter().enumerate().filter(|(_, message)| is_assistant(message)) {
        let weight = member(message, "weight");
        weighted.push(match weight.kind() {
            ValueKind::Undefined | ValueKind::None => (turn, true),
            ValueKind::Bool | ValueKind::Number if !weight.is_true() || weight == Value::from(1) => {
                (turn, weight.is_true())
            }
            _ => return Err(Error::data(format!("the weight of message {} must be 0 or 1, not {weight:?}", turn + 1))),
        });
    }
    let first = if only_last { weighted.len().saturating_sub(1) } else { 0 };
    Ok(weighted[first..].iter().filter(|(_, counts)| *counts).map(|&(turn, _)| turn).collect())
}
