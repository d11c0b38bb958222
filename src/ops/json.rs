//! Columns of JSON text, which keep each value's own keys, order and kinds of number.

use arrow::datatypes::{DataType, Field, Fields};

const EXTENSION: &str = "arrow.json";
/// The metadata key that says what the nulls of a member read from JSON stand for: `"null"` or `"absent"`.
pub(crate) const NULL_MEANS: &str = "arrowfeed.null_means";

pub(crate) fn is_json(field: &Field) -> bool {
    field.extension_type_name() == Some(EXTENSION)
}

/// Whether a null of this member of an object in a chat is JSON's `null`. Otherwise it stands for an absent key.
pub(crate) fn keeps_null(member: &Field, members: &Fields) -> bool {
    match member.metadata().get(NULL_MEANS) {
        Some(meaning) => meaning == "null",
        None => member.name() == "content" && members.find("role").is_some(),
    }
}

pub(crate) fn field(name: &str) -> Field {
    let mut field = Field::new(name, DataType::Utf8, true);
    field.metadata_mut().insert("ARROW:extension:name", EXTENSION);
    field.metadata_mut().insert("ARROW:extension:metadata", "");
    field
}
