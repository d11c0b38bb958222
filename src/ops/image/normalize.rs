//! From bytes to normalised floats: the flip, the scaling and the layout in one pass.

use std::cell::RefCell;

use arrow::datatypes::DataType;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use half::{bf16, f16};

use super::medium::{Numbers, Step};
use super::raster::{View, for_channels};
use super::sample::ImageSample;
use super::steps::erase;
use crate::base::error::Result;
use crate::ops::draws::Draws;
use crate::ops::tensor::BFLOAT16;

/// The key of a field's metadata that holds the mean and the deviation, so that a preview can undo them.
pub(super) const STATISTICS: &str = "arrowfeed.normalized";
/// A thread keeps its floats for the next image up to this many, which is RGB of over a megapixel.
const MAX_KEPT_FLOATS: usize = 4 << 20;

#[derive(Clone, Copy)]
pub(super) struct Normalizer {
    pub(super) mean: Numbers,
    pub(super) deviation: Numbers,
    pub(super) is_planar: bool,
    pub(super) dtype: &'static str,
    pub(super) scale: [f32; 4],
    pub(super) shift: [f32; 4],
}

impl Normalizer {
    pub(super) fn new(step: &Step) -> Self {
        let [mean, deviation] = ["mean", "std"].map(|name| step.constant(name).unwrap_or_default());
        Self {
            mean,
            deviation,
            is_planar: step.word("layout") == "CHW",
            dtype: step.word("dtype"),
            scale: std::array::from_fn(|channel| (1.0 / (255.0 * deviation.at(channel))) as f32),
            shift: std::array::from_fn(|channel| (-mean.at(channel) / deviation.at(channel)) as f32),
        }
    }

    pub(super) fn data_type(&self) -> DataType {
        match self.dtype {
            "float32" => DataType::Float32,
            "float16" => DataType::Float16,
            _ => DataType::UInt16,
        }
    }

    pub(super) fn write(&self, sample: &mut ImageSample, out: &mut [f32]) -> Result<()> {
        sample.per_channel("mean", &self.mean).and_then(|_| sample.per_channel("std", &self.deviation))?;
        let view @ View { height, width, channels, .. } = sample.image.view()?;
        self.convert(view.joined(), out);
        for patch in sample.patches.iter().flatten() {
            let strides = if self.is_planar { [width, 1, height * width] } else { [width * channels, channels, 1] };
            let mut draws = Draws::new(patch.key);
            let mut noise = patch.values.is_empty().then(|| draws.noise());
            let value = |channel| noise.as_mut().and_then(Iterator::next).unwrap_or(patch.values.at(channel) as f32);
            erase(out, patch.part, channels, strides, value);
        }
        Ok(())
    }

    /// Like [`write`](Self::write), for the types of 16 bits.
    pub(super) fn write_halves(&self, sample: &mut ImageSample, out: &mut [u16]) -> Result<()> {
        thread_local! {
            static FLOATS: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
        }
        let mut floats = FLOATS.take();
        floats.resize(out.len(), 0.0);
        self.write(sample, &mut floats)?;
        match self.dtype {
            BFLOAT16 => out.reinterpret_cast_mut::<bf16>().convert_from_f32_slice(&floats),
            _ => out.reinterpret_cast_mut::<f16>().convert_from_f32_slice(&floats),
        }
        if floats.len() <= MAX_KEPT_FLOATS {
            FLOATS.set(floats);
        }
        Ok(())
    }

    fn convert(&self, view: View, out: &mut [f32]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has just been found to have AVX2.
            return unsafe { wide::convert(self, view, out) };
        }
        for_channels!(view.channels, convert_from(self, view, 0, out));
    }
}

/// Converts each row from the column `first` on. The multiplication and the addition are never fused, so that every
/// processor gives the same bits.
#[inline(always)]
fn convert_from<const C: usize>(normalizer: &Normalizer, view: View, first: usize, out: &mut [f32]) {
    let Normalizer { scale, shift, .. } = *normalizer;
    let value = |pixel: &[u8; C], channel: usize| f32::from(pixel[channel]) * scale[channel] + shift[channel];
    for y in 0..view.height {
        let pixels = view.row(y).as_chunks::<C>().0;
        let (forwards, backwards) = (pixels[first..].iter(), pixels[..view.width - first].iter().rev());
        if !normalizer.is_planar {
            let out = out.as_chunks_mut::<C>().0[y * view.width..][first..view.width].iter_mut();
            let write = |(out, pixel): (&mut [f32; C], _)| *out = std::array::from_fn(|channel| value(pixel, channel));
            if view.is_mirrored {
                out.zip(backwards).for_each(write)
            } else {
                out.zip(forwards).for_each(write)
            }
            continue;
        }
        for channel in 0..C {
            let out = out[(channel * view.height + y) * view.width..][first..view.width].iter_mut();
            let write = |(out, pixel): (&mut f32, _)| *out = value(pixel, channel);
            match view.is_mirrored {
                true => out.zip(backwards.clone()).for_each(write),
                false => out.zip(forwards.clone()).for_each(write),
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod wide {
    use std::arch::x86_64::*;

    use super::{Normalizer, View, convert_from, for_channels};

    #[target_feature(enable = "avx2")]
    pub(super) fn convert(normalizer: &Normalizer, view: View, out: &mut [f32]) {
        let done = if view.channels == 3 && normalizer.is_planar { to_planes(normalizer, view, out) } else { 0 };
        if done < view.width {
            for_channels!(view.channels, convert_from(normalizer, view, done, out));
        }
    }

    /// Converts RGB eight pixels at a time, and says how many columns that covers.
    #[target_feature(enable = "avx2")]
    fn to_planes(normalizer: &Normalizer, view: View, out: &mut [f32]) -> usize {
        // Four pixels are in the first 12 of bytes 0..16, and the next four in the last 12 of bytes 8..24.
        let (halves, starts) = match view.is_mirrored {
            true => ([8, 0], [13, 10, 7, 4, 9, 6, 3, 0]),
            false => ([0, 8], [0, 3, 6, 9, 4, 7, 10, 13]),
        };
        for (channel, plane) in out.chunks_exact_mut(view.height * view.width).enumerate() {
            // The three high bytes of each index select zero.
            let [a, b, c, d, e, f, g, h] = starts.map(|start: i32| (start + channel as i32) | -256);
            let pick = _mm256_setr_epi32(a, b, c, d, e, f, g, h);
            let (scale, shift) = (_mm256_set1_ps(normalizer.scale[channel]), _mm256_set1_ps(normalizer.shift[channel]));
            let convert = |(out, pixels): (&mut [f32; 8], &[u8; 24])| {
                let [low, high] = halves.map(|half: usize| pixels.as_ptr().wrapping_add(half).cast());
                // SAFETY: 16 bytes from 0 or from 8 lie within the 24.
                let bytes = _mm256_shuffle_epi8(unsafe { _mm256_loadu2_m128i(high, low) }, pick);
                let values = _mm256_add_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(bytes), scale), shift);
                // SAFETY: `out` has eight floats.
                unsafe { _mm256_storeu_ps(out.as_mut_ptr(), values) };
            };
            for (y, out) in plane.chunks_exact_mut(view.width).enumerate() {
                let out = out.as_chunks_mut().0.iter_mut();
                match view.is_mirrored {
                    true => out.zip(view.row(y).as_rchunks().1.iter().rev()).for_each(convert),
                    false => out.zip(view.row(y).as_chunks().0).for_each(convert),
                }
            }
        }
        view.width / 8 * 8
    }
}
