//! The sizes and the cost of a shuffle that reads its source in order, and deals the rows into piles.
//!
//! A pile holds the rows of a stretch of the epoch, and is read into memory whole. `exec::piles` does the work.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::rows::distinct;
use crate::base::error::Result;
use crate::base::{launcher, memory, size};
use crate::format::Reader;
use crate::format::files::paging::Loaded;

/// A read at a random place takes as long as reading this many bytes in order. It is about 10 kB on NVMe, and 60 kB on
/// the network disks of clouds.
pub(super) const SEEK_BYTES: f64 = 32e3;
/// What a row of a pile takes besides its values: its number, and its part of the index that finds it.
const PILE_ROW_OVERHEAD: f64 = 10.0;
/// Each stretch of the source adds a section to each pile. Reads of this size reach the speed of a disk.
const SECTION_BYTES: f64 = 256e3;
/// The memory that it takes to know where a section is. That may be an eighth of all.
const SECTION_RECORD_BYTES: f64 = 48.0;
/// Smaller piles and stretches would save little memory, and each has its fixed costs.
const MIN_PILE_BYTES: f64 = 32e6;
/// A stretch starts and ends within a unit, whose decoding is lost. With this many units, that is an eighth.
pub(super) const UNITS_PER_STRETCH: f64 = 8.0;
/// Where the cache lacks room, piles grow until an epoch takes this many sweeps. Fewer would take more memory than a
/// loader should.
const ENOUGH_SWEEPS: f64 = 8.0;
/// The first rows are read where they lie, for up to this part of the time of a sweep. So a look at the first batch of
/// large data does not wait for one.
const DIRECT_SHARE: f64 = 0.02;

/// What is to be shuffled, in decoded bytes.
pub(super) struct Workload {
    pub(super) bytes: f64,
    pub(super) row_bytes: f64,
    /// What has to be decoded to reach one row. It is 0 for mapped data.
    pub(super) unit_bytes: f64,
    /// The reads at random places that one row would take.
    pub(super) seeks: f64,
    /// How many rows this rank takes in an epoch.
    pub(super) rank_rows: f64,
    /// The room in the cache, for all ranks of this machine.
    pub(super) room: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SweepPlan {
    /// The bytes of one sweep.
    pub(crate) bytes: f64,
    /// In a pile.
    pub(crate) row_bytes: f64,
    pub(crate) pile_bytes: f64,
    /// What one thread reads at a time.
    pub(crate) stretch_bytes: f64,
    /// How many stretches fit in memory beside the piles.
    pub(crate) max_stretches: usize,
    /// This rank's part of the cache.
    pub(crate) room: u64,
    /// How many rows may be read where they lie before the first sweep.
    pub(crate) direct_rows: u64,
    /// The sweeps of an epoch, and the sections and bytes that those write.
    pub(super) sweeps: f64,
    sections: f64,
    spilled_bytes: f64,
}

impl SweepPlan {
    pub(super) fn new(work: &Workload) -> Result<Self> {
        let local_ranks = launcher::local_ranks() as u64;
        Ok(Self::within(work, (memory::budget()? / local_ranks) as f64, work.room / local_ranks))
    }

    fn within(work: &Workload, memory: f64, room: u64) -> Self {
        let row_bytes = work.row_bytes + PILE_ROW_OVERHEAD;
        let rank_bytes = (work.rank_rows * row_bytes).max(1.0);
        // One pile is in use, one is being read, and one is being dealt. The rest of the memory is for stretches.
        let max_pile_bytes = memory / 4.0;
        // A section has `stretch * pile / bytes`, and a stretch is half a pile.
        let for_long_reads = (2.0 * SECTION_BYTES * work.bytes).sqrt().max(MIN_PILE_BYTES).min(max_pile_bytes);
        let pile_bytes =
            for_long_reads.max(rank_bytes / ENOUGH_SWEEPS - room as f64).min(max_pile_bytes).max(row_bytes);
        let stretch_bytes =
            (for_long_reads / 2.0).max(UNITS_PER_STRETCH * work.unit_bytes).min(memory / 8.0).max(work.unit_bytes);
        // The first pile of a sweep stays in memory.
        let stretches = (work.bytes / stretch_bytes).ceil();
        let max_piles = memory / 8.0 / (stretches * SECTION_RECORD_BYTES);
        let spilled_piles = (room as f64 / pile_bytes).min(max_piles).floor();
        let sweeps = (rank_bytes / ((1.0 + spilled_piles) * pile_bytes)).ceil();
        Self {
            bytes: work.bytes,
            row_bytes,
            pile_bytes,
            stretch_bytes,
            // A stretch is in memory as it was decoded, and once more if it is packed.
            max_stretches: (((memory - 3.0 * pile_bytes) / (2.0 * stretch_bytes)) as usize).max(2),
            room: room.min((max_piles * pile_bytes) as u64),
            direct_rows: (DIRECT_SHARE * work.bytes / (work.row_bytes + work.unit_bytes + work.seeks * SEEK_BYTES))
                as u64,
            sweeps,
            sections: if spilled_piles > 0.0 { stretches * (rank_bytes / pile_bytes - sweeps).max(0.0) } else { 0.0 },
            spilled_bytes: if spilled_piles > 0.0 { (rank_bytes - sweeps * pile_bytes).max(0.0) } else { 0.0 },
        }
    }

