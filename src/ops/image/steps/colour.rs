//! Steps that change each pixel by itself. As in torchvision, results are rounded down.

use super::LARGE;
use crate::base::error::{Error, Result};
use crate::ops::image::medium::{Call, Parameter, Spec, Step};
use crate::ops::image::raster::Raster;
use crate::ops::image::sample::{ImageSample, ImageShape};

pub(super) const FACTOR: &[Parameter] = &[Parameter::number("factor", 0.0, LARGE)];
const COLOUR: Spec = Spec { plan: needs_colour, ..Spec::PLAIN };

const fn jitter(name: &'static str, least: f64, most: f64) -> Parameter {
    Parameter::range(name, least, most).counts(&[1, 2]).optional()
}

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: "brightness",
        parameters: FACTOR,
        apply: |sample, call| tone(0, sample, call.number("factor")),
        ..COLOUR
    },
    Spec {
        name: "contrast",
        parameters: FACTOR,
        apply: |sample, call| tone(1, sample, call.number("factor")),
        ..COLOUR
    },
    Spec {
        name: "saturation",
        parameters: FACTOR,
        apply: |sample, call| tone(2, sample, call.number("factor")),
        ..COLOUR
    },
    Spec {
        name: "hue",
        parameters: &[Parameter::number("factor", -0.5, 0.5)],
        apply: |sample, call| tone(3, sample, call.number("factor")),
        ..COLOUR
    },
    Spec {
        name: "color_jitter",
        parameters: &[
            jitter("brightness", 0.0, LARGE),
            jitter("contrast", 0.0, LARGE),
            jitter("saturation", 0.0, LARGE),
            jitter("hue", -0.5, 0.5),
        ],
        draws: |_| true,
        apply: color_jitter,
        ..COLOUR
    },
    Spec {
        name: "grayscale",
        parameters: &[Parameter::whole("num_output_channels", 1.0, 3.0).or(&[1.0])],
        plan: |step, shape| match step.constant("num_output_channels").map(|count| count[0] as usize) {
            channels @ Some(1 | 3) => Ok(ImageShape { channels, ..needs_colour(step, shape)? }),
            _ => Err(Error::invalid("num_output_channels of grayscale must be the constant 1 or 3")),
        },
        apply: |sample, call| grayscale(&mut sample.image, call.number("num_output_channels") as usize),
        ..COLOUR
    },
    Spec {
        name: "random_grayscale",
        probability: Some(0.1),
        draws: |_| true,
        apply: |sample, _| {
            let channels = sample.image.channels;
            grayscale(&mut sample.image, channels)
        },
        ..COLOUR
    },
    Spec {
        name: "posterize",
        parameters: &[Parameter::whole("bits", 0.0, 8.0)],
        apply: |sample, call| posterize(&mut sample.image, call.number("bits") as u32),
        ..COLOUR
    },
    Spec {
        name: "solarize",
        parameters: &[Parameter::number("threshold", 0.0, 256.0)],
        plan: |step, shape| match step.constant("threshold").map(|threshold| threshold[0]) {
            Some(share) if share > 0.0 && share < 1.0 => Err(Error::invalid(format!(
                "threshold of solarize is from 0 to 255, but is {share}; multiply it by 255"
            ))),
            _ => needs_colour(step, shape),
        },
        apply: |sample, call| solarize(&mut sample.image, call.number("threshold") as f32),
        ..COLOUR
    },
    Spec { name: "equalize", apply: |sample, _| equalize(&mut sample.image), ..COLOUR },
    Spec { name: "autocontrast", apply: |sample, _| autocontrast(&mut sample.image), ..COLOUR },
    Spec { name: "invert", apply: |sample, _| solarize(&mut sample.image, 0.0), ..COLOUR },
];

fn has_alpha(what: &str) -> Error {
    Error::invalid(format!("{what} needs 1 or 3 channels, but the image has alpha; decode it as \"RGB\" or \"L\""))
}

pub(super) fn needs_colour(step: &Step, shape: ImageShape) -> Result<ImageShape> {
    if matches!(shape.channels, Some(2 | 4)) { Err(has_alpha(step.spec.name)) } else { Ok(shape) }
}

fn colours<'a>(image: &'a mut Raster) -> Result<&'a mut [u8]> {
    if matches!(image.channels, 2 | 4) { Err(has_alpha("a change of colour").blame_data()) } else { image.pixels_mut() }
}

type Adjust = fn(&mut Raster, f32) -> Result<()>;

pub(super) fn by_factor(adjust: Adjust, sample: &mut ImageSample, call: &Call) -> Result<()> {
    adjust(&mut sample.image, call.number("factor") as f32)
}

/// The colour steps in the order of the GPU's `Tone`, which starts with one that changes nothing.
pub(in crate::ops::image) const TONES: [&str; 4] = ["brightness", "contrast", "saturation", "hue"];

fn tone(nth: usize, sample: &mut ImageSample, factor: f64) -> Result<()> {
    if sample.recorded(sample.image.size(), &[&[nth as f64 + 1.0, factor]]) {
        return Ok(());
    }
    [brightness, contrast, saturation, hue][nth](&mut sample.image, factor as f32)
}

fn color_jitter(sample: &mut ImageSample, call: &mut Call) -> Result<()> {
    let mut changes = [0, 1, 2, 3].map(|nth| (TONES[nth], nth));
    (1..4).for_each(|last| changes.swap(last, call.draws.below(last + 1)));
    for (name, nth) in changes {
        let (least, most) = match *call.numbers(name) {
            [least, most] => (least, most),
            [] | [0.0] => continue,
            [reach] if name == "hue" => (-reach, reach),
            [reach, ..] => ((1.0 - reach).max(0.0), 1.0 + reach),
        };
        tone(nth, sample, call.draws.between(least, most))?;
    }
    Ok(())
}

