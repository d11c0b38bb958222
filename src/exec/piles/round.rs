//! One sweep of the tables, and the piles that it leaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow::array::ArrayRef;
use arrow::buffer::ScalarBuffer;
use parking_lot::Mutex;

use super::Schedule;
use super::lists::{Lists, TableLists};
use super::pile::Pile;
use super::sections::{self, KeptDictionaries, Section};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::interrupt::{CancelToken, check_cancelled};
use crate::base::io_threads::{DISK_THREADS, side_by_side};
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::cache::{SpillBlock, SpillFile};
use crate::exec::nodes::Piled;
use crate::format::{MemoryColumn, RowIndex, Rows, members};

/// Writes of this size reach the speed of a disk, and their bytes are still in the processor's cache.
const BLOCK_BYTES: usize = 4 << 20;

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
    lists: Lists,
    /// By table, stretch and pile.
    sections: Vec<Vec<Vec<Section>>>,
    file: Option<SpillFile>,
}

impl Round {
    /// Deals the first steps of `schedule`, which has some, into at most `room` of the cache.
    ///
    /// This thread and a few others wait for the disk, and the current pool does the rest.
    pub(crate) fn deal(schedule: &Schedule, room: u64, pace: &Pace, shows_progress: bool) -> Result<Self> {
        let lists = Lists::trace(schedule, room, pace)?;
        let file = (lists.ends.len() > 1).then(SpillFile::new).transpose()?.map(SpillFile::bypassing_page_cache);
        file.as_ref().map(|file| file.reserve(lists.spill_bytes)).transpose()?;
        let all_rows = lists.tables.iter().map(|lists| lists.table.len).sum();
        let progress = shows_progress.then(|| Progress::new("Dealing rows into piles", all_rows));
        let workers = Workers::current()?;
        let sweep = |lists: &TableLists| {
            let (dictionaries, blocks) = Default::default();
            let dealer = Dealer { lists, file: file.as_ref(), workers: &workers, dictionaries, blocks };
            // Two more threads than the pool has keep it supplied.
            let threads = (workers.threads() + 2).min(lists.table.plan().max_stretches);
            side_by_side(threads, (0..lists.stretches.len()).collect(), |stretch| {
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
            let columns = table.in_memory(load(sections, self.file.as_ref(), lists)?);
            let pile = Pile { table, index: RowIndex::new(ScalarBuffer::from(rows)), columns };
            let readers = members(pile, lists.table.places.len());
            Ok(Piled { leaf: lists.leaf, readers: lists.table.places.iter().copied().zip(readers).collect() })
        };
        self.lists.tables.iter().zip(&mut self.sections).map(of_table).collect()
    }
}

/// The pieces of each column of a pile.
fn load(sections: Vec<Section>, file: Option<&SpillFile>, lists: &TableLists) -> Result<Vec<Vec<ArrayRef>>> {
    let places = sections.iter().filter_map(|section| match section {
        Section::Spilled { bytes, .. } => Some((bytes.start, (bytes.end - bytes.start) as usize)),
        _ => None,
    });
    let places: Vec<_> = places.collect();
    let mut bytes = arrow::buffer::Buffer::default();
    if let Some(file) = file.filter(|_| !places.is_empty()) {
        bytes = lists.table.memory.filled(places.iter().map(|(_, len)| len).sum(), |mut rest| {
            let reads = places.into_iter().map(|(start, len)| (start, rest.split_off_mut(..len).unwrap_or_default()));
            side_by_side(DISK_THREADS, reads.collect(), |(start, out)| file.read(start, out)).map(drop)
        })?;
    }
    let mut columns = vec![Vec::new(); lists.table.piled.len()];
    for section in sections {
        let arrays = match section {
            Section::Empty | Section::Unread => continue,
            Section::InMemory(arrays) => arrays,
            Section::Spilled { bytes: place, dictionaries } => {
                let own = bytes.slice_with_length(0, (place.end - place.start) as usize);
                bytes.advance(own.len());
                sections::read(own, &dictionaries, &lists.table.piled)?
            }
        };
        columns.iter_mut().zip(arrays).for_each(|(pieces, array)| pieces.push(array));
    }
    Ok(columns)
}

/// Deals the stretches of one table.
struct Dealer<'a> {
    lists: &'a TableLists,
    file: Option<&'a SpillFile>,
    workers: &'a Workers,
    dictionaries: KeptDictionaries,
    /// Those that no thread is using.
    blocks: Mutex<Vec<SpillBlock>>,
}

impl Dealer<'_> {
    fn on_pool<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let token = CancelToken::current();
        self.workers.install(|| token.run(work))
    }

    /// The section of each pile.
    fn deal(&self, stretch: usize) -> Result<Vec<Section>> {
        let (table, piles) = (&self.lists.table, self.lists.rows.len());
        let wanted: Vec<_> = (0..piles).map(|pile| self.lists.within(pile, stretch)).collect();
        let (first, last) =
            (wanted.iter().filter_map(|rows| rows.first()).min(), wanted.iter().filter_map(|rows| rows.last()).max());
        let Some((&first, &last)) = first.zip(last) else { return Ok((0..piles).map(|_| Section::Empty).collect()) };
        let gather = |columns: &[MemoryColumn], rows: &[u64]| {
            let places: Vec<_> = rows.iter().map(|row| row - first).collect();
            let mut places = Rows::new(&places);
            columns.iter().map(|column| column.copy(&mut places)).collect::<Result<Vec<_>>>()
        };
        let scanned = (table.sweep.load)(first..last + 1).and_then(|loaded| {
            self.on_pool(|| {
                let columns = table.scan(first..last + 1)?;
                let kept =
                    if wanted[0].is_empty() { Section::Empty } else { Section::InMemory(gather(&columns, wanted[0])?) };
                Ok((loaded, columns, kept))
            })
        });
        let (_loaded, columns, kept) = match scanned {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(_) => return Ok((0..piles).map(|_| Section::Unread).collect()),
            Ok(scanned) => scanned,
        };
        let mut sections = vec![kept];
        let Some(file) = self.file else { return Ok(sections) };
        let idle = self.blocks.lock().pop();
        let mut block = idle.map_or_else(|| SpillBlock::with_capacity(2 * BLOCK_BYTES), Ok)?;
        while sections.len() < piles {
            let written = sections.len();
            block.clear();
            self.on_pool(|| {
                while let Some(rows) = wanted.get(sections.len()).filter(|_| block.bytes().len() < BLOCK_BYTES) {
                    sections.push(match rows {
                        [] => Section::Empty,
                        _ => sections::write(gather(&columns, rows)?, &self.dictionaries, &mut block)?,
                    });
                }
                Ok::<_, Error>(())
            })?;
            let start = file.append(block.bytes())?.start;
            for section in &mut sections[written..] {
                if let Section::Spilled { bytes, .. } = section {
                    *bytes = start + bytes.start..start + bytes.end;
                }
            }
        }
        self.blocks.lock().push(block);
        Ok(sections)
    }
}
