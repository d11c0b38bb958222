//! Parquet files that are not mapped: which of their bytes a footer, or some rows of a column, need.

use std::ops::Range;

use arrow::buffer::Buffer;
use parquet::file::metadata::ColumnChunkMetaData;

use super::pages::{PageIndex, bytes_of, offset_index_of};
use super::{Located, Parquet};
use crate::base::error::Result;
use crate::format::files::Files;

/// Most footers fit in this, so that one request brings them.
const LIKELY_FOOTER: u64 = 64 << 10;

pub(super) fn tail(files: &Files, file: usize) -> Range<u64> {
    files.size(file).saturating_sub(LIKELY_FOOTER)..files.size(file)
}

pub(super) fn with_footer(files: &Files, file: usize) -> Result<Buffer> {
    if !files.is_ranged(file) {
        return files.bytes(file);
    }
    let (mut sparse, tail) = (files.sparse(file)?, tail(files, file));
    sparse.load([tail.clone()])?;
    let len = sparse.bytes().strip_suffix(b"PAR1").and_then(<[u8]>::last_chunk).map(|&len| u32::from_le_bytes(len));
    sparse.load(len.and_then(|len| tail.end.checked_sub(u64::from(len) + 8)).map(|start| start..tail.start))?;
    Ok(sparse.finish())
}

/// The dictionary, and the pages that hold `rows`.
pub(super) fn pages_for(index: &PageIndex, column: &ColumnChunkMetaData, rows: &[Range<u64>]) -> Vec<Range<u64>> {
    let pages = rows
        .iter()
        .map(|rows| index.pages_of(rows))
        .map(|pages| index.offset(pages.start) as u64..index.offset(pages.end) as u64);
    let mut spans: Vec<_> =
        rows.first().map(|_| column.byte_range().0..index.offset(0) as u64).into_iter().chain(pages).collect();
    spans.dedup_by(|next, last| (next.start <= last.end).then(|| last.end = next.end).is_some());
    spans
}

impl Parquet {
    /// Whether this holds lists without an offset index, going by the first row group.
    pub(super) fn hides_pages(&self, column: usize) -> Result<bool> {
        if self.catalog.rows.parts() == 0 {
            return Ok(false);
        }
        let Some(Located { footer, group, root, .. }) = self.locate(0, column)? else { return Ok(false) };
        let row_group = footer.row_group(group);
        Ok(footer.leaves[root]
            .clone()
            .map(|leaf| row_group.column(leaf))
            .any(|stored| stored.column_descr().max_rep_level() > 0 && offset_index_of(stored).is_none()))
    }

    /// With `goes_on`, the rest of the row group will be wanted too.
    pub(super) fn bytes_for(
        &self,
        chunk: usize,
        column: usize,
        rows: &[Range<u64>],
        goes_on: bool,
    ) -> Result<Vec<Range<u64>>> {
        let mut spans = Vec::new();
        let Some(Located { file, footer, group, root }) = self.locate(chunk, column)? else { return Ok(spans) };
        let row_group = footer.row_group(group);
        let is_whole = matches!(rows, [only] if *only == (0..row_group.num_rows() as u64));
        for leaf in footer.leaves[root].clone() {
            let stored = row_group.column(leaf);
            // Without an offset index, the pages are found in the chunk itself, which is then best fetched at once.
            if is_whole || (goes_on && offset_index_of(stored).is_none() && !self.pages.has(&(chunk, leaf))) {
                spans.extend(
                    [bytes_of(stored, self.catalog.files.size(file))?].into_iter().chain(offset_index_of(stored)),
                );
            } else {
                spans.extend(pages_for(&*self.page_index(chunk, leaf, row_group)?, stored, rows));
            }
        }
        Ok(spans)
    }
}
