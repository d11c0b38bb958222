//! SpecAugment's draws, which are made before the size of the features is known.

use std::ops::Range;

/// How many numbers come before the draws.
pub(super) const SETTINGS: usize = 5;

/// Whether the masks are zero, how many are of time, their longest, their largest share of the time, and the widest of
/// the others. Then two draws from 0 to 1 for each mask. All zeros mask nothing.
#[derive(Clone, Copy)]
pub(crate) struct Masks<'a>(pub(crate) &'a [f64]);

fn span(&[width, start]: &[f64; 2], bound: usize, size: usize) -> Range<usize> {
    let width = width * bound.min(size) as f64;
    let start = (start * (size as f64 - width)) as usize;
    start..start + width as usize
}

impl Masks<'_> {
    /// Whether masks hold zeros. Otherwise they hold the mean of the features.
    pub(crate) fn are_zero(self) -> bool {
        self.0[0] == 1.0
    }

    /// The bins and the frames of each mask.
    pub(crate) fn parts(self, bins: usize, frames: usize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let (time_masks, widest) = (self.0[1] as usize, self.0[4] as usize);
        let longest = (self.0[2] as usize).min((frames as f64 * self.0[3]) as usize);
        self.0[SETTINGS..].as_chunks().0.iter().enumerate().map(move |(nth, draws)| match nth < time_masks {
            true => (0..bins, span(draws, longest, frames)),
            false => (span(draws, widest, bins), 0..frames),
        })
    }
}
