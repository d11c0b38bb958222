//! Values as the formats find them, and an Arrow array of those.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BinaryArray, FixedSizeListArray, ListArray, StringArray, make_array};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};

use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::format::read::gather::concatenate;
use crate::ops::tensor::{self, Stated};

pub(super) enum Cell<'a> {
    Null,
    /// Text, bytes, or one or more little-endian numbers, as the column's type says.
    Bytes(Cow<'a, [u8]>),
    /// Numbers, with their shape.
    Shaped(Cow<'a, [u8]>, Vec<usize>),
    List(Vec<Cell<'a>>),
}

impl<'a> From<&'a [u8]> for Cell<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl Cell<'_> {
    pub(super) fn of<const N: usize>(number: [u8; N]) -> Self {
        Self::Bytes(number.to_vec().into())
    }

    /// `None` for a null.
    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Null => None,
            Self::Bytes(bytes) | Self::Shaped(bytes, _) => Some(bytes),
            Self::List(items) => items.first()?.bytes(),
        }
    }
}

/// The bytes of all, where a null takes `blank`.
fn joined(cells: &[Cell], blank: usize, width: usize) -> Result<Buffer> {
    let zeros = vec![0; if cells.iter().any(|cell| cell.bytes().is_none()) { blank } else { 0 }];
    let spans: Vec<_> = cells.iter().map(|cell| cell.bytes().unwrap_or(&zeros)).collect();
    let total: usize = spans.iter().map(|span| span.len()).sum();
    i32::try_from(total / width).map_err(|_| Error::too_large())?;
    let mut all = Pooled::new(total)?;
    concatenate(&spans, all.bytes());
    Ok(all.finish())
}

fn numbers(data_type: &DataType, values: Buffer, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let len = values.len() / data_type.primitive_width().unwrap_or(1);
    Ok(make_array(ArrayData::builder(data_type.clone()).len(len).add_buffer(values).nulls(nulls).build()?))
}

/// An error has the element that it is about.
pub(super) fn build(field: &Field, cells: Vec<Cell>) -> Result<ArrayRef> {
    let (rows, is_null) = (cells.len(), |cell: &Cell| matches!(cell, Cell::Null));
    let nulls = cells.iter().any(is_null).then(|| cells.iter().map(|cell| !is_null(cell)).collect::<NullBuffer>());
    let lengths = || cells.iter().map(|cell| cell.bytes().map_or(0, <[u8]>::len));
    let check = |fits: &dyn Fn(&Cell, usize) -> bool| {
        let odd =
            cells.iter().position(|cell| !is_null(cell) && !cell.bytes().is_some_and(|bytes| fits(cell, bytes.len())));
        odd.map_or(Ok(()), |row| {
            Err(super::damaged("this value does not have the size of its type").at_element(row, rows))
        })
    };
    let Stated { values: item, shape, .. } = Stated::of_any(field)?;
    let width = item.primitive_width().unwrap_or(1);
    Ok(match field.data_type() {
        DataType::Binary | DataType::Utf8 => {
            let values = joined(&cells, 0, 1)?;
            let all = BinaryArray::try_new(OffsetBuffer::from_lengths(lengths()), values, nulls)?;
            if item == DataType::Binary {
                return Ok(Arc::new(all));
            }
            let odd = || all.iter().position(|text| str::from_utf8(text.unwrap_or_default()).is_err()).unwrap_or(0);
            let message =
                format!("this is not UTF-8; to read its bytes, pass types={{{:?}: \"binary\"}}", field.name());
            Arc::new(
                StringArray::try_from_binary(all.clone()).map_err(|_| Error::data(message).at_element(odd(), rows))?,
            )
        }
        DataType::FixedSizeList(inner, len) => {
            check(&|_, bytes| bytes == *len as usize * width)?;
            let values = numbers(&item, joined(&cells, *len as usize * width, width)?, None)?;
            Arc::new(FixedSizeListArray::try_new_with_length(Arc::clone(inner), *len, values, nulls, rows)?)
        }
        DataType::Struct(_) => {
            let nothing = vec![0; shape.len()];
            let size = |sides: &[usize]| sides.iter().try_fold(width, |size, &side| size.checked_mul(side));
            check(
                &|cell, bytes| matches!(cell, Cell::Shaped(_, sides) if sides.len() == shape.len() && size(sides) == Some(bytes)),
            )?;
            let sides = cells.iter().flat_map(|cell| if let Cell::Shaped(_, sides) = cell { sides } else { &nothing });
            tensor::array(field.data_type(), joined(&cells, 0, width)?, rows, sides.copied(), nulls)?
        }
        DataType::List(inner)
            if inner.data_type().is_primitive() && !cells.iter().any(|cell| matches!(cell, Cell::List(_))) =>
        {
            check(&|_, bytes| bytes.is_multiple_of(width))?;
            tensor::array(
                field.data_type(),
                joined(&cells, 0, width)?,
                rows,
                lengths().map(|bytes| bytes / width),
                nulls,
            )?
        }
        DataType::List(inner) => {
            let lists: Vec<_> =
                cells.into_iter().map(|cell| if let Cell::List(items) = cell { items } else { Vec::new() }).collect();
            let offsets = OffsetBuffer::<i32>::from_lengths(lists.iter().map(Vec::len));
            let items = build(&Field::clone(inner).with_name(field.name()), lists.into_iter().flatten().collect());
            let items = items.map_err(|error| match error.element_of(offsets[rows] as usize) {
                Some(item) => error.at_element(offsets.partition_point(|&start| start as usize <= item) - 1, rows),
                None => error,
            })?;
            Arc::new(ListArray::try_new(Arc::clone(inner), offsets, items, nulls)?)
        }
        _ => {
            check(&|_, bytes| bytes == width)?;
            numbers(&item, joined(&cells, width, width)?, nulls)?
        }
    })
}
