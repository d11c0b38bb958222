//! PBM, PGM and PPM, plain and binary. The `image` crate rescales samples, which masks need as stored.

use super::Format::Netpbm;
use super::raster::{Layout, Purpose, Raster, greys, rescale, unpack};
use crate::base::error::Result;

/// Text can start with "P1 " too, so both sides have to follow.
pub(super) fn has_magic(bytes: &[u8]) -> bool {
    matches!(bytes, [b'P', b'1'..=b'6', space, ..] if space.is_ascii_whitespace()) && size(bytes).is_ok()
}

pub(super) fn size(bytes: &[u8]) -> Result<(usize, usize)> {
    let mut text = Text(&bytes[2..]);
    Ok((text.number()?, text.number()?))
}

pub(super) fn decode(bytes: &[u8], purpose: Purpose) -> Result<Raster> {
    let kind = bytes[1];
    let mut text = Text(&bytes[2..]);
    let (width, height) = (text.number()?, text.number()?);
    let white = if matches!(kind, b'1' | b'4') { 1 } else { text.number()? };
    if !(1..=65535).contains(&white) {
        return Err(Netpbm.damaged(format!("its largest value is {white}")));
    }
    let layout = match kind {
        b'3' | b'6' => Layout::Rgb,
        _ if white < 255 => Layout::Indexed(greys(white)),
        _ => Layout::Grey,
    };
    let count = width * height * layout.samples();
    let narrow = |value: usize| match layout {
        Layout::Rgb if purpose == Purpose::Colours => Ok(rescale(value, white)),
        _ => purpose.narrow(value as i64, white.max(255) as i64),
    };
    let data = text.0;
    // One white space ends the header of the binary kinds.
    let binary = |len: usize| data.get(1..=len).ok_or_else(|| Netpbm.cut_short());
    let samples = match kind {
        b'1' => (0..count).map(|_| text.bit().map(|ink| 1 - ink)).collect::<Result<_>>()?,
        b'2' | b'3' => (0..count).map(|_| narrow(text.number()?)).collect::<Result<_>>()?,
        b'4' => {
            let rows = binary(width.div_ceil(8) * height)?.chunks_exact(width.div_ceil(8));
            rows.flat_map(|row| unpack(row, 1).take(width)).map(|ink| 1 - ink).collect()
        }
        _ if white == 255 => binary(count)?.to_vec(),
        _ if white < 255 => binary(count)?.iter().map(|&value| narrow(value.into())).collect::<Result<_>>()?,
        _ => {
            let pairs = binary(count * 2)?.as_chunks().0;
            pairs.iter().map(|&pair| narrow(u16::from_be_bytes(pair).into())).collect::<Result<_>>()?
        }
    };
    Ok(Raster { layout, samples })
}

/// The part of a file that is not yet read.
struct Text<'a>(&'a [u8]);

impl Text<'_> {
    fn skip_to_value(&mut self) -> Result<()> {
        loop {
            self.0 = self.0.trim_ascii_start();
            match self.0 {
                [] => return Err(Netpbm.cut_short()),
                [b'#', ..] => self.0 = &self.0[memchr::memchr2(b'\n', b'\r', self.0).unwrap_or(self.0.len())..],
                _ => return Ok(()),
            }
        }
    }

    fn number(&mut self) -> Result<usize> {
        self.skip_to_value()?;
        let (digits, rest) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.0 = rest;
        let is_whole_word = rest.first().is_none_or(|&next| next.is_ascii_whitespace() || next == b'#');
        if !(is_whole_word && (1..=10).contains(&digits.len())) {
            return Err(Netpbm.damaged("a value is not a number"));
        }
        Ok(digits.iter().fold(0, |value, digit| value * 10 + usize::from(digit - b'0')))
    }

    /// The pixels of a plain PBM need no space between them.
    fn bit(&mut self) -> Result<u8> {
        self.skip_to_value()?;
        match self.0.split_off_first() {
            Some(digit @ (b'0' | b'1')) => Ok(digit - b'0'),
            _ => Err(Netpbm.damaged("a pixel is not 0 or 1")),
        }
    }
}
