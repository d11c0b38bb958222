//! Rows in the order of their lengths, by a counting sort.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{ROWS_PER_POLL, cut};
use crate::base::error::Result;
use crate::base::interrupt;
use crate::base::scratch::{Scratch, ScratchSpace};

/// Lengths below this have a place in a table of 512 kB. Rows that are longer are too few for a tree to be slow.
const TABLE_LENGTHS: usize = 1 << 16;

/// A number for each length.
struct PerLength {
    short: Vec<usize>,
    long: BTreeMap<u32, usize>,
}

impl PerLength {
    fn at(&mut self, length: u32) -> &mut usize {
        self.short.get_mut(length as usize).unwrap_or_else(|| self.long.entry(length).or_default())
    }
}

pub(super) struct ByLength {
    /// The rows, shortest first. Rows of one length are in ascending order.
    pub(super) rows: Scratch<u64>,
    /// Each length that occurs, in ascending order, and where its rows are.
    pub(super) runs: Vec<(u32, Range<usize>)>,
}

impl ByLength {
    pub(super) fn new(lengths: &[u32], space: &ScratchSpace) -> Result<Self> {
        let mut counts = PerLength { short: vec![0; TABLE_LENGTHS], long: BTreeMap::new() };
        for part in lengths.chunks(ROWS_PER_POLL as usize) {
            interrupt::poll()?;
            part.iter().for_each(|&length| *counts.at(length) += 1);
        }

        // Each count becomes the place of the next row of its length.
        let mut places = counts;
        let mut runs = Vec::new();
        let mut end = 0;
        let all = (0..).zip(&mut places.short).chain(places.long.iter_mut().map(|(&length, count)| (length, count)));
        for (length, count) in all.filter(|(_, count)| **count > 0) {
            let start = end;
            end += std::mem::replace(count, start);
            runs.push((length, start..end));
        }

        let mut rows = space.zeros(lengths.len())?;
        for part in cut(0..lengths.len() as u64, ROWS_PER_POLL) {
            interrupt::poll()?;
            for row in part {
                let place = places.at(lengths[row as usize]);
                rows[*place] = row;
                *place += 1;
            }
        }
        Ok(Self { rows, runs })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::base::hash::keyed;

    /// Lists of lengths up to `max`: none, few and many, with and without ties.
    pub(in crate::order) fn samples(max: u32) -> impl Iterator<Item = Vec<u32>> {
        let lengths = move |count: u64, kinds: u64| {
            (0..count).map(|row| (keyed(count, keyed(kinds, row) % kinds) % (u64::from(max) + 1)) as u32).collect()
        };
        [0, 1, 2, 50, 3000].into_iter().flat_map(move |count| [1, 4, 1000].map(|kinds| lengths(count, kinds)))
    }

    #[test]
    fn equals_a_stable_sort() {
        for lengths in samples(10).chain(samples(200_000)).chain(samples(u32::MAX)) {
            let mut expected: Vec<u64> = (0..lengths.len() as u64).collect();
            expected.sort_by_key(|&row| lengths[row as usize]);
            let ByLength { rows, runs } = ByLength::new(&lengths, &ScratchSpace::default()).unwrap();
            assert_eq!(&*rows, expected);
            let of_runs = runs.into_iter().flat_map(|(length, places)| places.map(move |_| length));
            assert!(of_runs.eq(expected.iter().map(|&row| lengths[row as usize])));
        }
    }
}
