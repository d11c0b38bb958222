//! Steps that turn samples into features, and features into others.

use std::f32::consts::LOG10_E;

use wide::f32x8;

use super::{Call, LARGE, Spec, Step, on_samples, resample};
use crate::base::error::{Error, Result};
use crate::ops::audio::clip::Clip;
use crate::ops::audio::framing::Framing;
use crate::ops::audio::shape::{AudioShape, Rate, Stage};
use crate::ops::audio::signal::mel::{Bank, MelScale};
use crate::ops::audio::signal::stft::Stft;
use crate::ops::audio::signal::{each, highest, whisper};
use crate::ops::options::Parameter;

/// These bound the tables that a step allocates. Models use frames of a few thousand samples, and up to 256 mel bins.
const MAX_FRAME_LENGTH: f64 = 1_048_576.0;
const MAX_MELS: f64 = 4096.0;
pub(in crate::ops::audio) const LOG_OFFSET: f64 = 1e-6;
pub(in crate::ops::audio) const MIN_POWER: f32 = 1e-10;
pub(in crate::ops::audio) const MFCC_TOP_DB: f64 = 80.0;

/// The parameters of `mfcc`. Those of `mel` and `spectrogram` are the parts `MEL` and `FRAMING`.
const ALL: &[Parameter] = &[
    Parameter::whole("n_mfcc", 1.0, MAX_MELS).or(&[40.0]),
    Parameter::flag("log_mels"),
    Parameter::whole("n_mels", 1.0, MAX_MELS).or(&[128.0]),
    Parameter::whole("n_fft", 2.0, MAX_FRAME_LENGTH).or(&[400.0]),
    Parameter::whole("win_length", 1.0, MAX_FRAME_LENGTH).optional(),
    Parameter::whole("hop_length", 1.0, LARGE).optional(),
    Parameter::number("power", 0.01, 8.0).or(&[2.0]),
    Parameter::word("window", &["hann", "hamming", "blackman", "rectangular"]),
    Parameter::flag("normalized"),
    Parameter::flag("center").or(&[1.0]),
    Parameter::word("pad_mode", &["reflect", "constant"]),
    Parameter::number("f_min", 0.0, LARGE).or(&[0.0]),
    Parameter::number("f_max", 0.0, LARGE).optional(),
    Parameter::word("norm", &["none", "slaney"]),
    Parameter::word("mel_scale", &["htk", "slaney"]),
];
const MEL: &[Parameter] = ALL.split_at(2).1;
const FRAMING: &[Parameter] = MEL.split_at(1).1.split_at(8).0;

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: "spectrogram",
        parameters: FRAMING,
        plan: |step, shape| plan_spectrogram(step, on_samples(step, shape)?),
        apply: |clip, call| {
            let framing = framing(call.step)?;
            clip.stage = Stage::Spectrogram(framing.power);
            clip.remake((framing.bins(), framing.frames(clip.length)?), |from, to| {
                Stft::new(framing, from).spectrogram(to)
            })
        },
        ..Spec::FIXED
    },
    Spec { name: "mel", parameters: MEL, plan: plan_mel, apply: mel, ..Spec::FIXED },
    Spec { name: "mfcc", parameters: ALL, plan: plan_mfcc, apply: mfcc, ..Spec::FIXED },
    Spec {
        name: "decibels",
        parameters: &[Parameter::number("top_db", 0.0, LARGE).optional()],
        plan: plan_logarithm,
        apply: |clip, call| {
            decibels(clip, clip.stage.power(), call.stated("top_db"));
            Ok(())
        },
        ..Spec::FIXED
    },
    Spec {
        name: "log",
        parameters: &[Parameter::number("offset", 1e-30, LARGE).or(&[LOG_OFFSET])],
        plan: plan_logarithm,
        apply: |clip, call| {
            logarithm(clip, call.number("offset"));
            Ok(())
        },
        ..Spec::FIXED
    },
    Spec {
        name: "whisper_features",
        parameters: &[Parameter::whole("n_mels", 1.0, MAX_MELS).or(&[80.0])],
        plan: |step, shape| {
            on_samples(step, shape)?.with_a_rate(step.spec.name)?;
            let (bins, rate) = (step.whole("n_mels"), Rate::Known(whisper::RATE));
            Ok(AudioShape { stage: Stage::LogMel, rate, channels: None, bins, length: Some(whisper::FRAMES) })
        },
        apply: |clip, call| {
            crate::ops::audio::framing::check_whisper_length(clip.length, clip.rate)?;
            clip.downmix()?;
            resample(clip, whisper::RATE)?;
            clip.stage = Stage::LogMel;
            clip.remake((call.whole("n_mels"), whisper::FRAMES), whisper::features)
        },
        ..Spec::FIXED
    },
];

