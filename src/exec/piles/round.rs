//! One sweep of the tables, and the piles that it leaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow::array::ArrayRef;
use arrow::buffer::{Buffer, ScalarBuffer};

use super::lists::{PileLists, TableLists};
use super::pile::Pile;
use super::sections::Section;
use super::stretch::StretchDealer;
use super::{Schedule, SweptTable};
use crate::base::error::Result;
use crate::base::interrupt::check_cancelled;
use crate::base::io_threads::{DISK_THREADS, on_threads};
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::cache::SpillFile;
use crate::exec::nodes::Piled;
use crate::format::{RowIndex, members};

/// Holds back a round that is dealt ahead, while the one in use needs the disk.
#[derive(Default)]
pub(crate) struct Pace {
    is_paused: AtomicBool,
}

impl Pace {
    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::Relaxed);
    }

    pub(super) fn wait(&self) -> Result<()> {
        while self.is_paused.load(Ordering::Relaxed) {
            check_cancelled()?;
            std::thread::sleep(Duration::from_millis(2));
        }
        check_cancelled()
    }
}

pub(crate) struct Round {
    lists: PileLists,
    /// By table, stretch and pile.
    sections: Vec<Vec<Vec<Section>>>,
    file: Option<SpillFile>,
}

impl Round {
    /// Deals the first steps of `schedule`, which has some, into at most `room` of the cache.
    ///
    /// This thread and a few others wait for the disk, and the current pool does the rest.
    pub(crate) fn deal(schedule: &Schedule, room: u64, pace: &Pace, shows_progress: bool) -> Result<Self> {
        let lists = PileLists::trace(schedule, room, pace)?;
        let file = (lists.ends.len() > 1).then(SpillFile::new).transpose()?.map(SpillFile::bypassing_page_cache);
        let all_rows = lists.tables.iter().map(|lists| lists.table.len()).sum();
        let progress = shows_progress.then(|| Progress::new("Dealing rows into piles", all_rows));
        let workers = Workers::current()?;
        let sweep = |lists: &TableLists| {
            let dealer = StretchDealer::new(lists, file.as_ref(), &workers);
            // Two more threads than the pool has keep it supplied.
            let threads = (workers.threads() + 2).min(lists.table.plan().max_stretches);
            on_threads(threads, (0..lists.stretches.len()).collect(), |stretch| {
                pace.wait()?;
                let sections = dealer.deal(stretch)?;
                progress.iter().for_each(|progress| {
                    progress.advance(lists.stretches[stretch].end - lists.stretches[stretch].start)
                });
                Ok(sections)
            })
        };
        let sections = lists.tables.iter().map(sweep).collect::<Result<_>>()?;
        Ok(Self { lists, sections, file })
    }

    /// The step at which each pile ends.
    pub(crate) fn ends(&self) -> &[u64] {
        &self.lists.ends
    }

    /// About the room that it takes in the cache.
    pub(crate) fn spill_bytes(&self) -> u64 {
        self.lists.spill_bytes
    }

    /// Reads a pile into memory. Each can be had once.
    pub(crate) fn take(&mut self, pile: usize) -> Result<Vec<Piled>> {
        let of_table = |(lists, sections): (&TableLists, &mut Vec<Vec<Section>>)| {
            let sections: Vec<_> =
                sections.iter_mut().map(|of_stretch| std::mem::take(&mut of_stretch[pile])).collect();
            // The list is copied out of its file, which the system would page out.
            let is_read = |&stretch: &usize| !matches!(sections[stretch], Section::Unread);
            let mut rows = Vec::with_capacity(lists.rows[pile].len());
            (0..sections.len()).filter(is_read).for_each(|stretch| rows.extend_from_slice(lists.within(pile, stretch)));
            let table = Arc::clone(&lists.table);
            let columns = table.in_memory(load(sections, self.file.as_ref(), &table)?);
            let pile = Pile { table, index: RowIndex::new(ScalarBuffer::from(rows)), columns };
            let readers = members(pile, lists.table.places.len());
            Ok(Piled { leaf: lists.leaf, readers: lists.table.places.iter().copied().zip(readers).collect() })
        };
        self.lists.tables.iter().zip(&mut self.sections).map(of_table).collect()
    }
}

/// The pieces of each column of a pile.
fn load(sections: Vec<Section>, file: Option<&SpillFile>, table: &SweptTable) -> Result<Vec<Vec<ArrayRef>>> {
    let spilled: Vec<_> = sections.iter().filter_map(Section::spilled).collect();
    let mut bytes = Buffer::default();
    if let Some(file) = file.filter(|_| !spilled.is_empty()) {
        bytes = table.memory.filled(spilled.iter().map(|section| section.len).sum(), |mut rest| {
            let reads = spilled.iter().map(|section| (section, rest.split_off_mut(..section.len).unwrap_or_default()));
            on_threads(DISK_THREADS, reads.collect(), |(section, out)| section.read(file, out)).map(drop)
        })?;
    }
    let mut columns = vec![Vec::new(); table.piled.len()];
    for section in sections {
        let arrays = match section {
            Section::Empty | Section::Unread => continue,
            Section::InMemory(arrays) => arrays,
            Section::Spilled(spilled) => {
                let own = bytes.slice_with_length(0, spilled.len);
                bytes.advance(spilled.len);
                // SAFETY: these are the bytes that `read` filled.
                unsafe { spilled.decode(own, &table.piled) }?
            }
        };
        columns.iter_mut().zip(arrays).for_each(|(pieces, array)| pieces.push(array));
    }
    Ok(columns)
}