fn look_up(image: &mut Raster, change: impl Fn(u8) -> u8) -> Result<()> {
    let table: [u8; 256] = std::array::from_fn(|value| change(value as u8));
    colours(image)?.iter_mut().for_each(|value| *value = table[usize::from(*value)]);
    Ok(())
}

fn grey(pixel: &[u8; 3]) -> u8 {
    let [red, green, blue] = pixel.map(f32::from);
    (red * 0.2989 + green * 0.587 + blue * 0.114) as u8
}

fn blend(value: u8, other: f32, share: f32) -> u8 {
    (f32::from(value) * share + other * (1.0 - share)) as u8
}

pub(super) fn brightness(image: &mut Raster, factor: f32) -> Result<()> {
    look_up(image, |value| blend(value, 0.0, factor))
}

pub(super) fn contrast(image: &mut Raster, factor: f32) -> Result<()> {
    let (channels, pixels) = (image.channels, colours(image)?);
    let sum: u64 = match channels {
        3 => pixels.as_chunks().0.iter().map(|pixel| u64::from(grey(pixel))).sum(),
        _ => pixels.iter().copied().map(u64::from).sum(),
    };
    let mean = (sum as f64 / (pixels.len() / channels) as f64) as f32;
    look_up(image, |value| blend(value, mean, factor))
}

fn each_colour(image: &mut Raster, change: impl Fn(&[u8; 3]) -> [u8; 3]) -> Result<()> {
    if image.channels != 1 {
        colours(image)?.as_chunks_mut().0.iter_mut().for_each(|pixel| *pixel = change(pixel));
    }
    Ok(())
}

pub(super) fn saturation(image: &mut Raster, factor: f32) -> Result<()> {
    each_colour(image, |pixel| pixel.map(|value| blend(value, f32::from(grey(pixel)), factor)))
}

fn hue(image: &mut Raster, turns: f32) -> Result<()> {
    each_colour(image, |&[red, green, blue]| {
        let [most, least] = [red.max(green).max(blue), red.min(green).min(blue)].map(f32::from);
        let [red, green, blue] = [red, green, blue].map(f32::from);
        let span = most - least;
        let (sector, lean) = match most {
            _ if most == red => (0.0, green - blue),
            _ if most == green => (2.0, blue - red),
            _ => (4.0, red - green),
        };
        let sixths = sector + lean / span.max(1.0) + 6.0 * turns;
        [5.0, 3.0, 1.0].map(|offset: f32| {
            let place = offset + sixths + 6.0;
            let place = place - 6.0 * f32::from((place / 6.0) as u8);
            // torchvision returns from the unit range by multiplying with 255.999.
            ((most - span * place.min(4.0 - place).clamp(0.0, 1.0)) * (255.999 / 255.0)) as u8
        })
    })
}

fn grayscale(image: &mut Raster, channels: usize) -> Result<()> {
    match (image.channels, channels) {
        (3, 1) => image.remake(image.size(), 1, |pixels, out| {
            out.iter_mut().zip(pixels.as_chunks().0).for_each(|(out, pixel)| *out = grey(pixel));
            Ok(())
        }),
        (1, 3) => image.remake(image.size(), 3, |pixels, out| {
            out.as_chunks_mut().0.iter_mut().zip(pixels).for_each(|(out, &value)| *out = [value; 3]);
            Ok(())
        }),
        _ => each_colour(image, |pixel| [grey(pixel); 3]),
    }
}

pub(super) fn posterize(image: &mut Raster, bits: u32) -> Result<()> {
    let kept = (0xff00_u16 >> bits) as u8;
    colours(image)?.iter_mut().for_each(|value| *value &= kept);
    Ok(())
}

pub(super) fn solarize(image: &mut Raster, threshold: f32) -> Result<()> {
    look_up(image, |value| if f32::from(value) >= threshold { 255 - value } else { value })
}

/// Changes each channel by a table made from its histogram.
fn by_histogram(image: &mut Raster, table_of: fn(&[u64; 256], usize, usize) -> Option<[u8; 256]>) -> Result<()> {
    let (channels, pixels) = (image.channels, colours(image)?);
    for channel in 0..channels {
        let mut counts = [0; 256];
        pixels[channel..].iter().step_by(channels).for_each(|&value| counts[usize::from(value)] += 1);
        let least = counts.iter().position(|&count| count > 0).unwrap_or(0);
        let most = counts.iter().rposition(|&count| count > 0).unwrap_or(0);
        if let Some(table) = table_of(&counts, least, most) {
            pixels[channel..].iter_mut().step_by(channels).for_each(|value| *value = table[usize::from(*value)]);
        }
    }
    Ok(())
}

pub(super) fn equalize(image: &mut Raster) -> Result<()> {
    by_histogram(image, |counts, _, most| {
        let step = Some(counts[..most].iter().sum::<u64>() / 255).filter(|&step| step > 0)?;
        let mut below = step / 2;
        Some(counts.map(|count| {
            below += count;
            ((below - count) / step).min(255) as u8
        }))
    })
}

pub(super) fn autocontrast(image: &mut Raster) -> Result<()> {
    by_histogram(image, |_, least, most| {
        let step = (most - least) as f32 * (1.0 / 255.0);
        (most > least).then(|| std::array::from_fn(|value| ((value as f32 - least as f32) / step) as u8))
    })
}
