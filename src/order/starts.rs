//! Which of several consecutive parts holds a row.

use std::ops::Range;

use arrow::buffer::ScalarBuffer;

/// The first row of each part, then the total.
#[derive(Clone, Debug)]
pub(crate) struct Starts {
    starts: ScalarBuffer<u64>,
    /// As a fraction of 2⁶⁴.
    parts_per_row: u64,
}

impl Starts {
    /// `starts` is ascending and not empty. It may be mapped.
    pub(crate) fn new(starts: ScalarBuffer<u64>) -> Self {
        let parts = starts.len() - 1;
        let parts_per_row = ((parts as u128) << u64::BITS) / u128::from(starts[parts].max(1));
        Self { parts_per_row: u64::try_from(parts_per_row).unwrap_or(u64::MAX), starts }
    }

    pub(crate) fn from_lengths(lengths: impl IntoIterator<Item = u64>) -> Self {
        let mut total = 0;
        let ends = lengths.into_iter().map(|length| {
            total += length;
            total
        });
        Self::new(std::iter::once(0).chain(ends).collect())
    }

    pub(crate) fn parts(&self) -> usize {
        self.starts.len() - 1
    }

    pub(crate) fn total(&self) -> u64 {
        self.starts[self.parts()]
    }

    /// Whether `other` is known to have the same parts, after comparing no more than `max_parts`.
    pub(crate) fn is_same(&self, other: &Self, max_parts: usize) -> bool {
        self.starts.ptr_eq(&other.starts) || (self.parts() <= max_parts && self.starts == other.starts)
    }

    pub(crate) fn range(&self, part: usize) -> Range<u64> {
        self.starts[part]..self.starts[part + 1]
    }

    /// The part that holds `row`, which must be below the total, and the row's place in it.
    #[inline(always)]
    pub(crate) fn find(&self, row: u64) -> (usize, u64) {
        // Parts are mostly of like size, so interpolation lands on the right one or near it.
        let starts = &self.starts[..];
        let last = starts.len() - 2;
        let guess = (((u128::from(row) * u128::from(self.parts_per_row)) >> u64::BITS) as usize).min(last);
        // A step to the neighbour takes no branch, which shuffled rows of uneven parts would mispredict.
        let mut part = (guess + usize::from(row >= starts[guess + 1]) - usize::from(row < starts[guess])).min(last);
        if !(starts[part]..starts[part + 1]).contains(&row) {
            let (low, high) = (part.saturating_sub(4), (part + 5).min(starts.len() - 1));
            let (low, high) = if (starts[low]..starts[high]).contains(&row) { (low, high) } else { (0, starts.len()) };
            part = low + starts[low..high].partition_point(|&start| start <= row) - 1;
        }
        (part, row - starts[part])
    }

    /// Cuts `rows` at the borders of parts; each piece is a part and a range within it.
    pub(crate) fn split(&self, mut rows: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
        std::iter::from_fn(move || {
            (!rows.is_empty()).then(|| {
                let (part, first) = self.find(rows.start);
                let count = self.range(part).end.min(rows.end) - rows.start;
                rows.start += count;
                (part, first..first + count)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Starts;

    #[test]
    fn finds_rows_among_uneven_and_empty_parts() {
        let lengths: Vec<u64> = (0..60).map(|part| [0, 1, 0, 0, 300, 2, 7][part % 7] * (part as u64 / 20)).collect();
        let starts = Starts::from_lengths(lengths.iter().copied());
        let expected = lengths.iter().enumerate().flat_map(|(part, &len)| (0..len).map(move |row| (part, row)));
        assert!((0..starts.total()).map(|row| starts.find(row)).eq(expected));
    }
}
