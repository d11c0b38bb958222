//! The samples of each component around a window, and their way to pixels: upsampling, then colour conversion.
//!
//! The arithmetic is libjpeg's, so that the pixels are Pillow's.

use super::super::Rect;
use super::super::raster::Layout;
use super::kernels::Kernels;
use super::segments::{Colours, Frame, Preamble};

/// Bytes after every plane and row buffer, so that kernels can read whole vectors.
const SLACK: usize = 32;

#[derive(Default)]
pub(super) struct Plane {
    pub(super) samples: Vec<u8>,
    pub(super) stride: usize,
    /// The place of `samples[0]`, and the size of the whole component, in its own samples.
    top: usize,
    left: usize,
    height: usize,
    width: usize,
    /// The pixels across and down that a sample stands for.
    stretch: (usize, usize),
}

#[derive(Default)]
pub(super) struct Planes {
    pub(super) planes: [Plane; 4],
    upsampled: [Vec<u8>; 4],
    column_sums: Vec<u16>,
    rgb: Vec<u8>,
    cmyk: Vec<u8>,
}

impl Planes {
    pub(super) fn capacity(&self) -> usize {
        self.planes.iter().map(|plane| plane.samples.capacity()).sum()
    }

    /// Makes room for the MCUs that `window` depends on, and returns which those are.
    pub(super) fn cover(&mut self, frame: &Frame, window: Rect) -> Rect {
        let span = |start: usize, len: usize, side: usize, blocks: usize| {
            // Upsampling blends a sample with its neighbour, which a pixel further out would have as its own.
            let margin = usize::from(blocks > 1);
            let first = start.saturating_sub(margin) / (8 * blocks);
            (first, (start + len + margin).min(side).div_ceil(8 * blocks) - first)
        };
        let (top, height) = span(window.top, window.height, frame.height, frame.down);
        let (left, width) = span(window.left, window.width, frame.width, frame.across);
        for (plane, component) in self.planes.iter_mut().zip(frame.components()) {
            plane.stretch = (frame.across / component.across, frame.down / component.down);
            (plane.width, plane.height) =
                (frame.width.div_ceil(plane.stretch.0), frame.height.div_ceil(plane.stretch.1));
            (plane.top, plane.left) = (top * component.down * 8, left * component.across * 8);
            plane.stride = width * component.across * 8;
            grow(&mut plane.samples, plane.stride * height * component.down * 8);
        }
        Rect { top, left, height, width }
    }

    pub(super) fn write_window(
        &mut self,
        kernels: impl Kernels,
        preamble: &Preamble,
        channels: usize,
        window: Rect,
        out: &mut [u8],
    ) {
        let Self { planes, upsampled, column_sums, rgb, cmyk } = self;
        let planes = &planes[..preamble.frame.components().len()];
        let width = window.width;
        upsampled.iter_mut().for_each(|row| grow(row, width + 4));
        grow(column_sums, width);
        rgb.resize(width * 3, 0);
        cmyk.resize(width * 4, 0);
        for (y, out) in (window.top..).zip(out.chunks_exact_mut(width * channels)) {
            let mut rows = [&[][..]; 4];
            for ((row, plane), buffer) in rows.iter_mut().zip(planes).zip(&mut *upsampled) {
                *row = match plane.stretch {
                    (1, 1) => plane.row(y, window.left),
                    _ => kernels.run(
                        #[inline(always)]
                        || plane.upsample(y, window.left, width, column_sums, buffer),
                    ),
                };
            }
            let [first, second, third, fourth] = rows;
            match preamble.colours {
                Colours::Grey => Layout::Grey.convert(&first[..width], channels, out),
                Colours::YCbCr if channels == 3 => kernels.ycbcr_to_rgb([first, second, third], out),
                Colours::YCbCr => {
                    kernels.ycbcr_to_rgb([first, second, third], rgb);
                    Layout::Rgb.convert(rgb, channels, out);
                }
                Colours::Rgb => {
                    fill(rgb, |x| [first[x], second[x], third[x]]);
                    Layout::Rgb.convert(rgb, channels, out);
                }
                // Photoshop stores inks inverted, and Pillow takes every file to do so.
                Colours::Cmyk => {
                    fill(cmyk, |x| [!first[x], !second[x], !third[x], !fourth[x]]);
                    Layout::Cmyk.convert(cmyk, channels, out);
                }
                Colours::Ycck => {
                    kernels.ycbcr_to_rgb([first, second, third], rgb);
                    fill(cmyk, |x| [rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2], !fourth[x]]);
                    Layout::Cmyk.convert(cmyk, channels, out);
                }
            }
        }
    }
}

