//! The first page of a TIFF, through the `tiff` crate.
//!
//! That crate refuses palettes and inverts masks in which white is zero. So the file is presented to it as plain
//! bands of numbers, and [`Coding`] gives them their meaning.

use std::borrow::Cow;
use std::io::{Cursor, ErrorKind};

use tiff::TiffError;
use tiff::decoder::{ChunkType, Limits};
use tiff::tags::{CompressionMethod as Compression, PhotometricInterpretation as Photometric, SampleFormat, Tag};

use super::Format::Tiff;
use super::directory::Entry;
use super::raster::{Layout, Purpose, Raster, greys, palette, unpack};
use super::{Header, big_endian, jpeg};
use crate::base::error::{Error, Result};
use crate::ops::memory::zeroed;

type Decoder<'a> = tiff::decoder::Decoder<Cursor<Cow<'a, [u8]>>>;

/// The samples of a pixel: CMYK, alpha and a few extra. More would multiply the memory that `max_pixels` allows.
const MAX_SAMPLES: usize = 8;
/// Tiles may cover four times the image, or this many pixels, as writers use their usual tiles for small images too.
const MAX_PADDED_PIXELS: usize = 1 << 25;

const NOT_ALPHA: usize = 0;
const PREMULTIPLIED_ALPHA: usize = 1;

fn open(bytes: &[u8]) -> Result<Decoder<'_>> {
    Decoder::new(Cursor::new(Cow::Borrowed(bytes))).map_err(explain)
}

fn explain(error: TiffError) -> Error {
    match error {
        TiffError::IoError(error) if error.kind() == ErrorKind::UnexpectedEof => Tiff.cut_short(),
        TiffError::UnsupportedError(why) => Tiff.unreadable(why),
        other => Tiff.damaged(other),
    }
}

fn values(decoder: &mut Decoder, tag: Tag) -> Result<Vec<usize>> {
    Ok(decoder.find_tag_unsigned_vec(tag).map_err(explain)?.unwrap_or_default())
}

fn first(decoder: &mut Decoder, tag: Tag) -> Result<Option<usize>> {
    Ok(values(decoder, tag)?.first().copied())
}

pub(super) fn size(bytes: &[u8]) -> Result<(usize, usize)> {
    let (width, height) = open(bytes)?.dimensions().map_err(explain)?;
    Ok((width as usize, height as usize))
}

pub(super) fn decode(bytes: &[u8], header: &Header, purpose: Purpose) -> Result<Raster> {
    let mut decoder = open(bytes)?;
    let coding = Coding::of(&mut decoder)?;
    let layout = coding.layout(&mut decoder)?;
    let (width, step) = (header.width, layout.samples());
    let is_planar = first(&mut decoder, Tag::PlanarConfiguration)? == Some(2);
    let (planes, interleaved) = if is_planar { (step, 1) } else { (1, coding.samples) };
    let (chunk_width, chunk_height) = check_chunks(&mut decoder, bytes, header, &coding)?;
    let mut decoder = as_bands(decoder, header, &coding)?;

    let row_len = (chunk_width * interleaved * coding.bits).div_ceil(8);
    let mut chunk = zeroed::<u8>(row_len * chunk_height)?;
    let mut samples = zeroed::<u8>(width * header.height * step)?;
    let mut stored = Vec::new();
    let mut index = 0;
    // The crate's own loop over the chunks overruns its buffer when planes are tiled, as in many GeoTIFF files.
    for plane in 0..planes {
        for band in samples.chunks_mut(chunk_height * width * step) {
            for left in (0..width).step_by(chunk_width) {
                decoder.read_chunk_bytes(index, &mut chunk).map_err(explain)?;
                index += 1;
                for (row, line) in chunk.chunks_exact(row_len).zip(band.chunks_exact_mut(width * step)) {
                    let out = &mut line[left * step..(left + chunk_width).min(width) * step];
                    if coding.bits == 8 && coding.photometric != Photometric::WhiteIsZero && interleaved == step {
                        out.copy_from_slice(&row[..out.len()]);
                        continue;
                    }
                    coding.read_row(row, &mut stored);
                    for (pixel, out) in stored.chunks_exact(interleaved).zip(out.chunks_exact_mut(step)) {
                        for (channel, &value) in (plane..step).zip(pixel) {
                            let is_alpha = step % 2 == 0 && channel == step - 1;
                            out[channel] =
                                coding.narrow(value, channel, if is_alpha { Purpose::Colours } else { purpose })?;
                        }
                    }
                }
            }
        }
    }
    coding.convert_colours(&layout, &mut samples);
    Ok(Raster { layout, samples })
}