pub(in crate::ops::audio) fn framing(step: &Step) -> Result<Framing> {
    let n_fft = step.whole("n_fft").unwrap_or_default();
    let win_length = step.whole("win_length").unwrap_or(n_fft);
    if win_length > n_fft {
        return Err(Error::invalid(format!("win_length of {} must be at most n_fft, {n_fft}", step.spec.name)));
    }
    Ok(Framing {
        n_fft,
        win_length,
        hop: step.whole("hop_length").unwrap_or(win_length / 2).max(1),
        window: step.word("window"),
        normalized: step.is_on("normalized"),
        center: step.is_on("center"),
        reflects: step.word("pad_mode") == "reflect",
        power: step.number("power").unwrap_or_default() as f32,
    })
}

pub(in crate::ops::audio) fn mel_scale(step: &Step, rate: u32, bins: usize) -> Result<MelScale> {
    let (f_min, f_max) = (step.number("f_min").unwrap_or(0.0), step.number("f_max").unwrap_or((rate / 2).into()));
    if f_min >= f_max {
        return Err(Error::invalid(format!("f_min of {} must be below f_max, {f_max}", step.spec.name)));
    }
    let (is_slaney, has_equal_areas) = (step.word("mel_scale") == "slaney", step.word("norm") == "slaney");
    Ok(MelScale {
        rate,
        bins,
        mels: step.whole("n_mels").unwrap_or_default(),
        f_min,
        f_max,
        is_slaney,
        has_equal_areas,
    })
}

/// An earlier step has settled these, so they would be ignored.
fn refuse_stated(step: &Step, parameters: &[Parameter], earlier: &str) -> Result<()> {
    parameters.iter().find(|parameter| step.is_stated(parameter.name)).map_or(Ok(()), |parameter| {
        Err(Error::invalid(format!(
            "{} of {} does nothing after {earlier}; give it there",
            parameter.name, step.spec.name
        )))
    })
}

fn plan_spectrogram(step: &Step, shape: AudioShape) -> Result<AudioShape> {
    let framing = framing(step)?;
    let length = shape.length.map(|samples| framing.frames(samples)).transpose();
    let length = length.map_err(|error| Error::invalid(error.reason()))?;
    Ok(AudioShape { stage: Stage::Spectrogram(framing.power), bins: Some(framing.bins()), length, ..shape })
}

fn plan_mel(step: &Step, shape: AudioShape) -> Result<AudioShape> {
    let shape = match shape.with_a_rate(step.spec.name)?.stage {
        Stage::Samples => plan_spectrogram(step, shape)?,
        _ => refuse_stated(step, FRAMING, "spectrogram").map(|()| shape)?,
    };
    let Stage::Spectrogram(power) = shape.stage else {
        return Err(Error::invalid(format!("{} takes samples or a spectrogram; move it earlier", step.spec.name)));
    };
    mel_scale(step, if let Rate::Known(rate) = shape.rate { rate } else { u32::MAX }, 0)?;
    Ok(AudioShape { stage: Stage::Mel(power), bins: step.whole("n_mels"), ..shape })
}

