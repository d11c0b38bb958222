//! Columns of image files: bytes, or Hugging Face's struct of bytes and path.

use std::borrow::Cow;
use std::path::Path;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StringViewArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::base::error::{Error, InFile, Result};

fn is_bytes(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => values.is_binary(),
        other => other.is_binary() || other.is_null(),
    }
}

pub(super) fn holds_files(data_type: &DataType) -> bool {
    let DataType::Struct(parts) = data_type else { return is_bytes(data_type) };
    match (parts.find("bytes"), parts.find("path")) {
        (Some((_, bytes)), _) => is_bytes(bytes.data_type()),
        (None, path) => path.is_some_and(|(_, path)| path.data_type().is_string()),
    }
}

pub(super) fn check_type(data_type: &DataType) -> Result<()> {
    let remedy = match data_type {
        _ if holds_files(data_type) => return Ok(()),
        _ if data_type.is_string() => "for paths, open their folder, or pass a struct with the field path",
        DataType::List(item) | DataType::LargeList(item) if holds_files(item.data_type()) => {
            "explode the list, or take one of its items"
        }
        _ => "for pixels, use from_array",
    };
    Err(Error::invalid(format!("the bytes of image files are needed here, not {data_type}; {remedy}")))
}

pub(super) struct Encoded {
    bytes: BinaryViewArray,
    paths: Option<StringViewArray>,
    nulls: Option<NullBuffer>,
}

impl Encoded {
    pub(super) fn new(array: &ArrayRef) -> Result<Self> {
        let (bytes, paths) = match array.as_struct_opt() {
            Some(parts) => (parts.column_by_name("bytes"), parts.column_by_name("path")),
            None => (Some(array), None),
        };
        let bytes = match bytes {
            Some(fixed) if matches!(fixed.data_type(), DataType::FixedSizeBinary(_)) => {
                cast(fixed, &DataType::LargeBinary)?
            }
            Some(bytes) => bytes.clone(),
            None => new_null_array(&DataType::BinaryView, array.len()),
        };
        let paths = paths.map(|paths| cast(paths, &DataType::Utf8View)).transpose()?;
        Ok(Self {
            bytes: cast(&bytes, &DataType::BinaryView)?.as_binary_view().clone(),
            paths: paths.map(|paths| paths.as_string_view().clone()),
            nulls: array.logical_nulls(),
        })
    }

    fn path(&self, row: usize) -> Option<&str> {
        self.paths.as_ref().filter(|paths| paths.is_valid(row)).map(|paths| paths.value(row))
    }

    /// The file's content. Where only its path is stored, it is read now.
    pub(super) fn get(&self, row: usize) -> Result<Option<Cow<'_, [u8]>>> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(None);
        }
        if self.bytes.is_valid(row) {
            return Ok(Some(self.bytes.value(row).into()));
        }
        // A pipe or a device would never end.
        let read = |path: &Path| match path.metadata().in_file(path)?.is_file() {
            true => std::fs::read(path).in_file(path).map(Cow::Owned),
            false => Err(Error::data("this is not a regular file")),
        };
        self.path(row).map(Path::new).map(read).transpose()
    }

    /// Adds the stored path to an error about that row.
    pub(super) fn blame(&self, row: usize, error: Error) -> Error {
        match self.path(row) {
            Some(path) if error.file().is_none() => error.noting(&format!("the image's path is {path:?}")),
            _ => error,
        }
    }
}
