//! Padding a batch of lists or tensors, and its masks and lengths.

use std::iter::{repeat_n, repeat_with};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, ListArray, MutableArrayData, make_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};

use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::exec::batching::{Batching, Side, padding};
use crate::format::arrays::Lists;
use crate::ops::tensor::{self, Stated, Tensors};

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
pub(crate) fn padded_field(field: &Field, stated: &Stated) -> Result<Field> {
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
pub(crate) fn lengths_field(name: &str, padded: &Field) -> Result<Field> {
    match tensors_in(padded)?.map_or(1, |stated| padded_axes(&stated).len()) {
        1 => Ok(Field::new(name, DataType::Int64, true)),
        axes => tensor::field(name, DataType::Int64, &[Some(axes)], ""),
    }
}

/// The rows of one column of a batch.
pub(crate) struct Unpadded<'a> {
    batching: &'a Batching,
    column: &'a ArrayRef,
    /// With their padded axes. Lists have none.
    tensors: Option<(Tensors, Vec<usize>)>,
    /// Along each padded axis, that of each row.
    lengths: Vec<Vec<usize>>,
}

fn listed(items: ArrayRef, width: usize, rows: usize) -> Result<ArrayRef> {
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths(repeat_n(width, rows)), items, None)?))
}

/// Copies a tensor into one of a larger shape. Both are in bytes, which are their last axis.
fn place(values: &[u8], shape: &[usize], (out, padded): (&mut [u8], &[usize]), side: Side) {
    if values.is_empty() || shape == padded {
        return out[..values.len()].copy_from_slice(values);
    }
    let (step, skipped) = (out.len() / padded[0], if side == Side::Left { padded[0] - shape[0] } else { 0 });
    if shape[1..] == padded[1..] {
        return out[skipped * step..][..values.len()].copy_from_slice(values);
    }
    for (values, out) in values.chunks_exact(values.len() / shape[0]).zip(out.chunks_exact_mut(step).skip(skipped)) {
        place(values, &shape[1..], (out, &padded[1..]), side);
    }
}

impl<'a> Unpadded<'a> {
    pub(crate) fn new(batching: &'a Batching, field: &Field, column: &'a ArrayRef) -> Result<Self> {
        let rows = column.len();
        if let Some(row) = (0..rows).find(|&row| column.is_null(row)) {
            return Err(Error::data("a null cannot be padded; give such rows a value, as after a concat with a dataset that lacks it, or filter them out").at_element(row, rows));
        }
        let Some(stated) = tensors_in(field)? else {
            let lists = Lists::new(column)?;
            return Ok(Self {
                batching,
                column,
                tensors: None,
                lengths: vec![(0..rows).map(|row| lists.range(row).len()).collect()],
            });
        };
        let (tensors, axes) = (Tensors::new(field, column)?, padded_axes(&stated));
        let along = |&axis: &usize| (0..rows).filter_map(|row| Some(tensors.get(row)?.1[axis])).collect();
        Ok(Self { batching, column, lengths: axes.iter().map(along).collect(), tensors: Some((tensors, axes)) })
    }

    fn width(&self, nth: usize) -> Result<usize> {
        self.batching.width(self.lengths[nth].iter().copied())
    }

    /// How much padding comes before and after a row of this length.
    fn margins(&self, length: usize, width: usize) -> (usize, usize) {
        if self.batching.pad_side == Side::Left { (width - length, 0) } else { (0, width - length) }
    }

    pub(crate) fn mask(&self) -> Result<ArrayRef> {
        let (width, rows) = (self.width(0)?, self.column.len());
        let mut mask = Vec::with_capacity(rows * width);
        for &length in &self.lengths[0] {
            let (before, after) = self.margins(length, width);
            mask.extend(repeat_n(0, before).chain(repeat_n(1, length)).chain(repeat_n(0, after)));
        }
        listed(Arc::new(Int64Array::from(mask)), width, rows)
    }

    pub(crate) fn lengths(&self, data_type: &DataType) -> Result<ArrayRef> {
        let rows = self.column.len();
        let all: Vec<_> =
            (0..rows).flat_map(|row| self.lengths.iter().map(move |along_axis| along_axis[row] as i64)).collect();
        match data_type {
            DataType::Int64 => Ok(Arc::new(Int64Array::from(all))),
            _ => tensor::array(data_type, all.into(), rows, std::iter::empty(), None),
        }
    }

    pub(crate) fn padded(&self, value: f64, data_type: &DataType) -> Result<ArrayRef> {
        if let Some((tensors, axes)) = &self.tensors {
            return self.padded_tensors(tensors, axes, value, data_type);
        }
        let (lists, rows, width) = (Lists::new(self.column)?, self.column.len(), self.width(0)?);
        let (item_data, fill) = (lists.items.to_data(), padding(value, lists.items.data_type(), width)?.to_data());
        let mut padded = MutableArrayData::new(vec![&item_data, &fill], false, rows * width);
        for items in (0..rows).map(|row| lists.range(row)) {
            let (before, after) = self.margins(items.len(), width);
            padded.try_extend(1, 0, before)?;
            padded.try_extend(0, items.start, items.end)?;
            padded.try_extend(1, 0, after)?;
        }
        listed(make_array(padded.freeze()), width, rows)
    }

    fn padded_tensors(&self, tensors: &Tensors, axes: &[usize], value: f64, data_type: &DataType) -> Result<ArrayRef> {
        let (rows, item) = (self.column.len(), tensors.values.data_type());
        let mut shape = tensors.get(0).filter(|_| rows > 0).map_or(Vec::new(), |(_, first)| first.to_vec());
        axes.iter().enumerate().try_for_each(|(nth, &axis)| self.width(nth).map(|width| shape[axis] = width))?;
        let size =
            shape.iter().try_fold(rows, |size, &side| size.checked_mul(side)).filter(|&size| size <= i32::MAX as usize);
        let (size, width) = (size.ok_or_else(Error::too_large)?, item.primitive_width().unwrap_or(1));
        let (mut all, values) = (Pooled::new(size * width)?, tensors.values.to_data().buffers()[0].clone());
        let blank = padding(value, item, 1024)?.to_data().buffers()[0].clone();
        all.bytes().chunks_mut(1024 * width).for_each(|part| part.copy_from_slice(&blank[..part.len()]));
        let (in_bytes, each) = (|shape: &[usize]| [shape, &[width]].concat(), size / rows * width);
        for (row, (range, row_shape)) in (0..rows).filter_map(|row| tensors.get(row)).enumerate() {
            if (0..shape.len()).any(|axis| row_shape[axis] != shape[axis] && !axes.contains(&axis)) {
                let message = format!(
                    "the shape {row_shape:?} differs from {shape:?} in more than the time; make the others alike"
                );
                return Err(Error::data(message).at_element(row, rows));
            }
            let (values, out) =
                (&values[range.start * width..range.end * width], &mut all.bytes()[row * each..][..each]);
            place(values, &in_bytes(row_shape), (out, &in_bytes(&shape)), self.batching.pad_side);
        }
        tensor::array(data_type, all.finish(), rows, repeat_with(|| &shape).take(rows).flatten().copied(), None)
    }
}
