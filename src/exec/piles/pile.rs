//! One pile in memory, as the readers of its table.

use std::sync::Arc;

use arrow::array::ArrayRef;

use super::SweptTable;
use crate::base::error::Result;
use crate::format::{ColumnGroup, MemoryColumn, Reader, RowIndex, arrays};

pub(super) struct Pile {
    pub(super) table: Arc<SweptTable>,
    pub(super) index: RowIndex,
    pub(super) columns: Vec<MemoryColumn>,
}

impl ColumnGroup for Pile {
    fn gather(&self, rows: &[u64]) -> Result<Vec<ArrayRef>> {
        let places = self.index.find(rows);
        if !places.contains(&RowIndex::ABSENT) {
            return self.table.unpile(&self.columns, &places);
        }
        // The rows of a stretch that could not be read are tried where they lie.
        let (mut present, mut absent) = (Vec::new(), Vec::new());
        let pick = |(&row, place): (&u64, u64)| {
            let (side, list, item) =
                if place == RowIndex::ABSENT { (0, &mut absent, row) } else { (1, &mut present, place) };
            list.push(item);
            (side, list.len() - 1)
        };
        let picks: Vec<_> = rows.iter().zip(places).map(pick).collect();
        let in_place = self.table.read_in_place(&absent)?;
        if present.is_empty() {
            return Ok(in_place);
        }
        let piled = self.table.unpile(&self.columns, &present)?;
        in_place.iter().zip(&piled).map(|(one, other)| arrays::pick(&[&**one, &**other], &picks)).collect()
    }

    fn stored(&self) -> Option<&Arc<dyn Reader>> {
        None
    }
}
