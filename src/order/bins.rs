//! Whole documents into as few rows of one length as can quickly be found.

use std::collections::BTreeMap;
use std::ops::Range;

use super::by_length::ByLength;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::base::scratch::{Scratch, ScratchSpace};

/// How many lengths are tried for a pair that fills a bin exactly. It is part of the stored format.
const PAIRS_TRIED: usize = 64;
/// Filling this many bins takes from a tenth of a millisecond to a tenth of a second.
const BINS_PER_POLL: usize = 4096;

/// The documents that are left, by length: each length has a range of the sorted documents.
struct Stock(BTreeMap<u32, Range<usize>>);

impl Stock {
    fn take(&mut self, length: u32) -> Option<usize> {
        let left = self.0.get_mut(&length)?;
        let place = left.next();
        if left.start == left.end {
            self.0.remove(&length);
        }
        place
    }

    /// The longest length that fits in `room`; or, where two could close the bin, one whose partner would leave no gap.
    fn best_fit(&self, room: u32) -> Option<u32> {
        let longest = *self.0.range(..=room).next_back()?.0;
        let has_partner = |&length: &u32| {
            self.0.get(&(room - length)).is_some_and(|left| left.len() > usize::from(2 * length == room))
        };
        let halves = self.0.range(room.div_ceil(2)..=room).rev().take(PAIRS_TRIED).map(|(&length, _)| length);
        Some(halves.filter(|_| longest < room).find(has_partner).unwrap_or(longest))
    }
}

/// Where each bin starts, and then the documents of all bins. Documents of length 0 are in none, and no length is
/// above `capacity`. Bins go by their first document.
pub(crate) fn fill_bins(lengths: &[u32], capacity: u32, space: &ScratchSpace) -> Result<[Scratch<u64>; 2]> {
    let ByLength { rows: mut documents, runs } = ByLength::new(lengths, space)?;
    let tokens: u64 = runs.iter().map(|(length, places)| u64::from(*length) * places.len() as u64).sum();
    let mut stock = Stock(runs.into_iter().filter(|(length, _)| *length > 0).collect());

    // A bin is closed only when nothing fits, so at most one is half empty.
    let max_bins = lengths.len().min(2 * tokens.div_ceil(capacity.into()) as usize + 1);
    let mut bin_words = space.zeros::<u64>(3 * max_bins)?;
    // For each bin: its first document, and where its documents start and end in `filled`.
    let bins = bin_words.as_chunks_mut::<3>().0;
    let mut filled = space.zeros::<u64>(lengths.len())?;
    let mut count = 0;
    let mut end = 0;
    // The longest document always opens a bin, as it is the hardest to place.
    while let Some(&longest) = stock.0.keys().next_back() {
        let start = end;
        let mut room = capacity;
        let mut next = Some(longest);
        while let Some(length) = next
            && let Some(place) = stock.take(length)
        {
            filled[end] = documents[place];
            end += 1;
            room -= length;
            next = stock.best_fit(room);
        }
        filled[start..end].sort_unstable();
        bins[count] = [filled[start], start as u64, end as u64];
        count += 1;
        if count % BINS_PER_POLL == 0 {
            interrupt::poll()?;
        }
    }

    let bins = &mut bins[..count];
    bins.sort_unstable_by_key(|[first, ..]| *first);
    let mut starts = space.zeros::<u64>(count + 1)?;
    for (bin, &[_, start, end]) in bins.iter().enumerate() {
        starts[bin + 1] = starts[bin] + (end - start);
        documents[starts[bin] as usize..starts[bin + 1] as usize]
            .copy_from_slice(&filled[start as usize..end as usize]);
    }
    documents.truncate(end);
    Ok([starts, documents])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::by_length::tests::samples;

    /// The same rule over a plain list of the documents that are left.
    fn naive(lengths: &[u32], capacity: u32) -> Vec<Vec<u64>> {
        let mut left: Vec<(u32, u64)> = lengths.iter().copied().zip(0..).filter(|(length, _)| *length > 0).collect();
        left.sort_unstable();
        let mut bins = Vec::new();
        while !left.is_empty() {
            let mut bin = Vec::new();
            let mut room = capacity;
            loop {
                let mut fitting: Vec<u32> =
                    left.iter().rev().map(|pair| pair.0).filter(|&length| length <= room).collect();
                fitting.dedup();
                let Some(&longest) = fitting.first() else { break };
                let has_partner = |&&length: &&u32| {
                    left.iter().filter(|pair| pair.0 == room - length).count() > usize::from(2 * length == room)
                };
                let paired = fitting.iter().filter(|&&length| 2 * length >= room).take(PAIRS_TRIED).find(has_partner);
                let length = paired.copied().filter(|_| !bin.is_empty() && longest < room).unwrap_or(longest);
                bin.push(left.remove(left.partition_point(|pair| pair.0 < length)).1);
                room -= length;
            }
            bin.sort_unstable();
            bins.push(bin);
        }
        bins.sort_unstable();
        bins
    }

    #[test]
    fn equals_the_naive_packing() {
        for (max, capacity) in [(1, 1), (9, 10), (100, 100), (60, 1000), (1000, 1024)] {
            for mut lengths in samples(max) {
                lengths.truncate(400);
                let [starts, documents] = fill_bins(&lengths, capacity, &ScratchSpace::default()).unwrap();
                let bins: Vec<_> = starts.windows(2).map(|bin| &documents[bin[0] as usize..bin[1] as usize]).collect();
                assert_eq!(bins, naive(&lengths, capacity));
                assert_eq!(starts[bins.len()], documents.len() as u64);
            }
        }
    }
}
