//! A copy of narrow columns in the cache, row by row.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Schema, SchemaRef};

use super::rows::{ColumnGroup, members, scan_all};
use super::stored;
use super::subset::Subset;
use crate::base::error::Result;
use crate::cache::Fingerprint;
use crate::format::row_major::RowLayout;
use crate::format::{Reader, Source, arrays};
use crate::order::cut;

/// Columns to copy, and how to read them in order.
pub(super) struct RowMajorCopy {
    pub(super) layout: Arc<RowLayout>,
    pub(super) schema: SchemaRef,
    pub(super) readers: Vec<Arc<dyn Reader>>,
    pub(super) wanted: Arc<Subset>,
    /// What one thread decodes at a time.
    pub(super) stretch_bytes: u64,
}

impl RowMajorCopy {
    /// The table under `key`, whose only column has the wanted rows.
    pub(super) fn build(self, key: Fingerprint) -> Result<Arc<dyn Source>> {
        let Self { layout, schema, readers, wanted, stretch_bytes } = self;
        let packed = Arc::new(Schema::new(vec![layout.field()]));
        let row_bytes = layout.row_bytes() as u64;
        let part_bytes = stored::part_bytes((wanted.len() * row_bytes) as f64) as u64;
        // Chunks of one length are found by a division.
        let stretches_per_part = part_bytes.div_ceil(stretch_bytes);
        let stretch_rows = (part_bytes / stretches_per_part / row_bytes).max(1);
        let parts = cut(0..wanted.len(), stretches_per_part * stretch_rows).collect();
        let label = format!("Copying {} columns by row", readers.len());
        stored::build_once(key, stored::Task { label, schema: Arc::clone(&packed), parts }, move |part, sink| {
            cut(part, stretch_rows).try_for_each(|places| {
                let scan = |rows: Range<u64>| scan_all(&schema, &readers, rows);
                let batches = wanted.ranges_of(places).into_iter().map(scan).collect::<Result<Vec<_>>>()?.concat();
                let rows = layout.pack(&batches)?;
                let len = rows.len();
                sink(arrays::batch(&packed, vec![rows], len)?, len as u64)
            })
        })
    }
}

/// A reader for each column of the rows that `packed` reads.
pub(super) fn readers(layout: Arc<RowLayout>, packed: Arc<dyn Reader>) -> Vec<Arc<dyn Reader>> {
    let count = layout.columns();
    members(RowMajor { layout, packed }, count)
}

struct RowMajor {
    layout: Arc<RowLayout>,
    packed: Arc<dyn Reader>,
}

impl ColumnGroup for RowMajor {
    fn gather(&self, rows: &[u64]) -> Result<Vec<ArrayRef>> {
        self.layout.unpack(rows.len(), |piece| self.packed.gather(&rows[piece]))
    }

    fn stored(&self) -> Option<&Arc<dyn Reader>> {
        Some(&self.packed)
    }
}
