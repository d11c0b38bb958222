//! Where decoders put their samples. It keeps the stretch that is wanted, and mixes it down.

use std::ops::Range;

use super::{Header, check_rate};
use crate::base::error::{Error, Result};
use crate::ops::audio::clip::{Clip, check_size};
use crate::ops::memory::reserve;

#[derive(Clone, Copy)]
pub(in crate::ops::audio) struct Wanted {
    /// The start of the wanted part. It and the duration are in seconds.
    pub(in crate::ops::audio) offset: f64,
    pub(in crate::ops::audio) duration: Option<f64>,
    pub(in crate::ops::audio) mono: bool,
    pub(in crate::ops::audio) max_samples: usize,
}

pub(super) struct Sink {
    wanted: Wanted,
    window: Range<i64>,
    /// The channels of the file, before any downmix.
    channels: usize,
    /// Interleaved.
    values: Vec<f32>,
}

impl Sink {
    pub(super) fn new(wanted: Wanted) -> Self {
        Self { wanted, window: 0..0, channels: 1, values: Vec::new() }
    }

    fn kept_channels(&self) -> usize {
        if self.wanted.mono { 1 } else { self.channels }
    }

    /// Gives the samples that are wanted. Fails if there are none, or too many.
    pub(super) fn begin(&mut self, header: &Header) -> Result<Range<i64>> {
        let Header { format, rate, channels, samples } = *header;
        let Wanted { offset, duration, max_samples, .. } = self.wanted;
        check_rate(rate)?;
        let count = |seconds: f64| (seconds * f64::from(rate)).round() as u64;
        let start = count(offset);
        if samples == 0 {
            return Err(Error::data(format!("this {format} file has no samples; restore it, or leave it out")));
        }
        if start >= samples {
            let seconds = samples as f64 / f64::from(rate);
            return Err(Error::data(format!("the offset {offset} s is past the end at {seconds:.3} s; lower it")));
        }
        let length = duration.map_or(u64::MAX, count).min(samples - start) as usize;
        self.channels = channels;
        let size = length.saturating_mul(self.kept_channels());
        check_size(size, max_samples)?;
        reserve(&mut self.values, size)?;
        self.window = start as i64..start as i64 + length as i64;
        Ok(self.window.clone())
    }

    /// Takes interleaved samples that begin at `position`. Any that would leave a gap are not taken.
    pub(super) fn push(&mut self, position: i64, samples: &[f32]) {
        let (channels, next) = (self.channels, self.window.start + (self.values.len() / self.kept_channels()) as i64);
        let end = self.window.end.min(position + (samples.len() / channels) as i64);
        if !(position..end).contains(&next) {
            return;
        }
        let kept = &samples[(next - position) as usize * channels..(end - position) as usize * channels];
        match channels {
            _ if channels == self.kept_channels() => self.values.extend_from_slice(kept),
            2 => self.values.extend(kept.as_chunks().0.iter().map(|[left, right]| (left + right) / 2.0)),
            _ => self.values.extend(kept.chunks_exact(channels).map(|all| all.iter().sum::<f32>() / channels as f32)),
        }
    }

    /// `None` if samples are missing.
    pub(super) fn finish<'a>(self, header: &Header) -> Result<Option<Clip<'a>>> {
        let (channels, length) = (self.kept_channels(), (self.window.end - self.window.start) as usize);
        if self.values.len() != channels * length {
            return Ok(None);
        }
        let mut planar = Vec::new();
        if channels == 1 {
            planar = self.values;
        } else {
            reserve(&mut planar, self.values.len())?;
            (0..channels).for_each(|channel| planar.extend(self.values[channel..].iter().step_by(channels)));
        }
        Ok(Some(Clip::of_samples(planar, channels, header.rate, self.wanted.max_samples)))
    }
}
