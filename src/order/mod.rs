//! From a position in an epoch to a row. Pure arithmetic, and part of the stored format.

mod bins;
mod buckets;
mod by_length;
mod mix;
mod permutation;
mod ranks;
mod sample;
mod selection;
mod shuffle;
mod split;
mod starts;

pub(crate) use bins::fill_bins;
pub(crate) use buckets::Buckets;
pub(crate) use mix::Mix;
pub use ranks::Remainder;
pub(crate) use ranks::{Share, Steps};
pub(crate) use sample::{DrawStore, Sampler, Weights};
pub(crate) use selection::{Selection, SelectionEncoder};
pub(crate) use shuffle::Shuffle;
pub(crate) use split::membership;
pub(crate) use starts::Starts;

/// A loop over all rows listens for Ctrl-C after this many, which take some milliseconds.
pub(crate) const ROWS_PER_POLL: u64 = 1 << 20;

/// A row as its consumer sees it: a position within an epoch.
///
/// Each row has its own epoch, as one batch can span two copies of a `repeat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub(crate) position: u64,
    pub(crate) epoch: u64,
    /// Stands for the seed, the trainer's epoch and which repetition of its row this is. Only random draws see it.
    pub(crate) variation: u64,
}

impl Slot {
    /// The key of the draws for the row at this position of a source.
    pub(crate) fn key(&self) -> u64 {
        crate::base::hash::keyed(self.variation, self.position)
    }

    pub(crate) fn in_epoch(epoch: u64, positions: impl IntoIterator<Item = u64>) -> Vec<Self> {
        positions.into_iter().map(|position| Self { position, epoch, variation: 0 }).collect()
    }
}

/// Cuts `range` into consecutive ranges of at most `size`.
pub(crate) fn cut(range: std::ops::Range<u64>, size: u64) -> impl Iterator<Item = std::ops::Range<u64>> + Send {
    let end = range.end;
    let size = size.max(1);
    range.step_by(size as usize).map(move |start| start..start.saturating_add(size).min(end))
}
