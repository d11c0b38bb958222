//! A column of tensors from its rows. If all have one shape, each is written straight into its place.

use arrow::array::ArrayRef;
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{DataType, Field};

use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::ops::tensor::{self, Stated};

/// A finished row. It has no values if they went into its place.
pub(crate) struct Made {
    pub(crate) shape: Vec<usize>,
    pub(crate) values: Buffer,
}

pub(crate) struct TensorColumn<'a> {
    field: &'a Field,
    rows: usize,
    /// With the bytes of a row.
    direct: Option<(Pooled, usize)>,
}

impl<'a> TensorColumn<'a> {
    pub(crate) fn new(field: &'a Field, rows: usize) -> Result<Self> {
        let direct = match field.data_type() {
            DataType::FixedSizeList(_, size) if *size as usize * rows > i32::MAX as usize => {
                return Err(Error::too_large());
            }
            DataType::FixedSizeList(item, size @ 1..) => {
                let row_bytes = *size as usize * item.data_type().primitive_width().unwrap_or(1);
                Some((Pooled::new(rows * row_bytes)?, row_bytes))
            }
            _ => None,
        };
        Ok(Self { field, rows, direct })
    }

    /// The place of each row, if that is known in advance.
    pub(crate) fn places(&mut self) -> impl ExactSizeIterator<Item = Option<&mut [u8]>> + Send {
        let mut places = self.direct.as_mut().map(|(all, row_bytes)| all.bytes().chunks_exact_mut(*row_bytes));
        (0..self.rows).map(move |_| places.as_mut().and_then(Iterator::next))
    }

    pub(crate) fn finish(mut self, rows: Vec<Option<Made>>) -> Result<ArrayRef> {
        let nulls = rows.iter().any(Option::is_none).then(|| rows.iter().map(Option::is_some).collect::<NullBuffer>());
        let blank = self.places().zip(&rows).filter(|(_, row)| row.is_none());
        blank.filter_map(|(place, _)| place).for_each(|place| place.fill(0));
        let values = match (self.direct, &rows[..]) {
            (Some((all, _)), _) => all.finish(),
            (None, [Some(only)]) => only.values.clone(),
            (None, _) => joined(rows.iter().flatten().map(|row| row.values.as_slice()).collect())?,
        };
        let nothing = vec![0; Stated::of_any(self.field)?.shape.len()];
        let shapes = rows.iter().flat_map(|row| row.as_ref().map_or(&nothing, |row| &row.shape)).copied();
        tensor::array(self.field.data_type(), values, self.rows, shapes, nulls)
    }
}

pub(crate) fn joined(parts: Vec<&[u8]>) -> Result<Buffer> {
    let (mut all, mut start) = (Pooled::new(parts.iter().map(|part| part.len()).sum())?, 0);
    for part in parts {
        all.bytes()[start..start + part.len()].copy_from_slice(part);
        start += part.len();
    }
    Ok(all.finish())
}
