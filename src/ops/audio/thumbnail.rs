//! Audio clips as thumbnails for a person: a waveform of samples, or a heat map of features.

use arrow::array::ArrayRef;
use arrow::datatypes::Field;

use super::arrays::{self, Arrays};
use super::clip::{Clip, MAX_SAMPLES};
use super::codec::{self, Wanted};
use super::shape::{Note, Stage};
use crate::base::error::Result;
use crate::ops::files::{FileColumn, first_files_are};
use crate::ops::image::thumbnail::Thumbnail;

/// A thumbnail shows this much of a longer file, which bounds the time that a preview takes.
const MAX_SECONDS: f64 = 60.0;
const PAPER: [u8; 3] = [16, 20, 32];
const INK: [u8; 3] = [96, 192, 255];
const HEAT: [[f32; 3]; 5] = [[0., 0., 8.], [80., 16., 120.], [184., 56., 112.], [250., 136., 88.], [252., 250., 192.]];

pub(in crate::ops) fn shows(field: &Field, array: &ArrayRef) -> bool {
    (Note::of(field).is_some() && arrays::plan(field, None, false).is_ok()) || first_files_are(array, codec::is_audio)
}

/// `array` has one row. The thumbnail is `width` wide, and half as high.
pub(in crate::ops) fn thumbnail(field: &Field, array: &ArrayRef, width: usize) -> Result<Option<Thumbnail>> {
    let clip = match Note::of(field) {
        Some(_) => Arrays::new(field, array, arrays::plan(field, None, false)?)?.clip(0, usize::MAX)?,
        None => {
            let wanted = Wanted { offset: 0.0, duration: Some(MAX_SECONDS), mono: true, max_samples: MAX_SAMPLES };
            FileColumn::new(array)?.get(0)?.map(|bytes| codec::decode(&bytes, wanted)).transpose()?
        }
    };
    let Some(mut clip) = clip else { return Ok(None) };
    clip.downmix()?;
    let size = (width.div_ceil(2), width);
    Ok(Some(if clip.stage == Stage::Samples { waveform(&clip, size) } else { heat_map(&mut clip, size) }))
}

/// The `nth` of `parts` stretches of `0..size`. None is empty.
fn part(nth: usize, parts: usize, size: usize) -> std::ops::Range<usize> {
    let start = nth * size / parts;
    start..((nth + 1) * size / parts).max(start + 1)
}

fn extremes<'a>(values: impl IntoIterator<Item = &'a f32>) -> (f32, f32) {
    values.into_iter().fold((f32::MAX, f32::MIN), |(min, max), &value| (min.min(value), max.max(value)))
}

fn waveform(clip: &Clip, (height, width): (usize, usize)) -> Thumbnail {
    let (min, max) = extremes(clip.values.iter());
    let peak = max.max(-min).max(1e-4);
    let row = |value: f32| ((1.0 - value / peak) / 2.0 * (height - 1) as f32).round() as usize;
    let spans: Vec<_> = (0..width).map(|x| extremes(&clip.values[part(x, width, clip.length)])).collect();
    Thumbnail::drawn(height, width, |y, x| if (row(spans[x].1)..=row(spans[x].0)).contains(&y) { INK } else { PAPER })
}

fn heat_map(clip: &mut Clip, (height, width): (usize, usize)) -> Thumbnail {
    if let Stage::Spectrogram(power) | Stage::Mel(power) = clip.stage {
        let floor = (extremes(clip.values.iter()).1 * 1e-4_f32.powf(power)).max(f32::MIN_POSITIVE);
        clip.values.iter_mut().for_each(|value| *value = value.max(floor).ln());
    }
    let (min, max) = extremes(clip.values.iter());
    Thumbnail::drawn(height, width, |y, x| {
        let frames = part(x, width, clip.length);
        let cell =
            part(height - 1 - y, height, clip.bins).flat_map(|bin| &clip.values[bin * clip.length..][frames.clone()]);
        let heat = (extremes(cell).1 - min) / (max - min).max(f32::MIN_POSITIVE) * (HEAT.len() - 1) as f32;
        let lower = (heat as usize).min(HEAT.len() - 2);
        std::array::from_fn(|at| {
            (HEAT[lower][at] + (HEAT[lower + 1][at] - HEAT[lower][at]) * (heat - lower as f32)) as u8
        })
    })
}
