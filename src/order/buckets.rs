//! Batches of rows of like length. The lengths in each batch are fixed, so every epoch has equally many.

use std::ops::Range;

use super::{Shuffle, Slot, Starts};
use crate::base::hash::keyed;

/// Keeps these orders apart from the shuffle whose seed they take.
const PURPOSE: u64 = u64::from_le_bytes(*b"buckets\0");

pub(crate) struct Buckets {
    /// The rows by length.
    sorted: Vec<u64>,
    /// Runs of equal length among those.
    ties: Starts,
    batches: Starts,
    seed: Option<u64>,
}

impl Buckets {
    /// `most_rows` says how many rows fit in a batch whose longest has a given length. It is at least 1.
    pub(crate) fn new(lengths: &[u32], most_rows: impl Fn(u32) -> u64, seed: Option<u64>) -> Self {
        let length = |row: &u64| lengths[*row as usize];
        let mut sorted: Vec<u64> = (0..lengths.len() as u64).collect();
        sorted.sort_by_key(length);
        let ties = Starts::from_lengths(sorted.chunk_by(|a, b| length(a) == length(b)).map(|same| same.len() as u64));
        let mut sizes = Vec::new();
        for row in &sorted {
            match sizes.last_mut().filter(|size| **size < most_rows(length(row))) {
                Some(size) => *size += 1,
                None => sizes.push(1),
            }
        }
        Self { sorted, ties, batches: Starts::from_lengths(sizes), seed: seed.map(|seed| keyed(seed, PURPOSE)) }
    }

    pub(crate) fn len(&self) -> u64 {
        self.batches.parts() as u64
    }

    /// The positions, in order of length, of an epoch's `number`th batch.
    pub(crate) fn batch(&self, number: u64, epoch: u64) -> Range<u64> {
        let mut slots = Slot::in_epoch(epoch, [number]);
        self.seed.inspect(|&seed| Shuffle::new(self.len(), seed, None).apply(&mut slots));
        self.batches.range(slots[0].position as usize)
    }

    /// Moves each slot to its row. The epoch breaks ties.
    pub(crate) fn apply(&self, slots: &mut [Slot]) {
        for same in slots.chunk_by_mut(|a, b| self.ties.find(a.position).0 == self.ties.find(b.position).0) {
            let tie = self.ties.range(self.ties.find(same[0].position).0);
            same.iter_mut().for_each(|slot| slot.position -= tie.start);
            self.seed.inspect(|&seed| Shuffle::new(tie.end - tie.start, keyed(seed, tie.start), None).apply(same));
            same.iter_mut()
                .for_each(|slot| (slot.position, slot.epoch) = (self.sorted[(tie.start + slot.position) as usize], 0));
        }
    }
}
