//! The last steps of a chain as passes of the GPU over a batch.
//!
//! The host still runs the steps, on an image without pixels, and so makes the very draws that it would make for
//! itself. What they record is a table with a row of numbers for each image.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::{Expr, lit};

use super::chain::{ImageChain, head_on_cpu};
use super::gpu::{Cut, FieldOf, Kind, Pass, Passes, Size, Tail};
use super::input::Start;
use super::medium::Step;
use super::output::End;
use super::raster::Raster;
use super::sample::ImageSample;
use super::steps::resize::goes_across_first;
use super::steps::{NORMALIZE, TONES};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::chain::{Arguments, shape_after};
use crate::ops::tensor::{self, Stated};
use crate::ops::{FieldKernel, call, call_of};

/// These have the order of their namesakes in the kernels.
const EDGES: [&str; 4] = ["constant", "edge", "reflect", "symmetric"];
const FILTERS: [&str; 5] = ["bilinear", "nearest", "nearest_exact", "bicubic", "lanczos"];

impl Pass {
    /// The numbers with which it leaves an image as it is.
    fn record_nothing(&self, record: &mut Vec<f64>) {
        let end = record.len() + self.kind.numbers();
        match self.kind {
            Kind::Frame { .. } => record.extend([0.0, 0.0, 1.0, 1.0]),
            Kind::Resize { is_across, .. } => {
                record.extend([0.0, if is_across { self.size.1 } else { self.size.0 } as f64])
            }
            Kind::Warp { .. } => record.extend([1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]),
            Kind::Tone { .. } => {}
        }
        record.resize(end, 0.0);
    }
}

/// Fails if the GPU lacks the step.
pub(super) fn kinds_of(step: &Step) -> Result<Vec<Kind>> {
    let nth = |words: &[&str], name| words.iter().position(|&word| word == step.word(name)).unwrap_or(0);
    let is_stated = |name: &str| step.constant(name).is_none_or(|numbers| !numbers.is_empty());
    Ok(match step.spec.name {
        "crop"
        | "center_crop"
        | "random_crop"
        | "pad"
        | "horizontal_flip"
        | "random_flip"
        | "vertical_flip"
        | "random_vertical_flip" => vec![Kind::Frame { edge: nth(&EDGES, "padding_mode") }],
        // In the CPU's order, as both round in between.
        "resize" | "random_resized_crop" => {
            let across_first = goes_across_first(step.word("interpolation"));
            [across_first, !across_first]
                .map(|is_across| Kind::Resize { filter: nth(&FILTERS, "interpolation"), is_across })
                .into()
        }
        "rotate" | "random_rotation" | "affine" | "random_affine" | "perspective" | "random_perspective" => {
            vec![Kind::Warp { is_smooth: step.word("interpolation") == "bilinear" }]
        }
        "color_jitter" => TONES
            .into_iter()
            .filter(|name| is_stated(name))
            .map(|_| Kind::Tone { needs_mean: is_stated("contrast") })
            .collect(),
        name if TONES.contains(&name) => vec![Kind::Tone { needs_mean: name == "contrast" }],
        NORMALIZE => Vec::new(),
        name => return Err(Error::invalid(format!("{name} cannot run on the GPU"))),
    })
}

/// The passes of a step that takes an image from one size to the other.
pub(super) fn sized(kinds: &[Kind], before: Size, after: Size) -> impl Iterator<Item = Pass> {
    kinds.iter().enumerate().map(move |(nth, &kind)| match (nth, kind) {
        (0, Kind::Resize { is_across: true, .. }) => Pass { kind, size: (before.0, after.1) },
        (0, Kind::Resize { .. }) => Pass { kind, size: (after.0, before.1) },
        _ => Pass { kind, size: after },
    })
}

