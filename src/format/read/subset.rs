//! Some stretches of a table, stored without the gaps between them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::base::error::Result;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::Reader;
use crate::order::Starts;

pub(crate) struct Subset {
    /// Ascending.
    pub(crate) ranges: Vec<Range<u64>>,
    places: Starts,
    pub(crate) fingerprint: Fingerprint,
}

impl Subset {
    pub(crate) fn new(ranges: Vec<Range<u64>>) -> Self {
        let places = Starts::from_lengths(ranges.iter().map(|range| range.end - range.start));
        Self { places, fingerprint: Fingerprinter::new("subset").debug(&ranges).finish(), ranges }
    }

    pub(crate) fn len(&self) -> u64 {
        self.places.total()
    }

    /// The rows of the table at these places in the subset.
    pub(crate) fn ranges_of(&self, places: Range<u64>) -> Vec<Range<u64>> {
        self.places
            .split(places)
            .map(|(nth, within)| self.ranges[nth].start + within.start..self.ranges[nth].start + within.end)
            .collect()
    }

    pub(crate) fn middle(&self) -> Option<u64> {
        self.ranges_of(self.len() / 2..self.len().min(self.len() / 2 + 1)).first().map(|rows| rows.start)
    }

    /// Makes a reader of the subset take the table's row numbers.
    pub(crate) fn addressed(self: &Arc<Self>, reader: Arc<dyn Reader>) -> Arc<dyn Reader> {
        Arc::new(Addressed(Arc::clone(self), reader))
    }
}

struct Addressed(Arc<Subset>, Arc<dyn Reader>);

impl Reader for Addressed {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        let Subset { ranges, places, .. } = &*self.0;
        let place = |&row: &u64| {
            let nth = ranges.partition_point(|range| range.end <= row);
            places.range(nth).start + row - ranges[nth].start
        };
        self.1.gather(&rows.iter().map(place).collect::<Vec<_>>())
    }
}
