//! The order of one epoch: an exact permutation, or blocks and then rows within a window.

use super::Slot;
use super::permutation::Permutation;
use crate::base::hash::keyed;

/// A window draws on this many places of the data. More mix better; fewer make longer reads.
const BLOCKS_PER_WINDOW: u64 = 256;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shuffle {
    len: u64,
    seed: u64,
    /// Rows in a block and in a window.
    window: Option<(u64, u64)>,
}

impl Shuffle {
    pub(crate) fn new(len: u64, seed: u64, window_rows: Option<u64>) -> Self {
        let window = window_rows.filter(|&rows| rows < len).map(|rows| {
            let block = Self::block_rows(rows);
            (block, rows.max(1) / block * block)
        });
        Self { len, seed, window }
    }

    /// `None` if the shuffle is exact.
    pub(crate) fn window_rows(&self) -> Option<u64> {
        self.window.map(|(_, rows)| rows)
    }

    pub(crate) fn block_rows(window_rows: u64) -> u64 {
        (window_rows / BLOCKS_PER_WINDOW).max(1)
    }

    /// Moves each slot to the position of its row before the shuffle.
    pub(crate) fn apply(&self, slots: &mut [Slot]) {
        if slots.iter().all(|slot| slot.epoch == slots[0].epoch) && !slots.is_empty() {
            let mut positions: Vec<u64> = slots.iter().map(|slot| slot.position).collect();
            self.in_epoch(slots[0].epoch, &mut positions);
            return slots.iter_mut().zip(positions).for_each(|(slot, position)| slot.position = position);
        }
        let mut places: Vec<usize> = (0..slots.len()).collect();
        places.sort_by_key(|&place| slots[place].epoch);
        let mut sorted: Vec<Slot> = places.iter().map(|&place| slots[place]).collect();
        sorted.chunk_by_mut(|a, b| a.epoch == b.epoch).for_each(|same| self.apply(same));
        places.into_iter().zip(sorted).for_each(|(place, slot)| slots[place] = slot);
    }

    /// Replaces each row by its position in epoch 0 of an exact shuffle.
    pub(crate) fn positions_in_first_epoch(len: u64, seed: u64, rows: &mut [u64]) {
        Permutation::new(len, keyed(seed, 0)).invert(rows);
    }

    fn in_epoch(&self, epoch: u64, positions: &mut [u64]) {
        let key = keyed(self.seed, epoch);
        let Some((block, window)) = self.window else {
            return Permutation::new(self.len, key).apply(positions);
        };
        for same in positions.chunk_by_mut(|a, b| a / window == b / window) {
            let number = same[0] / window;
            let start = number * window;
            same.iter_mut().for_each(|position| *position -= start);
            Permutation::new(window.min(self.len - start), keyed(keyed(key, 0), number)).apply(same);
            same.iter_mut().for_each(|position| *position += start);
        }
        // The short last block stays last, so a rotation decides which rows are in it.
        let whole_blocks = self.len / block;
        let rotation = keyed(key, 2) % self.len;
        let mut blocks: Vec<u64> = positions.iter().map(|position| (position / block).min(whole_blocks - 1)).collect();
        Permutation::new(whole_blocks, keyed(key, 1)).apply(&mut blocks);
        for (position, moved) in positions.iter_mut().zip(blocks) {
            let placed = if *position / block < whole_blocks { moved * block + *position % block } else { *position };
            *position = (placed + rotation) % self.len;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(len: u64, seed: u64, epoch: u64, window: Option<u64>) -> Vec<u64> {
        let mut slots = Slot::in_epoch(epoch, 0..len);
        Shuffle::new(len, seed, window).apply(&mut slots);
        slots.iter().map(|slot| slot.position).collect()
    }

    #[test]
    fn windows_deliver_every_row_once() {
        for (len, window) in [(1, 0), (10, 1), (10, 3), (1000, 999), (5003, 1024), (20_011, 777)] {
            let mut rows = order(len, 3, 1, Some(window));
            assert!(len < 10 || !rows.is_sorted());
            rows.sort_unstable();
            assert!(rows.into_iter().eq(0..len), "{len} {window}");
        }
    }

    #[test]
    fn a_window_reads_few_places() {
        let mut rows = order(200_000, 0, 0, Some(25_600))[25_600..51_200].to_vec();
        rows.sort_unstable();
        assert!(rows.chunk_by(|a, b| a + 1 == *b).count() <= BLOCKS_PER_WINDOW as usize + 1);
    }

    #[test]
    fn seed_and_epoch_do_not_trade_places() {
        assert_ne!(order(100, 1, 0, None), order(100, 0, 1, None));
    }
}
