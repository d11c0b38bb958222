//! Resizing, alone and after a random crop.

use std::cell::RefCell;

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8, U8x2, U8x3, U8x4};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};

use super::{LARGE, MAX_SIDE, SIZE, sides};
use crate::base::error::{Error, Result};
use crate::ops::image::codec::Rect;
use crate::ops::image::medium::{Call, Numbers, Parameter, Spec};
use crate::ops::image::raster::{Raster, for_channels};
use crate::ops::image::sample::ImageSample;

const INTERPOLATION: Parameter =
    Parameter::word("interpolation", &["bilinear", "nearest", "nearest_exact", "bicubic", "lanczos"]);
/// A thread keeps its resizer for the next image, unless a rare large one has grown its buffers past this.
const MAX_KEPT_BYTES: usize = 16 << 20;

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: "resize",
        parameters: &[SIZE, Parameter::whole("max_size", 1.0, MAX_SIDE).optional(), INTERPOLATION],
        plan: |step, shape| {
            let Some((size, most)) = step.constant("size").zip(step.constant("max_size")) else {
                return shape.sized(None);
            };
            let resized = resized(shape.size.unwrap_or((1, 1)), size, most)?;
            shape.sized((size.len() == 2 || shape.size.is_some()).then_some(resized))
        },
        apply: |sample, call| {
            let size = resized(sample.image.size(), call.numbers("size"), call.numbers("max_size"));
            resize(sample, size.map_err(Error::blame_data)?, call.word("interpolation"))
        },
        ..Spec::PLAIN
    },
    Spec {
        name: "random_resized_crop",
        parameters: &[
            SIZE,
            Parameter::range("scale", 0.0, LARGE).or(&[0.08, 1.0]),
            Parameter::range("ratio", 1e-6, LARGE).or(&[3.0 / 4.0, 4.0 / 3.0]),
            INTERPOLATION,
        ],
        plan: |step, shape| shape.sized(step.constant("size").map(sides)),
        apply: |sample, call| {
            sample.crop(draw_part(sample.image.size(), call));
            resize(sample, sides(call.numbers("size")), call.word("interpolation"))?;
            sample.tidy_boxes();
            Ok(())
        },
        ..Spec::RANDOM
    },
];

/// One number is the shorter side.
fn resized((height, width): (usize, usize), size: Numbers, most: Numbers) -> Result<(usize, usize)> {
    if most.first().is_some_and(|&most| size.len() == 2 || most <= size[0]) {
        return Err(Error::invalid("max_size of resize needs a size of one number, and must be above it"));
    }
    if size.len() == 2 {
        return Ok(sides(size));
    }
    let mut short = size[0] as usize;
    let mut long = short * height.max(width) / height.min(width);
    if let Some(most) = most.first().map(|&most| most as usize).filter(|&most| long > most) {
        (short, long) = ((most * short / long).max(1), most);
    }
    Ok(if width <= height { (long, short) } else { (short, long) })
}

fn draw_part((height, width): (usize, usize), call: &mut Call) -> Rect {
    let ratios = call.numbers("ratio");
    for _ in 0..10 {
        let area = (height * width) as f64 * call.within("scale");
        let ratio = call.draws.between(ratios[0].ln(), ratios[1].ln()).exp();
        let side = |square: f64| square.sqrt().round_ties_even() as usize;
        let (tall, wide) = (side(area / ratio), side(area * ratio));
        if (1..=height).contains(&tall) && (1..=width).contains(&wide) {
            let (top, left) = (call.draws.below(height - tall + 1), call.draws.below(width - wide + 1));
            return Rect { top, left, height: tall, width: wide };
        }
    }
    // The middle, at the nearest ratio that is allowed.
    let tall = ((width as f64 / ratios[0]).round_ties_even() as usize).clamp(1, height);
    let wide = ((height as f64 * ratios[1]).round_ties_even() as usize).clamp(1, width);
    Rect { top: (height - tall) / 2, left: (width - wide) / 2, height: tall, width: wide }
}

