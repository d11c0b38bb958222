//! Decoded pixels in the file's own colour model, and their conversion with Pillow's arithmetic.

use super::Rect;
use crate::base::error::{Error, Result};

/// RGBA for each index.
pub(super) type Palette = Box<[[u8; 4]; 256]>;

/// What the samples of a pixel mean.
pub(super) enum Layout {
    Grey,
    GreyAlpha,
    Rgb,
    Rgba,
    Cmyk,
    Indexed(Palette),
}

/// Whether samples are brightness, which is scaled to 8 bits, or class numbers, which are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Colours,
    Classes,
}

impl Purpose {
    /// Makes a byte of a sample whose full brightness is `white`. For 16 bits, that is the high byte.
    #[inline]
    pub(super) fn narrow(self, value: i64, white: i64) -> Result<u8> {
        match self {
            Self::Colours => Ok((value.clamp(0, white) * 256 / (white + 1)) as u8),
            Self::Classes => u8::try_from(value).map_err(|_| {
                Error::data(format!("the mask holds the value {value}; renumber its classes from 0 to 255"))
            }),
        }
    }
}

/// A whole image, with a byte for each sample and no padding.
pub(super) struct Raster {
    pub(super) layout: Layout,
    pub(super) samples: Vec<u8>,
}

impl Raster {
    pub(super) fn write_window(&self, width: usize, channels: usize, window: Rect, out: &mut [u8]) {
        let step = self.layout.samples();
        let rows = self.samples.chunks_exact(width * step).skip(window.top);
        for (row, out) in rows.zip(out.chunks_exact_mut(window.width * channels)) {
            self.layout.convert(&row[window.left * step..][..window.width * step], channels, out);
        }
    }

    pub(super) fn write_classes(&self, width: usize, out: &mut [u8]) -> Result<()> {
        let step = self.layout.samples();
        if step == 1 {
            out.copy_from_slice(&self.samples);
            return Ok(());
        }
        for (index, (pixel, out)) in self.samples.chunks_exact(step).zip(out).enumerate() {
            if matches!(self.layout, Layout::Cmyk) || step > 2 && (pixel[0] != pixel[1] || pixel[0] != pixel[2]) {
                return Err(Error::data(format!(
                    "the mask is in colour (at row {}, column {}), so it has no class numbers; save it as a grey or \
                     palette PNG",
                    index / width,
                    index % width
                )));
            }
            *out = pixel[0];
        }
        Ok(())
    }
}

impl Layout {
    pub(super) fn samples(&self) -> usize {
        match self {
            Self::Grey | Self::Indexed(_) => 1,
            Self::GreyAlpha => 2,
            Self::Rgb => 3,
            Self::Rgba | Self::Cmyk => 4,
        }
    }

    /// Converts a run of pixels to grey, RGB or RGBA.
    pub(super) fn convert(&self, samples: &[u8], channels: usize, out: &mut [u8]) {
        match (self, channels) {
            (Self::Grey, 1) | (Self::Rgb, 3) | (Self::Rgba, 4) => out.copy_from_slice(samples),
            (Self::Grey, _) => convert(samples, channels, out, |[grey]| [grey, grey, grey, 255]),
            (Self::GreyAlpha, _) => convert(samples, channels, out, |[grey, alpha]| [grey, grey, grey, alpha]),
            (Self::Rgb, _) => convert(samples, channels, out, |[red, green, blue]| [red, green, blue, 255]),
            (Self::Rgba, _) => convert(samples, channels, out, |pixel| pixel),
            (Self::Cmyk, _) => convert(samples, channels, out, cmyk_to_rgba),
            (Self::Indexed(palette), _) => convert(samples, channels, out, |[index]| palette[usize::from(index)]),
        }
    }
}

fn convert<const N: usize>(samples: &[u8], channels: usize, out: &mut [u8], rgba: impl Fn([u8; N]) -> [u8; 4]) {
    let pixels = samples.as_chunks().0.iter().map(|&pixel| rgba(pixel));
    match channels {
        1 => pixels.zip(out).for_each(|(pixel, out)| *out = luma(pixel)),
        3 => pixels.zip(out.as_chunks_mut().0).for_each(|([red, green, blue, _], out)| *out = [red, green, blue]),
        _ => pixels.zip(out.as_chunks_mut().0).for_each(|(pixel, out)| *out = pixel),
    }
}

/// The weights of ITU-R BT.601, in 16 fractional bits.
fn luma([red, green, blue, _]: [u8; 4]) -> u8 {
    ((u32::from(red) * 19595 + u32::from(green) * 38470 + u32::from(blue) * 7471 + 0x8000) >> 16) as u8
}

fn cmyk_to_rgba([cyan, magenta, yellow, black]: [u8; 4]) -> [u8; 4] {
    let paper = u16::from(255 - black);
    let light = |ink| (paper - (u16::from(ink) * paper + 127) / 255) as u8;
    [light(cyan), light(magenta), light(yellow), 255]
}

/// An opaque palette, black past the last of `colours`.
pub(super) fn palette(colours: impl Iterator<Item = [u8; 3]>) -> Palette {
    let mut palette = Box::new([[0, 0, 0, 255]; 256]);
    palette.iter_mut().zip(colours).for_each(|(entry, colour)| entry[..3].copy_from_slice(&colour));
    palette
}

/// Greys from 0 to `white`. As a palette, they leave the stored values for masks.
pub(super) fn greys(white: usize) -> Palette {
    palette((0..256).map(|value| [rescale(value, white); 3]))
}

/// The nearest byte to `value / white`, with ties to even as in Python.
pub(super) fn rescale(value: usize, white: usize) -> u8 {
    (value as f64 / white as f64 * 255.0).round_ties_even() as u8
}

/// The values of 1, 2, 4 or 8 bits in `packed`, from the high end of each byte.
pub(super) fn unpack(packed: &[u8], bits: usize) -> impl Iterator<Item = u8> {
    (0..packed.len() * 8 / bits).map(move |index| packed[index * bits / 8] << (index * bits % 8) >> (8 - bits))
}

/// Puts the rows of `frame` at `place` in an image `width` pixels wide, of `step` bytes each.
pub(super) fn paste(frame: &[u8], place: Rect, step: usize, width: usize, canvas: &mut [u8]) {
    for (row, line) in frame.chunks_exact(place.width * step).zip(canvas.chunks_exact_mut(width * step).skip(place.top))
    {
        line[place.left * step..][..row.len()].copy_from_slice(row);
    }
}
