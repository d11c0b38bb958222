//! Shows the crate's decoder only the pages of some rows, behind one page that it skips.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::levels;
use super::pages::{PageIndex, read_pages};

/// One physical column of a row group.
#[derive(Clone)]
pub(super) struct LeafColumn {
    pub(super) file: Bytes,
    pub(super) column: ColumnChunkMetaData,
    pub(super) index: Arc<PageIndex>,
    /// Decompressed when a page first needs it, and shared by the stretches of one read.
    dictionary: Arc<OnceLock<Page>>,
}

impl LeafColumn {
    pub(super) fn new(file: Bytes, column: ColumnChunkMetaData, index: Arc<PageIndex>) -> Self {
        Self { file, column, index, dictionary: Arc::default() }
    }

    /// What it takes to decode a row: an average page, or a dictionary that is larger than writers mean one to be.
    pub(super) fn page_bytes(&self) -> u64 {
        const MAX_USUAL_DICTIONARY_BYTES: u64 = 2 << 20;
        let dictionary = (self.index.offset(0) as u64).saturating_sub(self.column.byte_range().0);
        let mean_page = super::decoded_bytes(&self.column) / self.index.len().max(1) as u64;
        if dictionary > MAX_USUAL_DICTIONARY_BYTES { mean_page.max(dictionary) } else { mean_page }
    }

    fn dictionary(&self) -> Result<Page> {
        if let Some(page) = self.dictionary.get() {
            return Ok(page.clone());
        }
        let before_data = self.column.byte_range().0 as usize..self.index.offset(0);
        let page = read_pages(&self.file, &self.column, before_data)?.get_next_page()?.filter(Page::is_dictionary_page);
        let page = page.ok_or_else(|| ParquetError::General("the dictionary page is missing".into()))?;
        Ok(self.dictionary.get_or_init(|| page).clone())
    }
}

/// A range of rows of one row group.
pub(super) struct RowGroupSlice<'a> {
    pub(super) metadata: &'a ParquetMetaData,
    pub(super) group: usize,
    pub(super) leaves: &'a [LeafColumn],
    pub(super) rows: Range<u64>,
}

impl RowGroups for RowGroupSlice<'_> {
    fn num_rows(&self) -> usize {
        self.rows.end as usize
    }

    fn column_chunks(&self, number: usize) -> Result<Box<dyn PageIterator>> {
        let leaf = self.leaves.get(number);
        let leaf = leaf.ok_or_else(|| ParquetError::General("a column is missing".into()))?;
        let pages = leaf.index.pages_of(&self.rows);
        let opens_with_tail = leaf.index.opens_with_tail(pages.start);
        Ok(Box::new(One(Some(Box::new(Pages {
            inner: read_pages(&leaf.file, &leaf.column, leaf.index.offset(pages.start)..leaf.index.offset(pages.end))?,
            rows_before: leaf.index.first_row(pages.start) - u64::from(opens_with_tail),
            opens_with_tail,
            left: pages.len(),
            held: None,
            dictionary_sent: false,
            leaf: leaf.clone(),
        })))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata.row_group(self.group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

struct One(Option<Box<dyn PageReader>>);

impl Iterator for One {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for One {}

struct Pages {
    leaf: LeafColumn,
    inner: SerializedPageReader<Bytes>,
    /// Rows that are presented as one page, for the decoder to skip.
    rows_before: u64,
    /// The tail is presented as a row of its own, and skipped like any other.
    opens_with_tail: bool,
    left: usize,
    /// A page that waits while its dictionary goes first.
    held: Option<Page>,
    dictionary_sent: bool,
}

impl Pages {
    fn next_data_page(&mut self) -> Result<Option<Page>> {
        // The decoder would take a page of no values for the end of the column.
        let page =
            self.inner.find(|page| !matches!(page, Ok(page) if page.num_values() == 0 || page.is_dictionary_page()));
        let mut page = page.transpose()?;
        if let Some(page) = page.as_mut().filter(|_| std::mem::take(&mut self.opens_with_tail)) {
            start_a_row(page, levels::bit_width(self.leaf.column.column_descr().max_rep_level()))
                .ok_or_else(|| ParquetError::General("the repetition levels are damaged".into()))?;
        }
        Ok(page)
    }
}

/// Makes the tail of a row, with which `page` opens, a row of its own. `width` is that of a repetition level.
fn start_a_row(page: &mut Page, width: usize) -> Option<()> {
    match page {
        Page::DataPage { buf, .. } => {
            let (repetitions, rest) = levels::split(buf)?;
            let patched = levels::with_first_level_zero(repetitions, width)?;
            *buf = [&u32::try_from(patched.len()).ok()?.to_le_bytes()[..], &patched[..], rest].concat().into();
        }
        Page::DataPageV2 { buf, rep_levels_byte_len, .. } => {
            let (repetitions, rest) = buf.split_at_checked(*rep_levels_byte_len as usize)?;
            let patched = levels::with_first_level_zero(repetitions, width)?;
            *rep_levels_byte_len = u32::try_from(patched.len()).ok()?;
            *buf = [&patched[..], rest].concat().into();
        }
        Page::DictionaryPage { .. } => {}
    }
    Some(())
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if self.rows_before > 0 {
            return Err(ParquetError::General("a page that was to be skipped was read".into()));
        }
        let page = self.held.take().map_or_else(|| self.next_data_page(), |held| Ok(Some(held)))?;
        let encoding = page.as_ref().map(Page::encoding);
        if !self.dictionary_sent && matches!(encoding, Some(Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY)) {
            (self.held, self.dictionary_sent) = (page, true);
            return self.leaf.dictionary().map(Some);
        }
        self.left = if page.is_some() { self.left.saturating_sub(1) } else { 0 };
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        let num_rows = Some(self.rows_before as usize).filter(|&rows| rows > 0);
        Ok((self.left > 0).then_some(PageMetadata { num_rows, num_levels: None, is_dict: false }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        match std::mem::take(&mut self.rows_before) {
            0 => self.get_next_page().map(drop),
            _ => Ok(()),
        }
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
