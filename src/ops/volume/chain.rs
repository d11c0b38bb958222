//! A start and its steps, as one function.

use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::Expr;

use super::convert;
use super::input::{self, Decoding, Input};
use super::sample::{Axes, Part, Sample, Shape};
use super::steps::{self, LABELS, MOST_BYTES, Step};
use super::strided::Strided;
use crate::base::error::{Error, Result};
use crate::base::workers::share;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::chain::{Arguments, DECODE, FROM_ARRAY, Made, Setting, TensorColumn, check_numbers, is_start};
use crate::ops::files::holds_files;
use crate::ops::spelling::Spelling;
use crate::ops::{FieldKernel, call, call_of, tensor};

#[derive(Clone, Default)]
struct Chain {
    name: String,
    /// The first is a start.
    steps: Vec<Step>,
}

pub(in crate::ops) fn is_chain(expr: &Expr) -> bool {
    call_of::<Chain>(expr).is_some()
}

pub(in crate::ops) fn with_step(input: Expr, name: &str, settings: &[(String, Setting)]) -> Result<Expr> {
    let spec = steps::named(name).ok_or_else(|| Error::invalid(format!("there is no volume step {name:?}")))?;
    let (mut chain, mut arguments) = match call_of::<Chain>(&input) {
        _ if is_start(name) => (Chain::default(), vec![input]),
        Some((chain, arguments)) => (chain.clone(), arguments.to_vec()),
        None => return with_step(with_step(input, FROM_ARRAY, &[])?, name, settings),
    };
    let mut settings = settings.to_vec();
    // An `.npz` file may hold both.
    if name == DECODE && settings.iter().any(|own| own.0 == "labels_key") && !settings.iter().any(|own| own.0 == LABELS)
    {
        settings.push((LABELS.to_owned(), arguments[0].clone().into()));
    }
    chain.steps.push(Step::new(spec, &settings, &mut arguments)?);
    chain.name = format!("volume_{name}");
    Ok(call(chain, arguments))
}

impl Chain {
    fn decoding(&self, rank: usize, data_type: DataType, key_name: &'static str) -> Decoding<'_> {
        let most_bytes = self.steps[0].number("max_bytes").unwrap_or(MOST_BYTES) as usize;
        Decoding { rank, data_type, key: self.steps[0].text(key_name), key_name, most_bytes }
    }

    fn of_volumes(&self) -> Option<Decoding<'_>> {
        let start = &self.steps[0];
        start.number("ndim").map(|rank| self.decoding(rank as usize, convert::named(start.word("dtype")), "key"))
    }

    fn of_labels(&self, field: &Field, rank: usize) -> Option<Decoding<'_>> {
        let rank = rank - usize::from(self.steps[0].is_stated("channel_axis"));
        holds_files(field.data_type()).then(|| self.decoding(rank, DataType::UInt8, "labels_key"))
    }

    fn first_shape(&self, fields: &[FieldRef]) -> Result<Shape> {
        let (start, volume) = (&self.steps[0], input::plan(&fields[0], self.of_volumes())?);
        let rank = volume.sides.len();
        let labels =
            start.field(LABELS, fields).map(|field| input::plan(field, self.of_labels(field, rank))).transpose()?;
        let mut channel = start.number("channel_axis").map(|axis| Axes::index(rank, axis)).transpose()?;
        let of_labels = match labels.as_ref().map(|labels| labels.sides.len()) {
            None => vec![None; rank],
            Some(own) if own == rank => (0..rank).map(Some).collect(),
            Some(own) if own + 1 == rank && own > 0 => {
                let lacking = *channel.get_or_insert(0);
                (0..rank).map(|axis| (axis != lacking).then(|| axis - usize::from(axis > lacking))).collect()
            }
            Some(own) => {
                return Err(Error::invalid(format!(
                    "labels need the volume's {rank} axes, or all but the channels, not {own}"
                )));
            }
        };
        Ok(Shape { volume, labels, axes: Axes { of_labels, channel } })
    }

    fn after_steps(&self, first: Shape) -> Result<Shape> {
        self.steps.iter().try_fold(first, |before, step| {
            let mut after = (step.spec.plan)(step, before.clone())
                .map_err(|error| error.noting(&format!("in {}", step.spec.name)))?;
            for axis in (0..before.axes.rank()).filter(|_| !step.always_applies()) {
                if after.volume.sides[axis] != before.volume.sides[axis] {
                    after.set_side(axis, None);
                }
            }
            Ok(after)
        })
    }
}

