//! Which parts of a chat are kept as JSON text.
//!
//! A template prints the arguments of a tool call as it gets them. A struct would give them the keys, the order and the
//! kind of number of other rows, so wherever that would change anything, the object stays as it was written.

use super::shape::{JsonKind, JsonShape};

/// Keeps as text the parts of chats that need it, their conflicts among them.
pub(super) fn settle(shape: &mut JsonShape) {
    match &mut shape.kind {
        JsonKind::List(item) if member(item, "role").and(member(item, "content")).is_some() => settle_message(item),
        JsonKind::List(item) if is_tool(item) => keep_as_written(item),
        JsonKind::List(item) => settle(item),
        JsonKind::Object(object) => object.members.iter_mut().for_each(settle),
        _ => {}
    }
}

fn member<'a>(shape: &'a JsonShape, name: &str) -> Option<&'a JsonShape> {
    let JsonKind::Object(object) = &shape.kind else { return None };
    object.keys.find(name.as_bytes(), 0).map(|place| &object.members[place])
}

fn is_tool(shape: &JsonShape) -> bool {
    let has_object =
        |name| member(shape, name).is_some_and(|found| matches!(found.kind, JsonKind::Object(_) | JsonKind::Json));
    has_object("function")
        || (member(shape, "name").is_some() && (has_object("parameters") || has_object("input_schema")))
}

/// No template shows the order of a message's own keys, or tells a weight of 1 from 1.0.
fn settle_message(message: &mut JsonShape) {
    let JsonKind::Object(object) = &mut message.kind else { return };
    object.is_message = true;
    for (name, member) in object.keys.names.iter().zip(&mut object.members) {
        let is_weight = matches!(member.kind, JsonKind::Number(_)) && name != "content";
        let has_both_nulls = member.nulls > 0 && member.values < object.count;
        if has_both_nulls || !(is_weight || settles_within(member)) {
            member.kind = JsonKind::Json;
        }
    }
}

fn keep_as_written(shape: &mut JsonShape) {
    if !settles_within(shape) {
        shape.kind = JsonKind::Json;
    }
}

/// Whether the values can be had as they were written, once the objects within them that need it are kept as text.
fn settles_within(shape: &mut JsonShape) -> bool {
    match &mut shape.kind {
        JsonKind::Conflict(_) => false,
        JsonKind::Number(kinds) => kinds.are_alike(),
        JsonKind::List(item) => settles_within(item),
        JsonKind::Object(object) => {
            let is_exact = |member: &mut JsonShape| member.nulls == 0 && settles_within(member);
            object.is_message |= object.keys.find(b"role", 0).is_some();
            // Parquet cannot hold a struct without members.
            if object.members.is_empty() || object.is_reordered || !object.members.iter_mut().all(is_exact) {
                shape.kind = JsonKind::Json;
            }
            true
        }
        _ => true,
    }
}
