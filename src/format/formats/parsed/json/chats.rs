//! Which parts of a chat are kept as JSON text.
//!
//! A template prints the arguments of a tool call as it gets them. A struct would give them the keys, the order and the
//! kind of number of other rows, so wherever that would change anything, the object stays as it was written.

use super::shape::{Kind, Shape};

/// Keeps as text the parts of chats that need it, their conflicts among them.
pub(super) fn settle(shape: &mut Shape) {
    match &mut shape.kind {
        Kind::List(item) if member(item, "role").and(member(item, "content")).is_some() => settle_message(item),
        Kind::List(item) if is_tool(item) => keep_as_written(item),
        Kind::List(item) => settle(item),
        Kind::Object(object) => object.members.iter_mut().for_each(settle),
        _ => {}
    }
}

fn member<'a>(shape: &'a Shape, name: &str) -> Option<&'a Shape> {
    let Kind::Object(object) = &shape.kind else { return None };
    object.keys.find(name.as_bytes(), 0).map(|place| &object.members[place])
}

fn is_tool(shape: &Shape) -> bool {
    let has_object = |name| member(shape, name).is_some_and(|own| matches!(own.kind, Kind::Object(_) | Kind::Json));
    has_object("function")
        || (member(shape, "name").is_some() && (has_object("parameters") || has_object("input_schema")))
}

/// No template shows the order of a message's own keys, or tells a weight of 1 from 1.0.
fn settle_message(message: &mut Shape) {
    let Kind::Object(object) = &mut message.kind else { return };
    object.is_message = true;
    for (name, member) in object.keys.names.iter().zip(&mut object.members) {
        let is_weight = matches!(member.kind, Kind::Number(_)) && name != "content";
        let has_both_nulls = member.nulls > 0 && member.values < object.count;
        if has_both_nulls || !(is_weight || settles_within(member)) {
            member.kind = Kind::Json;
        }
    }
}

fn keep_as_written(shape: &mut Shape) {
    if !settles_within(shape) {
        shape.kind = Kind::Json;
    }
}

/// Whether the values can be had as they were written, once the objects within them that need it are kept as text.
fn settles_within(shape: &mut Shape) -> bool {
    match &mut shape.kind {
        Kind::Conflict(_) => false,
        Kind::Number(kinds) => kinds.are_alike(),
        Kind::List(item) => settles_within(item),
        Kind::Object(object) => {
            let is_exact = |member: &mut Shape| member.nulls == 0 && settles_within(member);
            object.is_message |= object.keys.find(b"role", 0).is_some();
            // Parquet cannot hold a struct without members.
            if object.members.is_empty() || object.is_reordered || !object.members.iter_mut().all(is_exact) {
                shape.kind = Kind::Json;
            }
            true
        }
        _ => true,
    }
}
