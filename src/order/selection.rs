//! The rows that a filter kept, at four bytes each however large the dataset is.

use arrow::buffer::{Buffer, ScalarBuffer};

use crate::base::error::{Error, Result};

/// Ascending positions. Stored as the low 32 bits of each, then the index at which each further
/// multiple of 2³² begins (8 bytes each), then the number of those (4 bytes).
#[derive(Debug)]
pub(crate) struct Selection {
    lows: ScalarBuffer<u32>,
    carries: Vec<u64>,
}

impl Selection {
    pub(crate) fn decode(bytes: &Buffer) -> Result<Self> {
        let damaged = || Error::data("a cached selection is damaged; clear the cache");
        let (body, count) = bytes.split_last_chunk::<4>().ok_or_else(damaged)?;
        let lows = body.len().checked_sub(u32::from_le_bytes(*count) as usize * 8).ok_or_else(damaged)?;
        let carries = body[lows..].as_chunks::<8>().0.iter().map(|bytes| u64::from_le_bytes(*bytes)).collect();
        Ok(Self { lows: ScalarBuffer::new(bytes.clone(), 0, lows / 4), carries })
    }

    pub(crate) fn len(&self) -> u64 {
        self.lows.len() as u64
    }

    #[inline]
    pub(crate) fn get(&self, index: u64) -> u64 {
        (self.carries.partition_point(|&first| first <= index) as u64) << 32 | u64::from(self.lows[index as usize])
    }
}

/// Encodes a selection piece by piece, so that a large one never has to be in memory.
#[derive(Default)]
pub(crate) struct SelectionEncoder {
    count: u64,
    carries: Vec<u64>,
}

impl SelectionEncoder {
    pub(crate) fn push(&mut self, positions: &[u64]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(positions.len() * 4);
        for &position in positions {
            while (self.carries.len() as u64) < position >> 32 {
                self.carries.push(self.count);
            }
            bytes.extend((position as u32).to_ne_bytes());
            self.count += 1;
        }
        bytes
    }

    pub(crate) fn finish(self) -> Vec<u8> {
        let count = (self.carries.len() as u32).to_le_bytes();
        self.carries.into_iter().flat_map(u64::to_le_bytes).chain(count).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_positions_past_32_bits_in_four_bytes_each() {
        let positions = [0, 7, u64::from(u32::MAX), 1 << 32, (1 << 32) + 5, (3 << 32) + 1];
        let mut encoder = SelectionEncoder::default();
        let bytes = [encoder.push(&positions[..4]), encoder.push(&positions[4..]), encoder.finish()].concat();
        assert_eq!(bytes.len(), 6 * 4 + 3 * 8 + 4);
        let selection = Selection::decode(&Buffer::from_slice_ref(bytes)).unwrap();
        assert!((0..selection.len()).map(|index| selection.get(index)).eq(positions));
    }
}
