//! Random erasing, before or after normalising.

use super::{LARGE, PER_CHANNEL};
use crate::base::error::{Error, Result};
use crate::ops::draws::Draws;
use crate::ops::image::codec::Rect;
use crate::ops::image::medium::{Call, Parameter, Spec};
use crate::ops::image::sample::{ImageSample, Patch};

pub(in crate::ops::image) const RANDOM_ERASING: &str = "random_erasing";

pub(super) const STEPS: &[Spec] = &[Spec {
    name: RANDOM_ERASING,
    parameters: &[
        Parameter::range("scale", 0.0, 1.0).or(&[0.02, 0.33]),
        Parameter::range("ratio", 1e-6, LARGE).or(&[0.3, 3.3]),
        Parameter::number("value", -LARGE, LARGE).counts(PER_CHANNEL).also(&["random"]).or(&[0.0]),
    ],
    probability: Some(0.5),
    plan: |step, shape| match step.constant("value").filter(|_| !shape.is_normalized) {
        Some(values) => check_bytes(&values).map(|()| shape),
        None => Ok(shape),
    },
    apply: random_erasing,
    ..Spec::RANDOM
}];

fn check_bytes(values: &[f64]) -> Result<()> {
    match values.iter().find(|value| !(0.0..=255.0).contains(*value) || value.fract() != 0.0) {
        Some(value) => Err(Error::invalid(format!(
            "before normalize, value of random_erasing must be a whole number from 0 to 255, not {value}"
        ))),
        None => Ok(()),
    }
}

fn draw_part((height, width): (usize, usize), call: &mut Call) -> Option<Rect> {
    let ratios = call.numbers("ratio");
    (0..10).find_map(|_| {
        let area = (height * width) as f64 * call.within("scale");
        let ratio = call.draws.between(ratios[0].ln(), ratios[1].ln()).exp();
        let [tall, wide] = [area * ratio, area / ratio].map(|square| square.sqrt().round_ties_even() as usize);
        (tall < height && wide < width).then(|| {
            let (top, left) = (call.draws.below(height - tall + 1), call.draws.below(width - wide + 1));
            Rect { top, left, height: tall, width: wide }
        })
    })
}

fn random_erasing(sample: &mut ImageSample, call: &mut Call) -> Result<()> {
    let values = call.numbers("value");
    let (height, width) = sample.image.size();
    let channels = sample.image.channels;
    sample.per_channel("value", &values)?;
    let Some(part) = draw_part((height, width), call) else { return Ok(()) };
    let patch = Patch { part, values, key: call.draws.bits() };
    match &mut sample.patches {
        Some(patches) => patches.push(patch),
        None => {
            check_bytes(&values).map_err(Error::blame_data)?;
            let mut noise = Draws::new(patch.key);
            let value = |channel| if values.is_empty() { noise.bits() as u8 } else { values.at(channel) as u8 };
            erase(sample.image.pixels_mut()?, part, channels, [width * channels, channels, 1], value);
        }
    }
    Ok(())
}

/// `strides` lead to the next row, pixel and channel.
pub(in crate::ops::image) fn erase<T>(
    out: &mut [T],
    part: Rect,
    channels: usize,
    strides: [usize; 3],
    mut value: impl FnMut(usize) -> T,
) {
    for channel in 0..channels {
        for y in part.top..part.top + part.height {
            for x in part.left..part.left + part.width {
                out[y * strides[0] + x * strides[1] + channel * strides[2]] = value(channel);
            }
        }
    }
}
