//! Parquet. The `parquet` crate decodes; we choose which pages it sees.

mod blocks;
mod by_value;
mod column_chunk;
mod dictionaries;
mod footer;
mod levels;
mod page_reader;
mod page_values;
mod pages;
mod pruning;
mod ranged;
mod repair;
mod snappy;
mod thrift;
mod write;

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use bytes::Bytes;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use self::by_value::{FoundValues, has_large_values};
use self::column_chunk::{ColumnChunk, decode_as};
use self::footer::{Footer, leaves_by_root};
use self::page_reader::LeafColumn;
use self::page_values::{PageValues, can_index};
use self::pages::PageIndex;
use crate::base::error::{Error, InFile, Result, catching};
use crate::cache::Fingerprinter;
use crate::format::files::Files;
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::read::catalog::{Catalog, CatalogBuilder};
use crate::format::read::decoder::{Decoder, Shortcut, Sink};
use crate::format::read::encoded::Encoded;
use crate::format::read::memo::Memo;
use crate::format::{Demand, DictionaryScan, Reader, Source, class_names};

pub(super) static FORMAT: FormatSpec = FormatSpec {
    extensions: &["parquet", "parq", "pq"],
    has_signature: &|start| start.starts_with(b"PAR1\x15"),
    writer: Some(write::WRITER),
    ..FormatSpec::new("parquet", Opener::Files(&|files, _| open(files)))
};

/// A footer may take megabytes, and a page index a few kilobytes.
const REMEMBERED_FOOTERS: usize = 128;
const REMEMBERED_PAGE_INDICES: usize = 4096;
/// The index of a page's large values has about a 2,000th of its size.
const REMEMBERED_VALUE_INDICES: usize = 256;

/// A chunk is a row group. Its record is empty: the footer is read again when the file is.
struct Parquet {
    catalog: Catalog,
    footers: Memo<usize, Arc<Footer>>,
    /// By chunk and physical column.
    pages: Memo<(usize, usize), Arc<PageIndex>>,
    /// Of pages with large values, by chunk, column and page.
    values: Memo<(usize, usize, Option<usize>), Option<PageValues>>,
}

fn open(files: Files) -> Result<Arc<dyn Source>> {
    let catalog = Catalog::open(files, "Parquet", read_metadata, add_file)?;
    let (footers, pages) = (Memo::new(REMEMBERED_FOOTERS), Memo::new(REMEMBERED_PAGE_INDICES));
    Ok(Encoded::source(Parquet { catalog, footers, pages, values: Memo::new(REMEMBERED_VALUE_INDICES) }))
}

fn read_metadata(files: &Files, file: usize) -> Result<ArrowReaderMetadata> {
    footer::read(&ranged::with_footer(files, file)?)
}

fn damaged() -> Error {
    Error::data("a Parquet page is damaged; restore the file or write it again")
}

/// An estimate: only newer writers say how large dictionary-encoded strings are.
fn decoded_bytes(column: &ColumnChunkMetaData) -> u64 {
    let (values, encoded) = (column.num_values().max(0) as u64, column.uncompressed_size().max(0) as u64);
    let width = match column.column_type() {
        Type::BYTE_ARRAY => {
            let stated = column.unencoded_byte_array_data_bytes().map(i64::unsigned_abs);
            return stated.unwrap_or(encoded).saturating_add(values.saturating_mul(4));
        }
        Type::BOOLEAN => return values / 4,
        Type::INT32 | Type::FLOAT => 4,
        Type::INT64 | Type::DOUBLE | Type::INT96 => 8,
        Type::FIXED_LEN_BYTE_ARRAY => column.column_descr().type_length().max(0) as u64,
    };
    values.saturating_mul(width)
}

