//! BMP. The `image` crate rounds 5- and 6-bit channels otherwise than Pillow, and hides most palette indices.

use super::Format::Bmp;
use super::little_endian;
use super::raster::{Layout, Raster, palette, unpack};
use crate::base::error::Result;

const FILE_HEADER: usize = 14;
/// The length of the oldest header, which has 16-bit sides and no compression.
const CORE_HEADER: usize = 12;
const MASKS: usize = FILE_HEADER + 40;

const PLAIN: usize = 0;
const RUNS_OF_8_BITS: usize = 1;
const RUNS_OF_4_BITS: usize = 2;
const BIT_FIELDS: usize = 3;
const ALPHA_BIT_FIELDS: usize = 6;

pub(super) fn has_magic(bytes: &[u8]) -> bool {
    bytes.starts_with(b"BM") && matches!(little_endian(bytes, FILE_HEADER, 4), Some(12 | 40 | 52 | 56 | 64 | 108 | 124))
}

pub(super) fn size(bytes: &[u8]) -> Result<(usize, usize)> {
    Info::read(bytes).map(|info| (info.width, info.height)).ok_or_else(|| Bmp.cut_short())
}

struct Info {
    len: usize,
    width: usize,
    height: usize,
    is_top_down: bool,
    bits: usize,
    compression: usize,
    colours: usize,
    pixels_at: usize,
}

impl Info {
    fn read(bytes: &[u8]) -> Option<Self> {
        let field = |at, len| little_endian(bytes, at, len);
        let (pixels_at, len) = (field(10, 4)?, field(FILE_HEADER, 4)?);
        let (width, height, bits, compression, colours) = if len == CORE_HEADER {
            (field(18, 2)?, field(20, 2)? as i32, field(24, 2)?, PLAIN, 0)
        } else {
            (field(18, 4)?, field(22, 4)? as i32, field(28, 2)?, field(30, 4)?, field(46, 4)?)
        };
        let (is_top_down, height) = (height < 0, height.unsigned_abs() as usize);
        Some(Self { len, width, height, is_top_down, bits, compression, colours, pixels_at })
    }

    /// The uncompressed rows from the top. The last in the file may lack its padding.
    fn rows<'a>(&self, data: &'a [u8]) -> Result<impl Iterator<Item = &'a [u8]>> {
        let len = (self.width * self.bits).div_ceil(8);
        let stride = len.next_multiple_of(4);
        if data.len() < stride * (self.height - 1) + len {
            return Err(Bmp.cut_short());
        }
        Ok((0..self.height).map(move |row| &data[self.flip(row) * stride..][..len]))
    }

    fn flip(&self, row: usize) -> usize {
        if self.is_top_down { row } else { self.height - 1 - row }
    }
}

pub(super) fn decode(bytes: &[u8]) -> Result<Raster> {
    let info = Info::read(bytes).ok_or_else(|| Bmp.cut_short())?;
    let mask = |index: usize| little_endian(bytes, MASKS + index * 4, 4).ok_or_else(|| Bmp.cut_short());
    let has_alpha_mask = info.len >= 56 || info.compression == ALPHA_BIT_FIELDS;
    let masks = match (info.compression, info.bits) {
        (PLAIN, 1 | 2 | 4 | 8) | (RUNS_OF_8_BITS, 8) | (RUNS_OF_4_BITS, 4) => return decode_indexed(bytes, &info),
        (PLAIN, 16) => vec![0x7C00, 0x3E0, 0x1F],
        (PLAIN, 24 | 32) => vec![0xFF_0000, 0xFF00, 0xFF],
        (BIT_FIELDS | ALPHA_BIT_FIELDS, 16 | 24 | 32) => match [mask(0)?, mask(1)?, mask(2)?] {
            [0, 0, 0] => vec![0xFF_0000, 0xFF00, 0xFF, 0xFF00_0000],
            // Like Pillow, take alpha only from pixels of 32 bits.
            [red, green, blue] if has_alpha_mask && info.bits == 32 && mask(3)? != 0 => {
                vec![red, green, blue, mask(3)?]
            }
            colours => colours.to_vec(),
        },
        (compression, bits) => return Err(Bmp.unsupported(format!("{bits}-bit, compression {compression}"))),
    };
    let rows = info.rows(bytes.get(info.pixels_at..).unwrap_or_default())?;
    let mut samples = vec![0; info.width * info.height * masks.len()];
    for (row, out) in rows.zip(samples.chunks_exact_mut(info.width * masks.len())) {
        for (channel, &mask) in masks.iter().enumerate().filter(|&(_, &mask)| mask != 0) {
            let shift = mask.trailing_zeros() as usize;
            let pairs = row.chunks_exact(info.bits / 8).zip(out.chunks_exact_mut(masks.len()));
            if mask >> shift == 0xFF && shift.is_multiple_of(8) && shift < info.bits {
                pairs.for_each(|(pixel, out)| out[channel] = pixel[shift / 8]);
            } else {
                let value = |pixel: &[u8]| little_endian(pixel, 0, pixel.len()).unwrap_or(0) & mask;
                pairs.for_each(|(pixel, out)| out[channel] = (value(pixel) * 255 / mask) as u8);
            }
        }
    }
    Ok(Raster { layout: if masks.len() == 4 { Layout::Rgba } else { Layout::Rgb }, samples })
}

fn decode_indexed(bytes: &[u8], info: &Info) -> Result<Raster> {
    let entry = if info.len == CORE_HEADER { 3 } else { 4 };
    let count = if info.colours == 0 { 1 << info.bits } else { info.colours };
    let palette_at = FILE_HEADER + info.len;
    // Some writers leave the palette out of the offset.
    let pixels_at = if info.pixels_at <= palette_at { palette_at + count * entry } else { info.pixels_at };
    let colours = bytes.get(palette_at..pixels_at).ok_or_else(|| Bmp.cut_short())?;
    let palette = palette(colours.chunks_exact(entry).take(count).map(|colour| [colour[2], colour[1], colour[0]]));
    let data = &bytes[pixels_at..];
    let samples = if info.compression == PLAIN {
        info.rows(data)?.flat_map(|row| unpack(row, info.bits).take(info.width)).collect()
    } else {
        expand_runs(data, info).ok_or_else(|| Bmp.cut_short())?
    };
    Ok(Raster { layout: Layout::Indexed(palette), samples })
}

fn expand_runs(mut data: &[u8], info: &Info) -> Option<Vec<u8>> {
    let mut samples = vec![0; info.width * info.height];
    let (mut row, mut column) = (0, 0);
    while row < info.height && (row + 1 < info.height || column < info.width) {
        let line = samples[info.flip(row) * info.width..][..info.width].iter_mut().skip(column);
        match *data.split_off(..2)? {
            [0, 0] => (row, column) = (row + 1, 0),
            [0, 1] => break,
            [0, 2] => {
                let jump = data.split_off(..2)?;
                (row, column) = (row + usize::from(jump[1]), column + usize::from(jump[0]));
            }
            [0, count] => {
                let count = usize::from(count);
                let packed = data.split_off(..(count * info.bits).div_ceil(16) * 2)?;
                line.zip(unpack(packed, info.bits).take(count)).for_each(|(out, index)| *out = index);
                column += count;
            }
            [count, value] => {
                let pair = if info.bits == 4 { [value >> 4, value & 15] } else { [value; 2] };
                line.take(count.into()).enumerate().for_each(|(at, out)| *out = pair[at % 2]);
                column += usize::from(count);
            }
            _ => return None,
        }
    }
    Some(samples)
}
