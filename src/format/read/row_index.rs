//! The place of a row in an ascending list, in about two cache misses.

use arrow::buffer::ScalarBuffer;

use crate::base::prefetch::prefetch;

/// A bucket has at most this many rows on average, and at least half as many.
const ROWS_PER_BUCKET: u64 = 4;
/// So many rows are compared at once, without a branch. Few buckets have more.
const PROBED_ROWS: usize = 8;

pub(crate) struct RowIndex {
    rows: ScalarBuffer<u64>,
    first: u64,
    /// A row's bucket is its distance from the first, without this many low bits.
    shift: u32,
    /// The place at which each bucket starts, and the end.
    starts: Vec<u32>,
}

impl RowIndex {
    pub(crate) const ABSENT: u64 = u64::MAX;

    /// `rows` are ascending and distinct, and fewer than 2³².
    pub(crate) fn new(rows: ScalarBuffer<u64>) -> Self {
        let first = rows.first().copied().unwrap_or(0);
        let span = rows.last().map_or(0, |last| last - first);
        let shift = (span / (rows.len() as u64 / ROWS_PER_BUCKET).max(1)).max(1).ilog2();
        let mut starts = vec![0; (span >> shift) as usize + 2];
        rows.iter().for_each(|row| starts[((row - first) >> shift) as usize + 1] += 1);
        let mut before = 0;
        for start in &mut starts {
            before += *start;
            *start = before;
        }
        Self { rows, first, shift, starts }
    }

    /// The place of each of `wanted`, or [`ABSENT`](Self::ABSENT). It works a level at a time, so that misses overlap.
    pub(crate) fn find(&self, wanted: &[u64]) -> Vec<u64> {
        let bucket = |row: u64| ((row.wrapping_sub(self.first) >> self.shift) as usize).min(self.starts.len() - 2);
        let start_of = |&row: &u64| {
            let start = self.starts[bucket(row)] as usize;
            prefetch(self.rows.as_ptr().wrapping_add(start).cast());
            prefetch(self.rows.as_ptr().wrapping_add(start + PROBED_ROWS - 1).cast());
            start as u64
        };
        let mut places: Vec<_> = wanted.iter().map(start_of).collect();
        for (place, &row) in places.iter_mut().zip(wanted) {
            let start = *place as usize;
            let before = match self.rows[start..].first_chunk::<PROBED_ROWS>() {
                Some(near) if row <= near[PROBED_ROWS - 1] => near.iter().map(|&other| usize::from(other < row)).sum(),
                _ => self.rows[start..self.starts[bucket(row) + 1] as usize].partition_point(|&other| other < row),
            };
            *place = if self.rows.get(start + before) == Some(&row) { (start + before) as u64 } else { Self::ABSENT };
        }
        places
    }
}

#[cfg(test)]
mod tests {
    use super::RowIndex;

    #[test]
    fn finds_rows_however_they_are_spread_and_no_others() {
        let clustered = (0..500).map(|nth| 7 + nth / 100 * 900 + nth % 100).collect();
        for rows in [Vec::new(), vec![9], (3..4000).step_by(13).collect(), clustered] {
            let wanted: Vec<u64> = (0..5000).rev().collect();
            let expected = wanted.iter().map(|row| rows.binary_search(row).map_or(RowIndex::ABSENT, |at| at as u64));
            assert_eq!(RowIndex::new(rows.clone().into()).find(&wanted), expected.collect::<Vec<_>>());
        }
    }
}
