//! Spectrograms, and the operators on features.

use arrow::buffer::Buffer;
use arrow::datatypes::DataType;

use super::{Span, code};
use crate::base::error::{Error, Result};
use crate::device::fft::Fft;
use crate::device::work::{At, GpuFunction, Work};
use crate::ops::audio::gpu::{FeatureStep, Filters, Logarithm, Transform};
use crate::ops::audio::masks::Masks;

/// These constants have their namesakes in the kernels.
const FRAME_THREADS: usize = 32;
const SPECTRUM_THREADS: usize = 16;
const TILE_FRAMES: usize = 8;
const EDGE_CONSTANT: usize = 0;
const EDGE_REFLECT: usize = 2;
/// The most samples that are cut into frames at once, which is 128 MiB. Half of that is a tenth slower on an H200.
const MAX_CHUNK_SAMPLES: usize = 32 << 20;
/// How many values one thread reduces. Three rounds of that cover 30 seconds of features.
const REDUCED_VALUES: usize = 64;

/// A batch of audio clips, as samples or as features.
#[derive(Clone)]
pub(crate) struct Signals {
    pub(crate) values: At,
    pub(crate) data_type: DataType,
    /// Only for samples of one channel. Without them, the rows lie one after another.
    pub(crate) spans: Option<Vec<Span>>,
    pub(crate) rows: usize,
    pub(crate) channels: usize,
    /// 1 for samples.
    pub(crate) bins: usize,
    /// With `spans`, that of the longest.
    pub(crate) length: usize,
}

impl Signals {
    fn row_len(&self) -> usize {
        self.channels * self.bins * self.length
    }

    /// The first sample and the number of samples of each channel of each row.
    fn channel_spans(&self) -> Buffer {
        let span = |row: usize| self.spans.as_ref().map_or((row * self.row_len(), self.row_len()), |spans| spans[row]);
        let channels = (0..self.rows).map(span).flat_map(|(start, len)| {
            (0..self.channels).flat_map(move |nth| [start + nth * (len / self.channels), len / self.channels])
        });
        channels.map(|number| number as i64).collect()
    }

    fn len(&self) -> usize {
        self.rows * self.row_len()
    }
}

fn bits(number: f32) -> usize {
    number.to_bits() as usize
}

impl Work {
    /// `drawn` has the draws for each step that masks.
    pub(crate) fn features(
        &mut self,
        mut signals: Signals,
        steps: &[FeatureStep],
        drawn: &[&[f64]],
    ) -> Result<Signals> {
        let mut drawn = drawn.iter();
        for (nth, step) in steps.iter().enumerate() {
            let (bins, length) = step.result(signals.bins, signals.length)?;
            let mut out = Signals { data_type: DataType::Float32, spans: None, bins, length, ..signals };
            if signals.length.max(out.len()) > i32::MAX as usize {
                return Err(Error::too_large());
            }
            let bytes = out.len() * size_of::<f32>();
            out.values = if nth + 1 == steps.len() { self.made(bytes) } else { self.scratch(bytes) };
            match step {
                FeatureStep::Transform(transform) => self.transform_signals(&signals, transform, &out),
                FeatureStep::Filter(filters) => {
                    let [spans, weights] = self.send_filters(filters);
                    let memory = [out.values, signals.values, spans, weights];
                    self.launch(c"filter_features", out.len(), &memory, &[signals.bins, bins, length]);
                }
                FeatureStep::Logarithm(logarithm) => self.logarithm(&signals, logarithm, &out),
                FeatureStep::Mask => self.mask(&signals, drawn.next().copied().unwrap_or_default(), out.values),
            }
            signals = out;
        }
        Ok(signals)
    }

    fn send_filters(&mut self, filters: &Filters) -> [At; 2] {
        [&filters.spans, &filters.weights].map(|buffer| self.send(buffer.clone()))
    }

    /// Frames are cut, transformed and filtered a chunk at a time, so that no whole spectrogram is ever held.
    fn transform_signals(&mut self, signals: &Signals, transform: &Transform, out: &Signals) {
        let Transform { framing, window, twiddles, filters, padded_to } = transform;
        let size = framing.n_fft;
        let total = signals.rows * signals.channels * out.length;
        let chunk = 1 << (MAX_CHUNK_SAMPLES / size).ilog2();
        let largest = Fft::new(size, total.min(chunk));
        let frames = self.scratch(largest.frame_bytes());
        let (spectra, twiddles) = match largest.is_packed() {
            true => (frames, self.send(twiddles.clone())),
            false => (self.scratch(largest.spectrum_bytes()), At::NULL),
        };
        let window = self.send(window.clone());
        let [filters, weights] = filters.as_ref().map_or([At::NULL; 2], |filters| self.send_filters(filters));
        let spans = self.send(signals.channel_spans());
        let edge = if framing.reflects { EDGE_REFLECT } else { EDGE_CONSTANT };
        let length = padded_to.map_or(signals.length, |padded| padded.samples);
        for first in (0..total).step_by(chunk) {
            let count = chunk.min(total - first);
            let memory = [frames, signals.values, spans, window];
            let source = [code(&signals.data_type, false), first, out.length, length];
            let numbers = [&source[..], &[size, framing.hop, framing.margin(), edge]].concat();
            self.launch(c"cut_frames", count * FRAME_THREADS, &memory, &numbers);
            self.call(GpuFunction::Fft(Fft::new(size, count)), [spectra, frames]);
            let threads = count.next_multiple_of(TILE_FRAMES) * SPECTRUM_THREADS;
            let numbers = [first, count, largest.spectrum_len(), out.bins, out.length, bits(framing.power)];
            self.launch(c"filter_spectra", threads, &[out.values, spectra, twiddles, filters, weights], &numbers);
        }
    }

    /// The sum or the maximum of each row.
    fn reduce(&mut self, signals: &Signals, is_sum: bool) -> At {
        let mut values = signals.values;
        let mut len = signals.row_len();
        while len > 1 {
            let parts = len.div_ceil(REDUCED_VALUES);
            let out = self.scratch(signals.rows * parts * size_of::<f32>());
            self.launch(c"reduce", signals.rows * parts, &[out, values], &[len, parts, is_sum.into()]);
            (values, len) = (out, parts);
        }
        values
    }

    fn logarithm(&mut self, signals: &Signals, logarithm: &Logarithm, out: &Signals) {
        let Logarithm { offset, least, peak_ratio, scale, shift, .. } = *logarithm;
        let peaks = peak_ratio.map_or(At::NULL, |_| self.reduce(signals, false));
        let sizes = [signals.channels * signals.bins, signals.length, out.length];
        let terms = [offset, least, peak_ratio.unwrap_or(0.0), scale, shift].map(bits);
        self.launch(c"logarithm", out.len(), &[out.values, signals.values, peaks], &[&sizes[..], &terms].concat());
    }

    fn mask(&mut self, signals: &Signals, drawn: &[f64], out: At) {
        let mut table = Vec::new();
        for masks in drawn.chunks(drawn.len() / signals.rows.max(1)).map(Masks) {
            table.push(u32::from(masks.are_zero()));
            for (bins, frames) in masks.parts(signals.bins, signals.length) {
                table.extend([bins.start, bins.end, frames.start, frames.end].map(|at| at as u32));
            }
        }
        let numbers = [table.len() / signals.rows.max(1), signals.row_len(), signals.bins, signals.length];
        let table = self.send(Buffer::from_vec(table));
        let sums = self.reduce(signals, true);
        self.launch(c"mask", signals.len(), &[out, signals.values, table, sums], &numbers);
    }
}
