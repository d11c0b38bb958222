//! Making a column of tensors row by row. If all rows have one shape, each is written straight into its place.

use arrow::array::ArrayRef;
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{DataType, Field};

use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::base::workers::share;
use crate::ops::tensor::{self, Stated};

/// The bytes of one row in its column, if their number is known before the row is made.
pub(crate) type Place<'a> = Option<&'a mut [u8]>;

/// A finished row. The default stands for one that was written into its place.
#[derive(Default)]
pub(crate) struct TensorRow {
    shape: Vec<usize>,
    pub(crate) values: Option<Buffer>,
}

impl TensorRow {
    pub(crate) fn new(shape: Vec<usize>, values: Buffer) -> Self {
        Self { shape, values: Some(values) }
    }

    /// Has `write` fill a row of `len` bytes: in its place if it has one, and otherwise in a buffer of its own.
    pub(crate) fn write(
        place: Place,
        shape: &[usize],
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        match place {
            Some(place) if place.len() == len => write(place).map(|()| Self::default()),
            Some(_) => Err(Error::data("this row does not have the shape that its column states")),
            None => {
                let mut values = Pooled::new(len)?;
                write(values.bytes())?;
                Ok(Self::new(shape.to_vec(), values.finish()))
            }
        }
    }
}

/// Calls `make` with each row's number and its item of `places`, with the help of idle threads. An error names its row.
pub(crate) fn make_rows<P: Send, T: Send>(
    places: impl ExactSizeIterator<Item = P> + Send,
    make: impl Fn(usize, P) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let rows = places.len();
    share(places.enumerate(), |(row, place)| make(row, place).map_err(|error| error.at_element(row, rows)))
}

/// A column whose rows are being made.
pub(crate) struct TensorColumn<'a> {
    field: &'a Field,
    rows: usize,
    /// The memory of all rows and the bytes of each, if the field has a fixed shape.
    fixed: Option<(Pooled, usize)>,
}

impl<'a> TensorColumn<'a> {
    pub(crate) fn new(field: &'a Field, rows: usize) -> Result<Self> {
        let fixed = match field.data_type() {
            DataType::FixedSizeList(_, size) if *size as usize * rows > i32::MAX as usize => {
                return Err(Error::too_large());
            }
            DataType::FixedSizeList(item, size @ 1..) => {
                let row_bytes = *size as usize * item.data_type().primitive_width().unwrap_or(1);
                Some((Pooled::new(rows * row_bytes)?, row_bytes))
            }
            _ => None,
        };
        Ok(Self { field, rows, fixed })
    }

    /// The place of each row.
    pub(crate) fn places(&mut self) -> impl ExactSizeIterator<Item = Place<'_>> + Send {
        let mut places = self.fixed.as_mut().map(|(all, row_bytes)| all.bytes().chunks_exact_mut(*row_bytes));
        (0..self.rows).map(move |_| places.as_mut().and_then(Iterator::next))
    }

    /// The place of each row here, and in a column that may follow this one, as masks follow images.
    pub(crate) fn places_with<'s>(
        &'s mut self,
        other: Option<&'s mut Self>,
    ) -> impl ExactSizeIterator<Item = [Place<'s>; 2]> + Send {
        let mut others = other.map(Self::places);
        self.places().map(move |place| [place, others.as_mut().and_then(Iterator::next).flatten()])
    }

    /// The column of `rows`, in which `None` is a null.
    pub(crate) fn finish<'r>(mut self, rows: impl Iterator<Item = Option<&'r TensorRow>> + Clone) -> Result<ArrayRef> {
        let mut nulls = None;
        if rows.clone().any(|row| row.is_none()) {
            nulls = Some(rows.clone().map(|row| row.is_some()).collect::<NullBuffer>());
            let unwritten = self.places().zip(rows.clone()).filter_map(|(place, row)| place.filter(|_| row.is_none()));
            unwritten.for_each(|place| place.fill(0));
        }
        let data_type = self.field.data_type();
        if let Some((all, _)) = self.fixed {
            return tensor::array(data_type, all.finish(), self.rows, std::iter::empty(), nulls);
        }
        let parts: Vec<_> = rows.clone().filter_map(|row| row?.values.as_ref()).collect();
        let no_shape = vec![0; Stated::of_any(self.field)?.shape.len()];
        let shapes = rows.flat_map(|row| row.map_or(&no_shape, |row| &row.shape)).copied();
        tensor::array(data_type, concatenate(&parts)?, self.rows, shapes, nulls)
    }
}

fn concatenate(parts: &[&Buffer]) -> Result<Buffer> {
    if let [only] = parts {
        return Ok(Buffer::clone(only));
    }
    let mut all = Pooled::new(parts.iter().map(|part| part.len()).sum())?;
    let mut start = 0;
    for part in parts {
        all.bytes()[start..start + part.len()].copy_from_slice(part);
        start += part.len();
    }
    Ok(all.finish())
}