    /// The bytes that an epoch reads and writes, with what its reads of sections are worth.
    pub(super) fn cost(&self) -> f64 {
        self.sweeps * self.bytes + 2.0 * self.spilled_bytes + self.sections * SEEK_BYTES
    }

    /// For `explain`.
    pub(super) fn describe(&self) -> String {
        let [bytes, pile, spilled] =
            [self.bytes, self.pile_bytes, self.spilled_bytes].map(|bytes| size::bytes(bytes as u64));
        let sweeps = size::counted(self.sweeps as u64, "sweep");
        match self.spilled_bytes > 0.0 {
            true => format!(
                "dealt into piles of {pile}: an epoch takes {sweeps} of {bytes} in order, and writes {spilled} to the \
                 cache and reads that back"
            ),
            false => format!("collected in memory, {pile} at a time: an epoch takes {sweeps} of {bytes} in order"),
        }
    }
}

/// Waits until the stored bytes of some rows are at hand, so that decoding them waits for nothing.
type Load = dyn Fn(Range<u64>) -> Result<Loaded> + Send + Sync;

/// What the columns that are swept together share.
pub(crate) struct Sweep {
    pub(crate) plan: SweepPlan,
    /// Ascending. No other rows are asked for.
    pub(crate) rows: Vec<Range<u64>>,
    pub(crate) load: Box<Load>,
}

/// A column that a loader should get from piles. Any other rows are read where they lie.
pub(super) struct Swept {
    pub(super) in_place: Arc<dyn Reader>,
    pub(super) sweep: Arc<Sweep>,
}

impl Reader for Swept {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        let staged = Arc::clone(&self.in_place).stage(&distinct(rows.to_vec()).into(), 1)?;
        staged.as_ref().unwrap_or(&self.in_place).gather(rows)
    }

    fn scan(&self, rows: Range<u64>) -> Result<Vec<ArrayRef>> {
        self.in_place.scan(rows)
    }

    fn step_end(&self, rows: Range<u64>, max_bytes: u64) -> u64 {
        self.in_place.step_end(rows, max_bytes)
    }

    fn sweep(&self) -> Option<&Arc<Sweep>> {
        Some(&self.sweep)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(bytes: f64, memory: f64, room: u64) -> SweepPlan {
        let work = Workload { bytes, row_bytes: 500.0, unit_bytes: 1e6, seeks: 1.0, rank_rows: bytes / 500.0, room };
        SweepPlan::within(&work, memory, room)
    }

    #[test]
    fn with_room_an_epoch_moves_each_byte_three_times_in_long_reads() {
        for bytes in [6e9, 1e11, 1e13] {
            let plan = plan(bytes, 16e9, u64::MAX);
            assert!(plan.cost() < 3.3 * bytes && plan.stretch_bytes * plan.pile_bytes / bytes >= 0.99 * SECTION_BYTES);
        }
    }

    #[test]
    fn without_room_memory_sets_the_number_of_sweeps() {
        assert_eq!([1e12, 200e6].map(|memory| plan(1e9, memory, 0).sweeps.min(21.0) as u64 / 2 * 2), [8, 20]);
        assert_eq!(plan(1e9, 200e6, 0).spilled_bytes, 0.0);
    }
}
