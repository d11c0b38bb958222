//! A start, its steps and its end, as one function.

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, FieldRef};
use datafusion::logical_expr::Expr;

use super::input::{Input, Start};
use super::normalize::Normalizer;
use super::output::End;
use super::parameters::Step;
use super::sample::{Sample, Shape, check_pixels};
use super::steps::{self, ENCODE_JPEG, ENCODE_PNG, NORMALIZE, RANDOM_ERASING};
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::base::workers::share;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::chain::{Arguments, Setting, check_numbers};
use crate::ops::spelling::Spelling;
use crate::ops::{FieldKernel, tensor};

#[derive(Clone)]
pub(super) struct Chain {
    name: String,
    pub(super) start: Start,
    pub(super) steps: Vec<Step>,
    pub(super) end: End,
    /// Whether a loader is to decode on the GPU. Anything else runs the chain here.
    pub(super) is_for_gpu: bool,
}

impl Chain {
    pub(super) fn new(start: Start) -> Self {
        let name = if start.decodes.is_some() { "image_decode" } else { "image_from_array" };
        Self { name: name.to_owned(), start, steps: Vec::new(), end: End::Pixels, is_for_gpu: false }
    }

    /// `arguments` are those of the function, and get the step's own.
    pub(super) fn push(&mut self, name: &str, settings: &[(String, Setting)], arguments: &mut Vec<Expr>) -> Result<()> {
        let spec = steps::named(name).ok_or_else(|| Error::invalid(format!("there is no image step {name:?}")))?;
        let ended_by = match self.end {
            End::Normalized(_) if name != RANDOM_ERASING => Some(NORMALIZE),
            End::Jpeg(_) | End::Png => Some("encoding"),
            _ => None,
        };
        if let Some(end) = ended_by {
            return Err(Error::invalid(format!("{name} cannot follow {end}; move it before that")));
        }
        let step = Step::new(spec, settings, arguments)?;
        match name {
            NORMALIZE => self.end = End::Normalized(Box::new(Normalizer::new(&step))),
            ENCODE_JPEG => self.end = End::Jpeg(step.constant("quality").unwrap_or_default().at(0) as u8),
            ENCODE_PNG => self.end = End::Png,
            _ => {}
        }
        self.name = format!("image_{name}");
        self.steps.push(step);
        // Most mistakes show without the columns, and so at the step that makes them.
        let (has_boxes, has_masks) = (self.start.boxes.is_some(), self.start.masks.is_some());
        self.after_steps(Shape { channels: self.start.decodes, has_boxes, has_masks, ..Shape::default() }).map(drop)
    }

    pub(super) fn after_steps(&self, first: Shape) -> Result<Shape> {
        self.steps.iter().try_fold(first, |before, step| {
            let mut after = (step.spec.plan)(step, before)?;
            if let Some(size) = after.size {
                check_pixels(size, self.start.most_pixels).map_err(|error| Error::invalid(error.reason()))?;
            }
            if !step.always_applies() {
                after.size = after.size.filter(|_| after.size == before.size);
                after.channels = after.channels.filter(|_| after.channels == before.channels);
            }
            Ok(after)
        })
    }

    /// Whether it only changes each value where it lies, and so need not know where one image ends.
    fn ignores_rows(&self, all: &Sample) -> bool {
        matches!(&self.end, End::Normalized(how) if self.steps.len() == 1 && (all.image.channels == 1 || !how.is_planar))
    }

    /// The chain of its first `count` steps, which ends in pixels.
    pub(super) fn head(&self, count: usize) -> Self {
        let steps = self.steps[..count].to_vec();
        let bare = Self::new(self.start.clone());
        Self { name: steps.last().map_or(bare.name.clone(), |step| format!("image_{}", step.spec.name)), steps, ..bare }
    }
}

impl FieldKernel for Chain {
    fn name(&self) -> &str {
        &self.name
    }

    fn spelling(&self, arguments: &[Expr]) -> Option<Spelling> {
        self.start
            .spelling(arguments)
            .with_any("device", self.is_for_gpu.then_some("cuda"))
            .with_chain(&self.steps, arguments)
    }

    fn fingerprint(&self) -> Fingerprint {
        let steps: Vec<_> = self.steps.iter().map(Step::identity).collect();
        Fingerprinter::new(if self.is_for_gpu { "image on a GPU" } else { "image" })
            .debug((&self.start, steps))
            .finish()
    }

    fn shares_rows(&self) -> bool {
        true
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        check_numbers(&self.steps, arguments)?;
        self.end.field(&self.start, self.after_steps(self.start.plan(arguments)?)?, arguments)
    }

    fn run_on(&self, fields: &[FieldRef], arguments: &[ArrayRef], output: &Field, rows: usize) -> Result<ArrayRef> {
        let input = Input::new(&self.start, fields, arguments)?;
        let arguments = Arguments::new(&self.steps, fields, arguments)?;
        let row_bytes = self.end.row_bytes_in(output);
        let mut direct = row_bytes.map(|bytes| Pooled::new(rows * bytes)).transpose()?;
        if let (Some(mut all), Some(out)) = (input.as_one_image().filter(|all| self.ignores_rows(all)), &mut direct) {
            self.end.finish(&mut all, Some(out.bytes()))?;
            let values = direct.map(Pooled::finish).unwrap_or_default();
            return tensor::array(output.data_type(), values, rows, std::iter::empty(), None);
        }
        let mut places = direct.as_mut().zip(row_bytes).map(|(all, bytes)| all.bytes().chunks_exact_mut(bytes));
        let jobs = (0..rows).map(|row| (row, places.as_mut().and_then(Iterator::next)));
        let make = |(row, mut out): (usize, Option<&mut [u8]>)| {
            let finished = input.with_row(row, |sample| {
                self.steps.iter().try_for_each(|step| arguments.call(step, row).run(sample))?;
                self.end.finish(sample, out.as_deref_mut())
            });
            if let (Ok(None), Some(out)) = (&finished, out) {
                out.fill(0);
            }
            finished.map_err(|error| error.at_element(row, rows))
        };
        let finished = if input.is_light(rows) { jobs.map(make).collect() } else { share(jobs, make) };
        self.end.array(output, (&self.start, &input), finished?, direct.map(Pooled::finish))
    }
}
