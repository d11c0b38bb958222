//! A chain's steps as those of the GPU, which has the ones that make and change features.

use std::f32::consts::LOG10_E;
use std::f64::consts::TAU;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::{Expr, lit};

use super::chain::{AudioChain, last_shape};
use super::clip::check_size;
use super::framing::Framing;
use super::gpu::{FeatureChain, FeatureStep, Features, Filters, FixedLength, Logarithm, Transform, check_clips};
use super::masks;
use super::shape::{AudioShape, Rate, Stage};
use super::signal::mel::Bank;
use super::signal::whisper;
use super::steps::features::{LOG_OFFSET, MFCC_TOP_DB, MIN_POWER, decibels_per_log, framing, mel_scale};
use super::steps::{Step, draw_masks};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::chain::Arguments;
use crate::ops::image::gpu::{Cut, FieldOf};
use crate::ops::tensor::{self, Stated};
use crate::ops::{FieldKernel, call, call_of};

const SPEC_AUGMENT: &str = "spec_augment";
const WHISPER: &str = "whisper_features";

/// `None` unless `expr` is a chain. Fails if a step that `cut` names cannot run on the GPU.
pub(crate) fn feature_chain(expr: &Expr, cut: Cut, field_of: FieldOf) -> Result<Option<FeatureChain>> {
    let Some((chain, arguments)) = call_of::<AudioChain>(expr) else { return Ok(None) };
    let kept = match cut {
        Cut::FromFirst(test) if !test(&arguments[0]) => {
            chain.steps.iter().position(|step| step.places().any(|place| test(&arguments[place]))).unwrap_or(0)
        }
        _ => 0,
    };
    let head = chain.head(kept.saturating_sub(1));
    let steps = &chain.steps[head.steps.len()..];
    if (kept == 0 && chain.decodes()) || steps.is_empty() {
        return Err(unsupported(&chain.steps[0]));
    }
    let first = last_shape(&head, &*field_of(&arguments[0])?)?;
    let of_head = steps.iter().flat_map(Step::places).min().unwrap_or(arguments.len());
    let source = if kept == 0 { arguments[0].clone() } else { call(head, arguments[..of_head].to_vec()) };
    let input = field_of(&source)?;
    let mut features = Features { steps: Vec::new(), names: Vec::new(), has_channels: first.channels.is_some() };
    let (mut shape, mut draws) = (first, Vec::new());
    for step in steps {
        features.steps.extend(steps_of(step, shape)?);
        features.names.push(step.spec.name);
        shape = (step.spec.plan)(step, shape)?;
        if step.spec.name == SPEC_AUGMENT {
            let only_its_own = |(place, argument): (usize, &Expr)| match step.places().any(|used| used == place) {
                true => argument.clone(),
                false => lit(0),
            };
            draws.push(call(MaskDraws::new(step)?, arguments.iter().enumerate().map(only_its_own).collect()));
        }
    }
    let values = Stated::of_any(&input)?.values;
    let name = steps[0].spec.name;
    if first.stage != Stage::Samples && values != DataType::Float32 {
        return Err(Error::invalid(format!("{name} needs float32 on the GPU, not {values}")));
    }
    if !values.is_numeric() {
        return Err(Error::invalid(format!("{name} needs plain samples on the GPU, as from_array gives before batch")));
    }
    let max_samples = chain.start().whole("max_samples").unwrap_or(usize::MAX);
    let check = features.takes_samples().then(|| call(SampleCheck { max_samples }, vec![source.clone()]));
    Ok(Some(FeatureChain { input: source, features, draws, check }))
}

fn unsupported(step: &Step) -> Error {
    Error::invalid(format!("audio_{} cannot run on the GPU", step.spec.name))
}

fn steps_of(step: &Step, before: AudioShape) -> Result<Vec<FeatureStep>> {
    let whole = |name| step.whole(name).unwrap_or_default();
    Ok(match step.spec.name {
        "spectrogram" => vec![transform(framing(step)?, None, None)],
        "mel" => vec![mel(step, before)?],
        "decibels" => vec![decibels(before.stage.power(), step.number("top_db"))],
        "log" => vec![logarithm(step.number("offset").unwrap_or(LOG_OFFSET))],
        "mfcc" => {
            let needs_mel = matches!(before.stage, Stage::Samples | Stage::Spectrogram(_));
            let mels = if needs_mel { whole("n_mels") } else { known_bins(step, before)? };
            let logarithm = match before.stage {
                Stage::LogMel => None,
                _ if step.is_on("log_mels") => Some(logarithm(LOG_OFFSET)),
                _ => Some(decibels(2.0, Some(MFCC_TOP_DB))),
            };
            let cosines = FeatureStep::Filter(Bank::cosines(mels, whole("n_mfcc")).for_the_gpu());
            [needs_mel.then(|| mel(step, before)).transpose()?, logarithm, Some(cosines)]
                .into_iter()
                .flatten()
                .collect()
        }
        WHISPER if before.rate != Rate::Known(whisper::RATE) || before.channels.is_some() => {
            return Err(Error::invalid(format!(
                "{WHISPER} needs one channel at 16000 Hz on the GPU, which decode(rate=16000) gives"
            )));
        }
        WHISPER => {
            let filters = whisper::mel_scale(whole("n_mels")).bank().for_the_gpu();
            let length = FixedLength { samples: whisper::SAMPLES, frames: whisper::FRAMES };
            let logarithm = Logarithm {
                offset: 0.0,
                least: MIN_POWER,
                peak_ratio: Some(whisper::PEAK_RATIO),
                scale: LOG10_E / 4.0,
                shift: 1.0,
                frames: Some(length.frames),
            };
            vec![transform(whisper::FRAMING, Some(filters), Some(length)), FeatureStep::Logarithm(logarithm)]
        }
        SPEC_AUGMENT => vec![FeatureStep::Mask],
        _ => return Err(unsupported(step)),
    })
}

