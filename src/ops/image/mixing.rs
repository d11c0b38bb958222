//! Mixup and CutMix over a batch.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{ArrowNativeType, DataType, Field, FieldRef};
use datafusion::logical_expr::Expr;
use half::{bf16, f16};

use super::gpu::{Blend, FieldOf, Mixed};
use super::one_hot::{LABELS, NUM_CLASSES, OneHot, SMOOTHING};
use super::output::IMAGE;
use super::thumbnail::is_planar;
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::draws::Draws;
use crate::ops::operator::{Declaration, Inputs, Operator, operator_of};
use crate::ops::options::{Options, Parameter, Settings};
use crate::ops::tensor::{self, Stated};
use crate::ops::{FieldKernel, call};

const IMAGES: Parameter = Parameter::input("images");
const PROBABILITY: Parameter = Parameter::number("p", 0.0, 1.0).or(&[1.0]);

const fn alpha(name: &'static str) -> Parameter {
    Parameter::number(name, 0.0, f64::INFINITY).or(&[1.0])
}

pub(crate) static MIXUP: Declaration = Declaration {
    name: "mixup",
    parameters: &[IMAGES, LABELS, NUM_CLASSES, alpha("alpha"), SMOOTHING, PROBABILITY],
    is_random: true,
    build: |options| Mixer::build(options, options.number("alpha"), None),
};

pub(crate) static CUTMIX: Declaration =
    Declaration { name: "cutmix", build: |options| Mixer::build(options, None, options.number("alpha")), ..MIXUP };

pub(crate) static MIXUP_OR_CUTMIX: Declaration = Declaration {
    name: "mixup_or_cutmix",
    parameters: &[IMAGES, LABELS, NUM_CLASSES, alpha("mixup_alpha"), alpha("cutmix_alpha"), SMOOTHING, PROBABILITY],
    is_random: true,
    build: |options| Mixer::build(options, options.number("mixup_alpha"), options.number("cutmix_alpha")),
};

/// Blends each image of a batch with the one before it. The result is a struct of `image` and a soft `label`.
pub fn mixup(images: Expr, labels: Expr, num_classes: usize) -> Mixing {
    let settings = Settings::default().with("images", images).with("labels", labels).with("num_classes", num_classes);
    Mixing { declaration: &MIXUP, settings }
}

/// Like [`mixup`], but pastes a part of the other image.
pub fn cutmix(images: Expr, labels: Expr, num_classes: usize) -> Mixing {
    Mixing { declaration: &CUTMIX, ..mixup(images, labels, num_classes) }
}

/// [`mixup`] for half of the batches, and [`cutmix`] for the others.
pub fn mixup_or_cutmix(images: Expr, labels: Expr, num_classes: usize) -> Mixing {
    Mixing { declaration: &MIXUP_OR_CUTMIX, ..mixup(images, labels, num_classes) }
}

/// The options of [`mixup`] and [`cutmix`], which must come after [`batch`](crate::Dataset::batch).
#[derive(Clone, Debug)]
#[must_use]
pub struct Mixing {
    declaration: &'static Declaration,
    settings: Settings,
}

impl Mixing {
    /// Sets the parameter, if the operator has it.
    fn with(mut self, name: &str, value: f64) -> Self {
        if self.declaration.parameters.iter().any(|parameter| parameter.name == name) {
            self.settings.set(name, value);
        }
        self
    }

    /// The parameter of the Beta distribution from which each batch's share is drawn. The default is 1.
    pub fn alpha(self, alpha: f64) -> Self {
        self.with("alpha", alpha).with("mixup_alpha", alpha).with("cutmix_alpha", alpha)
    }

    /// [`alpha`](Self::alpha) for CutMix alone.
    pub fn cutmix_alpha(self, alpha: f64) -> Self {
        if self.declaration.name == CUTMIX.name { self.alpha(alpha) } else { self.with("cutmix_alpha", alpha) }
    }

    /// The share of each label that is spread evenly over all classes.
    pub fn smoothing(self, smoothing: f64) -> Self {
        self.with("smoothing", smoothing)
    }

    /// The chance that a batch is mixed.
    pub fn probability(self, probability: f64) -> Self {
        self.with("p", probability)
    }

    /// The operator as an expression. Fails if an option is out of range.
    pub fn build(self) -> Result<Expr> {
        self.declaration.call(&self.settings)
    }
}

#[derive(Clone, Copy, Debug)]
struct Mixer {
    labels: OneHot,
    /// The alpha of Mixup, if batches may be blended.
    blend: Option<f64>,
    /// The alpha of CutMix, if parts may be pasted.
    cut: Option<f64>,
    probability: f64,
}

