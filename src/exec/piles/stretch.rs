//! Dealing one stretch of a table into its sections.

use std::ops::Range;

use arrow::array::ArrayRef;
use parking_lot::Mutex;

use super::lists::TableLists;
use super::sections::{KeptDictionaries, Section, SectionWriter};
use crate::base::error::{ErrorKind, Result};
use crate::base::interrupt::CancelToken;
use crate::base::notice::warn_once;
use crate::base::workers::Workers;
use crate::cache::{SpillBlock, SpillFile};
use crate::format::{MemoryColumn, WantedRows};

/// Writes of this size reach the speed of a disk, and their bytes are still in the processor's cache.
const BLOCK_BYTES: usize = 4 << 20;

/// What the threads that sweep one table share.
pub(super) struct StretchDealer<'a> {
    lists: &'a TableLists,
    file: Option<&'a SpillFile>,
    workers: &'a Workers,
    dictionaries: KeptDictionaries,
    idle_blocks: Mutex<Vec<SpillBlock>>,
}

/// Rows of the source in memory, with the columns of a pile.
struct Scanned {
    first: u64,
    columns: Vec<MemoryColumn>,
}

impl Scanned {
    fn gather(&self, rows: &[u64]) -> Result<Vec<ArrayRef>> {
        let places: Vec<_> = rows.iter().map(|row| row - self.first).collect();
        let mut places = WantedRows::new(&places);
        self.columns.iter().map(|column| column.copy(&mut places)).collect()
    }
}

/// From the first row to the last of some ascending lists.
fn extent(lists: &[&[u64]]) -> Option<Range<u64>> {
    let first = lists.iter().filter_map(|rows| rows.first()).min()?;
    Some(*first..lists.iter().filter_map(|rows| rows.last()).max()? + 1)
}

impl<'a> StretchDealer<'a> {
    pub(super) fn new(lists: &'a TableLists, file: Option<&'a SpillFile>, workers: &'a Workers) -> Self {
        Self { lists, file, workers, dictionaries: KeptDictionaries::default(), idle_blocks: Mutex::default() }
    }

    fn on_pool<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let token = CancelToken::current();
        self.workers.install(|| token.run(work))
    }

    /// The section of each pile.
    pub(super) fn deal(&self, stretch: usize) -> Result<Vec<Section>> {
        let table = &self.lists.table;
        let wanted: Vec<_> = (0..self.lists.rows.len()).map(|pile| self.lists.within(pile, stretch)).collect();
        let Some(rows) = extent(&wanted) else { return Ok(wanted.iter().map(|_| Section::Empty).collect()) };
        let scan = || {
            let scanned = Scanned { first: rows.start, columns: table.scan(rows.clone())? };
            let kept =
                if wanted[0].is_empty() { Section::Empty } else { Section::InMemory(scanned.gather(wanted[0])?) };
            Ok((scanned, kept))
        };
        match (table.sweep.load)(rows.clone()).and_then(|loaded| Ok((loaded, self.on_pool(scan)?))) {
            Ok((_loaded, (scanned, kept))) => {
                let spilled = self.file.map(|file| self.spill(file, &scanned, &wanted[1..])).transpose()?;
                Ok(std::iter::once(kept).chain(spilled.into_iter().flatten()).collect())
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
            Err(error) => {
                // Damage is reported by the batches that it concerns.
                if error.kind() != ErrorKind::Data {
                    warn_once(format!("some rows are read one by one, which is slow, as their sweep failed: {error}"));
                }
                Ok(wanted.iter().map(|_| Section::Unread).collect())
            }
        }
    }

    /// Writes a section for each of `wanted`, a block at a time.
    fn spill(&self, file: &SpillFile, scanned: &Scanned, wanted: &[&[u64]]) -> Result<Vec<Section>> {
        let idle = self.idle_blocks.lock().pop();
        let mut block = idle.map_or_else(|| SpillBlock::with_capacity(2 * BLOCK_BYTES), Ok)?;
        let (mut writer, mut sections) = (SectionWriter::new(&self.dictionaries), Vec::with_capacity(wanted.len()));
        while sections.len() < wanted.len() {
            let written = sections.len();
            block.clear();
            self.on_pool(|| {
                while let Some(rows) = wanted.get(sections.len()).filter(|_| block.bytes().len() < BLOCK_BYTES) {
                    sections.push(match rows {
                        [] => Section::Empty,
                        _ => Section::Spilled(writer.write(scanned.gather(rows)?, &mut block)?),
                    });
                }
                Ok(())
            })?;
            let start = file.append(block.bytes())?.start;
            for section in &mut sections[written..] {
                if let Section::Spilled(spilled) = section {
                    spilled.start += start;
                }
            }
        }
        self.idle_blocks.lock().push(block);
        Ok(sections)
    }
}
