//! Repetition and definition levels, in Parquet's hybrid of runs and packed bits.

use crate::format::formats::varint::{push_varint, varint};

pub(super) fn bit_width(max_level: i16) -> usize {
    (i16::BITS - max_level.leading_zeros()) as usize
}

/// The levels of a version 1 page, which follow their length, and what comes after them.
pub(super) fn split(page: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = page.split_first_chunk::<4>()?;
    rest.split_at_checked(u32::from_le_bytes(*len) as usize)
}

/// Shows `visit` each of `count` levels, as a level and how often it repeats.
pub(super) fn for_each_run(
    mut data: &[u8],
    width: usize,
    mut count: u64,
    mut visit: impl FnMut(u32, u64),
) -> Option<()> {
    while count > 0 {
        let header = varint(&mut data)?;
        if header & 1 == 0 {
            let level =
                data.split_off(..width.div_ceil(8))?.iter().rev().fold(0, |all, &byte| all << 8 | u32::from(byte));
            visit(level, count.min(header >> 1));
            count -= count.min(header >> 1);
            continue;
        }
        let packed = count.min((header >> 1).checked_mul(8)?);
        let bits = data.split_off(..(packed as usize).checked_mul(width)?.div_ceil(8))?;
        for first in (0..packed as usize).map(|index| index * width) {
            visit((0..width).map(|bit| u32::from(bits[(first + bit) / 8] >> ((first + bit) % 8) & 1) << bit).sum(), 1);
        }
        count -= packed;
    }
    Some(())
}

/// The repetition levels with 0 for the first, so that the tail of a record reads as a record.
pub(super) fn with_first_level_zero(mut levels: &[u8], width: usize) -> Option<Vec<u8>> {
    let (header, mut out) = (varint(&mut levels)?, Vec::new());
    if header & 1 == 1 {
        push_varint(&mut out, header);
        let first = out.len();
        out.extend_from_slice(levels);
        (0..width).try_for_each(|bit| out.get_mut(first + bit / 8).map(|byte| *byte &= !(1 << (bit % 8))))?;
    } else {
        push_varint(&mut out, 2);
        out.resize(out.len() + width.div_ceil(8), 0);
        match header.checked_sub(2)? {
            0 => _ = levels.split_off(..width.div_ceil(8))?,
            shorter => push_varint(&mut out, shorter),
        }
        out.extend_from_slice(levels);
    }
    Some(out)
}