/// `None` unless `expr` is a chain. Fails if the steps that `cut` names cannot run on the GPU.
pub(crate) fn tail(expr: &Expr, cut: Cut, field_of: FieldOf) -> Result<Option<Tail>> {
    let Some((chain, arguments)) = call_of::<ImageChain>(expr) else { return Ok(None) };
    let start = Start::of(chain.start());
    let steps = chain.rest();
    let fields = arguments.iter().map(field_of).collect::<Result<Vec<_>>>()?;
    let (kept, needs_pixels) = match cut {
        Cut::LastNormalize if steps.last().is_some_and(|step| step.spec.name == NORMALIZE) => (steps.len() - 1, false),
        Cut::LastNormalize => return Ok(None),
        Cut::FromFirst(test) if !test(&arguments[0]) => {
            (steps.iter().position(|step| step.places().any(|place| test(&arguments[place]))).unwrap_or(0), false)
        }
        Cut::All | Cut::FromFirst(_) => (0, true),
    };
    let stated = Stated::of_any(&fields[0])?;
    let has_pixels = start.decodes.is_none() && stated.values == DataType::UInt8;
    let shape_after = |count: usize| shape_after(&steps[..count], start.plan(&fields)?);
    let first = shape_after(kept)?;
    let (Some(size), Some(channels)) = (first.size, first.channels) else {
        let step = steps.get(kept).filter(|_| !needs_pixels || start.decodes.is_none());
        return Err(Error::invalid(match step {
            Some(step) => format!("{} needs images of one size on the GPU; resize or crop first", step.spec.name),
            None => "decode cannot run on the GPU unless it has device=\"cuda\"".to_owned(),
        }));
    };
    if start.has_targets() {
        return Err(Error::invalid("steps with boxes or masks cannot run on the GPU"));
    }
    if needs_pixels && !has_pixels {
        return Err(Error::invalid(format!("from_array needs uint8 on the GPU, not {}", stated.values)));
    }
    let mut recorder = Recorder { steps: Vec::new(), passes: Vec::new(), size, channels };
    let mut before = size;
    for (count, step) in (kept + 1..).zip(&steps[kept..]) {
        let kinds = kinds_of(step)?;
        let after = shape_after(count)?.size.ok_or_else(|| {
            Error::invalid(format!("this {} gives images of unequal sizes, which the GPU cannot", step.spec.name))
        })?;
        recorder.passes.push(sized(&kinds, before, after).collect());
        recorder.steps.push(step.clone());
        before = after;
    }
    let normalizing = End::of(steps)?.normalizing();
    let names = recorder.steps.iter().map(|step| step.spec.name).collect();
    let passes = Passes { size, channels, all: recorder.passes.concat(), normalizing, steps: names };
    let of_head = steps[kept..].iter().flat_map(Step::places).min().unwrap_or(arguments.len());
    let head = match kept == 0 && has_pixels {
        true => arguments[0].clone(),
        false => call(head_on_cpu(chain, kept), arguments[..of_head].to_vec()),
    };
    let of_tail = std::iter::repeat_n(lit(0), of_head).chain(arguments[of_head..].iter().cloned()).collect();
    Ok(Some(Tail { head, table: (!passes.all.is_empty()).then(|| call(recorder, of_tail)), passes }))
}

/// Gives the table of numbers from which the GPU runs the passes.
struct Recorder {
    steps: Vec<Step>,
    /// The passes of each step.
    passes: Vec<Vec<Pass>>,
    size: Size,
    channels: usize,
}

impl FieldKernel for Recorder {
    fn name(&self) -> &str {
        "draws_for_the_gpu"
    }

    fn fingerprint(&self) -> Fingerprint {
        let steps: Vec<_> = self.steps.iter().map(Step::fingerprint).collect();
        Fingerprinter::new(self.name()).debug((steps, self.size, self.channels)).finish()
    }

    fn output_field(&self, _: &[FieldRef]) -> Result<Field> {
        tensor::table_field(self.passes.iter().flatten().map(|pass| pass.kind.numbers()).sum())
    }

    fn run_on(&self, fields: &[FieldRef], arguments: &[ArrayRef], output: &Field, rows: usize) -> Result<ArrayRef> {
        let arguments = Arguments::new(&self.steps, fields, arguments)?;
        let mut table = Vec::new();
        for row in 0..rows {
            let mut sample = ImageSample::new(Raster::borrowed(&[], self.size.0, self.size.1, self.channels), u64::MAX);
            for (step, passes) in self.steps.iter().zip(&self.passes) {
                let mut end = table.len();
                sample.record = Some(table);
                arguments.call(step, row).run(&mut sample).map_err(|error| error.at_element(row, rows))?;
                table = sample.record.take().unwrap_or_default();
                for pass in passes {
                    end += pass.kind.numbers();
                    if table.len() < end {
                        pass.record_nothing(&mut table);
                    }
                }
            }
        }
        tensor::array(output.data_type(), table.into(), rows, std::iter::empty(), None)
    }
}
