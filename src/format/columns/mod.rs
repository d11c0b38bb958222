//! Arrow arrays and schemas, whatever file they came from: merging, converting, measuring and showing them.

pub(crate) mod arrays;
pub(crate) mod chat_fields;
pub(crate) mod class_names;
pub(crate) mod content_size;
pub(crate) mod dictionaries;
pub(crate) mod embedded;
pub(crate) mod features;
pub(crate) mod json_text;
pub(crate) mod preview;
pub(crate) mod row_major;
pub(crate) mod schema;
pub(crate) mod wire;
