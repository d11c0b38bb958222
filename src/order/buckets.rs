//! Batches of rows of like length. The lengths in each batch are fixed, so every epoch has equally many.

use std::ops::Range;

use arrow::buffer::ScalarBuffer;

use super::by_length::ByLength;
use super::{Shuffle, Slot, Starts};
use crate::base::error::Result;
use crate::base::hash::keyed;
use crate::base::scratch::{Scratch, ScratchSpace};

/// Keeps these orders apart from the shuffle whose seed they take.
const PURPOSE: u64 = u64::from_le_bytes(*b"buckets\0");

pub(crate) struct Buckets {
    /// The rows by length.
    sorted: ScalarBuffer<u64>,
    /// The runs of equal length in `sorted`.
    ties: Starts,
    batches: Starts,
    seed: Option<u64>,
}

impl Buckets {
    /// The arrays for [`new`](Self::new). `max_rows` says how many rows fit in a batch whose longest has a given
    /// length, and is at least 1.
    pub(crate) fn build(
        lengths: &[u32],
        max_rows: impl Fn(u32) -> u64,
        space: &ScratchSpace,
    ) -> Result<[Scratch<u64>; 3]> {
        let ByLength { rows, runs } = ByLength::new(lengths, space)?;
        let mut ties = space.zeros(runs.len() + 1)?;
        ties[1..].iter_mut().zip(&runs).for_each(|(end, (_, places))| *end = places.end as u64);

        // A row joins the last batch if that is smaller than the row's own length allows.
        let for_each_start = |visit: &mut dyn FnMut(u64)| {
            let mut last_start = None;
            for (length, places) in &runs {
                let size = max_rows(*length);
                let first = last_start.map_or(0, |start: u64| start.saturating_add(size).max(places.start as u64));
                for start in (first..places.end as u64).step_by(size as usize) {
                    visit(start);
                    last_start = Some(start);
                }
            }
        };
        let mut count = 0;
        for_each_start(&mut |_| count += 1);
        let mut batches = space.zeros(count + 1)?;
        let mut batch = 0;
        for_each_start(&mut |start| {
            batches[batch] = start;
            batch += 1;
        });
        batches[count] = lengths.len() as u64;
        Ok([rows, ties, batches])
    }

    pub(crate) fn new([sorted, ties, batches]: [ScalarBuffer<u64>; 3], seed: Option<u64>) -> Self {
        let seed = seed.map(|seed| keyed(seed, PURPOSE));
        Self { sorted, ties: Starts::new(ties), batches: Starts::new(batches), seed }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::by_length::tests::samples;

    #[test]
    fn batches_are_a_greedy_cut_of_the_sorted_rows() {
        for (budget, size) in [(100, u64::MAX), (1000, 16), (100_000, u64::MAX), (100, 1)] {
            let max_rows = |length: u32| (budget / u64::from(length.max(1))).min(size);
            for lengths in samples(100) {
                let mut sorted: Vec<u64> = (0..lengths.len() as u64).collect();
                sorted.sort_by_key(|&row| lengths[row as usize]);
                let mut expected: Vec<Vec<u64>> = Vec::new();
                for row in sorted {
                    match expected.last_mut().filter(|batch| (batch.len() as u64) < max_rows(lengths[row as usize])) {
                        Some(batch) => batch.push(row),
                        None => expected.push(vec![row]),
                    }
                }
                let arrays = Buckets::build(&lengths, max_rows, &ScratchSpace::default()).unwrap();
                let buckets = Buckets::new(arrays.map(|array| array.to_vec().into()), None);
                let rows_of = |number| {
                    let mut slots = Slot::in_epoch(0, buckets.batch(number, 0));
                    buckets.apply(&mut slots);
                    slots.iter().map(|slot| slot.position).collect::<Vec<_>>()
                };
                assert_eq!((0..buckets.len()).map(rows_of).collect::<Vec<_>>(), expected);
            }
        }
    }
}
