//! Gathering straight from mapped, uncompressed files.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field};

use super::Ipc;
use super::checked_rows::{CheckedRows, MIN_REMEMBERED_ROW_BYTES};
use super::index::{DICTIONARIES, FILE};
use super::view::{CompactIndex, CompactView, View};
use crate::base::error::{Error, ErrorKind, Result, catching};
use crate::format::files::paging::{
    collapse_into_huge_pages, load_in_bulk, page_cache_bytes, read_ahead, read_exactly,
};
use crate::format::read::gather::{self, Run, SharedDictionary};
use crate::format::read::memory::gather_with_arrow;
use crate::format::schema::contains;
use crate::format::{Access, Demand, Lookahead, Reader, WantedRows, arrays, features};

use crate::order::Shuffle;

/// The most files that one gather maps at a time, where they do not stay mapped.
const MAPPED_AT_ONCE: usize = 512;
/// Smaller data is read whole by its first few page faults.
const MIN_READ_AHEAD_BYTES: u64 = 32 << 20;
/// Smaller chunks are copied together, which costs less than handling each as a batch.
const MIN_SHARED_CHUNK_BYTES: u64 = 256 << 10;
/// Beside the copy of a larger row, its misses of the TLB do not count.
const MAX_COLLAPSED_ROW_BYTES: u64 = 16 << 10;
/// Reads of this size reach a disk's full speed.
const LONG_READ_BYTES: u64 = 1 << 20;
/// Keeps a disk's queue full, and is used long before the page cache would evict it.
const READ_AHEAD_BYTES: f64 = 16e6;

pub(super) fn reader(ipc: Arc<Ipc>, column: usize, demand: Demand) -> Result<Arc<dyn Reader>> {
    let catalog = &ipc.catalog;
    let (bytes, stored, rows) = (catalog.column_bytes(column), catalog.files.total_bytes(), catalog.rows.total());
    let stored_type = catalog.stored_schema.field(column).data_type();
    let (fits, supported) = (stored <= page_cache_bytes()?, gather::supports(stored_type));
    let is_coded = matches!(stored_type, DataType::Dictionary(..));
    let is_read_in_bulk = fits && demand.rows >= rows / 8 && bytes >= stored / 8;
    let is_shuffled_in_memory = is_read_in_bulk && demand.access == Access::Scattered && catalog.files.are_resident();
    let extent = match demand.access {
        _ if stored < MIN_READ_AHEAD_BYTES || !catalog.files.are_resident() => None,
        Access::Windowed(window) => {
            Some((Shuffle::block_rows(window).saturating_mul(bytes / rows.max(1)) / 4).min(LONG_READ_BYTES))
        }
        // Reading more than a row's own pages pays only if the rest is used, and before it is evicted.
        _ if is_read_in_bulk => {
            load_in_bulk(&ipc, |ipc| &ipc.catalog.files);
            if is_shuffled_in_memory && bytes <= rows.saturating_mul(MAX_COLLAPSED_ROW_BYTES) {
                collapse_into_huge_pages(&ipc, |ipc| &ipc.catalog.files);
            }
            None
        }
        Access::Scattered => Some(0),
        Access::Sequential => (!fits).then_some(LONG_READ_BYTES),
    }
    .filter(|_| supported || is_coded);
    if extent == Some(0) && !fits {
        read_exactly(&catalog.files)?;
    }
    let first_node = ipc.nodes_of(column).start;
    let has_views = gather::has_views(stored_type);
    let loaded_chunks = if supported && !has_views { 0 } else { catalog.rows.parts() };
    let validated = (0..loaded_chunks.div_ceil(64)).map(|_| 0.into()).collect();
    // Finding the dictionary takes a look at every file, which a few rows are not worth.
    let dictionary = (is_coded && demand.rows >= catalog.rows.parts() as u64).then(OnceLock::new);
    let is_for_epochs = is_read_in_bulk && demand.ranks.is_some() && catalog.files.are_resident();
    let compact = ((is_shuffled_in_memory || is_for_epochs) && supported && !has_views).then(OnceLock::new);
    let has_long_text = contains(stored_type, DataType::is_string) && bytes / MIN_REMEMBERED_ROW_BYTES >= rows;
    // A kernel must never see the bytes of a file that was rewritten since. A consumer is kept from them by the watch.
    let is_only_delivered = demand.ranks.is_some() && !demand.is_computed_on && bytes <= stored;
    let checked_rows = (compact.is_some() && has_long_text && is_only_delivered)
        .then(|| CheckedRows::of(catalog, column))
        .transpose()?;
    let all_mapped = false.into();
    Ok(Arc::new(Mapped {
        ipc,
        column,
        first_node,
        supported,
        has_views,
        dictionary,
        validated,
        extent,
        all_mapped,
        compact,
        checked_rows,
    }))
}