fn add_file(metadata: ArrowReaderMetadata, catalog: &mut CatalogBuilder) -> Result<()> {
    let (schema, groups) = (metadata.schema(), metadata.metadata().row_groups());
    let leaves = leaves_by_root(metadata.parquet_schema());
    catalog.add_translated_schema(schema, |column| {
        let is_null = |leaf, group: &RowGroupMetaData| {
            group.column(leaf).statistics().and_then(|known| known.null_count_opt()) == Some(group.num_rows() as u64)
        };
        let is_flat = !schema.field(column).data_type().is_nested();
        is_flat && leaves[column].clone().all(|leaf| groups.iter().all(|group| is_null(leaf, group)))
    })?;
    for group in groups {
        let rows = u64::try_from(group.num_rows()).map_err(|_| damaged())?;
        for (root, leaves) in metadata.parquet_schema().root_schema().get_fields().iter().zip(&leaves) {
            let bytes = group.columns()[leaves.clone()].iter().map(decoded_bytes).fold(0, u64::saturating_add);
            catalog.add_bytes(root.name(), rows, bytes);
        }
        if group.columns().iter().any(|column| column.num_values() < group.num_rows()) {
            return Err(Error::data("a row group has fewer values than rows, so the footer is damaged"));
        }
        catalog.add_chunk(rows, Vec::new())?;
    }
    Ok(())
}

/// Where a column of a chunk is, as its own file numbers them.
struct Located {
    file: usize,
    footer: Arc<Footer>,
    group: usize,
    root: usize,
}

impl Parquet {
    fn footer(&self, file: usize) -> Result<Arc<Footer>> {
        let read = || Ok(Arc::new(Footer::new(read_metadata(&self.catalog.files, file)?, &self.catalog.schema)));
        self.footers.get(file, read)
    }

    /// The columns whose classes a file numbers otherwise than the table, so that its statistics do not hold.
    fn renumbered(&self, footer: &Footer) -> Vec<&String> {
        let differs = |(field, root): &(&FieldRef, &Option<usize>)| {
            let names = class_names::listed(field);
            names.is_some() && root.is_some_and(|root| class_names::listed(footer.translated.field(root)) != names)
        };
        self.catalog.schema.fields().iter().zip(&footer.roots).filter(differs).map(|(field, _)| field.name()).collect()
    }

    fn page_index(&self, chunk: usize, leaf: usize, row_group: &RowGroupMetaData) -> Result<Arc<PageIndex>> {
        self.pages.get((chunk, leaf), || {
            let (files, mut key) = (&self.catalog.files, Fingerprinter::new("Parquet pages"));
            key.part(files.fingerprint()).number(chunk as u64).number(leaf as u64);
            let (file, rows) = (self.catalog.file_of(chunk).0, row_group.num_rows() as u64);
            PageIndex::load(key.finish(), (files, file), row_group.column(leaf), rows).map(Arc::new)
        })
    }

    /// `None` if the file lacks the column.
    fn locate(&self, chunk: usize, column: usize) -> Result<Option<Located>> {
        let (file, group) = self.catalog.file_of(chunk);
        let footer = self.footer(file)?;
        let root = footer.roots[column];
        Ok(root.map(|root| Located { file, footer, group, root }))
    }

    /// `None` if the file lacks the column. Only `rows` can be read from it.
    fn chunk(&self, chunk: usize, column: usize, rows: &[Range<u64>]) -> Result<Option<ColumnChunk>> {
        let Some(Located { file, footer, group, root }) = self.locate(chunk, column)? else { return Ok(None) };
        let row_group = footer.row_group(group);
        let leaf = |leaf: usize| {
            footer::check_readable(&footer.metadata, row_group.column(leaf))?;
            Ok((row_group.column(leaf), self.page_index(chunk, leaf, row_group)?))
        };
        let leaves = footer.leaves[root].clone().map(leaf).collect::<Result<Vec<_>>>()?;
        let spans = leaves.iter().flat_map(|(column, index)| ranged::pages_for(index, column, rows));
        let bytes = Bytes::from(self.catalog.files.partly(file, spans)?);
        let leaves =
            leaves.into_iter().map(|(column, index)| LeafColumn::new(bytes.clone(), column.clone(), index)).collect();
        let decoded = Arc::clone(&footer.metadata.schema().fields()[root]);
        Ok(Some(ColumnChunk { footer, group, root, decoded, leaves }))
    }

    /// The leaf of a chunk that is best decoded by value, if it has one.
    fn large_leaf(&self, stored: &ColumnChunk) -> Option<usize> {
        stored.string_leaf().filter(|&leaf| has_large_values(&stored.leaves[leaf]) && !self.catalog.files.are_ranged())
    }

