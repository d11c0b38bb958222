//! Which rows each pile of a round needs.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::ToByteSlice;
use rayon::slice::ParallelSliceMut;

use super::{Pace, SweptTable};
use crate::base::error::Result;
use crate::base::workers::Workers;
use crate::cache::SpillFile;
use crate::exec::Node;
use crate::exec::nodes::LeafId;
use crate::order::{Slot, cut};

/// So many rows are traced in one task, which takes about half a millisecond.
const TRACED_ROWS: f64 = 32_768.0;
/// A pile that is still not full after so many rows of the epoch ends its round, so that this starts soon. That is this
/// number, or as many as take about as long to trace as the tables take to sweep.
const MIN_SPARSE_ROWS: u64 = 64 << 20;
const SPARSE_ROWS_PER_SWEPT: u64 = 8;
/// An epoch may repeat its rows without end. A round that has dealt this many times their size has earned its sweep.
const MAX_DEALT_PER_SWEPT: f64 = 2.0;
/// The sizes are estimates, and each section is padded.
const SPARE_ROOM: f64 = 1.1;

type SlotsOf = dyn Fn(u64) -> Vec<Slot> + Send + Sync;

/// The steps that are left of one rank's epoch.
#[derive(Clone)]
pub(crate) struct Schedule {
    pub(crate) node: Arc<dyn Node>,
    pub(crate) steps: Range<u64>,
    /// About how many rows a step has.
    pub(crate) step_rows: u64,
    pub(crate) slots_of: Arc<SlotsOf>,
}

/// Rows of one table.
struct Traced {
    leaf: LeafId,
    table: Arc<SweptTable>,
    rows: Vec<u64>,
}

impl Schedule {
    /// The rows of swept tables that `steps` read.
    fn trace(&self, steps: Range<u64>) -> Result<Vec<Traced>> {
        let slots: Vec<_> = steps.flat_map(|step| (self.slots_of)(step)).collect();
        let mut traced = Vec::new();
        self.node.trace(&slots, &mut |leaf, mut rows| {
            if let Some(table) = leaf.swept().filter(|_| !rows.is_empty()) {
                // A long document comes once for each row that it is packed into.
                rows.dedup();
                traced.push(Traced { leaf: leaf.id(), table: Arc::clone(table), rows });
            }
            Ok(())
        })?;
        Ok(traced)
    }
}

/// How many steps at the start are cheap enough to read in place.
pub(crate) fn direct_steps(schedule: &Schedule) -> Result<u64> {
    let Range { start, end } = schedule.steps;
    let traced = schedule.trace(start..end.min(start + 1))?;
    let steps = traced.iter().map(|Traced { table, rows, .. }| table.plan().direct_rows / rows.len() as u64);
    Ok(steps.min().unwrap_or(1).min(end - start))
}

/// The rows that the piles need of one table.
pub(super) struct TableLists {
    pub(super) leaf: LeafId,
    pub(super) table: Arc<SweptTable>,
    pub(super) stretches: Vec<Range<u64>>,
    /// For each pile, ascending.
    pub(super) rows: Vec<ScalarBuffer<u64>>,
    /// For each pile, how many of its rows come before each stretch, and before the end.
    borders: Vec<Vec<u32>>,
}

impl TableLists {
    /// The rows of a pile that lie in a stretch.
    pub(super) fn within(&self, pile: usize, stretch: usize) -> &[u64] {
        &self.rows[pile][self.borders[pile][stretch] as usize..self.borders[pile][stretch + 1] as usize]
    }
}

pub(super) struct PileLists {
    /// The step at which each pile ends.
    pub(super) ends: Vec<u64>,
    pub(super) tables: Vec<TableLists>,
    /// The room that the piles will take in the cache, without the lists.
    pub(super) spill_bytes: u64,
}

/// [`TableLists`] in the making.
struct Listing {
    lists: TableLists,
    /// The rows of the pile that is being traced.
    open: Vec<u64>,
    /// Where the lists of all piles but the first are in the file, in words.
    spilled: Vec<Range<usize>>,
}

#[derive(Default)]
struct Lister {
    listings: Vec<Listing>,
    ends: Vec<u64>,
    file: Option<SpillFile>,
    open_bytes: f64,
    spill_bytes: f64,
    sparse_rows: u64,
}