fn mel(clip: &mut Clip, call: &mut Call) -> Result<()> {
    let (framing, is_spectrogram) = (framing(call.step)?, clip.stage != Stage::Samples);
    let scale = mel_scale(call.step, clip.rate, if is_spectrogram { clip.bins } else { framing.bins() });
    let (scale, length) = (scale.map_err(Error::blame_data)?, clip.length);
    let (bank, frames) = (scale.bank(), if is_spectrogram { length } else { framing.frames(length)? });
    clip.stage = Stage::Mel(if let Stage::Spectrogram(power) = clip.stage { power } else { framing.power });
    clip.remake((scale.mels, frames), |from, to| {
        if is_spectrogram {
            bank.apply(from, to);
            return Ok(());
        }
        bank.apply_to(Stft::new(framing, from), frames, to)
    })
}

fn after_logarithm(stage: Stage) -> Stage {
    match stage {
        Stage::Spectrogram(_) => Stage::LogSpectrogram,
        Stage::Mel(_) => Stage::LogMel,
        other => other,
    }
}

fn plan_logarithm(step: &Step, shape: AudioShape) -> Result<AudioShape> {
    match shape.of_features(step.spec.name)?.stage {
        Stage::LogSpectrogram | Stage::LogMel => {
            Err(Error::invalid(format!("these features are logarithms already; leave out {}", step.spec.name)))
        }
        stage => Ok(AudioShape { stage: after_logarithm(stage), ..shape }),
    }
}

/// What turns the natural logarithm of magnitudes to this power into decibels.
pub(in crate::ops::audio) fn decibels_per_log(power: f32) -> f32 {
    LOG10_E * 20.0 / power
}

fn decibels(clip: &mut Clip, power: f32, top_db: Option<f64>) {
    each(&mut clip.values, |values| values.fast_max(f32x8::splat(MIN_POWER)).ln() * decibels_per_log(power));
    if let Some(top_db) = top_db {
        let floor = f32x8::splat(highest(&clip.values) - top_db as f32);
        each(&mut clip.values, |values| values.fast_max(floor));
    }
    clip.stage = after_logarithm(clip.stage);
}

fn logarithm(clip: &mut Clip, offset: f64) {
    each(&mut clip.values, |values| (values + offset as f32).ln());
    clip.stage = after_logarithm(clip.stage);
}

fn plan_mfcc(step: &Step, shape: AudioShape) -> Result<AudioShape> {
    let shape = match shape.stage {
        Stage::Mel(_) => refuse_stated(step, MEL, "mel").map(|()| shape)?,
        Stage::LogMel => refuse_stated(step, &ALL[1..], "mel and its logarithm").map(|()| shape)?,
        _ => plan_mel(step, shape)?,
    };
    match (step.whole("n_mfcc"), shape.bins) {
        (Some(count), Some(mels)) if count > mels => {
            Err(Error::invalid(format!("n_mfcc must be at most the number of mel bins, {mels}, not {count}")))
        }
        (bins, _) => Ok(AudioShape { stage: Stage::Features, bins, ..shape }),
    }
}

fn mfcc(clip: &mut Clip, call: &mut Call) -> Result<()> {
    if matches!(clip.stage, Stage::Samples | Stage::Spectrogram(_)) {
        mel(clip, call)?;
    }
    match clip.stage {
        Stage::LogMel => {}
        _ if call.step.is_on("log_mels") => logarithm(clip, LOG_OFFSET),
        _ => decibels(clip, 2.0, Some(MFCC_TOP_DB)),
    }
    let cosines = Bank::cosines(clip.bins, call.whole("n_mfcc"));
    clip.stage = Stage::Features;
    clip.remake((call.whole("n_mfcc"), clip.length), |from, to| {
        cosines.apply(from, to);
        Ok(())
    })
}
