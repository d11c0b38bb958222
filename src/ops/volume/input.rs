//! Where a chain starts: a column of volumes or of labels, as files or as arrays.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};

use super::npz::{self, Member};
use super::sample::ArrayType;
use super::strided::{Bytes, Strided};
use crate::base::error::{Error, Result};
use crate::base::size;
use crate::ops::files::{self, FileColumn};
use crate::ops::tensor::{self, Stated, Tensors};

/// How files are to be decoded.
pub(super) struct DecodeOptions<'a> {
    pub(super) rank: usize,
    pub(super) data_type: DataType,
    pub(super) key: Option<&'a str>,
    /// The parameter that gives the key.
    pub(super) key_name: &'static str,
    pub(super) max_bytes: usize,
}

pub(super) fn plan(field: &Field, decoding: Option<DecodeOptions>) -> Result<ArrayType> {
    if let Some(DecodeOptions { rank, data_type, .. }) = decoding {
        return files::check_type(field.data_type(), "NumPy")
            .map(|()| ArrayType { sides: vec![None; rank], data_type });
    }
    match Stated::of_any(field)? {
        _ if files::holds_files(field.data_type()) => Err(Error::invalid("these are files, not arrays; use decode")),
        _ if tensor::is_bfloat16(field) => Err(Error::invalid("steps on volumes do not take bfloat16; use float16")),
        Stated { values: DataType::Boolean, shape, .. } if !shape.is_empty() => {
            Ok(ArrayType { sides: shape, data_type: DataType::UInt8 })
        }
        Stated { values, shape, .. } if !shape.is_empty() && (values.is_integer() || values.is_floating()) => {
            Ok(ArrayType { sides: shape, data_type: values })
        }
        _ => Err(Error::invalid(format!("a volume is a tensor or nested lists of numbers, not {}", field.data_type()))),
    }
}

#[expect(clippy::large_enum_variant, reason = "there is one for a batch")]
pub(super) enum VolumeInput<'a> {
    Files(FileColumn, DecodeOptions<'a>),
    Arrays(Tensors),
}

impl<'a> VolumeInput<'a> {
    pub(super) fn new(field: &Field, array: &ArrayRef, decoding: Option<DecodeOptions<'a>>) -> Result<Self> {
        Ok(match decoding {
            Some(decoding) => Self::Files(FileColumn::new(array)?, decoding),
            None => Self::Arrays(Tensors::new(field, array)?.cast(&plan(field, None)?.data_type)?),
        })
    }

    pub(super) fn get(&self, row: usize) -> Result<Option<Strided<'_>>> {
        let found = match self {
            Self::Files(files, decoding) => files.with_file(row, |file| decoding.decode(file))?,
            Self::Arrays(tensors) => tensors
                .get(row)
                .map(|(range, shape)| Strided::of(&tensors.values.slice(range.start, range.len()), shape.to_vec())),
        };
        match found {
            Some(empty) if empty.shape.contains(&0) => {
                Err(Error::data(format!("an array of the shape {:?} is empty; leave it out", empty.shape)))
            }
            found => Ok(found),
        }
    }
}

impl DecodeOptions<'_> {
    fn choose<'m>(&self, members: &'m [Member]) -> Result<&'m Member> {
        let found = match (members, self.key) {
            // It would be taken for the labels of itself.
            ([Member { name: None, .. }], Some(key)) if self.key_name == "labels_key" => {
                return Err(Error::data(format!("an .npy file has no array {key:?}; give labels, without labels_key")));
            }
            ([only], None) | ([only @ Member { name: None, .. }], _) => Some(only),
            (_, key) => members.iter().find(|member| member.name.as_deref() == key),
        };
        found.ok_or_else(|| {
            let names: Vec<_> = members.iter().filter_map(|member| member.name.as_ref()).collect();
            Error::data(format!("this .npz file has the arrays {names:?}; name one of them as {}", self.key_name))
        })
    }

    fn decode<'f>(&self, file: Cow<'f, [u8]>) -> Result<Strided<'f>> {
        let members = npz::members(&file)?;
        let member = self.choose(&members)?;
        let header = member.header(&file)?;
        if member.deflated.is_some() && member.size > self.max_bytes {
            let [size_text, most] = [member.size, self.max_bytes].map(|bytes| size::bytes(bytes as u64));
            return Err(Error::data(format!("this array of {size_text} is over the limit of {most}; raise max_bytes")));
        }
        if !header.is_number() {
            return Err(Error::data("this NumPy array holds text, not numbers; leave it out"));
        }
        if header.shape.len() != self.rank {
            let (shape, rank) = (&header.shape, self.rank);
            return Err(Error::data(format!(
                "this array has the shape {shape:?}, not {rank} axes; check ndim and channel_axis"
            )));
        }
        member.verify(&file)?;
        let file = match file {
            Cow::Borrowed(bytes) => Bytes::Borrowed(bytes),
            Cow::Owned(bytes) => Bytes::Shared(bytes.into()),
        };
        let mut view = member.view(&header, file)?;
        view.data_type = self.data_type.clone();
        Ok(view)
    }
}