fn transform(framing: Framing, filters: Option<Filters>, padded_to: Option<FixedLength>) -> FeatureStep {
    let angles = (0..framing.bins()).map(|bin| -TAU * bin as f64 / framing.n_fft as f64);
    let twiddles = angles.flat_map(|angle| [angle.cos() as f32, angle.sin() as f32]).collect();
    FeatureStep::Transform(Transform {
        framing,
        window: Buffer::from_vec(framing.weights()),
        twiddles,
        filters,
        padded_to,
    })
}

fn known_bins(step: &Step, shape: AudioShape) -> Result<usize> {
    shape.bins.ok_or_else(|| Error::invalid(format!("{} needs one number of bins on the GPU", step.spec.name)))
}

fn mel(step: &Step, before: AudioShape) -> Result<FeatureStep> {
    let Rate::Known(rate) = before.rate else {
        return Err(Error::invalid(format!("{} needs one sample rate on the GPU", step.spec.name)));
    };
    let filters = |bins| mel_scale(step, rate, bins).map(|scale| scale.bank().for_the_gpu());
    if before.stage != Stage::Samples {
        return filters(known_bins(step, before)?).map(FeatureStep::Filter);
    }
    let framing = framing(step)?;
    Ok(transform(framing, Some(filters(framing.bins())?), None))
}

const NATURAL: Logarithm =
    Logarithm { offset: 0.0, least: f32::NEG_INFINITY, peak_ratio: None, scale: 1.0, shift: 0.0, frames: None };

fn logarithm(offset: f64) -> FeatureStep {
    FeatureStep::Logarithm(Logarithm { offset: offset as f32, ..NATURAL })
}

fn decibels(power: f32, top_db: Option<f64>) -> FeatureStep {
    let scale = decibels_per_log(power);
    let peak_ratio = top_db.map(|top_db| (-top_db / f64::from(scale)).exp() as f32);
    FeatureStep::Logarithm(Logarithm { least: MIN_POWER, peak_ratio, scale, ..NATURAL })
}

/// The very draws that the CPU's step makes, as a table.
struct MaskDraws {
    step: Step,
    /// How many numbers the table has for each row.
    numbers: usize,
}

impl MaskDraws {
    fn new(step: &Step) -> Result<Self> {
        let count = step.fixed("n_time_masks")?[0] + step.fixed("n_freq_masks")?[0];
        Ok(Self { step: step.clone(), numbers: masks::SETTINGS + 2 * count as usize })
    }
}

impl FieldKernel for MaskDraws {
    fn name(&self) -> &str {
        "masks_for_the_gpu"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(self.step.fingerprint()).finish()
    }

    fn output_field(&self, _: &[FieldRef]) -> Result<Field> {
        tensor::table_field(self.numbers)
    }

    fn run_on(&self, fields: &[FieldRef], arrays: &[ArrayRef], output: &Field, rows: usize) -> Result<ArrayRef> {
        let arguments = Arguments::new(std::slice::from_ref(&self.step), fields, arrays)?;
        let mut table = Vec::with_capacity(rows * self.numbers);
        for row in 0..rows {
            let call = arguments.call(&self.step, row).if_applied().map_err(|error| error.at_element(row, rows))?;
            table.extend(call.into_iter().flat_map(|mut call| draw_masks(&mut call)));
            table.resize((row + 1) * self.numbers, 0.0);
        }
        tensor::array(output.data_type(), table.into(), rows, std::iter::empty(), None)
    }
}

/// Refuses the rows that the start of a chain would. Its result is of no use.
struct SampleCheck {
    max_samples: usize,
}

impl FieldKernel for SampleCheck {
    fn name(&self) -> &str {
        "check_for_the_gpu"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(self.max_samples).finish()
    }

    fn output_field(&self, _: &[FieldRef]) -> Result<Field> {
        Ok(Field::new("checked", DataType::Boolean, true))
    }

    fn run_on(&self, fields: &[FieldRef], arrays: &[ArrayRef], _: &Field, rows: usize) -> Result<ArrayRef> {
        check_clips(&fields[0], &arrays[0], |count| check_size(count, self.max_samples))?;
        Ok(Arc::new(BooleanArray::from(vec![true; rows])))
    }
}
