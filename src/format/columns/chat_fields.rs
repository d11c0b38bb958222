//! The types of chats: which lists are chats, what their nulls stand for, and where two of them cannot share a struct.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use crate::format::schema::{children, widen};
use crate::ops::json::{self, NULL_MEANS, is_json, keeps_null};
use crate::ops::tensor::item_of;

fn is_message(members: &Fields) -> bool {
    members.find("role").is_some() && members.find("content").is_some()
}

fn is_tool(members: &Fields) -> bool {
    let has_object = |name| {
        members
            .find(name)
            .is_some_and(|(_, member)| is_json(member) || matches!(member.data_type(), DataType::Struct(_)))
    };
    has_object("function")
        || (members.find("name").is_some() && (has_object("parameters") || has_object("input_schema")))
}

/// Whether a list of `item` is one of messages or of tools.
pub(crate) fn is_chat_item(item: &Field) -> bool {
    matches!(item.data_type(), DataType::Struct(members) if is_message(members) || is_tool(members))
}

pub(crate) fn holds_chat(field: &Field) -> bool {
    item_of(field.data_type()).is_some_and(|item| is_chat_item(item))
        || children(field.data_type()).into_iter().any(|child| holds_chat(child))
}

fn fits_json(field: &Field) -> bool {
    match field.data_type() {
        other if matches!(other, DataType::Struct(_)) || item_of(other).is_some() => {
            children(other).into_iter().all(|child| fits_json(child))
        }
        DataType::Dictionary(_, values) => values.is_string(),
        other => other.is_string() || other.is_null() || crate::format::schema::is_number(other),
    }
}

/// Whether their merged type would give a template the values of both as they are.
fn agree(earlier: &Field, later: &Field) -> bool {
    match (earlier.data_type(), later.data_type()) {
        (DataType::Null, _) | (_, DataType::Null) => true,
        _ if is_json(earlier) != is_json(later) => false,
        (DataType::Struct(one), DataType::Struct(other)) => {
            let places = other.iter().map(|member| one.find(member.name()).map_or(one.len(), |(place, _)| place));
            places.is_sorted() && one.iter().chain(other).all(|member| members_agree(member.name(), one, other))
        }
        (one, other) => match item_of(one).zip(item_of(other)) {
            Some((item, other_item)) => agree(item, other_item),
            None => widen(one, other).is_some(),
        },
    }
}

fn members_agree(name: &str, one: &Fields, other: &Fields) -> bool {
    let (ours, theirs) = (one.find(name).map(|(_, member)| member), other.find(name).map(|(_, member)| member));
    ours.is_some_and(|ours| keeps_null(ours, one)) == theirs.is_some_and(|theirs| keeps_null(theirs, other))
        && ours.zip(theirs).is_none_or(|(ours, theirs)| agree(ours, theirs))
}

/// The items of two lists, with JSON for whatever part of a chat one type could not hold as it is in both.
pub(crate) fn reconciled(earlier: &FieldRef, later: &FieldRef) -> [FieldRef; 2] {
    let both = [earlier, later];
    if earlier == later || !both.iter().any(|item| is_chat_item(item)) {
        return both.map(Arc::clone);
    }
    match (earlier.data_type(), later.data_type()) {
        // No template shows the order of a message's own keys.
        (DataType::Struct(one), DataType::Struct(other)) if is_message(one) || is_message(other) => {
            let loosened = |member: &FieldRef| {
                let mut namesakes = one.iter().chain(other).filter(|namesake| namesake.name() == member.name());
                if members_agree(member.name(), one, other) || !namesakes.all(|namesake| fits_json(namesake)) {
                    return Arc::clone(member);
                }
                let mut text = json::field(member.name());
                if member.name() == "content" {
                    text.metadata_mut().insert(NULL_MEANS, "absent");
                }
                Arc::new(text)
            };
            [(earlier, one), (later, other)].map(|(item, members)| {
                Arc::new(Field::clone(item).with_data_type(DataType::Struct(members.iter().map(loosened).collect())))
            })
        }
        _ if agree(earlier, later) || !both.iter().all(|item| fits_json(item)) => both.map(Arc::clone),
        _ => both.map(|item| Arc::new(json::field(item.name()))),
    }
}
