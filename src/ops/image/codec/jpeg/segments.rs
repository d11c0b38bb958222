//! The structure of a JPEG file: marked segments, and what those before the first scan say.

use std::sync::LazyLock;

use super::super::Format::Jpeg;
use super::super::big_endian;
use crate::base::error::Result;

pub(super) const DHT: u8 = 0xC4;
pub(super) const SOI: u8 = 0xD8;
pub(super) const EOI: u8 = 0xD9;
pub(super) const SOS: u8 = 0xDA;
pub(super) const APP0: u8 = 0xE0;
pub(super) const APP1: u8 = 0xE1;
const DQT: u8 = 0xDB;
const DRI: u8 = 0xDD;
const APP14: u8 = 0xEE;

pub(super) struct Segment<'a> {
    pub(super) marker: u8,
    pub(super) body: &'a [u8],
}

impl Segment<'_> {
    pub(super) fn is_frame(&self) -> bool {
        matches!(self.marker, 0xC0..=0xC3 | 0xC5..=0xC7 | 0xC9..=0xCB | 0xCD..=0xCF)
    }
}

/// The whole segments of a file. Whatever lies between them, be it a scan's data or stray bytes, is passed over.
pub(super) struct Segments<'a> {
    pub(super) rest: &'a [u8],
}

impl<'a> Segments<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// Moves to the next marker that starts a segment or ends the image, and returns what was before it.
    pub(super) fn skip_data(&mut self) -> &'a [u8] {
        let rest = self.rest;
        let is_marker = |&at: &usize| !matches!(rest.get(at + 1), Some(0 | 1 | 0xD0..=SOI | 0xFF) | None);
        let data;
        (data, self.rest) = rest.split_at(memchr::memchr_iter(0xFF, rest).find(is_marker).unwrap_or(rest.len()));
        data
    }
}

impl<'a> Iterator for Segments<'a> {
    type Item = Segment<'a>;

    fn next(&mut self) -> Option<Segment<'a>> {
        self.skip_data();
        let marker = self.rest.split_off(..2)?[1];
        if marker == EOI {
            return Some(Segment { marker, body: &[] });
        }
        let len = big_endian(self.rest, 0, 2)?.max(2);
        Some(Segment { marker, body: &self.rest.split_off(..len)?[2..] })
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Component {
    pub(super) id: u8,
    /// The blocks across and down in a minimum coded unit (MCU).
    pub(super) across: usize,
    pub(super) down: usize,
    pub(super) quantisation: usize,
}

pub(super) struct Frame {
    marker: u8,
    precision: u8,
    pub(super) width: usize,
    pub(super) height: usize,
    components: [Component; 4],
    count: usize,
    /// The largest `across` and `down`, which a component at full resolution has.
    pub(super) across: usize,
    pub(super) down: usize,
    /// Whether its one component states a subsampling, which means nothing.
    pub(super) has_idle_sampling: bool,
}

impl Frame {
    pub(super) fn read(segment: &Segment) -> Result<Self> {
        let damaged = || Jpeg.damaged("its frame header is invalid");
        let (&[precision, h1, h0, w1, w0, count], fields) = segment.body.split_first_chunk().ok_or_else(damaged)?;
        let [width, height] = [[w1, w0], [h1, h0]].map(|side| usize::from(u16::from_be_bytes(side)));
        if height == 0 {
            return Err(Jpeg.unsupported("DNL (height after the pixels)"));
        }
        let count = usize::from(count);
        if !matches!(count, 1 | 3 | 4) {
            return Err(Jpeg.unsupported(format!("{count}-channel")));
        }
        let mut components = [Component::default(); 4];
        let fields = fields.as_chunks().0.get(..count).ok_or_else(damaged)?;
        for (component, &[id, sampling, quantisation]) in components.iter_mut().zip(fields) {
            let (across @ 1..=4, down @ 1..=4, 0..4) = (sampling >> 4, sampling & 15, quantisation) else {
                return Err(damaged());
            };
            // A lone component is coded block by block, whatever it states.
            let (across, down) = if count == 1 { (1, 1) } else { (across.into(), down.into()) };
            *component = Component { id, across, down, quantisation: quantisation.into() };
        }
        let across = components.iter().fold(1, |most, component| component.across.max(most));
        let down = components.iter().fold(1, |most, component| component.down.max(most));
        let has_idle_sampling = count == 1 && fields[0][1] != 0x11;
        Ok(Self {
            marker: segment.marker,
            precision,
            width,
            height,
            components,
            count,
            across,
            down,
            has_idle_sampling,
        })
    }

    pub(super) fn components(&self) -> &[Component] {
        &self.components[..self.count]
    }

    pub(super) fn is_baseline(&self) -> bool {
        self.marker == 0xC0
    }

    /// The MCUs across and down.
    pub(super) fn grid(&self) -> (usize, usize) {
        (self.width.div_ceil(8 * self.across), self.height.div_ceil(8 * self.down))
    }

