//! JPEG with all components in one Huffman-coded scan, decoded only as far as a window needs.
//!
//! Blocks have no marks between them, so those above and beside the window are read too, but only for their length and
//! DC coefficient. Those below it, and restart intervals that miss it, are not read.

use super::super::Format::Jpeg;
use super::super::{Rect, big_endian};
use super::huffman::{AcTable, Bits, DcTable};
use super::kernels::{Block, Kernels, Quantisation};
use super::planes::Planes;
use super::segments::{EOI, Preamble, Segments};
use crate::base::error::Result;

/// The standard's limit.
const MAX_BLOCKS_IN_MCU: usize = 10;

pub(super) fn can_decode(preamble: &Preamble) -> bool {
    let components = preamble.frame.components();
    preamble.frame.is_sequential_huffman()
        && preamble.scan_header.len() == 4 + 2 * components.len()
        && components.iter().zip(preamble.scan_header[1..].iter().step_by(2)).all(|(component, &id)| component.id == id)
        && components.iter().map(|component| component.across * component.down).sum::<usize>() <= MAX_BLOCKS_IN_MCU
}

/// What is kept from one image to the next.
#[derive(Default)]
pub(super) struct Decoder {
    /// The scan without stuffed bytes and markers, and where each of its restart intervals ends.
    data: Vec<u8>,
    interval_ends: Vec<usize>,
    dc_tables: [Cached<DcTable>; 4],
    ac_tables: [Cached<AcTable>; 4],
}

/// A table with the definition that it was built from. The files of a dataset often share theirs.
struct Cached<T>(Option<(Vec<u8>, Box<T>)>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Cached<T> {
    fn update(&mut self, definition: &[u8], build: impl FnOnce(&[u8]) -> Option<T>) {
        if self.0.as_ref().is_none_or(|(known, _)| known != definition) {
            self.0 = build(definition).map(|table| (definition.to_vec(), Box::new(table)));
        }
    }

    fn get(&self) -> Option<&T> {
        self.0.as_ref().map(|(_, table)| &**table)
    }
}

/// One of the blocks of every MCU.
struct Part<'a> {
    component: usize,
    dc: &'a DcTable,
    ac: &'a AcTable,
    /// The block's place in the plane for the window's first MCU, and how that moves for each MCU across and down.
    start: usize,
    across: usize,
    down: usize,
}

impl Decoder {
    pub(super) fn capacity(&self) -> usize {
        self.data.capacity() + self.interval_ends.capacity() * size_of::<usize>()
    }

