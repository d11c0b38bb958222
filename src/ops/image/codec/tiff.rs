//! The first page of a TIFF, read a row at a time, so that memory follows the image and not its tiles.
//!
//! The `image` crate's reader has neither palettes nor Zstandard.

use std::io::{self, Read};

use weezl::{BitOrder, LzwStatus};

use super::Format::Tiff;
use super::Header;
use super::directory::Directory;
use super::raster::{Layout, Purpose, Raster, greys, palette, unpack};
use crate::base::error::{Error, Result};

const WIDTH: usize = 256;
const HEIGHT: usize = 257;
const BITS_PER_SAMPLE: usize = 258;
const COMPRESSION: usize = 259;
const PHOTOMETRIC: usize = 262;
const FILL_ORDER: usize = 266;
const STRIP_OFFSETS: usize = 273;
const SAMPLES_PER_PIXEL: usize = 277;
const ROWS_PER_STRIP: usize = 278;
const STRIP_LENGTHS: usize = 279;
const PLANAR: usize = 284;
const PREDICTOR: usize = 317;
const COLOUR_MAP: usize = 320;
const TILE_WIDTH: usize = 322;
const TILE_HEIGHT: usize = 323;
const TILE_OFFSETS: usize = 324;
const TILE_LENGTHS: usize = 325;
const EXTRA_SAMPLES: usize = 338;
const SAMPLE_FORMAT: usize = 339;

const WHITE_IS_ZERO: usize = 0;
const BLACK_IS_ZERO: usize = 1;
const RGB: usize = 2;
const PALETTE: usize = 3;
const CMYK: usize = 5;
const YCBCR: usize = 6;
const LAB: usize = 8;

const UNSIGNED: usize = 1;
const SIGNED: usize = 2;
const FLOAT: usize = 3;

const NOT_ALPHA: usize = 0;
const PREMULTIPLIED_ALPHA: usize = 1;

const MOST_SAMPLES: usize = 8;
/// Writers use their usual tiles for small images too.
const WIDEST_OVERHANGING_TILE: usize = 4096;

pub(super) fn size(bytes: &[u8]) -> Result<(usize, usize)> {
    let tags = Directory::read(bytes).ok_or_else(|| Tiff.cut_short())?;
    tags.first(WIDTH).zip(tags.first(HEIGHT)).ok_or_else(|| Tiff.damaged("it states no size"))
}