impl PileLists {
    /// For the first steps of `schedule`: as many as have their piles, but for the first, within `room`.
    pub(super) fn trace(schedule: &Schedule, room: u64, pace: &Pace) -> Result<Self> {
        let (workers, shared) = (Workers::current()?, schedule.clone());
        // The first step comes alone, and tells how many make a small part of a pile.
        let first = schedule.steps.start..schedule.steps.start + 1;
        let first_traced = schedule.trace(first.clone())?;
        let share_of_pile = |traced: &Traced| {
            traced.rows.len() as f64 * traced.table.row_bytes(&traced.rows) / traced.table.plan().pile_bytes
        };
        let task_steps = (TRACED_ROWS / schedule.step_rows as f64)
            .min(1.0 / (16.0 * first_traced.iter().map(share_of_pile).sum::<f64>()));
        let later = cut(first.end..schedule.steps.end, task_steps as u64);
        let later = workers.map(later, move |steps| Ok((steps.end, shared.trace(steps)?)));

        let mut lister = Lister { sparse_rows: MIN_SPARSE_ROWS, ..Lister::default() };
        for task in std::iter::once(Ok((first.end, first_traced))).chain(later) {
            pace.wait()?;
            let (end, traced) = task?;
            traced.into_iter().for_each(|traced| lister.add(traced));
            let open_steps = end - lister.ends.last().unwrap_or(&schedule.steps.start);
            let is_sparse = open_steps.saturating_mul(schedule.step_rows) >= lister.sparse_rows;
            if lister.open_bytes >= lister.pile_bytes() || is_sparse || end == schedule.steps.end {
                lister.close_pile(end, &workers)?;
                if is_sparse || lister.is_full(room) {
                    break;
                }
            }
        }
        lister.finish()
    }
}

impl Lister {
    fn plans(&self) -> impl Iterator<Item = &crate::format::SweepPlan> {
        self.listings.iter().map(|listing| listing.lists.table.plan())
    }

    fn pile_bytes(&self) -> f64 {
        self.plans().map(|plan| plan.pile_bytes).reduce(f64::max).unwrap_or(f64::INFINITY)
    }

    fn is_full(&self, room: u64) -> bool {
        let room = self.plans().map(|plan| plan.room).fold(room, u64::min);
        let swept: f64 = self.listings.iter().map(|listing| listing.lists.table.bytes()).sum();
        (self.spill_bytes + self.pile_bytes()) * SPARE_ROOM > room as f64
            || self.spill_bytes > MAX_DEALT_PER_SWEPT * swept
    }

    fn add(&mut self, Traced { leaf, table, rows }: Traced) {
        self.open_bytes += rows.len() as f64 * table.row_bytes(&rows);
        if let Some(listing) = self.listings.iter_mut().find(|listing| listing.lists.leaf == leaf) {
            return listing.open.extend(rows);
        }
        self.sparse_rows = self.sparse_rows.max(table.len().saturating_mul(SPARSE_ROWS_PER_SWEPT));
        // The piles so far have no row of this table.
        let (stretches, piles) = (table.stretches(), self.ends.len());
        let borders = vec![vec![0; stretches.len() + 1]; piles];
        let lists = TableLists { leaf, table, stretches, rows: vec![Vec::new().into(); piles.min(1)], borders };
        self.listings.push(Listing { lists, open: rows, spilled: vec![0..0; piles.saturating_sub(1)] });
    }

    fn close_pile(&mut self, end: u64, workers: &Workers) -> Result<()> {
        let is_first = self.ends.is_empty();
        if !is_first && self.file.is_none() {
            self.file = Some(SpillFile::new()?);
        }
        for Listing { lists, open, spilled } in &mut self.listings {
            workers.install(|| {
                open.par_sort_unstable();
                Ok(())
            })?;
            open.dedup();
            let borders = lists.stretches.iter().map(|stretch| open.partition_point(|&row| row < stretch.end) as u32);
            lists.borders.push(std::iter::once(0).chain(borders).collect());
            match &self.file {
                None => lists.rows.push(std::mem::take(open).into()),
                Some(file) => {
                    let bytes = file.append(open.to_byte_slice())?;
                    spilled.push(bytes.start as usize / size_of::<u64>()..bytes.end as usize / size_of::<u64>());
                    open.clear();
                }
            }
        }
        self.spill_bytes += if is_first { 0.0 } else { self.open_bytes };
        self.open_bytes = 0.0;
        self.ends.push(end);
        Ok(())
    }

    fn finish(self) -> Result<PileLists> {
        let words = ScalarBuffer::<u64>::from(match self.file.filter(|_| self.spill_bytes > 0.0) {
            Some(file) => file.into_buffer()?,
            None => Vec::<u64>::new().into(),
        });
        let finish = |Listing { mut lists, spilled, .. }: Listing| {
            lists.rows.extend(spilled.into_iter().map(|place| words.slice(place.start, place.len())));
            lists
        };
        let spill_bytes = (self.spill_bytes as u64).saturating_sub(words.inner().len() as u64);
        Ok(PileLists { ends: self.ends, tables: self.listings.into_iter().map(finish).collect(), spill_bytes })
    }
}