    pub(super) fn decode(
        &mut self,
        kernels: impl Kernels,
        preamble: &Preamble,
        window: Rect,
        planes: &mut Planes,
    ) -> Result<()> {
        let frame = &preamble.frame;
        let (columns, rows) = frame.grid();
        let interval = if preamble.restart_interval == 0 { columns * rows } else { preamble.restart_interval };
        let intervals = (columns * rows).div_ceil(interval);
        let has_end = self.unstuff(preamble.scan, intervals)?;
        // Every block takes two bits or more.
        if self.interval_ends.len() < intervals || self.data.len() * 4 < columns * rows {
            return Err(Jpeg.cut_short());
        }
        let wanted = planes.cover(frame, window);

        let missing = || Jpeg.damaged("a table is missing or invalid");
        let selectors = preamble.scan_header[2..].iter().step_by(2).map(|&both| usize::from(both));
        let selectors = selectors.take(frame.components().len()).map(|both| (both >> 4, both & 15));
        for (dc, ac) in selectors.clone() {
            self.dc_tables.get_mut(dc).ok_or_else(missing)?.update(preamble.huffman[0][dc], DcTable::new);
            self.ac_tables.get_mut(ac).ok_or_else(missing)?.update(preamble.huffman[1][ac], AcTable::new);
        }
        let mut quantisation = [[0; 64]; 4];
        let mut parts = Vec::with_capacity(MAX_BLOCKS_IN_MCU);
        for (index, (component, (dc, ac))) in frame.components().iter().zip(selectors).enumerate() {
            quantisation[index] =
                read_quantisation(preamble.quantisation[component.quantisation]).ok_or_else(missing)?;
            let (dc, ac) = self.dc_tables[dc].get().zip(self.ac_tables[ac].get()).ok_or_else(missing)?;
            let stride = planes.planes[index].stride;
            parts.extend((0..component.across * component.down).map(|block| Part {
                component: index,
                dc,
                ac,
                start: 8 * (block / component.across * stride + block % component.across),
                across: 8 * component.across,
                down: 8 * component.down * stride,
            }));
        }

        let mut blocks = [Block::ZERO; MAX_BLOCKS_IN_MCU];
        let mut start = 0;
        for (index, &end) in self.interval_ends.iter().enumerate() {
            let mut cursor = Cursor { bits: Bits::new(&self.data, start), predictions: [0; 4] };
            let mut next = index * interval;
            let stop = ((index + 1) * interval).min(columns * rows);
            for row in (next / columns).max(wanted.top)..stop.div_ceil(columns).min(wanted.top + wanted.height) {
                let row_start = row * columns + wanted.left;
                let run = row_start.max(next)..(row_start + wanted.width).min(stop);
                if run.is_empty() {
                    continue;
                }
                cursor.skip(kernels, &parts, run.start - next);
                next = run.end;
                kernels.run(
                    #[inline(always)]
                    || {
                        let mut local = cursor;
                        for mcu in run {
                            for (part, block) in parts.iter().zip(&mut blocks) {
                                block.0[0] = local.read_dc(part);
                                part.ac.read(&mut local.bits, block);
                            }
                            for (part, block) in parts.iter().zip(&mut blocks) {
                                let plane = &mut planes.planes[part.component];
                                let at = part.start + (row - wanted.top) * part.down + (mcu - row_start) * part.across;
                                let out = &mut plane.samples[at..];
                                kernels.inverse_dct(block, &quantisation[part.component], out, plane.stride);
                            }
                        }
                        cursor = local;
                    },
                );
            }
            // Without an end marker, only reading to the last block tells whether the file is whole.
            if !has_end && index + 1 == intervals {
                cursor.skip(kernels, &parts, stop - next);
            }
            if cursor.bits.position() > end {
                return Err(if has_end {
                    Jpeg.damaged("its data ends before its pixels do")
                } else {
                    Jpeg.cut_short()
                });
            }
            if cursor.bits.has_bad_code {
                return Err(Jpeg.damaged("its data has an invalid code"));
            }
            start = end;
        }
        Ok(())
    }

    /// Copies up to `intervals` restart intervals into `data`, and returns whether an end marker follows.
    fn unstuff(&mut self, scan: &[u8], intervals: usize) -> Result<bool> {
        self.data.clear();
        self.data.reserve(scan.len() + 8);
        self.interval_ends.clear();
        let mut rest = scan;
        loop {
            let len = memchr::memchr(0xFF, rest).unwrap_or(rest.len());
            self.data.extend_from_slice(&rest[..len]);
            rest = &rest[len..];
            match rest.get(1) {
                Some(0) => self.data.push(0xFF),
                Some(0xFF) => {
                    rest = &rest[1..];
                    continue;
                }
                Some(&marker @ 0xD0..=0xD7) if self.interval_ends.len() + 1 < intervals => {
                    if usize::from(marker & 7) != self.interval_ends.len() % 8 {
                        return Err(Jpeg.damaged("its restart markers are out of order"));
                    }
                    self.interval_ends.push(self.data.len());
                }
                _ => break,
            }
            rest = &rest[2..];
        }
        self.interval_ends.push(self.data.len());
        self.data.extend([0; 8]);
        Ok(Segments::new(rest).next().is_some_and(|segment| segment.marker == EOI))
    }
}

fn read_quantisation(table: &[u8]) -> Option<Quantisation> {
    let size = table.len() / 64;
    (size > 0).then(|| std::array::from_fn(|position| big_endian(table, position * size, size).unwrap_or(0) as i16))
}

/// A place in the scan. Loops work on a local copy, which can stay in registers.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    bits: Bits<'a>,
    /// The last DC coefficient of each component.
    predictions: [i16; 4],
}

impl Cursor<'_> {
    #[inline(always)]
    fn read_dc(&mut self, part: &Part) -> i16 {
        let prediction = &mut self.predictions[part.component % 4];
        *prediction = prediction.wrapping_add(part.dc.difference(&mut self.bits));
        *prediction
    }

    fn skip(&mut self, kernels: impl Kernels, parts: &[Part], mcus: usize) {
        kernels.run(
            #[inline(always)]
            || {
                let mut local = *self;
                for _ in 0..mcus {
                    for part in parts {
                        local.read_dc(part);
                        part.ac.skip(&mut local.bits);
                    }
                }
                *self = local;
            },
        );
    }
}