struct Mapped {
    ipc: Arc<Ipc>,
    column: usize,
    first_node: usize,
    supported: bool,
    has_views: bool,
    dictionary: Option<OnceLock<Option<SharedDictionary>>>,
    /// A bit for each chunk that Arrow's decoder has checked.
    validated: Vec<AtomicU64>,
    /// The size of the reads to issue ahead, if any.
    extent: Option<u64>,
    all_mapped: std::sync::atomic::AtomicBool,
    /// For a column that is in memory, and is shuffled or read in many epochs.
    compact: Option<OnceLock<Option<CompactIndex>>>,
    checked_rows: Option<Arc<CheckedRows>>,
}

impl Mapped {
    fn field(&self) -> &Field {
        self.ipc.catalog.schema.field(self.column)
    }

    fn stored_type(&self) -> &DataType {
        self.ipc.catalog.stored_schema.field(self.column).data_type()
    }

    fn view(&self, runs: &[Run]) -> Result<View<'_>> {
        let (catalog, mut passing) = (&self.ipc.catalog, HashMap::new());
        let files = &catalog.files;
        if !self.all_mapped.load(Ordering::Acquire) {
            for file in runs.iter().map(|run| catalog.record(run.chunk)[FILE] as usize) {
                if files.mapped(file).is_none() && !passing.contains_key(&file) {
                    passing.insert(file, files.bytes(file)?);
                }
            }
            if files.len() <= 4 * runs.len() && (0..files.len()).all(|file| files.mapped(file).is_some()) {
                self.all_mapped.store(true, Ordering::Release);
            }
        }
        Ok(View { catalog, first_node: self.first_node, passing })
    }

    fn load(&self, chunk: usize) -> Result<ArrayRef> {
        self.ipc.load(chunk, self.column, Some((&self.validated[chunk / 64], 1 << (chunk % 64))))
    }

    /// `None` also stands for damage, which Arrow's decoder then reports for the rows that it concerns.
    fn dictionary(&self) -> Option<&SharedDictionary> {
        let catalog = &self.ipc.catalog;
        let mut last: Option<([u64; 2], ArrayRef)> = None;
        let of_chunk = |chunk: usize| {
            let version = [FILE, DICTIONARIES].map(|word| catalog.record(chunk)[word]);
            if last.as_ref().is_none_or(|(known, _)| *known != version) {
                let column = catching(Error::data, || self.load(chunk)).ok()?;
                last = Some((version, Arc::clone(column.as_any_dictionary_opt()?.values())));
            }
            last.as_ref().map(|(_, values)| Arc::clone(values))
        };
        let find = || SharedDictionary::new(self.field().data_type(), (0..catalog.rows.parts()).map(of_chunk));
        self.dictionary.as_ref()?.get_or_init(find).as_ref()
    }

    fn gather_runs(&self, runs: &[Run], has_checked_text: bool) -> Result<ArrayRef> {
        let data_type = self.field().data_type();
        if runs.len() > MAPPED_AT_ONCE && !self.ipc.catalog.files.are_resident() {
            let pieces = runs.chunks(MAPPED_AT_ONCE).map(|runs| self.gather_runs(runs, false));
            return arrays::join(data_type, &pieces.collect::<Result<Vec<_>>>()?);
        }
        // Long runs of views are better pointed at than copied.
        if self.supported && (!self.has_views || gather::are_scattered(runs)) {
            let build = || CompactIndex::new(&self.ipc.catalog, self.ipc.nodes_of(self.column)).ok();
            let stored = match self.compact.as_ref().and_then(|compact| compact.get_or_init(build).as_ref()) {
                Some(index) => gather::gather(&CompactView { index, has_checked_text }, self.stored_type(), runs)?,
                None => gather::gather(&self.view(runs)?, self.stored_type(), runs)?,
            };
            return features::translate(&stored, self.field(), self.field());
        }
        if runs.len() > 1
            && let Some(dictionary) = self.dictionary()
        {
            return dictionary.gather(&self.view(runs)?, self.stored_type(), runs);
        }
        catching(Error::data, || gather_with_arrow(runs, |chunk| self.load(chunk))).map_err(Error::blame_data)
    }
}

