//! A start and its steps, as one function.

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use arrow::datatypes::{Field, FieldRef};
use datafusion::logical_expr::Expr;

use super::arrays::{self, Arrays};
use super::clip::{Clip, Values};
use super::codec::{self, Wanted};
use super::shape::{Rate, Shape};
use super::steps::{self, Call, OTHER_SOUNDS, Step};
use crate::base::error::{Error, Result};
use crate::base::workers::share;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::chain::{Arguments, DECODE, FROM_ARRAY, Made, Setting, TensorColumn, check_numbers, is_start};
use crate::ops::files::{self, Encoded};
use crate::ops::spelling::Spelling;
use crate::ops::{FieldKernel, call, call_of};

#[derive(Clone, Default)]
pub(super) struct Chain {
    name: String,
    /// The first is a start.
    pub(super) steps: Vec<Step>,
}

pub(in crate::ops) fn is_chain(expr: &Expr) -> bool {
    call_of::<Chain>(expr).is_some()
}

pub(in crate::ops) fn with_step(input: Expr, name: &str, settings: &[(String, Setting)]) -> Result<Expr> {
    let spec = steps::named(name).ok_or_else(|| Error::invalid(format!("there is no audio step {name:?}")))?;
    let (mut chain, mut arguments) = match call_of::<Chain>(&input) {
        _ if is_start(name) => (Chain::default(), vec![input]),
        Some((chain, arguments)) => (chain.clone(), arguments.to_vec()),
        None => return with_step(with_step(input, FROM_ARRAY, &[])?, name, settings),
    };
    chain.steps.push(Step::new(spec, settings, &mut arguments)?);
    chain.name = format!("audio_{name}");
    // After decoding, mistakes show without the columns, and so at the step that makes them.
    if chain.decodes() {
        chain.after_steps(Shape::SAMPLES)?;
    }
    Ok(call(chain, arguments))
}

#[expect(clippy::large_enum_variant, reason = "there is one for a batch")]
enum Input {
    Files(Encoded),
    Arrays(Box<Arrays>),
}

impl Chain {
    pub(super) fn decodes(&self) -> bool {
        self.steps[0].spec.name == DECODE
    }

    /// The chain of its first `count` steps, with the start.
    pub(super) fn head(&self, count: usize) -> Self {
        Self { name: format!("audio_{}", self.steps[count - 1].spec.name), steps: self.steps[..count].to_vec() }
    }

    pub(super) fn first_shape(&self, column: &Field) -> Result<Shape> {
        let start = &self.steps[0];
        match self.decodes() {
            true => files::check_type(column.data_type(), "audio").map(|()| Shape::SAMPLES),
            false => arrays::plan(column, start.number("rate").map(|rate| rate as u32), start.is_on("features")),
        }
    }

    pub(super) fn after_steps(&self, first: Shape) -> Result<Shape> {
        self.steps.iter().try_fold(first, |before, step| {
            let after = (step.spec.plan)(step, before)?;
            after.lasting(after.length.filter(|_| step.always_applies() || after.length == before.length))
        })
    }

    /// `None` for a null.
    fn start<'a>(&self, input: &Input, row: usize, call: Call) -> Result<Option<Clip<'a>>> {
        let files = match input {
            Input::Files(files) => files,
            Input::Arrays(arrays) => return arrays.clip(row, call.whole("max_samples")),
        };
        let Some(bytes) = files.get(row)? else { return Ok(None) };
        let call = call.checked()?;
        let (offset, duration, most) = (call.number("offset"), call.stated("duration"), call.whole("max_samples"));
        codec::decode(&bytes, Wanted { offset, duration, mono: call.step.is_on("mono"), most }).map(Some)
    }
}

fn finish(clip: Clip, shape: &Shape) -> Result<Made> {
    let values = match (clip.values, clip.place) {
        (Values::Placed(_), _) => Buffer::default(),
        (Values::Own(values), None) => values.into(),
        (Values::Own(values), Some(place)) if values.len() == place.len() => {
            place.copy_from_slice(&values);
            Buffer::default()
        }
        (Values::Own(_), Some(_)) => {
            return Err(Error::data("this sound does not have the shape that its column states"));
        }
    };
    Ok(Made { shape: shape.sides([clip.channels, clip.bins, clip.length]), values })
}

impl FieldKernel for Chain {
    fn name(&self) -> &str {
        &self.name
    }

    fn spelling(&self, arguments: &[Expr]) -> Option<Spelling> {
        Spelling::new("audio", &arguments[..1]).with_chain(&self.steps, arguments)
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new("audio").debug(self.steps.iter().map(Step::identity).collect::<Vec<_>>()).finish()
    }

    fn shares_rows(&self) -> bool {
        true
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        check_numbers(&self.steps, arguments)?;
        for (step, name) in self.steps.iter().flat_map(|step| OTHER_SOUNDS.map(|name| (step, name))) {
            let checked = step.field(name, arguments).map(|field| arrays::check_choices(field)).transpose();
            checked.map_err(|error| error.noting(&format!("as {name} of {}", step.spec.name)))?;
        }
        self.after_steps(self.first_shape(&arguments[0])?)?.field()
    }

    fn run_on(&self, fields: &[FieldRef], arrays: &[ArrayRef], output: &Field, rows: usize) -> Result<ArrayRef> {
        let first = self.first_shape(&fields[0])?;
        let input = match self.decodes() {
            true => Input::Files(Encoded::new(&arrays[0])?),
            false => Input::Arrays(Box::new(Arrays::new(&fields[0], &arrays[0], first)?)),
        };
        let (last, arguments) = (self.after_steps(first)?, Arguments::new(&self.steps, fields, arrays)?);
        let make = |row: usize, place: Option<&mut [u8]>| {
            let Some(clip) = self.start(&input, row, arguments.call(&self.steps[0], row))? else { return Ok(None) };
            clip.check_finite()?;
            // SAFETY: any bits are a valid `f32`. Rows are whole numbers of them in an aligned buffer.
            let mut clip = Clip { place: place.map(|place| unsafe { place.align_to_mut().1 }), ..clip };
            self.steps.iter().try_for_each(|step| arguments.call(step, row).run(&mut clip))?;
            debug_assert!(!matches!(last.rate, Rate::Known(rate) if rate != clip.rate));
            finish(clip, &last).map(Some)
        };
        let blame = |row, error| if let Input::Files(files) = &input { files.blame(row, error) } else { error };
        let mut column = TensorColumn::new(output, rows)?;
        let made = share(column.places().enumerate(), |(row, place)| {
            make(row, place).map_err(|error| blame(row, error).at_element(row, rows))
        })?;
        column.finish(made)
    }
}
