//! Moving values of a fixed width between columns and rows.

use wide::u32x4;

/// A tile of rows is done for all columns before the next. With 16 columns of it in use at a time, whatever the width of
/// a row, both sides stay in the first-level cache.
const TILE_ROWS: usize = 64;

/// Where adjacent values of one width lie in each row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lanes {
    /// The bytes of a row before the first of them.
    pub(crate) offset: usize,
    pub(crate) width: usize,
    pub(crate) row_bytes: usize,
}

impl Lanes {
    /// Copies `columns`, which have a value for each of `rows`, into these places.
    pub(crate) fn write(self, columns: &[&[u8]], rows: &mut [u8]) {
        let count = self.checked_rows(columns.iter().map(|column| column.len()), rows.len());
        let starts: Vec<_> = columns.iter().map(|column| column.as_ptr().cast_mut()).collect();
        // SAFETY: the lengths were checked, and the columns are only read.
        unsafe { self.transpose::<true>(&starts, rows.as_mut_ptr(), count) };
    }

    /// Undoes [`write`](Self::write).
    pub(crate) fn read(self, rows: &[u8], columns: &mut [&mut [u8]]) {
        let count = self.checked_rows(columns.iter().map(|column| column.len()), rows.len());
        let starts: Vec<_> = columns.iter_mut().map(|column| column.as_mut_ptr()).collect();
        // SAFETY: the lengths were checked, and the rows are only read.
        unsafe { self.transpose::<false>(&starts, rows.as_ptr().cast_mut(), count) };
    }

    fn checked_rows(self, mut column_bytes: impl ExactSizeIterator<Item = usize>, bytes: usize) -> usize {
        let count = bytes.checked_div(self.row_bytes).unwrap_or(0);
        assert!(self.offset + column_bytes.len() * self.width <= self.row_bytes);
        assert!(column_bytes.all(|bytes| bytes == count * self.width));
        count
    }

    /// # Safety
    /// There are `count` rows, with room for all `columns`, and each column has `count` values.
    unsafe fn transpose<const TO_ROWS: bool>(self, columns: &[*mut u8], rows: *mut u8, count: usize) {
        for first in (0..count).step_by(TILE_ROWS) {
            let tile = Tile::<TO_ROWS> {
                start: rows.wrapping_add(first * self.row_bytes + self.offset),
                row_bytes: self.row_bytes,
                first,
                count: TILE_ROWS.min(count - first),
            };
            // SAFETY: the tile is within the rows.
            unsafe {
                // A constant width turns each copy into one move.
                match self.width {
                    1 => tile.one_by_one(columns, 1),
                    2 => tile.one_by_one(columns, 2),
                    4 if columns.len() >= 4 && tile.count.is_multiple_of(4) => tile.four_by_four(columns),
                    4 => tile.one_by_one(columns, 4),
                    8 => tile.one_by_one(columns, 8),
                    16 => tile.one_by_one(columns, 16),
                    width => tile.one_by_one(columns, width),
                }
            }
        }
    }
}

/// `count` rows, of which the one at `start` is number `first`.
struct Tile<const TO_ROWS: bool> {
    start: *mut u8,
    row_bytes: usize,
    first: usize,
    count: usize,
}

impl<const TO_ROWS: bool> Tile<TO_ROWS> {
    #[inline(always)]
    unsafe fn one_by_one(&self, columns: &[*mut u8], width: usize) {
        for (nth, column) in columns.iter().enumerate() {
            for row in 0..self.count {
                let in_row = self.start.wrapping_add(row * self.row_bytes + nth * width);
                let in_column = column.wrapping_add((self.first + row) * width);
                let (from, to) = if TO_ROWS { (in_column, in_row) } else { (in_row, in_column) };
                // SAFETY: by the caller of `transpose`.
                unsafe { std::ptr::copy_nonoverlapping(from, to, width) };
            }
        }
    }

    /// For values of 4 bytes. The last four columns may overlap those before.
    #[inline(always)]
    unsafe fn four_by_four(&self, columns: &[*mut u8]) {
        for nth in (0..columns.len()).step_by(4).map(|nth| nth.min(columns.len() - 4)) {
            let four: [_; 4] = std::array::from_fn(|next| columns[nth + next].wrapping_add(self.first * 4));
            for row in (0..self.count).step_by(4) {
                let in_rows = [0, 1, 2, 3].map(|next| self.start.wrapping_add((row + next) * self.row_bytes + nth * 4));
                let in_columns = four.map(|column| column.wrapping_add(row * 4));
                let (from, to) = if TO_ROWS { (in_columns, in_rows) } else { (in_rows, in_columns) };
                // SAFETY: by the caller of `transpose`. Any bits are a valid vector.
                unsafe {
                    let turned = u32x4::transpose(from.map(|from| from.cast::<u32x4>().read_unaligned()));
                    to.into_iter().zip(turned).for_each(|(to, values)| to.cast::<u32x4>().write_unaligned(values));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Lanes;

    #[test]
    fn every_shape_goes_to_rows_and_back() {
        let shapes = [1, 2, 3, 4, 8, 16].into_iter().flat_map(|width| [1, 4, 7].map(|columns| (width, columns)));
        for ((width, columns), count) in shapes.flat_map(|shape| [0, 3, 64, 134].map(|count| (shape, count))) {
            let column = |nth: usize| (0..count * width).map(|at| (at * 7 + nth * 31) as u8).collect::<Vec<_>>();
            let stored: Vec<_> = (0..columns).map(column).collect();
            let lanes = Lanes { offset: 3, width, row_bytes: 3 + columns * width + 2 };
            let mut rows = vec![0; count * lanes.row_bytes];
            lanes.write(&stored.iter().map(Vec::as_slice).collect::<Vec<_>>(), &mut rows);
            for (row, bytes) in rows.chunks(lanes.row_bytes).enumerate() {
                let values = stored.iter().flat_map(|column| &column[row * width..][..width]);
                assert!(bytes.iter().eq([0; 3].iter().chain(values).chain(&[0; 2])));
            }
            let mut back = vec![vec![0; count * width]; columns];
            lanes.read(&rows, &mut back.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>());
            assert_eq!(back, stored);
        }
    }
}
