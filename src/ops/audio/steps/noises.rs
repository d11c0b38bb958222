//! Steps that add noise or a room.

use super::{Call, Spec, on_samples};
use crate::base::error::{Error, Result};
use crate::ops::audio::arrays::choose;
use crate::ops::audio::clip::Clip;
use crate::ops::audio::signal::convolve::convolve;
use crate::ops::audio::signal::mean_square;
use crate::ops::options::Parameter;

const NOISE: &str = "noise";
const RESPONSE: &str = "impulse_response";
/// The parameters that are clips of audio themselves.
pub(in crate::ops::audio) const OTHER_CLIPS: [&str; 2] = [NOISE, RESPONSE];

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: "add_noise",
        parameters: &[Parameter::number("snr", -200.0, 200.0), Parameter::column(NOISE).optional()],
        plan: on_samples,
        apply: add_noise,
        ..Spec::RANDOM
    },
    Spec {
        name: "dither",
        parameters: &[Parameter::number("amount", 0.0, 1.0).or(&[1e-5])],
        plan: on_samples,
        apply: |clip, call| {
            let amount = call.number("amount") as f32;
            clip.values.iter_mut().zip(call.draws.noise()).for_each(|(value, noise)| *value += amount * noise);
            Ok(())
        },
        ..Spec::RANDOM
    },
    Spec {
        name: "reverb",
        parameters: &[Parameter::column(RESPONSE)],
        plan: on_samples,
        apply: reverb,
        ..Spec::RANDOM
    },
];

fn other_clip(call: &mut Call, name: &str, rate: u32) -> Result<Option<Clip<'static>>> {
    let column = call.column(name).map(|(field, row)| (field.clone(), row));
    column.map(|(field, row)| choose((&field, row), rate, &mut call.draws)).transpose()
}

fn add_noise(clip: &mut Clip, call: &mut Call) -> Result<()> {
    let noise: Vec<f32> = match other_clip(call, NOISE, clip.rate)? {
        Some(noise) => {
            let start = call.draws.below(noise.length.saturating_sub(clip.length) + 1);
            noise.values[start..].iter().copied().cycle().take(clip.length).collect()
        }
        None => call.draws.noise().take(clip.length).collect(),
    };
    let noise_power = mean_square(&noise) * 10.0_f64.powf(call.number("snr") / 10.0);
    for channel in clip.rows().filter(|_| noise_power > 0.0) {
        let scale = (mean_square(channel) / noise_power).sqrt() as f32;
        channel.iter_mut().zip(&noise).for_each(|(value, noise)| *value += scale * noise);
    }
    Ok(())
}

fn reverb(clip: &mut Clip, call: &mut Call) -> Result<()> {
    let mut response = other_clip(call, RESPONSE, clip.rate)?.ok_or_else(|| Error::internal("no response"))?.values;
    let norm = (mean_square(&response) * response.len() as f64).sqrt() as f32;
    if !norm.is_normal() {
        return Err(Error::data("the impulse response is silent, or not finite; give another"));
    }
    response.iter_mut().for_each(|value| *value /= norm);
    // The peak is the direct path, which stays where it was, so that times in a transcript still hold.
    let direct = (0..response.len()).rev().max_by(|&a, &b| response[a].abs().total_cmp(&response[b].abs()));
    clip.remake((1, clip.length), |from, to| convolve(from, &response, direct.unwrap_or(0), to))
}
