//! Which axes of a column `batch` pads, and the columns that then tell of its rows.

use arrow::datatypes::{DataType, Field};

use crate::base::error::Result;
use crate::ops::tensor::{self, Stated};

/// `None` for lists, and for tensors that are no more than that.
pub(crate) fn tensors_in(field: &Field) -> Result<Option<Stated>> {
    Ok(Stated::of(field)?.filter(|stated| stated.shape.len() > 1 || tensor::is_variable(field)))
}

/// The time, if that varies or nothing does; or else all that vary.
pub(crate) fn padded_axes(Stated { shape, axes, .. }: &Stated) -> Vec<usize> {
    let varying: Vec<_> = (0..shape.len()).filter(|&axis| shape[axis].is_none()).collect();
    let time =
        axes.find('T').filter(|time| axes.len() == shape.len() && (varying.is_empty() || varying.contains(time)));
    match time {
        Some(time) => vec![time],
        None if varying.is_empty() => vec![0],
        None => varying,
    }
}

/// The same kind of tensors, of one shape in each batch.
pub(super) fn padded_field(field: &Field, stated: &Stated) -> Result<Field> {
    let mut shape = stated.shape.clone();
    padded_axes(stated).into_iter().for_each(|axis| shape[axis] = None);
    let axes = if stated.axes.chars().count() == shape.len() { &stated.axes } else { "" };
    let mut padded = tensor::field(field.name(), stated.values.clone(), &shape, axes)?;
    for (key, value) in field.metadata().iter().filter(|(key, _)| !key.starts_with("ARROW:")) {
        padded.metadata_mut().insert(key, value);
    }
    Ok(padded)
}

/// A number for each row, or one for each of several padded axes.
pub(super) fn lengths_field(name: &str, padded: &Field) -> Result<Field> {
    match tensors_in(padded)?.map_or(1, |stated| padded_axes(&stated).len()) {
        1 => Ok(Field::new(name, DataType::Int64, true)),
        axes => tensor::field(name, DataType::Int64, &[Some(axes)], ""),
    }
}
