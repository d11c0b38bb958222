//! Which rows a part of a random split holds.

use std::ops::Range;

use super::permutation::Permutation;
use crate::base::hash::keyed;

/// Keeps a split apart from a shuffle with the same seed.
const PURPOSE: u64 = u64::from_le_bytes(*b"split\0\0\0");

/// For each row of a class of `len` rows, whether it is in the part that covers `share` of 0 to 1.
/// Classes are numbered by their first row.
pub(crate) fn membership(len: u64, class: u64, seed: u64, share: &Range<f64>) -> impl Iterator<Item = bool> + use<> {
    // Each class rounds at another point, so that many small classes do not all favour one part.
    let rounding = (0.5 + class as f64 * 0.618_033_988_749_895).fract();
    let border = |share: f64| ((share * len as f64 + rounding) as u64).min(len);
    let ranks = border(share.start)..border(share.end);
    let permutation = Permutation::new(len, keyed(keyed(seed, PURPOSE), class));
    super::cut(0..len, 1024).flat_map(move |rows| {
        let mut rows = rows.collect::<Vec<_>>();
        let ranks = ranks.clone();
        permutation.apply(&mut rows);
        rows.into_iter().map(move |rank| ranks.contains(&rank))
    })
}