impl Plane {
    /// The samples from row `y` and column `x` of the component on.
    #[inline(always)]
    fn row(&self, y: usize, x: usize) -> &[u8] {
        &self.samples[(y - self.top) * self.stride + x - self.left..]
    }

    /// Samples for `width` pixels of row `y` from column `left`. Halved components are blended 3 to 1 with the next
    /// nearest sample, with biases that alternate so as not to brighten; others are repeated.
    #[inline(always)]
    fn upsample<'a>(&self, y: usize, left: usize, width: usize, sums: &mut [u16], out: &'a mut [u8]) -> &'a [u8] {
        let (across, down) = self.stretch;
        let near = y / down;
        let far = match down {
            2 if y.is_multiple_of(2) => near.saturating_sub(1),
            2 => (near + 1).min(self.height - 1),
            _ => near,
        };
        let blend = |near: u8, far: u8| 3 * u16::from(near) + u16::from(far);
        match self.stretch {
            (1, 2) => {
                let bias = 1 + (y % 2) as u16;
                for ((out, &near), &far) in out[..width].iter_mut().zip(self.row(near, left)).zip(self.row(far, left)) {
                    *out = ((blend(near, far) + bias) >> 2) as u8;
                }
                out
            }
            (2, 1 | 2) if self.width > 2 => {
                let (first, last) = (left / 2, (left + width - 1) / 2);
                // Whole vectors cost less than the loop over what they leave.
                let count = (last - first + 1).next_multiple_of(16);
                let pairs = self.row(near, first)[..count].iter().zip(&self.row(far, first)[..count]);
                sums[1..=count].iter_mut().zip(pairs).for_each(|(sum, (&near, &far))| *sum = blend(near, far));
                // A neighbour outside the plane is either outside the image, or only for a pixel outside the window.
                let sum_at = |x| blend(self.row(near, x)[0], self.row(far, x)[0]);
                sums[0] = sum_at(first.saturating_sub(1).max(self.left));
                sums[last - first + 2] = sum_at((last + 1).min(self.width - 1));
                let (even_bias, odd_bias) = if down == 2 { (8, 7) } else { (4, 8) };
                let triples = sums[..count].iter().zip(&sums[1..=count]).zip(&sums[2..count + 2]);
                for (out, ((before, middle), after)) in out.as_chunks_mut().0[..count].iter_mut().zip(triples) {
                    let (even, odd) = ((3 * middle + before + even_bias) >> 4, (3 * middle + after + odd_bias) >> 4);
                    *out = (even | odd << 8).to_le_bytes();
                }
                &out[left % 2..]
            }
            _ => {
                let row = self.row(near, self.left);
                (left..).zip(&mut out[..width]).for_each(|(x, out)| *out = row[x / across - self.left]);
                out
            }
        }
    }
}

/// Never shrinks, so that nothing is cleared again for the next image.
fn grow<T: Copy + Default>(buffer: &mut Vec<T>, len: usize) {
    if buffer.len() < len + SLACK {
        buffer.reserve_exact(len + SLACK - buffer.len());
        buffer.resize(len + SLACK, T::default());
    }
}

fn fill<const N: usize>(row: &mut [u8], pixel: impl Fn(usize) -> [u8; N]) {
    row.as_chunks_mut().0.iter_mut().enumerate().for_each(|(x, out)| *out = pixel(x));
}