pub(super) fn decode(bytes: &[u8], header: &Header, purpose: Purpose) -> Result<Raster> {
    let tags = Directory::read(bytes).ok_or_else(|| Tiff.cut_short())?;
    let compression = Compression::of(tags)?;
    let coding = Coding::of(tags)?;
    let layout = coding.layout()?;
    let step = layout.samples();

    let is_tiled = tags.has(TILE_OFFSETS);
    let (offsets, lengths) = if is_tiled { (TILE_OFFSETS, TILE_LENGTHS) } else { (STRIP_OFFSETS, STRIP_LENGTHS) };
    let tile_width = tags.first(TILE_WIDTH).unwrap_or(header.width);
    let tile_height = tags.first(TILE_HEIGHT).or(tags.first(ROWS_PER_STRIP)).unwrap_or(header.height);
    if tile_width == 0 || tile_height == 0 || tile_width > (2 * header.width).max(WIDEST_OVERHANGING_TILE) {
        return Err(Tiff.damaged(format!("its tiles have {tile_width}x{tile_height} pixels")));
    }
    let mut offsets = tags.values(offsets).ok_or_else(|| Tiff.cut_short())?;
    let mut lengths = tags.values(lengths);
    let (planes, interleaved) = if tags.first(PLANAR) == Some(2) { (step, 1) } else { (1, coding.samples) };
    let is_bit_reversed = tags.first(FILL_ORDER) == Some(2);

    let mut samples = vec![0; header.width * header.height * step];
    let mut row = vec![0; (tile_width * interleaved * coding.bits).div_ceil(8)];
    let mut values = Vec::new();
    let mut reversed = Vec::new();
    for plane in 0..planes {
        for band in samples.chunks_mut(tile_height.min(header.height) * header.width * step) {
            for left in (0..header.width).step_by(tile_width) {
                let offset = offsets.next().ok_or_else(|| Tiff.damaged("strips or tiles are missing"))?;
                let mut data = bytes.get(offset..).ok_or_else(|| Tiff.cut_short())?;
                // Plain pixels need no length, and some writers state a wrong one.
                let len = match compression {
                    Compression::None => Some(row.len() * (band.len() / header.width / step)),
                    _ => lengths.as_mut().and_then(Iterator::next),
                };
                data = data.get(..len.unwrap_or(data.len())).ok_or_else(|| Tiff.cut_short())?;
                if is_bit_reversed {
                    reversed.clear();
                    reversed.extend(data.iter().map(|byte| byte.reverse_bits()));
                    data = &reversed;
                }
                let mut reader = compression.reader(data).map_err(explain)?;
                for line in band.chunks_exact_mut(header.width * step) {
                    reader.read_exact(&mut row).map_err(explain)?;
                    coding.undo_prediction(&mut row, interleaved, &mut values);
                    let out = &mut line[left * step..(left + tile_width).min(header.width) * step];
                    if coding.is_plain_bytes() && interleaved == step {
                        out.copy_from_slice(&row[..out.len()]);
                        continue;
                    }
                    coding.read_values(&row, &mut values);
                    for (pixel, out) in values.chunks_exact(interleaved).zip(out.chunks_exact_mut(step)) {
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
    if matches!(layout, Layout::GreyAlpha | Layout::Rgba) && tags.first(EXTRA_SAMPLES) == Some(PREMULTIPLIED_ALPHA) {
        for pixel in samples.chunks_exact_mut(step) {
            let alpha = u16::from(pixel[step - 1]);
            for sample in &mut pixel[..step - 1] {
                *sample = (u16::from(*sample) * 255).checked_div(alpha).unwrap_or(0).min(255) as u8;
            }
        }
    }
    Ok(Raster { layout, samples })
}

fn explain(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::UnexpectedEof { Tiff.cut_short() } else { Tiff.damaged(error) }
}

/// How the samples of a decompressed row are written, and what they mean.
struct Coding<'a> {
    tags: Directory<'a>,
    samples: usize,
    bits: usize,
    number: usize,
    photometric: usize,
    predictor: usize,
}

impl<'a> Coding<'a> {
    fn of(tags: Directory<'a>) -> Result<Self> {
        // The directory may come last, with its longer values after it.
        if [BITS_PER_SAMPLE, SAMPLE_FORMAT, EXTRA_SAMPLES]
            .iter()
            .any(|&tag| tags.has(tag) && tags.values(tag).is_none())
        {
            return Err(Tiff.cut_short());
        }
        let samples = tags.first(SAMPLES_PER_PIXEL).unwrap_or(1);
        let bits = tags.first(BITS_PER_SAMPLE).unwrap_or(1);
        let number = tags.first(SAMPLE_FORMAT).unwrap_or(UNSIGNED);
        let photometric = tags.first(PHOTOMETRIC).unwrap_or(WHITE_IS_ZERO);
        let is_compressed = tags.first(COMPRESSION).is_some_and(|code| !matches!(code, 1 | 32773));
        let predictor = tags.first(PREDICTOR).filter(|_| is_compressed).unwrap_or(1);
        if tags.values(BITS_PER_SAMPLE).is_some_and(|mut all| all.any(|other| other != bits)) {
            return Err(Tiff.unsupported("mixed-depth"));
        }
        if !matches!((predictor, bits), (1, _) | (2, 8 | 16 | 32) | (3, 32)) {
            return Err(Tiff.unsupported(format!("{bits}-bit, predictor {predictor}")));
        }
        let is_known = match (number, bits) {
            (UNSIGNED, 8 | 16) => (1..=MOST_SAMPLES).contains(&samples),
            (UNSIGNED, 1 | 2 | 4 | 12 | 32) | (SIGNED, 8 | 16 | 32) | (FLOAT, 32) => samples == 1,
            _ => false,
        };
        if !is_known {
            let kind = if number == FLOAT { "floating-point" } else { "integer" };
            return Err(Tiff.unsupported(format!("{samples}-channel {bits}-bit {kind}")));
        }
        Ok(Self { tags, samples, bits, number, photometric, predictor })
    }

    fn layout(&self) -> Result<Layout> {
        let may_have_alpha = self.tags.first(EXTRA_SAMPLES) != Some(NOT_ALPHA);
        Ok(match (self.photometric, self.samples) {
            (WHITE_IS_ZERO | BLACK_IS_ZERO, 1) if self.bits < 8 => Layout::Indexed(greys((1 << self.bits) - 1)),
            (WHITE_IS_ZERO | BLACK_IS_ZERO, 2) if may_have_alpha => Layout::GreyAlpha,
            (WHITE_IS_ZERO | BLACK_IS_ZERO, 1 | 2) | (YCBCR, 1) => Layout::Grey,
            (RGB, 4..) if may_have_alpha => Layout::Rgba,
            (RGB, 3..) => Layout::Rgb,
            (CMYK, 4..) => Layout::Cmyk,
            (PALETTE, 1 | 2) if self.bits <= 8 => {
                let map = self.tags.values(COLOUR_MAP).ok_or_else(|| Tiff.cut_short())?;
                let map: Vec<u8> = map.take(3 * 256).map(|value| (value >> 8) as u8).collect();
                let count = map.len() / 3;
                Layout::Indexed(palette((0..count).map(|index| [0, 1, 2].map(|colour| map[colour * count + index]))))
            }
            (YCBCR, _) => return Err(Tiff.unsupported("YCbCr")),
            (LAB, _) => return Err(Tiff.unsupported("CIELAB")),
            (photometric, samples) => {
                return Err(Tiff.unsupported(format!("{samples}-channel, photometric interpretation {photometric}")));
            }
        })
    }

    fn is_plain_bytes(&self) -> bool {
        self.bits == 8 && self.photometric != WHITE_IS_ZERO
    }

    /// Adds to each sample the one `distance` before it.
    fn undo_prediction(&self, row: &mut [u8], distance: usize, scratch: &mut Vec<usize>) {
        if self.predictor == 1 {
            return;
        }
        let size = self.bits / 8;
        let place = |byte: usize| if self.tags.is_big_endian { byte } else { size - 1 - byte };
        if size == 1 || self.predictor == 3 {
            (distance..row.len()).for_each(|at| row[at] = row[at].wrapping_add(row[at - distance]));
        } else {
            for at in (distance * size..row.len()).step_by(size) {
                let sum: usize =
                    [at, at - distance * size].iter().filter_map(|&at| self.tags.integer(row, at, size)).sum();
                (0..size).for_each(|byte| row[at + place(byte)] = (sum >> (8 * (size - 1 - byte))) as u8);
            }
        }
        if self.predictor == 3 {
            // The row holds the highest byte of every sample, then the next, and so on.
            scratch.clear();
            scratch.extend(row.iter().map(|&byte| usize::from(byte)));
            let count = row.len() / size;
            scratch.iter().enumerate().for_each(|(at, &byte)| row[at % count * size + place(at / count)] = byte as u8);
        }
    }

    fn read_values(&self, row: &[u8], values: &mut Vec<usize>) {
        values.clear();
        match self.bits {
            ..=8 => values.extend(unpack(row, self.bits).map(usize::from)),
            12 => values.extend((0..row.len() * 2 / 3).filter_map(|index| {
                super::big_endian(row, index * 3 / 2, 2)
                    .map(|pair| if index % 2 == 0 { pair >> 4 } else { pair & 0xFFF })
            })),
            bits => values.extend(row.chunks_exact(bits / 8).filter_map(|value| self.tags.integer(value, 0, bits / 8))),
        }
    }

    /// Signed, 32-bit and floating-point samples have no natural white, so they must be bytes already.
    fn narrow(&self, stored: usize, channel: usize, purpose: Purpose) -> Result<u8> {
        let byte = |value: f64| match purpose == Purpose::Classes
            || ((0.0..=255.0).contains(&value) && value.fract() == 0.0)
        {
            true => purpose.narrow(value as i64, 255),
            false => Err(Error::data(format!(
                "this TIFF holds the value {value}, which is no grey level from 0 to 255; \
                 scale it to 8 or 16 bits, or store it as an array"
            ))),
        };
        match (self.number, self.bits) {
            (FLOAT, _) => byte(f32::from_bits(stored as u32).into()),
            (_, 32) => byte((stored as i32).into()),
            (SIGNED, 16) => byte((stored as i16).into()),
            (_, bits) => {
                let white = (1 << bits) - 1;
                let is_inverted = self.photometric == WHITE_IS_ZERO && channel == 0 && purpose == Purpose::Colours;
                purpose.narrow(if is_inverted { white - stored as i64 } else { stored as i64 }, white.max(255))
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Compression {
    None,
    Lzw,
    Deflate,
    PackBits,
    Zstandard,
}

impl Compression {
    fn of(tags: Directory) -> Result<Self> {
        match tags.first(COMPRESSION).unwrap_or(1) {
            1 => Ok(Self::None),
            5 => Ok(Self::Lzw),
            8 | 32946 => Ok(Self::Deflate),
            32773 => Ok(Self::PackBits),
            50000 => Ok(Self::Zstandard),
            2..=4 | 32771 => Err(Tiff.unsupported("fax-compressed")),
            6 | 7 => Err(Tiff.unsupported("JPEG-compressed")),
            34925 => Err(Tiff.unsupported("LZMA-compressed")),
            50001 => Err(Tiff.unsupported("WebP-compressed")),
            code => Err(Tiff.unsupported(format!("compression {code} of"))),
        }
    }

    fn reader(self, data: &[u8]) -> io::Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::None => Box::new(data),
            // Early writers packed codes from the low bit, which shows in the first code, the one that clears.
            Self::Lzw if matches!(data, [0, second, ..] if second & 1 == 1) => {
                Box::new(Lzw { decoder: weezl::decode::Decoder::new(BitOrder::Lsb, 8), data })
            }
            Self::Lzw => {
                Box::new(Lzw { decoder: weezl::decode::Decoder::with_tiff_size_switch(BitOrder::Msb, 8), data })
            }
            Self::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(data)),
            Self::PackBits => Box::new(PackBits { data, remaining: 0, repeated: None }),
            Self::Zstandard => Box::new(zstd::stream::read::Decoder::with_buffer(data)?),
        })
    }
}

struct Lzw<'a> {
    decoder: weezl::decode::Decoder,
    data: &'a [u8],
}

impl Read for Lzw<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut has_stalled = false;
        loop {
            let step = self.decoder.decode_bytes(self.data, out);
            self.data = &self.data[step.consumed_in..];
            match step.status {
                _ if step.consumed_out == out.len() => return Ok(out.len()),
                Err(error) => return Err(io::Error::other(error)),
                Ok(LzwStatus::Ok) if step.consumed_out == 0 => {}
                // weezl also says this when it has just put a long code in its own buffer.
                Ok(LzwStatus::NoProgress) if step.consumed_out == 0 && !has_stalled => has_stalled = true,
                Ok(_) => return Ok(step.consumed_out),
            }
        }
    }
}

struct PackBits<'a> {
    data: &'a [u8],
    /// The bytes left in the current run, which are `repeated` or else follow in `data`.
    remaining: usize,
    repeated: Option<u8>,
}

impl Read for PackBits<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.remaining == 0 {
            (self.remaining, self.repeated, self.data) = match self.data {
                [128, rest @ ..] => (0, None, rest),
                [code @ ..128, rest @ ..] => (usize::from(*code) + 1, None, rest),
                [code, value, rest @ ..] => (257 - usize::from(*code), Some(*value), rest),
                _ => return Ok(0),
            };
        }
        let len = self.remaining.min(out.len());
        match self.repeated {
            Some(value) => out[..len].fill(value),
            None => self.data.read_exact(&mut out[..len])?,
        }
        self.remaining -= len;
        Ok(len)
    }
}
