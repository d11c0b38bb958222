//! Columns of files: bytes, or Hugging Face's struct of bytes and path.

use std::borrow::Cow;
use std::path::Path;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StringViewArray, new_null_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow_data::{ByteView, MAX_INLINE_VIEW_LEN};

use crate::base::error::{Error, InFile, Result};

const QUOTING: &str = "it starts with";

/// The first bytes of a file of no known format, for a message.
#[cfg(any(feature = "image", feature = "audio"))]
pub(crate) fn quote_start(bytes: &[u8]) -> String {
    format!("{QUOTING} \"{}\"", bytes[..bytes.len().min(12)].escape_ascii())
}

fn is_bytes(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => values.is_binary(),
        other => other.is_binary() || other.is_null(),
    }
}

pub(crate) fn holds_files(data_type: &DataType) -> bool {
    let DataType::Struct(parts) = data_type else { return is_bytes(data_type) };
    match (parts.find("bytes"), parts.find("path")) {
        (Some((_, bytes)), _) => is_bytes(bytes.data_type()),
        (None, path) => path.is_some_and(|(_, path)| path.data_type().is_string()),
    }
}

/// `kind` says what the files are, such as "image".
pub(crate) fn check_type(data_type: &DataType, kind: &str) -> Result<()> {
    let remedy = match data_type {
        _ if holds_files(data_type) => return Ok(()),
        _ if data_type.is_string() => "for paths, open their folder, or pass a struct with the field path",
        DataType::List(item) | DataType::LargeList(item) if holds_files(item.data_type()) => {
            "explode the list, or take one of its items"
        }
        _ => "for what is decoded already, use from_array",
    };
    Err(Error::invalid(format!("the bytes of {kind} files are needed here, not {data_type}; {remedy}")))
}

/// One batch of a column of files.
pub(crate) struct FileColumn {
    bytes: BinaryViewArray,
    paths: Option<StringViewArray>,
    nulls: Option<NullBuffer>,
}

impl FileColumn {
    pub(crate) fn new(array: &ArrayRef) -> Result<Self> {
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
    pub(crate) fn get(&self, row: usize) -> Result<Option<Cow<'_, [u8]>>> {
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

    /// What `work` makes of a row's file, unless the row is null. An error gets the file's path.
    pub(crate) fn with_file<'a, T>(
        &'a self,
        row: usize,
        work: impl FnOnce(Cow<'a, [u8]>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(row).and_then(|file| file.map(work).transpose()).map_err(|error| self.blame(row, error))
    }

    /// The file's content as a part of the column, if it lies in one of its buffers.
    pub(crate) fn stored(&self, row: usize) -> Option<Buffer> {
        let ByteView { length, buffer_index, offset, .. } = self.bytes.views()[row].into();
        let is_in_a_buffer = self.bytes.is_valid(row) && length > MAX_INLINE_VIEW_LEN;
        is_in_a_buffer.then(|| {
            self.bytes.data_buffers()[buffer_index as usize].slice_with_length(offset as usize, length as usize)
        })
    }

    /// Adds the stored path to an error about that row.
    fn blame(&self, row: usize, error: Error) -> Error {
        match self.path(row) {
            // A table may name any file of this machine, whose content must not get into a log.
            Some(path) if self.bytes.is_null(row) && error.message().contains(QUOTING) => {
                Error::data(format!("the file at {path:?} is in none of the formats that are decoded; check the path"))
            }
            Some(path) if error.file().is_none() => error.noting(&format!("the file's path is {path:?}")),
            _ => error,
        }
    }
}

/// Whether the column holds files, and one of the first passes `test`.
pub(crate) fn first_files_are(array: &ArrayRef, test: fn(&[u8]) -> bool) -> bool {
    let passes = |files: &FileColumn, row| files.get(row).is_ok_and(|bytes| bytes.is_some_and(|bytes| test(&bytes)));
    holds_files(array.data_type())
        && FileColumn::new(array).is_ok_and(|files| (0..array.len().min(16)).any(|row| passes(&files, row)))
}