impl Reader for Mapped {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        self.gather_among(&mut WantedRows::new(rows))
    }

    fn gather_among(&self, wanted: &mut WantedRows) -> Result<ArrayRef> {
        let (catalog, rows) = (&self.ipc.catalog, wanted.numbers);
        let gather = |rows: &[u64]| self.gather_runs(&gather::runs(&catalog.rows, rows), false);
        let has_checked_text = self.checked_rows.as_ref().is_some_and(|checked| checked.has_all(rows));
        let gathered = self.gather_runs(wanted.runs(&catalog.rows), has_checked_text);
        if let Some(checked) = self.checked_rows.as_ref().filter(|_| gathered.is_ok() && !has_checked_text) {
            checked.add(rows);
        }
        gathered.map_err(|error| {
            // One bad offset can also look like a batch that is too large.
            let suspects = if matches!(error.kind(), ErrorKind::Data | ErrorKind::TooLarge) { rows } else { &[] };
            let blamed =
                suspects.iter().find_map(|&row| gather(&[row]).err().map(|fault| catalog.origin(row).blame(fault)));
            blamed.unwrap_or(error).in_column(self.field().name())
        })
    }

    fn scan(&self, rows: Range<u64>) -> Result<Vec<ArrayRef>> {
        let catalog = &self.ipc.catalog;
        if catalog.files.total_bytes() < MIN_SHARED_CHUNK_BYTES * catalog.rows.parts() as u64 {
            return Ok(vec![self.gather(&rows.collect::<Vec<_>>())?]);
        }
        let run = |(chunk, rows): (usize, Range<u64>)| Run { chunk, start: rows.start as usize, len: rows.count() };
        catalog.rows.split(rows).map(|part| self.gather_runs(&[run(part)], false)).collect()
    }

    fn lookahead(&self) -> Option<Lookahead> {
        let catalog = &self.ipc.catalog;
        // A row costs at least a page.
        let bytes = catalog.column_bytes(self.column).max(catalog.rows.total().saturating_mul(4096));
        self.extent.map(|_| Lookahead {
            share: READ_AHEAD_BYTES / bytes.max(1) as f64,
            decodes: false,
            is_remote: false,
        })
    }

    fn stage(self: Arc<Self>, rows: &Arc<[u64]>, _: usize) -> Result<Option<Arc<dyn Reader>>> {
        let (runs, extent) = (gather::runs(&self.ipc.catalog.rows, rows), self.extent.unwrap_or(0) as usize);
        // Damage is left for the gather to report, which names the row.
        let _ = gather::visit_spans(&self.view(&runs)?, self.stored_type(), &runs, &mut |spans| {
            read_ahead(spans, extent);
        });
        Ok(None)
    }
}