impl Blend {
    fn of(stated: &Stated) -> Self {
        let sides: Vec<_> = stated.shape.iter().copied().flatten().collect();
        let (planes, rest) = if is_planar(&stated.axes, &sides) { (sides[0], &sides[1..]) } else { (1, &sides[..]) };
        let depth = rest.get(2).copied().unwrap_or(1);
        Self { planes, height: rest[0], width: rest[1], depth, data_type: stated.values.clone() }
    }
}

/// What is drawn for a batch: each image's own share in a blend, or the part that is pasted.
#[derive(Clone, Default)]
struct Choice {
    blended: Option<f64>,
    down: Range<usize>,
    across: Range<usize>,
}

impl Choice {
    /// How much of each image is its own.
    fn share(&self, blend: &Blend) -> f64 {
        self.blended.unwrap_or(1.0 - (self.across.len() * self.down.len()) as f64 / (blend.height * blend.width) as f64)
    }
}

impl Mixer {
    fn build(options: &Options, blend: Option<f64>, cut: Option<f64>) -> Result<Box<dyn Operator>> {
        if blend == Some(0.0) || cut == Some(0.0) || blend.into_iter().chain(cut).any(f64::is_infinite) {
            return Err(Error::invalid("alpha must be finite and above 0"));
        }
        Ok(Box::new(Self { labels: OneHot::new(options)?, blend, cut, probability: options.fixed("p")?[0] }))
    }

    fn name(&self) -> &'static str {
        match (self.blend, self.cut) {
            (_, None) => MIXUP.name,
            (None, _) => CUTMIX.name,
            _ => MIXUP_OR_CUTMIX.name,
        }
    }

    fn choose(&self, arguments: &[ArrayRef], rows: usize, blend: &Blend) -> Choice {
        let mut draws = Draws::of(arguments).next().unwrap_or(Draws::new(0));
        let is_mixed = draws.unit() < self.probability && rows > 1;
        match (self.blend.filter(|_| self.cut.is_none() || draws.unit() < 0.5), self.cut) {
            (Some(alpha), _) if is_mixed => Choice { blended: Some(draws.beta(alpha)), ..Choice::default() },
            (_, Some(alpha)) if is_mixed => {
                let half = 0.5 * (1.0 - draws.beta(alpha)).sqrt();
                let [across, down] = [blend.width, blend.height].map(|side| {
                    let (middle, reach) = (draws.below(side), (half * side as f64) as usize);
                    middle.saturating_sub(reach)..side.min(middle + reach)
                });
                Choice { blended: None, down, across }
            }
            _ => Choice::default(),
        }
    }
}

impl Operator for Mixer {
    fn needs_batch(&self) -> bool {
        true
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        use DataType::*;
        let fits = Stated::of(&arguments[0])?.is_some_and(|Stated { values, shape, .. }| {
            let is_blendable = matches!(values, UInt8 | Float16 | Float32) || tensor::is_bfloat16(&arguments[0]);
            is_blendable && matches!(shape[..], [Some(1..), Some(1..)] | [Some(1..), Some(1..), Some(1..)])
        });
        if !fits || tensor::is_variable(&arguments[0]) {
            let message =
                "needs uint8 or normalised images of one size; end their steps with a crop, or a resize to two sides";
            return Err(Error::invalid(format!("{} {message}", self.name())));
        }
        let parts = vec![Field::clone(&arguments[0]).with_name(IMAGE), self.labels.output_field(&arguments[1..])?];
        Ok(Field::new_struct(self.name(), parts, true))
    }

    fn run(&self, &Inputs { fields, arrays: arguments, output, rows }: &Inputs) -> Result<ArrayRef> {
        if let Some(row) = (0..rows).find(|&row| arguments[0].is_null(row)) {
            return Err(Error::data("a null image cannot be mixed; filter such rows out").at_element(row, rows));
        }
        let (stated, values) = (Stated::of_any(&fields[0])?, arguments[0].as_fixed_size_list().values().to_data());
        let images =
            values.buffers()[0].slice_with_length(0, values.len() * stated.values.primitive_width().unwrap_or(1));
        let blend = Blend::of(&stated);
        let choice = self.choose(arguments, rows, &blend);
        let mixed = match &choice {
            Choice { blended: Some(share), .. } => blended(&images, &stated.values, rows, *share as f32)?,
            Choice { down, across, .. } if down.is_empty() || across.is_empty() => images,
            _ => pasted(&images, &blend, rows, &choice)?,
        };
        let share = choice.share(&blend);
        let parts = tensor::members(output);
        let images = tensor::array(parts[0].data_type(), mixed, rows, std::iter::empty(), None)?;
        let labels = self.labels.mixed(&arguments[1], share, &parts[1])?;
        Ok(Arc::new(StructArray::try_new(parts.into(), vec![images, labels], None)?))
    }
}