    fn find_large_values<'a>(
        &self,
        chunk: usize,
        column: usize,
        stored: &'a ColumnChunk,
        ranges: &[Range<u64>],
    ) -> Option<FoundValues<'a>> {
        let leaf = self.large_leaf(stored)?;
        let index_of =
            |page| self.values.get((chunk, column, page), || Ok(PageValues::build(&stored.leaves[leaf], page))).ok()?;
        FoundValues::find(stored, leaf, ranges, &index_of)
    }

    /// The row group of `row`, which stands for all when costs are estimated.
    fn sample(&self, column: usize, row: u64) -> Result<Option<ColumnChunk>> {
        let (chunk, _) = self.catalog.rows.find(row);
        catching(Error::data, || self.chunk(chunk, column, &[]))
            .in_file(self.catalog.files.path(self.catalog.file_of(chunk).0))
    }
}

impl Decoder for Parquet {
    fn name(&self) -> &'static str {
        "Parquet"
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn decode(&self, chunk: usize, column: usize, ranges: &[Range<u64>], sink: Sink) -> Result<()> {
        let stored = self.chunk(chunk, column, ranges)?;
        let found = stored.as_ref().and_then(|stored| self.find_large_values(chunk, column, stored, ranges));
        decode_as(stored.as_ref(), found, self.catalog.schema.field(column), ranges, sink)
    }

    fn spans(&self, chunk: usize, column: usize, ranges: &[Range<u64>], goes_on: bool) -> Result<Vec<Range<u64>>> {
        self.bytes_for(chunk, column, ranges, goes_on)
    }

    fn fetches_whole_chunks(&self, column: usize) -> bool {
        self.hides_pages(column).unwrap_or(false)
    }

    fn dictionary_scan(self: &Arc<Self>, column: usize) -> Option<DictionaryScan> {
        dictionaries::scan(self, column)
    }

    fn unit_bytes(&self, column: usize, typical_row: u64) -> Result<u64> {
        Ok(self.sample(column, typical_row)?.map_or(0, |chunk| chunk.leaves.iter().map(LeafColumn::page_bytes).sum()))
    }

    fn scanned_unit_bytes(&self, column: usize, typical_row: u64) -> Result<u64> {
        let chunk = self.sample(column, typical_row)?.filter(|chunk| self.large_leaf(chunk).is_none());
        Ok(chunk.map_or(0, |chunk| chunk.leaves.iter().map(LeafColumn::page_bytes).sum()))
    }

    /// Writers end a page at a size, so pages are alike in bytes even where rows are not. A step is never less than a
    /// page, which would be decompressed again for each of its parts.
    fn step_end(&self, chunk: usize, column: usize, start: u64, max_bytes: u64) -> Option<u64> {
        // Finding the pages of lists or of remote files takes a pass or requests, which are left to the decoding.
        if self.catalog.schema.field(column).data_type().is_nested() || self.catalog.files.is_remote() {
            return None;
        }
        let leaf = catching(Error::data, || self.chunk(chunk, column, &[])).ok()??.leaves.pop()?;
        if can_index(&leaf) && has_large_values(&leaf) && !self.catalog.files.are_ranged() {
            return None;
        }
        let pages = (max_bytes / leaf.page_bytes().max(1)).max(1) as usize;
        Some(leaf.index.first_row(leaf.index.page_of(start).saturating_add(pages).min(leaf.index.len())))
    }

    fn shortcut(&self, column: usize) -> Option<Shortcut> {
        (!self.catalog.files.are_ranged()).then(|| blocks::estimate(self, column))?
    }

    fn direct_reader(self: &Arc<Self>, column: usize, _: Demand) -> Result<Arc<dyn Reader>> {
        blocks::reader(self, column)
    }

    fn may_match(&self, predicate: &PruningPredicate) -> Result<Vec<bool>> {
        let (files, mut verdicts) = (&self.catalog.files, Vec::new());
        if files.is_remote() {
            files.prefetch(
                (0..files.len())
                    .filter(|file| !self.footers.has(file))
                    .map(|file| (file, ranged::tail(files, file)))
                    .collect(),
            )?;
        }
        for file in 0..self.catalog.files.len() {
            crate::base::interrupt::poll()?;
            let footer = self.footer(file).in_file(self.catalog.files.path(file))?;
            verdicts.extend(pruning::may_match(&footer.metadata, &self.renumbered(&footer), predicate));
        }
        Ok(verdicts)
    }
}