fn finish(array: Option<Strided>, place: Option<&mut [u8]>) -> Result<Option<Made>> {
    let Some(array) = array else { return Ok(None) };
    let values = match place {
        Some(place) if place.len() == array.byte_len() => array.copy_to(place).map(|()| Default::default())?,
        Some(_) => return Err(Error::data("this array does not have the shape that its column states")),
        None => array.buffer()?,
    };
    Ok(Some(Made { shape: array.shape, values }))
}

impl FieldKernel for Chain {
    fn name(&self) -> &str {
        &self.name
    }

    fn spelling(&self, arguments: &[Expr]) -> Option<Spelling> {
        Spelling::new("volume", &arguments[..1]).with_chain(&self.steps, arguments)
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new("volume").debug(self.steps.iter().map(Step::identity).collect::<Vec<_>>()).finish()
    }

    fn shares_rows(&self) -> bool {
        true
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        check_numbers(&self.steps, arguments)?;
        let Shape { volume, labels, .. } = self.after_steps(self.first_shape(arguments)?)?;
        let field = |name, part: Part| tensor::field(name, part.data_type, &part.sides, "");
        let volume = field("volume", volume)?;
        Ok(match labels {
            Some(labels) => Field::new_struct("", vec![volume, field(LABELS, labels)?], true),
            None => volume,
        })
    }

    fn run_on(&self, fields: &[FieldRef], arrays: &[ArrayRef], output: &Field, rows: usize) -> Result<ArrayRef> {
        let (axes, arguments) = (self.first_shape(fields)?.axes, Arguments::new(&self.steps, fields, arrays)?);
        let volumes = Input::new(&fields[0], &arrays[0], self.of_volumes())?;
        let make = |row: usize, place: Option<&mut [u8]>, labels_place: Option<&mut [u8]>| {
            let Some(volume) = volumes.get(row)? else { return Ok((None, None)) };
            let start = arguments.call(&self.steps[0], row);
            let labels =
                start.column(LABELS).map(|(field, one)| Input::new(field, &one, self.of_labels(field, axes.rank())));
            let (labels, absent) =
                (labels.transpose()?, || Error::data("the labels of this volume are null; filter it out"));
            let labels = labels.as_ref().map(|labels| labels.get(0)?.ok_or_else(absent)).transpose()?;
            let mut sample = Sample { volume, labels, axes: axes.clone() };
            // The labels must fit also along the axes that no step touches.
            axes.meant(&[], 1)?.into_iter().try_for_each(|axis| sample.along(axis, |_, _, _| Ok(())))?;
            self.steps.iter().try_for_each(|step| arguments.call(step, row).run(&mut sample))?;
            Ok::<_, Error>((finish(Some(sample.volume), place)?, finish(sample.labels, labels_place)?))
        };
        let parts = if let (DataType::Struct(parts), false) = (output.data_type(), tensor::is_tensor(output)) {
            &parts[..]
        } else {
            &[]
        };
        let mut column = TensorColumn::new(parts.first().map_or(output, |volume| volume), rows)?;
        let mut of_labels = parts.get(1).map(|labels| TensorColumn::new(labels, rows)).transpose()?;
        let mut labels_places = of_labels.as_mut().map(TensorColumn::places);
        let places =
            column.places().map(move |place| (place, labels_places.as_mut().and_then(Iterator::next).flatten()));
        let made = share(places.enumerate(), |(row, (place, other))| {
            make(row, place, other).map_err(|error| error.at_element(row, rows))
        })?;
        let (volumes, labels) = made.into_iter().unzip();
        let volumes = column.finish(volumes)?;
        let Some(of_labels) = of_labels else { return Ok(volumes) };
        let nulls = volumes.nulls().cloned();
        Ok(Arc::new(StructArray::try_new(parts.into(), vec![volumes, of_labels.finish(labels)?], nulls)?))
    }
}