fn resize(sample: &mut ImageSample, size: (usize, usize), interpolation: &str) -> Result<()> {
    let Rect { top, left, height, width } = sample.image.window;
    let numbers =
        if goes_across_first(interpolation) { [left, width, top, height] } else { [top, height, left, width] };
    if sample.recorded(size, &[&numbers.map(|number| number as f64)]) {
        return Ok(());
    }
    let for_masks = if interpolation == "nearest_exact" { interpolation } else { "nearest" };
    sample.reshape(size, |raster, is_mask| resample(raster, size, if is_mask { for_masks } else { interpolation }))?;
    sample.move_boxes(|x, y| (x * size.1 as f64 / width as f64, y * size.0 as f64 / height as f64));
    Ok(())
}

/// These filters overshoot, and each pass clips, so the order shows. torchvision goes along the rows first.
pub(in crate::ops::image) fn goes_across_first(interpolation: &str) -> bool {
    matches!(interpolation, "bicubic" | "lanczos")
}

pub(in crate::ops::image) fn resample(raster: &mut Raster, to: (usize, usize), interpolation: &str) -> Result<()> {
    let (from, channels) = (raster.size(), raster.channels);
    if from == to {
        return Ok(());
    }
    if goes_across_first(interpolation) && from.0 != to.0 && from.1 != to.1 {
        resample(raster, (from.0, to.1), interpolation)?;
        return resample(raster, to, interpolation);
    }
    raster.remake(to, channels, |pixels, out| {
        let filter = match interpolation {
            "bilinear" => FilterType::Bilinear,
            "bicubic" => FilterType::CatmullRom,
            "lanczos" => FilterType::Lanczos3,
            _ => {
                let offset = if interpolation == "nearest_exact" { 0.5 } else { 0.0 };
                for_channels!(channels, pick(pixels, from, out, to, offset));
                return Ok(());
            }
        };
        let convolve = [convolve::<U8>, convolve::<U8x2>, convolve::<U8x3>, convolve::<U8x4>][channels - 1];
        convolve(pixels, from, out, to, filter)
    })
}

fn pick<const C: usize>(pixels: &[u8], from: (usize, usize), out: &mut [u8], to: (usize, usize), offset: f32) {
    // In single precision, which is what decides torch's ties.
    let source =
        |at: usize, from: usize, to: usize| (((at as f32 + offset) * (from as f32 / to as f32)) as usize).min(from - 1);
    let columns: Vec<_> = (0..to.1).map(|x| source(x, from.1, to.1)).collect();
    for (y, out) in out.as_chunks_mut::<C>().0.chunks_exact_mut(to.1).enumerate() {
        let row = &pixels.as_chunks::<C>().0[source(y, from.0, to.0) * from.1..];
        out.iter_mut().zip(&columns).for_each(|(out, &x)| *out = row[x]);
    }
}

fn convolve<P: PixelTrait>(
    pixels: &[u8],
    from: (usize, usize),
    out: &mut [u8],
    to: (usize, usize),
    filter: FilterType,
) -> Result<()> {
    thread_local! {
        static RESIZER: RefCell<Resizer> = RefCell::new(Resizer::new());
    }
    let source = TypedImageRef::<P>::from_buffer(from.1 as u32, from.0 as u32, pixels).map_err(Error::internal)?;
    let mut target = TypedImage::<P>::from_buffer(to.1 as u32, to.0 as u32, out).map_err(Error::internal)?;
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter)).use_alpha(false);
    RESIZER.with_borrow_mut(|resizer| {
        let outcome = resizer.resize_typed(&source, &mut target, &options).map_err(Error::internal);
        if resizer.size_of_internal_buffers() > MAX_KEPT_BYTES {
            resizer.reset_internal_buffers();
        }
        outcome
    })
}
