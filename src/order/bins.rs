//! Whole documents into as few rows of one length as can quickly be found.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::error::Result;
use crate::base::interrupt;

/// How many lengths are tried for a pair that fills a bin exactly.
const PAIRS_TRIED: usize = 64;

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

    /// The longest that fits; or, where two could close the bin, one whose partner would leave no gap.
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
pub(crate) fn fill_bins(lengths: &[u32], capacity: u32) -> Result<(Vec<u64>, Vec<u64>)> {
    let mut sorted: Vec<u64> = (0..lengths.len() as u64).filter(|&document| lengths[document as usize] > 0).collect();
    sorted.sort_by_key(|&document| lengths[document as usize]);
    let (mut stock, mut start) = (Stock(BTreeMap::new()), 0);
    for same in sorted.chunk_by(|&a, &b| lengths[a as usize] == lengths[b as usize]) {
        stock.0.insert(lengths[same[0] as usize], start..start + same.len());
        start += same.len();
    }
    let (mut documents, mut bins) = (Vec::with_capacity(sorted.len()), Vec::new());
    // The longest document always opens a bin, as it is the hardest to place.
    while let Some(&longest) = stock.0.keys().next_back() {
        let (first, mut room, mut next) = (documents.len(), capacity, Some(longest));
        while let Some(length) = next {
            documents.extend(stock.take(length).map(|place| sorted[place]));
            room -= length;
            next = stock.best_fit(room);
        }
        documents[first..].sort_unstable();
        bins.push(first..documents.len());
        if bins.len() % 4096 == 0 {
            interrupt::poll()?;
        }
    }
    bins.sort_unstable_by_key(|bin| documents[bin.start]);
    sorted.clear();
    let mut starts = vec![0];
    for bin in bins {
        sorted.extend_from_slice(&documents[bin]);
        starts.push(sorted.len() as u64);
    }
    Ok((starts, sorted))
}
