//! Which parts of a chat are kept as JSON text.
//!
//! A template prints the arguments of a tool call as it gets them. A struct would give them the keys, the order and the
//! kind of number of other rows, so wherever that would change anything, the object stays as it was written.

use super::shape::{Kind, Shape};
use crate::format::parsed::Parse;

/// Settles the conflicts in `shape`, and fails on one outside a chat.
pub(super) fn settle(shape: &mut Shape) -> Parse<()> {
    match &mut shape.kind {
        Kind::Conflict(fault) => return Err(fault.clone()),
        Kind::List(item) if has_keys(item, &["role", "content"]) => settle_message(item),
        Kind::List(item) if has_keys(item, &["function"]) || has_keys(item, &["name", "parameters"]) => {
            keep_as_written(item);
        }
        Kind::List(item) => settle(item)?,
        Kind::Object(object) => {
            for (name, member) in object.keys.names.iter().zip(&mut object.members) {
                settle(member).map_err(|fault| fault.within(name))?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn has_keys(shape: &Shape, names: &[&str]) -> bool {
    matches!(&shape.kind, Kind::Object(object) if names.iter().all(|name| object.keys.find(name.as_bytes(), 0).is_some()))
}

/// No template shows the order of a message's own keys, or tells a weight of 1 from 1.0.
fn settle_message(message: &mut Shape) {
    let Kind::Object(object) = &mut message.kind else { return };
    object.is_message = true;
    for member in &mut object.members {
        let has_both_nulls = member.nulls > 0 && member.values < object.count;
        if has_both_nulls || (!matches!(member.kind, Kind::Number(_)) && !settles_within(member)) {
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
            if object.is_reordered || !object.members.iter_mut().all(is_exact) {
                shape.kind = Kind::Json;
            }
            true
        }
        _ => true,
    }
}