fn blended(images: &Buffer, values: &DataType, rows: usize, share: f32) -> Result<Buffer> {
    fn blend<T: ArrowNativeType>(images: &[T], rows: usize, mix: impl Fn(T, T) -> T) -> Result<Buffer> {
        let mut all = Pooled::of::<T>(images.len())?;
        let size = images.len() / rows;
        for (row, out) in all.values::<T>().chunks_exact_mut(size).enumerate() {
            let pairs = images[row * size..].iter().zip(&images[(row + rows - 1) % rows * size..]);
            out.iter_mut().zip(pairs).for_each(|(out, (&value, &other))| *out = mix(value, other));
        }
        Ok(all.finish())
    }
    let mix = |value: f32, other: f32| value * share + other * (1.0 - share);
    let widened = |bits: u16| bf16::from_bits(bits).to_f32();
    match values {
        DataType::UInt8 => blend(images, rows, |a: u8, b| (mix(a.into(), b.into()) + 0.5) as u8),
        DataType::Float16 => blend(images.typed_data(), rows, |a: f16, b| f16::from_f32(mix(a.into(), b.into()))),
        DataType::UInt16 => {
            blend(images.typed_data(), rows, |a, b| bf16::from_f32(mix(widened(a), widened(b))).to_bits())
        }
        _ => blend(images.typed_data(), rows, mix),
    }
}

fn pasted(images: &[u8], &Blend { planes, height, width, .. }: &Blend, rows: usize, choice: &Choice) -> Result<Buffer> {
    let Choice { down, across, .. } = choice;
    let size = images.len() / rows;
    let mut all = Pooled::new(images.len())?;
    let pixel = size / (planes * height * width);
    for (row, out) in all.bytes().chunks_exact_mut(size).enumerate() {
        out.copy_from_slice(&images[row * size..][..size]);
        let other = &images[(row + rows - 1) % rows * size..];
        for line in (0..planes).flat_map(|plane| down.clone().map(move |y| (plane * height + y) * width)) {
            let part = (line + across.start) * pixel..(line + across.end) * pixel;
            out[part.clone()].copy_from_slice(&other[part]);
        }
    }
    Ok(all.finish())
}

pub(crate) fn mixed(expr: &Expr, field_of: FieldOf) -> Result<Option<Mixed>> {
    let (labels, images, table) = match (operator_of::<OneHot>(expr), operator_of::<Mixer>(expr)) {
        (Some((&labels, arguments)), _) => (labels, None, call(MixTable(labels, None), arguments.to_vec())),
        (_, Some((&mixer, arguments))) => {
            let blend = Blend::of(&Stated::of_any(&*field_of(&arguments[0])?)?);
            let table = call(MixTable(mixer.labels, Some((mixer, blend.clone()))), arguments[1..].to_vec());
            (mixer.labels, Some((arguments[0].clone(), blend)), table)
        }
        _ => return Ok(None),
    };
    Ok(Some(Mixed { images, classes: labels.classes, least: labels.least(), table }))
}

/// Gives the numbers that the kernel `mix` describes.
#[derive(Debug)]
struct MixTable(OneHot, Option<(Mixer, Blend)>);

impl FieldKernel for MixTable {
    fn name(&self) -> &str {
        "draws_for_the_gpu"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(self).finish()
    }

    fn output_field(&self, _: &[FieldRef]) -> Result<Field> {
        tensor::table_field(8)
    }

    fn run_on(&self, _: &[FieldRef], arguments: &[ArrayRef], output: &Field, rows: usize) -> Result<ArrayRef> {
        let (Choice { blended, down, across }, share) =
            self.1.as_ref().map_or((Choice::default(), 1.0), |(mixer, blend)| {
                let choice = mixer.choose(arguments, rows, blend);
                (choice.clone(), choice.share(blend))
            });
        let [top, bottom, left, right] = [down.start, down.end, across.start, across.end].map(|edge| edge as f64);
        let [of_row, before] = self.0.weights(share);
        let row = |class: usize| [blended.unwrap_or(1.0), top, bottom, left, right, class as f64, of_row, before];
        let numbers: Vec<_> = self.0.checked(&arguments[0])?.into_iter().flat_map(row).collect();
        tensor::array(output.data_type(), numbers.into(), rows, std::iter::empty(), None)
    }
}
