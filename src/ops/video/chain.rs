//! A start and its image steps, as one function.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, UInt8Type};
use datafusion::logical_expr::Expr;

use super::reader::Reader;
use super::starts;
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::base::workers::share;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::chain::{Arguments, DECODE, FROM_ARRAY, Made, Setting, TensorColumn, check_numbers};
use crate::ops::files::{self, Encoded};
use crate::ops::image::frames::{Frame, FrameSteps};
use crate::ops::image::parameters::Step;
use crate::ops::spelling::Spelling;
use crate::ops::tensor::{Stated, Tensors};
use crate::ops::{FieldKernel, call, call_of};

#[derive(Clone)]
struct Chain {
    name: String,
    start: Step,
    most_pixels: u64,
    steps: FrameSteps,
}

pub(in crate::ops) fn is_chain(expr: &Expr) -> bool {
    call_of::<Chain>(expr).is_some()
}

pub(in crate::ops) fn with_step(input: Expr, name: &str, settings: &[(String, Setting)]) -> Result<Expr> {
    let function = format!("video_{name}");
    if let Some(spec) = starts::named(name) {
        let mut arguments = vec![input];
        let start = Step::new(spec, settings, &mut arguments)?;
        let most_pixels = start.fixed("frames").and(start.fixed("max_pixels"))?[0] as u64;
        return Ok(call(Chain { name: function, start, most_pixels, steps: FrameSteps::new(most_pixels) }, arguments));
    }
    let Some((chain, arguments)) = call_of::<Chain>(&input) else {
        return with_step(with_step(input, FROM_ARRAY, &[])?, name, settings);
    };
    let (mut chain, mut arguments) = (Chain { name: function, ..chain.clone() }, arguments.to_vec());
    chain.steps.push(name, settings, &mut arguments)?;
    Ok(call(chain, arguments))
}

/// The frames of one row, as they are written.
struct Clip<'a> {
    frames: usize,
    /// The row's place in the batch, if that is known in advance.
    place: Option<&'a mut [u8]>,
    own: Option<Pooled>,
    shape: Option<[usize; 3]>,
}

impl Clip<'_> {
    fn slot(&mut self, nth: usize, shape: [usize; 3], bytes: usize) -> Result<&mut [u8]> {
        let size = self.frames * bytes;
        if *self.shape.get_or_insert(shape) != shape || self.place.as_ref().is_some_and(|place| place.len() != size) {
            return Err(Error::data("the size of the frames changes within this clip; resize to a height and a width"));
        }
        if size > i32::MAX as usize {
            return Err(Error::data("this clip would be over 2 GiB; ask for fewer frames, or resize them"));
        }
        let all = match (&mut self.place, &mut self.own) {
            (Some(place), _) => place,
            (None, Some(buffer)) => buffer.bytes(),
            (None, none) => none.insert(Pooled::new(size)?).bytes(),
        };
        Ok(&mut all[nth * bytes..][..bytes])
    }

    fn finish(self) -> Made {
        let shape = [&[self.frames][..], &self.shape.unwrap_or_default()].concat();
        Made { shape, values: self.own.map(Pooled::finish).unwrap_or_default() }
    }
}

enum Input {
    Files(Encoded),
    Arrays(Tensors),
}

impl Chain {
    fn all_steps(&self) -> Vec<Step> {
        [std::slice::from_ref(&self.start), self.steps.steps()].concat()
    }

    fn make(&self, input: &Input, arguments: &Arguments, row: usize, place: Option<&mut [u8]>) -> Result<Option<Made>> {
        let mut clip = Clip { frames: 0, place, own: None, shape: None };
        let write = |clip: &mut Clip, nth, frame: Frame| {
            self.steps.write(frame, (arguments, row), |shape, bytes| clip.slot(nth, shape, bytes))
        };
        match input {
            Input::Files(files) => {
                let Some(bytes) = files.get(row)? else { return Ok(None) };
                clip.frames = arguments.call(&self.start, row).checked()?.whole("frames");
                // A start that proves too late needs a fresh draw, or late ones would be likelier.
                let mut start = arguments.call(&self.start, row);
                Reader::open(&bytes, self.most_pixels)?.frames(
                    &mut |count| starts::choose(&mut start, count),
                    self.start.word("start") == "center",
                    &mut |nth, frame| write(&mut clip, nth, frame),
                )?;
            }
            Input::Arrays(tensors) => {
                let Some((range, shape)) = tensors.get(row) else { return Ok(None) };
                let (&[frames, height, width, channels @ 1..=4], false) = (shape, range.is_empty()) else {
                    return Err(Error::data(format!("the shape {shape:?} is not that of a video; {SHAPE}")));
                };
                clip.frames = frames;
                let all = &tensors.values.as_primitive::<UInt8Type>().values()[range];
                for (nth, pixels) in all.chunks_exact(all.len() / frames).enumerate() {
                    write(
                        &mut clip,
                        nth,
                        Frame { pixels, height, width, stored_width: width, channels, orientation: 1 },
                    )?;
                }
            }
        }
        Ok(Some(clip.finish()))
    }
}

const SHAPE: &str = "it must be uint8 [frames, height, width, 1 to 4 channels]";

impl FieldKernel for Chain {
    fn name(&self) -> &str {
        &self.name
    }

    fn spelling(&self, arguments: &[Expr]) -> Option<Spelling> {
        Spelling::new("video", &arguments[..1]).with_chain(&self.all_steps(), arguments)
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new("video").debug(self.all_steps().iter().map(Step::identity).collect::<Vec<_>>()).finish()
    }

    fn shares_rows(&self) -> bool {
        true
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        check_numbers(&self.all_steps(), arguments)?;
        if self.start.spec.name == DECODE {
            files::check_type(arguments[0].data_type(), "video")?;
            return self.steps.field([self.start.number("frames").map(|frames| frames as usize), None, None, Some(3)]);
        }
        let Stated { values, shape, .. } = Stated::of_any(&arguments[0])?;
        match shape[..] {
            [frames, height, width, channels @ (None | Some(1..=4))] if values.is_integer() => {
                self.steps.field([frames, height, width, channels])
            }
            _ => Err(Error::invalid(format!("this is not a video: {SHAPE}; for files, use decode"))),
        }
    }

    fn run_on(&self, fields: &[FieldRef], arrays: &[ArrayRef], output: &Field, rows: usize) -> Result<ArrayRef> {
        let input = match self.start.spec.name {
            DECODE => Input::Files(Encoded::new(&arrays[0])?),
            _ => Input::Arrays(Tensors::new(&fields[0], &arrays[0])?.cast(&DataType::UInt8)?),
        };
        let blame = |row, error| if let Input::Files(files) = &input { files.blame(row, error) } else { error };
        let (arguments, mut column) =
            (Arguments::new(&self.all_steps(), fields, arrays)?, TensorColumn::new(output, rows)?);
        let made = share(column.places().enumerate(), |(row, place)| {
            self.make(&input, &arguments, row, place).map_err(|error| blame(row, error).at_element(row, rows))
        })?;
        column.finish(made)
    }
}
