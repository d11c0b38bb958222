//! Columns of JSON text, which keep each value's own keys, order and kinds of number.

use arrow::datatypes::{DataType, Field};

const EXTENSION: &str = "arrow.json";
/// In the metadata of a struct's member that was read from JSON: what its nulls stand for, `"null"` or `"absent"`.
pub(crate) const NULL_MEANS: &str = "arrowfeed.null_means";

pub(crate) fn is_json(field: &Field) -> bool {
    field.extension_type_name() == Some(EXTENSION)
}

pub(crate) fn field(name: &str) -> Field {
    let mut field = Field::new(name, DataType::Utf8, true);
    field.metadata_mut().insert("ARROW:extension:name", EXTENSION);
    field.metadata_mut().insert("ARROW:extension:metadata", "");
    field
}
