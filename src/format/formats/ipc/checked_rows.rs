//! Which rows of a mapped column are known to be valid UTF-8, so that later epochs need not check them again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::error::Result;
use crate::base::process::PerProcess;
use crate::cache::Fingerprint;
use crate::format::read::catalog::Catalog;
use crate::format::read::memo::Memo;

/// The check takes 15 ns for each kilobyte, and finding a row's bit takes 2 ns.
pub(super) const MIN_REMEMBERED_ROW_BYTES: u64 = 256;
const REMEMBERED_COLUMNS: usize = 16;

type ByColumn = Memo<(Fingerprint, usize), Arc<CheckedRows>>;

/// It outlives a dataset, as programs often open their files anew for each epoch.
static CHECKED: PerProcess<ByColumn> = PerProcess::new(|| Memo::new(REMEMBERED_COLUMNS));

pub(super) struct CheckedRows {
    bits: Vec<AtomicU64>,
    unchecked: AtomicU64,
}

/// The words that hold the bits of `rows`, each with those bits.
fn words_of(rows: &[u64]) -> impl Iterator<Item = (usize, u64)> {
    let in_word = |rows: &[u64]| (rows[0] as usize / 64, rows.iter().fold(0, |bits, row| bits | 1 << (row % 64)));
    rows.chunk_by(|row, next| row / 64 == next / 64).map(in_word)
}

impl CheckedRows {
    pub(super) fn of(catalog: &Catalog, column: usize) -> Result<Arc<Self>> {
        CHECKED.get().get((catalog.fingerprint, column), || Ok(Arc::new(Self::new(catalog.rows.total()))))
    }

    fn new(rows: u64) -> Self {
        Self { bits: (0..rows.div_ceil(64)).map(|_| 0.into()).collect(), unchecked: rows.into() }
    }

    pub(super) fn has_all(&self, rows: &[u64]) -> bool {
        self.unchecked.load(Relaxed) == 0
            || words_of(rows).all(|(word, bits)| self.bits[word].load(Relaxed) & bits == bits)
    }

    pub(super) fn add(&self, rows: &[u64]) {
        let added = words_of(rows).map(|(word, bits)| (bits & !self.bits[word].fetch_or(bits, Relaxed)).count_ones());
        self.unchecked.fetch_sub(added.map(u64::from).sum(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::CheckedRows;

    #[test]
    fn a_row_that_comes_twice_does_not_stand_for_another() {
        let checked = CheckedRows::new(130);
        for _ in 0..2 {
            checked.add(&(0..129).chain([5, 5]).collect::<Vec<_>>());
        }
        assert!(checked.has_all(&[128, 0, 64]) && !checked.has_all(&[0, 129]));
        checked.add(&[129]);
        assert!(checked.has_all(&[0, 129]));
    }
}
