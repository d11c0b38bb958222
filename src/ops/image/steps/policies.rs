//! RandAugment, TrivialAugment and AutoAugment.

use super::warps::{Affine, NEAREST, rotate};
use super::{FILL, colour, filters};
use crate::base::error::{Error, Result};
use crate::ops::image::medium::{Call, Parameter, Spec, Step};
use crate::ops::image::sample::{ImageSample, ImageShape};
use Change::*;

mod learnt;

const BINS: Parameter = Parameter::whole("num_magnitude_bins", 2.0, 10_000.0).or(&[31.0]);
const POLICY: Spec = Spec { plan, ..Spec::RANDOM };

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: "rand_augment",
        parameters: &[
            Parameter::whole("num_ops", 0.0, 1000.0).or(&[2.0]),
            Parameter::whole("magnitude", 0.0, 10_000.0).or(&[9.0]),
            BINS,
            NEAREST,
            FILL,
        ],
        apply: |sample, call| {
            let level = level(call.number("magnitude"), call.number(BINS.name)).map_err(Error::blame_data)?;
            (0..call.number("num_ops") as usize)
                .try_for_each(|_| DRAWN[call.draws.below(DRAWN.len())].apply(sample, level, &USUAL, call))
        },
        ..POLICY
    },
    Spec {
        name: "trivial_augment",
        parameters: &[BINS, NEAREST, FILL],
        apply: |sample, call| {
            let (change, bins) = (DRAWN[call.draws.below(DRAWN.len())], call.number(BINS.name));
            change.apply(sample, call.draws.below(bins as usize) as f64 / (bins - 1.0), &WIDE, call)
        },
        ..POLICY
    },
    Spec {
        name: "auto_augment",
        parameters: &[Parameter::word("policy", &["imagenet", "cifar10", "svhn"]), NEAREST, FILL],
        apply: |sample, call| {
            let pairs = learnt::policy(call.word("policy"));
            for (change, tenths, ninths) in pairs[call.draws.below(pairs.len())] {
                if call.draws.below(10) < usize::from(tenths) {
                    change.apply(sample, f64::from(ninths) / 9.0, &USUAL, call)?;
                }
            }
            Ok(())
        },
        ..POLICY
    },
];

fn plan(step: &Step, shape: ImageShape) -> Result<ImageShape> {
    if shape.has_boxes || shape.has_masks {
        let name = step.spec.name;
        return Err(Error::invalid(format!(
            "{name} is for images alone; with boxes or masks, chain the steps yourself"
        )));
    }
    if let Some((magnitude, bins)) = step.constant("magnitude").zip(step.constant(BINS.name))
        && !magnitude.is_empty()
    {
        level(magnitude[0], bins[0])?;
    }
    colour::needs_colour(step, shape)
}

fn level(magnitude: f64, bins: f64) -> Result<f64> {
    match magnitude < bins {
        true => Ok(magnitude / (bins - 1.0)),
        false => {
            Err(Error::invalid(format!("magnitude of rand_augment must be below its {bins} bins, not {magnitude}")))
        }
    }
}

#[derive(Clone, Copy)]
enum Change {
    Identity,
    ShearX,
    ShearY,
    TranslateX,
    TranslateY,
    Rotate,
    Brightness,
    Color,
    Contrast,
    Sharpness,
    Posterize,
    Solarize,
    AutoContrast,
    Equalize,
    Invert,
}

#[rustfmt::skip]
const DRAWN: [Change; 14] = [
    Identity, ShearX, ShearY, TranslateX, TranslateY, Rotate, Brightness, Color, Contrast, Sharpness, Posterize,
    Solarize, AutoContrast, Equalize,
];

/// How far each change goes at the highest level.
struct Reach {
    slope: f64,
    pixels: fn(usize) -> f64,
    degrees: f64,
    factor: f64,
    bits: f64,
}

const USUAL: Reach =
    Reach { slope: 0.3, pixels: |side| 150.0 / 331.0 * side as f64, degrees: 30.0, factor: 0.9, bits: 4.0 };
const WIDE: Reach = Reach { slope: 0.99, pixels: |_| 32.0, degrees: 135.0, factor: 0.99, bits: 6.0 };

impl Change {
    /// `level` is from 0 to 1.
    fn apply(self, sample: &mut ImageSample, level: f64, reach: &Reach, call: &mut Call) -> Result<()> {
        let signed = if call.draws.unit() < 0.5 { -level } else { level };
        let (image, factor) = (&mut sample.image, (1.0 + signed * reach.factor) as f32);
        let (height, width) = image.size();
        let slant = (signed * reach.slope).atan().to_degrees();
        let shift = |side: usize| f64::from((signed * (reach.pixels)(side)) as f32).trunc();
        match self {
            Identity => Ok(()),
            ShearX => Affine { shear: [slant, 0.0], about_corner: true, ..Affine::NONE }.apply(sample, call),
            ShearY => Affine { shear: [0.0, slant], about_corner: true, ..Affine::NONE }.apply(sample, call),
            TranslateX => Affine { translate: [shift(width), 0.0], ..Affine::NONE }.apply(sample, call),
            TranslateY => Affine { translate: [0.0, shift(height)], ..Affine::NONE }.apply(sample, call),
            Rotate => rotate(sample, signed * reach.degrees, call),
            Brightness => colour::brightness(image, factor),
            Color => colour::saturation(image, factor),
            Contrast => colour::contrast(image, factor),
            Sharpness => filters::sharpness(image, factor),
            Posterize => colour::posterize(image, (8.0 - level * reach.bits).round_ties_even() as u32),
            Solarize => colour::solarize(image, (255.0 * (1.0 - level)) as f32),
            AutoContrast => colour::autocontrast(image),
            Equalize => colour::equalize(image),
            Invert => colour::solarize(image, 0.0),
        }
    }
}
