//! How the rows of a volume chain come in and go out.

use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef};

use super::convert;
use super::input::{self, DecodeOptions, VolumeInput};
use super::sample::{ArrayType, Axes, VolumeSample, VolumeShape};
use super::steps::{self, LABELS, Spec, Step, VolumeFamily};
use super::strided::Strided;
use crate::base::error::{Error, Result};
use crate::ops::chain::{Arguments, Chain, Family, Place, TensorColumn, TensorRow, make_rows, shape_after};
use crate::ops::files::holds_files;
use crate::ops::tensor;

impl Family for VolumeFamily {
    type Medium = Self;
    const NAME: &'static str = "volume";

    fn specs() -> impl Iterator<Item = &'static Spec> {
        steps::all()
    }

    fn output_field(chain: &Chain<Self>, arguments: &[FieldRef]) -> Result<Field> {
        let VolumeShape { volume, labels, .. } = shape_after(chain.rest(), first_shape(chain.start(), arguments)?)?;
        let field = |name, array: ArrayType| tensor::field(name, array.data_type, &array.sides, "");
        let volume = field("volume", volume)?;
        Ok(match labels {
            Some(labels) => Field::new_struct("", vec![volume, field(LABELS, labels)?], true),
            None => volume,
        })
    }

    fn run(chain: &Chain<Self>, arguments: &Arguments, output: &Field) -> Result<ArrayRef> {
        let Arguments { fields, arrays, .. } = arguments;
        let start = chain.start();
        let axes = first_shape(start, fields)?.axes;
        let input = VolumeInput::new(&fields[0], &arrays[0], volume_decoding(start))?;
        let parts = tensor::members(output);
        let mut volumes = TensorColumn::new(parts.first().map_or(output, |volume| volume), arguments.rows())?;
        let mut labels = parts.get(1).map(|labels| TensorColumn::new(labels, arguments.rows())).transpose()?;
        let rows = make_rows(volumes.places_with(labels.as_mut()), |row, [place, labels_place]| {
            let Some(volume) = input.get(row)? else { return Ok((None, None)) };
            let labels = labels_field(start, fields).map(|field| {
                let one = start.row(LABELS, arrays, row).unwrap_or_else(|| arrays[0].slice(row, 1));
                VolumeInput::new(field, &one, labels_decoding(start, field, axes.rank()))
            });
            let labels = labels.transpose()?;
            let absent = || Error::data("the labels of this volume are null; filter it out");
            let labels = labels.as_ref().map(|labels| labels.get(0)?.ok_or_else(absent)).transpose()?;
            let mut sample = VolumeSample { volume, labels, axes: axes.clone() };
            // The labels must fit also along the axes that no step touches.
            axes.meant(&[], 1)?.into_iter().try_for_each(|axis| sample.along(axis, |_, _, _| Ok(())))?;
            arguments.apply(chain.rest(), row, &mut sample)?;
            let volume = finish(sample.volume, place)?;
            Ok((Some(volume), sample.labels.map(|labels| finish(labels, labels_place)).transpose()?))
        })?;
        let volumes = volumes.finish(rows.iter().map(|row| row.0.as_ref()))?;
        let Some(labels) = labels else { return Ok(volumes) };
        let labels = labels.finish(rows.iter().map(|row| row.1.as_ref()))?;
        let nulls = volumes.nulls().cloned();
        Ok(Arc::new(StructArray::try_new(parts.into(), vec![volumes, labels], nulls)?))
    }
}

/// The field of the labels' column. With `labels_key` alone, they lie in the volumes' own `.npz` files.
fn labels_field<'a>(start: &'a Step, fields: &'a [FieldRef]) -> Option<&'a FieldRef> {
    start.field(LABELS, fields).or_else(|| start.text("labels_key").map(|_| &fields[0]))
}

fn decoding<'a>(start: &'a Step, rank: usize, data_type: DataType, key_name: &'static str) -> DecodeOptions<'a> {
    let max_bytes = start.whole("max_bytes").unwrap_or(steps::MAX_BYTES as usize);
    DecodeOptions { rank, data_type, key: start.text(key_name), key_name, max_bytes }
}

/// `None` if the volumes are arrays already.
fn volume_decoding(start: &Step) -> Option<DecodeOptions<'_>> {
    start.whole("ndim").map(|rank| decoding(start, rank, convert::named(start.word("dtype")), "key"))
}

/// `None` if the labels are arrays already. `rank` is that of the volumes.
fn labels_decoding<'a>(start: &'a Step, field: &Field, rank: usize) -> Option<DecodeOptions<'a>> {
    let rank = rank - usize::from(start.is_stated("channel_axis"));
    holds_files(field.data_type()).then(|| decoding(start, rank, DataType::UInt8, "labels_key"))
}

fn first_shape(start: &Step, fields: &[FieldRef]) -> Result<VolumeShape> {
    let volume = input::plan(&fields[0], volume_decoding(start))?;
    let rank = volume.sides.len();
    let labels = labels_field(start, fields).map(|field| input::plan(field, labels_decoding(start, field, rank)));
    let labels = labels.transpose()?;
    let mut channel = start.number("channel_axis").map(|axis| Axes::index(rank, axis)).transpose()?;
    let of_labels = match labels.as_ref().map(|labels| labels.sides.len()) {
        None => vec![None; rank],
        Some(found) if found == rank => (0..rank).map(Some).collect(),
        Some(found) if found + 1 == rank && found > 0 => {
            let lacking = *channel.get_or_insert(0);
            (0..rank).map(|axis| (axis != lacking).then(|| axis - usize::from(axis > lacking))).collect()
        }
        Some(found) => {
            let message = format!("labels need the volume's {rank} axes, or all but the channels, not {found}");
            return Err(Error::invalid(message));
        }
    };
    Ok(VolumeShape { volume, labels, axes: Axes { of_labels, channel } })
}

fn finish(array: Strided, place: Place) -> Result<TensorRow> {
    if place.is_none() {
        // An array that no step has changed is not copied.
        let values = array.buffer()?;
        return Ok(TensorRow::new(array.shape, values));
    }
    TensorRow::write(place, &array.shape, array.byte_len(), |place| array.copy_to(place))
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, Int16Array};
    use arrow::datatypes::Int16Type;

    use crate::ops::testing::{evaluate, input, tensors, values};
    use crate::ops::volume::from_array;

    #[test]
    fn labels_follow_the_geometry_but_not_the_values() {
        let volumes = tensors(Int16Array::from_iter_values(0..6), &[2, 3]);
        let chain = from_array(input()).labels(input()).flip(0).transpose([1, 0]).clip(1, 4).build().unwrap();
        let (field, both) = evaluate(&chain, &volumes).unwrap();
        let member = |nth| values::<Int16Type>(&(field.clone(), both.as_struct().column(nth).clone()));
        assert_eq!((member(0), member(1)), (vec![3, 1, 4, 1, 4, 2], vec![3, 0, 4, 1, 5, 2]));
    }
}
