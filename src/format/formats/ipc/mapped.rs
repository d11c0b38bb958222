//! Gathering straight from mapped, uncompressed files.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field};

use super::Ipc;
use super::index::{FILE, FIRST_NODE, NODE_WORDS};
use crate::base::error::{Error, ErrorKind, Result, catching};
use crate::format::files::paging::{load_in_bulk, page_cache_bytes, read_ahead, read_exactly};
use crate::format::read::catalog::Catalog;
use crate::format::read::gather::{self, Chunks, Role, Run};
use crate::format::read::memory::gather_with_arrow;
use crate::format::{Access, Demand, Lookahead, Reader, arrays, features};

use crate::order::Shuffle;

/// The most files that one gather maps at a time, where they do not stay mapped.
const MAPPED_AT_ONCE: usize = 512;
/// Smaller data is read whole by its first few page faults.
const MIN_READ_AHEAD_BYTES: u64 = 32 << 20;
/// Smaller chunks are copied together, which costs less than handling each as a batch.
const MIN_SHARED_CHUNK_BYTES: u64 = 256 << 10;
/// Reads of this size reach a disk's full speed.
const LONG_READ_BYTES: u64 = 1 << 20;
/// Keeps a disk's queue full, and is used long before the page cache would evict it.
const READ_AHEAD_BYTES: f64 = 16e6;

pub(super) fn reader(ipc: Arc<Ipc>, column: usize, demand: Demand) -> Result<Arc<dyn Reader>> {
    let catalog = &ipc.catalog;
    let (bytes, stored, rows) = (catalog.column_bytes(column), catalog.files.total_bytes(), catalog.rows.total());
    let (fits, supported) =
        (stored <= page_cache_bytes()?, gather::supports(catalog.stored_schema.field(column).data_type()));
    let extent = match demand.access {
        _ if stored < MIN_READ_AHEAD_BYTES || !catalog.files.are_resident() => None,
        Access::Windowed(window) => {
            Some((Shuffle::block_rows(window).saturating_mul(bytes / rows.max(1)) / 4).min(LONG_READ_BYTES))
        }
        // Reading more than a row's own pages pays only if the rest is used, and before it is evicted.
        _ if fits && demand.rows >= rows / 8 && bytes >= stored / 8 => {
            load_in_bulk(&ipc, |ipc| &ipc.catalog.files);
            None
        }
        Access::Scattered => Some(0),
        Access::Sequential => (!fits).then_some(LONG_READ_BYTES),
    }
    .filter(|_| supported);
    if extent == Some(0) && !fits {
        read_exactly(&catalog.files)?;
    }
    let first_node = ipc.nodes_of(column).start;
    let validated = (0..if supported { 0 } else { catalog.rows.parts().div_ceil(64) }).map(|_| 0.into()).collect();
    Ok(Arc::new(Mapped { ipc, column, first_node, supported, validated, extent, all_mapped: false.into() }))
}

struct Mapped {
    ipc: Arc<Ipc>,
    column: usize,
    first_node: usize,
    supported: bool,
    /// A bit for each chunk that Arrow's decoder has checked.
    validated: Vec<AtomicU64>,
    /// The size of the reads to issue ahead, if any.
    extent: Option<u64>,
    all_mapped: std::sync::atomic::AtomicBool,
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

    fn gather_runs(&self, runs: &[Run]) -> Result<ArrayRef> {
        let data_type = self.field().data_type();
        if runs.len() > MAPPED_AT_ONCE && !self.ipc.catalog.files.are_resident() {
            let pieces = runs.chunks(MAPPED_AT_ONCE).map(|runs| self.gather_runs(runs));
            return arrays::join(data_type, &pieces.collect::<Result<Vec<_>>>()?);
        }
        if self.supported {
            let stored = gather::gather(&self.view(runs)?, self.stored_type(), runs)?;
            return features::translate(&stored, self.field(), self.field());
        }
        let load = |chunk| self.ipc.load(chunk, self.column, Some((&self.validated[chunk / 64], 1 << (chunk % 64))));
        catching(Error::data, || gather_with_arrow(runs, load)).map_err(Error::blame_data)
    }
}

impl Reader for Mapped {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        let catalog = &self.ipc.catalog;
        let gather = |rows: &[u64]| self.gather_runs(&gather::runs(&catalog.rows, rows));
        gather(rows).map_err(|error| {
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
        catalog.rows.split(rows).map(|part| self.gather_runs(&[run(part)])).collect()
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

/// One column, with every file that the current gather needs mapped.
struct View<'a> {
    catalog: &'a Catalog,
    first_node: usize,
    passing: HashMap<usize, Buffer>,
}

impl View<'_> {
    #[inline(always)]
    fn file(&self, record: &[u64]) -> &Buffer {
        let file = record[FILE] as usize;
        self.catalog.files.mapped(file).unwrap_or_else(|| self.passing(file))
    }

    #[cold]
    fn passing(&self, file: usize) -> &Buffer {
        &self.passing[&file]
    }

    #[inline]
    fn node<'r>(&self, record: &'r [u64], node: usize) -> &'r [u64] {
        &record[FIRST_NODE + (self.first_node + node) * NODE_WORDS..][..NODE_WORDS]
    }
}

impl Chunks for View<'_> {
    #[inline]
    fn len(&self, chunk: usize, node: usize) -> usize {
        self.node(self.catalog.record(chunk), node)[0] as usize
    }

    #[inline(always)]
    fn buffer(&self, chunk: usize, node: usize, role: Role) -> &[u8] {
        let record = self.catalog.record(chunk);
        let words = &self.node(record, node)[1 + 2 * role as usize..];
        self.file(record).get(words[0] as usize..words[1] as usize).unwrap_or_default()
    }

    fn share(&self, chunk: usize, _: usize, _: Role, span: &[u8]) -> Buffer {
        gather::slice_of(self.file(self.catalog.record(chunk)), span)
    }

    fn has_nulls(&self, node: usize) -> bool {
        self.catalog.summary.has_nulls.get(self.first_node + node).is_some_and(|&has_nulls| has_nulls)
    }
}