/// The width and height of the strips or tiles, once it is known that they take memory in step with the image.
fn check_chunks(decoder: &mut Decoder, bytes: &[u8], header: &Header, coding: &Coding) -> Result<(usize, usize)> {
    let (width, height) = decoder.chunk_dimensions();
    let (width, height) = (width as usize, height as usize);
    let (height, offsets, lengths) = match decoder.get_chunk_type() {
        ChunkType::Strip => (height.min(header.height), Tag::StripOffsets, Tag::StripByteCounts),
        ChunkType::Tile => (height, Tag::TileOffsets, Tag::TileByteCounts),
    };
    let padded = header.width.next_multiple_of(width).saturating_mul(header.height.next_multiple_of(height));
    if padded > (4 * header.width * header.height).max(MAX_PADDED_PIXELS) {
        return Err(Tiff.damaged(format!("its tiles have {width}x{height} pixels")));
    }
    // Plain pixels need no length, and some writers state a wrong one.
    if coding.compression != Compression::None {
        for (offset, len) in values(decoder, offsets)?.into_iter().zip(values(decoder, lengths)?) {
            let data = bytes.get(offset..).and_then(|data| data.get(..len)).ok_or_else(|| Tiff.cut_short())?;
            // The crate allocates whatever size a JPEG chunk states, and takes its rows to be those of the chunk.
            let fits = |(columns, rows): (usize, usize)| columns == width && rows <= height.next_multiple_of(16);
            if coding.compression == Compression::ModernJPEG && !jpeg::size(data).is_ok_and(fits) {
                return Err(Tiff.damaged("a JPEG strip or tile has the wrong size"));
            }
        }
    }
    Ok((width, height))
}

/// A decoder that gives whole chunks of samples as they are stored. The file is copied only if it has to change.
fn as_bands<'a>(mut decoder: Decoder<'a>, header: &Header, coding: &Coding) -> Result<Decoder<'a>> {
    let mut tags = Vec::new();
    if !matches!((coding.photometric, coding.samples), (Photometric::BlackIsZero, _) | (Photometric::RGB, 3)) {
        tags.push((Tag::PhotometricInterpretation, 1));
    }
    // The crate has no 12-bit samples, which scientific cameras write, but three of 4 bits take the same bytes.
    if coding.bits == 12 {
        tags.extend([(Tag::BitsPerSample, 4), (Tag::SamplesPerPixel, 3)]);
    }
    // As in libtiff, a predictor is a part of the other compressions only.
    let has_predictor = first(&mut decoder, Tag::Predictor)?.is_some_and(|predictor| predictor != 1);
    if has_predictor && matches!(coding.compression, Compression::None | Compression::PackBits) {
        tags.push((Tag::Predictor, 1));
    }
    // The crate reads a tile that overhangs the right edge row by row, and then can lose the last codes of LZW.
    let (chunk_width, chunk_height) = decoder.chunk_dimensions();
    if !header.width.is_multiple_of(chunk_width as usize) {
        tags.push((Tag::ImageWidth, header.width.next_multiple_of(chunk_width as usize) as u32));
    }
    // Scanners state 2^32 - 1 rows for a single strip, which the fax decoder cannot count.
    if coding.compression == Compression::Fax4 && chunk_height > u32::from(u16::MAX) {
        tags.push((Tag::RowsPerStrip, header.height as u32));
    }
    let is_bit_reversed = first(&mut decoder, Tag::FillOrder)? == Some(2);
    for &(tag, value) in &tags {
        let file = decoder.inner().get_mut().to_mut();
        Entry::find(file, tag).ok_or_else(|| Tiff.damaged(format!("it lacks {tag:?}")))?.overwrite(file, value);
    }
    if !tags.is_empty() {
        decoder.seek_to_image(0).map_err(explain)?;
    }
    // The crate ignores the order of bits. It reads no tag after this, so the whole file can be reversed.
    if is_bit_reversed && coding.compression != Compression::ModernJPEG {
        decoder.inner().get_mut().to_mut().iter_mut().for_each(|byte| *byte = byte.reverse_bits());
    }
    Ok(decoder.with_limits(Limits::unlimited()))
}

/// How the samples are stored, and what they mean.
struct Coding {
    samples: usize,
    bits: usize,
    number: SampleFormat,
    photometric: Photometric,
    compression: Compression,
    extra_sample: Option<usize>,
}

impl Coding {
    fn of(decoder: &mut Decoder) -> Result<Self> {
        let mut or_one = |tag| first(decoder, tag).map(|value| value.unwrap_or(1));
        let coding = Self {
            samples: or_one(Tag::SamplesPerPixel)?,
            bits: or_one(Tag::BitsPerSample)?,
            number: SampleFormat::from_u16_exhaustive(or_one(Tag::SampleFormat)? as u16),
            photometric: Photometric::from_u16(or_one(Tag::PhotometricInterpretation)? as u16)
                .ok_or_else(|| Tiff.damaged("it states no colour model"))?,
            compression: Compression::from_u16_exhaustive(or_one(Tag::Compression)? as u16),
            extra_sample: first(decoder, Tag::ExtraSamples)?,
        };
        let Self { samples, bits, number, .. } = coding;
        let is_known = match (number, bits) {
            (SampleFormat::Uint, 8 | 16) => samples <= MAX_SAMPLES,
            (SampleFormat::Uint, 1 | 2 | 4 | 12 | 32) | (SampleFormat::Int, 8 | 16 | 32) => samples == 1,
            (SampleFormat::IEEEFP, 32) => samples == 1,
            _ => false,
        };
        let kind = if number == SampleFormat::IEEEFP { "floating-point" } else { "integer" };
        match coding.compression.to_u16() {
            2 | 3 | 32771 => Err(Tiff.unsupported("Group 3 fax")),
            6 => Err(Tiff.unsupported("old-style JPEG-compressed")),
            34925 => Err(Tiff.unsupported("LZMA-compressed")),
            50001 => Err(Tiff.unsupported("WebP-compressed")),
            7 if bits != 8 => Err(Tiff.unsupported(format!("{bits}-bit JPEG-compressed"))),
            _ if !is_known => Err(Tiff.unsupported(format!("{samples}-channel {bits}-bit {kind}"))),
            _ => Ok(coding),
        }
    }

