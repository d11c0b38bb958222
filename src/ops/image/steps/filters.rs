//! Blur, sharpness and noise.

use super::colour::{FACTOR, by_factor, needs_colour};
use super::{LARGE, nearest};
use crate::base::error::{Error, Result};
use crate::ops::image::medium::{Call, Parameter, Spec};
use crate::ops::image::raster::Raster;
use crate::ops::image::sample::ImageSample;

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: "gaussian_blur",
        parameters: &[
            Parameter::whole("kernel_size", 1.0, 1001.0).counts(&[1, 2]),
            Parameter::range("sigma", 1e-6, LARGE).counts(&[1, 2]).or(&[0.1, 2.0]),
        ],
        plan: |step, shape| step.constant("kernel_size").map_or(Ok(()), |sizes| check_odd(&sizes)).map(|()| shape),
        draws: |step| step.constant("sigma").is_none_or(|sigma| sigma.at(0) != sigma.at(1)),
        apply: blur,
        ..Spec::PLAIN
    },
    Spec {
        name: "sharpness",
        parameters: FACTOR,
        plan: needs_colour,
        apply: |sample, call| by_factor(sharpness, sample, call),
        ..Spec::PLAIN
    },
    Spec {
        name: "gaussian_noise",
        parameters: &[Parameter::number("mean", -1.0, 1.0).or(&[0.0]), Parameter::number("sigma", 0.0, 1.0).or(&[0.1])],
        apply: |sample, call| {
            let [mean, sigma] = ["mean", "sigma"].map(|name| call.number(name) as f32 * 255.0);
            for (value, noise) in sample.image.pixels_mut()?.iter_mut().zip(call.draws.noise()) {
                *value = nearest(f32::from(*value) + mean + sigma * noise) as u8;
            }
            Ok(())
        },
        ..Spec::RANDOM
    },
];

fn check_odd(sizes: &[f64]) -> Result<()> {
    match sizes.iter().find(|&size| size % 2.0 == 0.0) {
        Some(size) => Err(Error::invalid(format!("kernel_size of gaussian_blur must be odd, not {size}"))),
        None => Ok(()),
    }
}

fn bell(size: f64, sigma: f64) -> Vec<f32> {
    let height = |tap: usize| (-0.5 * ((tap as f64 - (size - 1.0) / 2.0) / sigma).powi(2)).exp();
    let total: f64 = (0..size as usize).map(height).sum();
    // Weights too small to matter would be slow to multiply with.
    (0..size as usize)
        .map(|tap| (height(tap) / total) as f32)
        .map(|weight| if weight < 1e-9 { 0.0 } else { weight })
        .collect()
}

/// The place `at - reach`, mirrored into `len`.
fn reflected(at: usize, reach: usize, len: usize) -> usize {
    let period = (2 * len - 2).max(1);
    let place = at.abs_diff(reach) % period;
    place.min(period - place)
}

fn blur(sample: &mut ImageSample, call: &mut Call) -> Result<()> {
    let (sizes, sigma) = (call.numbers("kernel_size"), call.within("sigma"));
    check_odd(&sizes).map_err(Error::blame_data)?;
    let (across, down) = (bell(sizes.at(0), sigma), bell(sizes.at(1), sigma));
    let (height, width) = sample.image.size();
    let channels = sample.image.channels;
    let reach = across.len() / 2;
    let len = width * channels;
    let (mut line, mut sums) = (vec![0.0_f32; len + 2 * reach * channels], vec![0.0_f32; len]);
    sample.image.remake((height, width), channels, |pixels, out| {
        for (y, out) in out.chunks_exact_mut(len).enumerate() {
            line.fill(0.0);
            for (tap, weight) in down.iter().enumerate().filter(|(_, weight)| **weight > 0.0) {
                let row = &pixels[reflected(y + tap, down.len() / 2, height) * len..][..len];
                line[reach * channels..]
                    .iter_mut()
                    .zip(row)
                    .for_each(|(sum, &value)| *sum += weight * f32::from(value));
            }
            for x in (0..reach).chain(reach + width..2 * reach + width) {
                let source = (reflected(x, reach, width) + reach) * channels;
                line.copy_within(source..source + channels, x * channels);
            }
            sums.fill(0.0);
            for (tap, weight) in across.iter().enumerate().filter(|(_, weight)| **weight > 0.0) {
                sums.iter_mut().zip(&line[tap * channels..]).for_each(|(sum, value)| *sum += weight * value);
            }
            out.iter_mut().zip(&sums).for_each(|(out, &sum)| *out = nearest(sum) as u8);
        }
        Ok(())
    })
}

/// Moves each pixel away from a smoothed copy. The border stays.
pub(super) fn sharpness(image: &mut Raster, factor: f32) -> Result<()> {
    let (height, width) = image.size();
    let channels = image.channels;
    let len = width * channels;
    image.remake((height, width), channels, |pixels, out| {
        out.copy_from_slice(pixels);
        for y in (1..height - 1).filter(|_| width > 2) {
            let inner = len - 2 * channels;
            let around: [&[u8]; 9] =
                std::array::from_fn(|at| &pixels[(y + at / 3 - 1) * len + at % 3 * channels..][..inner]);
            for (x, out) in out[y * len + channels..][..inner].iter_mut().enumerate() {
                let sum = around.iter().map(|row| u16::from(row[x])).sum::<u16>() + 4 * u16::from(*out);
                let (value, smooth) = (f32::from(*out), f32::from((sum + 6) / 13));
                *out = (value + (smooth - value) * (1.0 - factor)) as u8;
            }
        }
        Ok(())
    })
}
