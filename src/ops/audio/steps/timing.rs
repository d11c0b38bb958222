//! Steps that change the rate, the pace, the pitch or the length.

use super::{Call, LARGE, RATE, Spec, Step, on_samples};
use crate::base::error::Result;
use crate::ops::audio::clip::{Clip, check_size};
use crate::ops::audio::shape::{AudioShape, Rate};
use crate::ops::audio::signal::resample::Resampling;
use crate::ops::audio::signal::vocoder::{stretch, stretched_length};
use crate::ops::memory::zeroed;
use crate::ops::options::Parameter;

const FACTOR: Parameter = Parameter::number("factor", 0.01, 100.0);
const N_FFT: Parameter = Parameter::whole("n_fft", 16.0, 65_536.0).or(&[512.0]);
const CUT: &[Parameter] =
    &[Parameter::whole("length", 1.0, LARGE), Parameter::number("fill", -LARGE, LARGE).or(&[0.0])];

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: "resample",
        parameters: &[
            RATE,
            Parameter::whole("lowpass_filter_width", 1.0, 256.0).or(&[6.0]),
            Parameter::number("rolloff", 0.1, 1.0).or(&[0.99]),
        ],
        plan: |step, shape| {
            let to = step.fixed("rate")?[0] as u32;
            let length = match with_a_rate(step, shape)?.rate {
                Rate::Known(from) => {
                    shape.length.map(|length| Resampling::new(from as usize, to as usize).length(length))
                }
                _ => None,
            };
            Ok(AudioShape { rate: Rate::Known(to), length, ..shape })
        },
        apply: |clip, call| {
            let how = Resampling::new(clip.rate as usize, call.whole("rate"));
            clip.rate = call.whole("rate") as u32;
            run(clip, how.with_filter(call.whole("lowpass_filter_width"), call.number("rolloff")))
        },
        ..Spec::FIXED
    },
    Spec {
        name: "speed",
        parameters: &[FACTOR],
        plan: |step, shape| with_a_rate(step, shape)?.lasting(None),
        apply: |clip, call| run(clip, faster(clip.rate, call.number("factor") * f64::from(clip.rate))),
        ..Spec::PLAIN
    },
    Spec {
        name: "time_stretch",
        parameters: &[FACTOR, N_FFT],
        plan: |step, shape| on_samples(step, shape)?.lasting(None),
        apply: |clip, call| {
            let (factor, n_fft) = (call.number("factor"), call.whole("n_fft"));
            clip.remake((1, stretched_length(clip.length, factor)), |from, to| stretch(from, factor, n_fft, to))
        },
        ..Spec::PLAIN
    },
    Spec {
        name: "pitch_shift",
        parameters: &[
            Parameter::number("n_steps", -LARGE, LARGE),
            Parameter::number("bins_per_octave", 1.0, LARGE).or(&[12.0]),
            N_FFT,
        ],
        plan: with_a_rate,
        apply: shift_pitch,
        ..Spec::PLAIN
    },
    Spec {
        name: "trim_silence",
        parameters: &[
            Parameter::number("top_db", 0.001, LARGE).or(&[60.0]),
            Parameter::whole("frame_length", 1.0, LARGE).or(&[2048.0]),
            Parameter::whole("hop_length", 1.0, LARGE).or(&[512.0]),
        ],
        plan: |step, shape| on_samples(step, shape)?.lasting(None),
        apply: trim_silence,
        ..Spec::PLAIN
    },
    Spec {
        name: "random_crop",
        parameters: CUT,
        plan: to_length,
        apply: |clip, call| {
            let start = call.draws.below(clip.length.saturating_sub(call.whole("length")) + 1);
            clip.cut(start..start + call.whole("length"), call.number("fill") as f32)
        },
        probability: None,
        ..Spec::RANDOM
    },
    Spec {
        name: "pad_or_trim",
        parameters: CUT,
        plan: to_length,
        apply: |clip, call| clip.cut(0..call.whole("length"), call.number("fill") as f32),
        ..Spec::ALWAYS
    },
];

fn with_a_rate(step: &Step, shape: AudioShape) -> Result<AudioShape> {
    on_samples(step, shape)?.with_a_rate(step.spec.name)
}

fn to_length(step: &Step, shape: AudioShape) -> Result<AudioShape> {
    shape.lasting(step.number("length").map(|length| length as usize))
}

fn run(clip: &mut Clip, how: Resampling) -> Result<()> {
    if how.changes_nothing() {
        return Ok(());
    }
    clip.remake((1, how.length(clip.length)), |from, to| how.run(from, to))
}

pub(in crate::ops::audio) fn resample(clip: &mut Clip, to: u32) -> Result<()> {
    match std::mem::replace(&mut clip.rate, to) {
        from if from == to => Ok(()),
        from => run(clip, Resampling::new(from as usize, to as usize)),
    }
}

/// Takes samples at `rate` for ones at `played`, cut to a whole number as torchaudio does.
fn faster(rate: u32, played: f64) -> Resampling {
    Resampling::new((played as usize).max(1), rate as usize)
}

fn shift_pitch(clip: &mut Clip, call: &mut Call) -> Result<()> {
    let octaves = call.number("n_steps") / call.number("bins_per_octave");
    if octaves.abs() > 6.0 {
        return Err(crate::base::error::Error::data(format!("pitch_shift moves at most 6 octaves, not {octaves}")));
    }
    let factor = (-octaves).exp2();
    let how = faster(clip.rate, f64::from(clip.rate) / factor);
    let length = stretched_length(clip.length, factor).max(1);
    if how.changes_nothing() {
        return Ok(());
    }
    check_size(length, clip.max_samples)?;
    let mut stretched = zeroed::<f32>(length)?;
    clip.remake((1, clip.length), |from, to| {
        stretch(from, factor, call.whole("n_fft"), &mut stretched).and_then(|()| how.run(&stretched, to))
    })
}

fn trim_silence(clip: &mut Clip, call: &mut Call) -> Result<()> {
    let (frame, hop, length) = (call.whole("frame_length"), call.whole("hop_length"), clip.length);
    let mut powers = zeroed::<f64>((length + frame / 2 * 2 - frame) / hop + 1)?;
    powers.fill(1e-10);
    for channel in clip.rows() {
        let mut sums = zeroed::<f64>(length + 1)?;
        (0..length).for_each(|at| sums[at + 1] = sums[at] + f64::from(channel[at]).powi(2));
        let before = |edge: usize| sums[edge.saturating_sub(frame / 2).min(length)];
        for (start, power) in (0..).step_by(hop).zip(&mut powers) {
            *power = power.max((before(start + frame) - before(start)) / frame as f64);
        }
    }
    let least = powers.iter().copied().fold(0.0, f64::max) * 10.0_f64.powf(-call.number("top_db") / 10.0);
    let is_heard = |power: &f64| *power > least;
    let (first, last) = powers.iter().position(is_heard).zip(powers.iter().rposition(is_heard)).unwrap_or((0, length));
    clip.cut(first * hop..length.min((last + 1).saturating_mul(hop)), 0.0)
}
