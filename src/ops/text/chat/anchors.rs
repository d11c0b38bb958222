//! Numbered marks within messages, which tie a rendering of the first messages to that of the whole conversation.
//!
//! Many templates render a turn otherwise once others follow, so the one is no prefix of the other.

use std::collections::BTreeMap;

use minijinja::Value;

use super::messages::{calls_of, items, member, name_of, with_member};
use super::template::MARKS;

/// Where each anchor first stands in a text.
pub(super) type Anchors = BTreeMap<usize, usize>;

/// The one at the end of a message's text.
pub(super) fn text_anchor(message: usize) -> usize {
    2 * message
}

/// The one after the name of a message's last tool call.
pub(super) fn call_anchor(message: usize) -> usize {
    2 * message + 1
}

pub(super) fn message_of(anchor: usize) -> usize {
    anchor / 2
}

/// The end of `text` before its spaces and its tags such as `</think>`, which templates trim and test for.
pub(super) fn anchor_offset(text: &str) -> usize {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|mark| mark.is_alphanumeric() || mark == '_');
    let mut text = text.trim_end();
    while let Some((before, tag)) = text.strip_suffix('>').and_then(|open| open.rsplit_once('<'))
        && is_name(tag.strip_prefix('/').unwrap_or(tag))
    {
        text = before.trim_end();
    }
    text.len()
}

fn with_anchor(text: &str, anchor: usize) -> Value {
    match text.split_at(anchor_offset(text)) {
        ("", _) => text.into(),
        (before, after) => format!("{before}{}{anchor}{}{after}", MARKS[0], MARKS[1]).into(),
    }
}

/// The message at `index`, with its two anchors.
pub(super) fn anchored(message: &Value, index: usize) -> Value {
    let content = member(message, "content");
    let mut calls = calls_of(message);
    let mut parts = items(&content);
    let content = match (content.as_str(), parts.iter_mut().rfind(|part| member(part, "text").as_str().is_some())) {
        (Some(text), _) => with_anchor(text, text_anchor(index)),
        (_, Some(last)) => {
            let text = with_anchor(member(last, "text").as_str().unwrap_or_default(), text_anchor(index));
            *last = with_member(last, "text", text);
            parts.into()
        }
        _ => content,
    };
    let message = with_member(message, "content", content);
    let Some(last) = calls.last_mut().filter(|call| !name_of(call).is_empty()) else { return message };
    let (name, function) = (with_anchor(&name_of(last), call_anchor(index)), member(last, "function"));
    *last = match function.is_undefined() {
        true => with_member(last, "name", name),
        false => with_member(last, "function", with_member(&function, "name", name)),
    };
    with_member(&message, "tool_calls", calls.into())
}

/// A rendering without its anchors, and where they stood.
pub(super) fn split_anchors(rendered: &str) -> (String, Anchors) {
    let mut pieces = rendered.split(MARKS[0]);
    let (mut text, mut anchors) = (pieces.next().unwrap_or_default().to_owned(), Anchors::new());
    for piece in pieces {
        match piece.split_once(MARKS[1]).and_then(|(number, rest)| Some((number.parse().ok()?, rest))) {
            Some((anchor, rest)) => {
                anchors.entry(anchor).or_insert(text.len());
                text.push_str(rest);
            }
            None => {
                text.push(MARKS[0]);
                text.push_str(piece);
            }
        }
    }
    (text, anchors)
}