    fn layout(&self, decoder: &mut Decoder) -> Result<Layout> {
        use Photometric::{BlackIsZero, CMYK, RGB, RGBPalette, WhiteIsZero, YCbCr};
        let may_have_alpha = self.extra_sample != Some(NOT_ALPHA);
        Ok(match (self.photometric, self.samples) {
            (WhiteIsZero | BlackIsZero, 1) if self.bits < 8 => Layout::Indexed(greys((1 << self.bits) - 1)),
            (WhiteIsZero | BlackIsZero, 2) if may_have_alpha => Layout::GreyAlpha,
            (WhiteIsZero | BlackIsZero, 1 | 2) | (YCbCr, 1) => Layout::Grey,
            (RGB, 4..) if may_have_alpha => Layout::Rgba,
            (RGB, 3..) => Layout::Rgb,
            (YCbCr, 3) if self.compression == Compression::ModernJPEG => Layout::Rgb,
            (CMYK, 4..) => Layout::Cmyk,
            (RGBPalette, 1 | 2) if self.bits <= 8 => {
                let map = decoder.get_tag_u16_vec(Tag::ColorMap).map_err(explain)?;
                let count = map.len() / 3;
                let colour = |index| [0, 1, 2].map(|part| (map[part * count + index] >> 8) as u8);
                Layout::Indexed(palette((0..count).map(colour)))
            }
            (photometric, samples) => return Err(Tiff.unsupported(format!("{samples}-channel {photometric:?}"))),
        })
    }

    /// The crate has put samples of 16 and 32 bits in this machine's order.
    fn read_row(&self, row: &[u8], stored: &mut Vec<u32>) {
        stored.clear();
        match self.bits {
            ..=8 => stored.extend(unpack(row, self.bits).map(u32::from)),
            12 => stored.extend((0..row.len() * 2 / 3).filter_map(|index| {
                big_endian(row, index * 3 / 2, 2)
                    .map(|pair| (if index % 2 == 0 { pair >> 4 } else { pair & 0xFFF }) as u32)
            })),
            16 => stored.extend(row.as_chunks().0.iter().map(|&bytes| u32::from(u16::from_ne_bytes(bytes)))),
            _ => stored.extend(row.as_chunks().0.iter().map(|&bytes| u32::from_ne_bytes(bytes))),
        }
    }

    /// Signed, 32-bit and floating-point samples have no natural white, so they must be bytes already.
    fn narrow(&self, stored: u32, channel: usize, purpose: Purpose) -> Result<u8> {
        let value: f64 = match (self.number, self.bits) {
            (SampleFormat::IEEEFP, _) => f32::from_bits(stored).into(),
            (_, 32) => (stored as i32).into(),
            (SampleFormat::Int, 16) => (stored as i16).into(),
            (_, bits) => {
                let (stored, white) = (i64::from(stored), (1_i64 << bits) - 1);
                let is_inverted =
                    self.photometric == Photometric::WhiteIsZero && channel == 0 && purpose == Purpose::Colours;
                return purpose.narrow(if is_inverted { white - stored } else { stored }, white.max(255));
            }
        };
        if purpose == Purpose::Classes || ((0.0..=255.0).contains(&value) && value.fract() == 0.0) {
            return purpose.narrow(value as i64, 255);
        }
        Err(Error::data(format!(
            "this TIFF holds the value {value}, which is no grey level from 0 to 255; \
             scale it to 8 or 16 bits, or store it as an array"
        )))
    }

    /// Turns YCbCr into RGB, and premultiplied alpha into the plain kind.
    fn convert_colours(&self, layout: &Layout, samples: &mut [u8]) {
        match layout {
            Layout::Rgb if self.photometric == Photometric::YCbCr => jpeg::ycbcr_to_rgb(samples),
            Layout::GreyAlpha | Layout::Rgba if self.extra_sample == Some(PREMULTIPLIED_ALPHA) => {
                let colours = layout.samples() - 1;
                for pixel in samples.chunks_exact_mut(colours + 1) {
                    let alpha = u16::from(pixel[colours]);
                    for sample in &mut pixel[..colours] {
                        *sample = (u16::from(*sample) * 255).checked_div(alpha).unwrap_or(0).min(255) as u8;
                    }
                }
            }
            _ => {}
        }
    }
}
