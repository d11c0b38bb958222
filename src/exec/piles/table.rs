//! The columns of a leaf that are swept, and the form that they have in piles.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};

use super::memory::PileMemory;
use crate::base::error::Result;
use crate::format::row_major::RowLayout;
use crate::format::{MemoryColumn, Reader, Sweep, SweepPlan, WantedRows, arrays, gather_all, scan_all};

/// How many rows are read to check the size that a file states.
const MIN_WEIGHED_ROWS: u64 = 5;
const MAX_WEIGHED_ROWS: u64 = 32;

pub(crate) struct SweptTable {
    /// The places of the columns among the leaf's, with the narrow ones last.
    pub(crate) places: Vec<usize>,
    readers: Vec<Arc<dyn Reader>>,
    /// The narrow columns, if there are any, and how they are packed.
    narrow: Option<(SchemaRef, RowLayout)>,
    /// The columns of a pile: the wide ones, and one that holds the narrow ones.
    pub(super) piled: Fields,
    pub(super) sweep: Arc<Sweep>,
    pub(super) memory: PileMemory,
    row_bytes: OnceLock<f64>,
}

impl SweptTable {
    /// `None` unless some of a leaf's `readers` ask for piles.
    pub(crate) fn new(schema: &Schema, readers: &[Arc<dyn Reader>]) -> Option<Self> {
        let sweep = readers.iter().find_map(|reader| reader.sweep())?;
        let is_swept = |&place: &usize| readers[place].sweep().is_some_and(|other| Arc::ptr_eq(sweep, other));
        let swept: Vec<_> = (0..readers.len()).filter(is_swept).collect();
        let narrow = RowLayout::narrow(schema, &swept);
        let wide: Vec<_> = swept.iter().copied().filter(|place| narrow.binary_search(place).is_err()).collect();
        let fields_at =
            |places: &[usize]| places.iter().map(|&place| Arc::clone(&schema.fields()[place])).collect::<Vec<_>>();

        let packed = (!narrow.is_empty()).then(|| {
            let fields = fields_at(&narrow);
            let layout = RowLayout::new(fields.iter().map(|field| (field.data_type(), field.is_nullable())));
            (Arc::new(Schema::new(fields)), layout)
        });
        let piled = fields_at(&wide).into_iter().chain(packed.iter().map(|(_, layout)| FieldRef::new(layout.field())));
        let places = [wide, narrow].concat();
        Some(Self {
            readers: places.iter().map(|&place| Arc::clone(&readers[place])).collect(),
            places,
            piled: piled.collect(),
            narrow: packed,
            sweep: Arc::clone(sweep),
            memory: PileMemory::default(),
            row_bytes: OnceLock::new(),
        })
    }

    pub(super) fn plan(&self) -> &SweepPlan {
        &self.sweep.plan
    }

    /// The rows of one sweep.
    pub(super) fn len(&self) -> u64 {
        self.sweep.rows.iter().map(|rows| rows.end - rows.start).sum()
    }

    /// The size of all rows, were they in piles.
    pub(super) fn bytes(&self) -> f64 {
        self.len() as f64 * self.row_bytes.get().unwrap_or(&self.plan().row_bytes)
    }

    fn wide_columns(&self) -> usize {
        self.piled.len() - usize::from(self.narrow.is_some())
    }

    /// The size of a row in a pile. Some writers do not say how large the strings behind a dictionary are, so the first
    /// call weighs a few of `rows`.
    pub(super) fn row_bytes(&self, rows: &[u64]) -> f64 {
        *self.row_bytes.get_or_init(|| {
            let SweepPlan { row_bytes: stated, direct_rows, .. } = *self.plan();
            let sample = &rows[..rows.len().min(direct_rows.clamp(MIN_WEIGHED_ROWS, MAX_WEIGHED_ROWS) as usize)];
            let columns = gather_all(&self.readers[..self.wide_columns()], sample).unwrap_or_default();
            let weigh = |row| columns.iter().map(|column| arrays::logical_bytes(&column.slice(row, 1))).sum::<usize>();
            let mut sizes: Vec<_> = (0..sample.len()).map(weigh).collect();
            sizes.sort_unstable();
            // So few rows can show only a gross error, and one huge row must not pass for it.
            let low = sizes[(sizes.len() - 1) / 4] as f64;
            if low > 2.0 * stated { sizes[sizes.len() / 2] as f64 } else { stated }
        })
    }

    /// Cuts the table into what one thread sweeps at a time. Rows that are far larger than the rest get short stretches.
    pub(super) fn stretches(&self) -> Vec<Range<u64>> {
        let SweepPlan { row_bytes, stretch_bytes, .. } = *self.plan();
        let rows = (stretch_bytes / self.row_bytes.get().unwrap_or(&row_bytes)) as u64;
        let mut stretches = Vec::new();
        for mut rest in self.sweep.rows.iter().flat_map(|wanted| crate::order::cut(wanted.clone(), rows)) {
            while !rest.is_empty() {
                let ends = self.readers.iter().map(|reader| reader.step_end(rest.clone(), 4 * stretch_bytes as u64));
                let end = ends.min().unwrap_or(rest.end);
                stretches.push(std::mem::replace(&mut rest.start, end)..end);
            }
        }
        stretches
    }

    /// The columns that a pile has, at `rows` of the source.
    pub(super) fn scan(&self, rows: Range<u64>) -> Result<Vec<MemoryColumn>> {
        let (wide, narrow) = self.readers.split_at(self.wide_columns());
        let mut columns = wide.iter().map(|reader| reader.scan(rows.clone())).collect::<Result<Vec<_>>>()?;
        if let Some((schema, layout)) = &self.narrow {
            let batches: Vec<RecordBatch> = scan_all(schema, narrow, rows)?;
            columns.push(vec![layout.pack(&batches)?]);
        }
        Ok(self.in_memory(columns))
    }

    /// From the pieces of each column of a pile.
    pub(super) fn in_memory(&self, columns: Vec<Vec<ArrayRef>>) -> Vec<MemoryColumn> {
        self.piled.iter().zip(columns).map(|(field, pieces)| MemoryColumn::new(field.data_type(), pieces)).collect()
    }

    /// The table's own columns, from `places` of the columns of a pile.
    pub(super) fn unpile(&self, piled: &[MemoryColumn], places: &[u64]) -> Result<Vec<ArrayRef>> {
        let (wide, packed) = piled.split_at(self.wide_columns());
        let mut rows = WantedRows::new(places);
        let mut columns = wide.iter().map(|column| column.copy(&mut rows)).collect::<Result<Vec<_>>>()?;
        if let Some(((_, layout), packed)) = self.narrow.as_ref().zip(packed.first()) {
            columns.extend(layout.unpack(places.len(), |piece| packed.gather(&places[piece]))?);
        }
        Ok(columns)
    }

    /// The table's own columns, from where `rows` are stored.
    pub(super) fn read_in_place(&self, rows: &[u64]) -> Result<Vec<ArrayRef>> {
        gather_all(&self.readers, rows)
    }
}