    pub(super) fn is_sequential_huffman(&self) -> bool {
        matches!(self.marker, 0xC0 | 0xC1)
    }

    fn check_supported(&self) -> Result<()> {
        let divides = |part: &Component| self.across.is_multiple_of(part.across) && self.down.is_multiple_of(part.down);
        match self.marker {
            0xC3 | 0xCB => Err(Jpeg.unsupported("lossless")),
            0xC5..=0xC7 | 0xCD..=0xCF => Err(Jpeg.unsupported("hierarchical")),
            _ if self.precision != 8 => Err(Jpeg.unsupported(format!("{}-bit", self.precision))),
            _ if !self.components().iter().all(divides) => Err(Jpeg.unsupported("fractionally subsampled")),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Colours {
    Grey,
    Rgb,
    YCbCr,
    Cmyk,
    Ycck,
}

/// Everything up to the data of the first scan.
pub(super) struct Preamble<'a> {
    pub(super) frame: Frame,
    pub(super) colours: Colours,
    /// For each table, 64 values of one or two bytes, in zigzag order.
    pub(super) quantisation: [&'a [u8]; 4],
    /// For DC and AC and each table, the 16 counts of codes by length, and then the symbols.
    pub(super) huffman: [[&'a [u8]; 4]; 2],
    /// The MCUs between restart markers, or 0.
    pub(super) restart_interval: usize,
    pub(super) scan_header: &'a [u8],
    /// The rest of the file.
    pub(super) scan: &'a [u8],
}

impl<'a> Preamble<'a> {
    pub(super) fn read(bytes: &'a [u8]) -> Result<Self> {
        let (mut frame, mut restart_interval, mut is_jfif, mut adobe_transform) = (None, 0, false, None);
        let mut quantisation = [&[][..]; 4];
        let mut huffman = [[&[][..]; 4]; 2];
        read_huffman(standard_huffman_tables(), &mut huffman);
        let bad_table = || Jpeg.damaged("a table is invalid");
        let mut segments = Segments::new(bytes);
        let scan_header = loop {
            let segment = segments.next().ok_or_else(|| Jpeg.cut_short())?;
            match segment.marker {
                SOS => break segment.body,
                DQT => read_quantisation(segment.body, &mut quantisation).ok_or_else(bad_table)?,
                DHT => read_huffman(segment.body, &mut huffman).ok_or_else(bad_table)?,
                DRI => restart_interval = big_endian(segment.body, 0, 2).ok_or_else(bad_table)?,
                APP0 => is_jfif |= segment.body.starts_with(b"JFIF\0"),
                APP14 if segment.body.starts_with(b"Adobe") => adobe_transform = segment.body.get(11).copied(),
                _ if segment.is_frame() && frame.is_some() => return Err(Jpeg.damaged("it has two frame headers")),
                _ if segment.is_frame() => frame = Some(Frame::read(&segment)?),
                _ => {}
            }
        };
        let frame = frame.ok_or_else(|| Jpeg.damaged("it has no frame header"))?;
        frame.check_supported()?;
        // The standard leaves the colour model open; these are libjpeg's guesses.
        let colours = match (frame.count, adobe_transform) {
            (1, _) => Colours::Grey,
            (3, _) if is_jfif => Colours::YCbCr,
            (3, Some(0)) => Colours::Rgb,
            (3, None) if frame.components().iter().map(|component| component.id).eq(*b"RGB") => Colours::Rgb,
            (3, _) => Colours::YCbCr,
            (_, None | Some(0)) => Colours::Cmyk,
            _ => Colours::Ycck,
        };
        Ok(Self { frame, colours, quantisation, huffman, restart_interval, scan_header, scan: segments.rest })
    }
}

fn read_quantisation<'a>(mut body: &'a [u8], tables: &mut [&'a [u8]; 4]) -> Option<()> {
    while let Some(&kind) = body.split_off_first() {
        *tables.get_mut(usize::from(kind & 15))? = body.split_off(..if kind < 16 { 64 } else { 128 })?;
    }
    Some(())
}

fn read_huffman<'a>(mut body: &'a [u8], tables: &mut [[&'a [u8]; 4]; 2]) -> Option<()> {
    while let Some(&kind) = body.split_off_first() {
        let symbols: usize = body.get(..16)?.iter().map(|&count| usize::from(count)).sum();
        *tables.get_mut(usize::from(kind >> 4))?.get_mut(usize::from(kind & 15))? = body.split_off(..16 + symbols)?;
    }
    Some(())
}

/// The body of a segment with the standard's example tables, which Motion JPEG leaves out. The encoder writes them.
pub(super) fn standard_huffman_tables() -> &'static [u8] {
    static TABLES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let file = super::encode(&[0; 3], 1, 1, 3, 75).unwrap_or_default();
        Segments::new(&file).filter(|segment| segment.marker == DHT).flat_map(|segment| segment.body).copied().collect()
    });
    &TABLES
}
