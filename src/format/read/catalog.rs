//! The index of a set of files: everything that opening them needs, in one mapped blob.
//!
//! A file is a sequence of chunks (record batches, row groups, blocks of lines). The blob holds a record
//! of `stride` words for each chunk, the first row of each chunk, the first chunk of each file, a JSON
//! [`Summary`], and that summary's length. The fingerprint carries the format version and the identity
//! of every file, so an index of another version or of changed files is never found.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::ipc::convert::{IpcSchemaEncoder, try_fb_to_schema};
use arrow::ipc::writer::DictionaryTracker;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::interrupt;
use crate::cache::{BlobWriter, Fingerprint, Fingerprinter, cached_blob};
use crate::format::files::Files;
use crate::format::{Origin, class_names, features, schema};
use crate::order::Starts;

/// With fewer chunks and files, reading the files again is as quick as reading an index.
const MIN_KEPT_CHUNKS: usize = 256;
/// Rows up to this size count as alike, since a step of the most rows that it may have is still small.
const SMALL_ROW_BYTES: u64 = 64;

/// The decoded size of a column.
#[derive(Clone, Default, Serialize, Deserialize)]
struct ColumnSize {
    bytes: u64,
    /// The first row and the mean row size of each run of chunks whose rows are alike within a factor of two.
    runs: Vec<(u64, u64)>,
}

impl ColumnSize {
    fn add_chunk(&mut self, first_row: u64, rows: u64, bytes: u64) {
        self.bytes = self.bytes.saturating_add(bytes);
        let Some(row_bytes) = bytes.checked_div(rows) else { return };
        let is_alike = |&(_, known): &(u64, u64)| {
            known.max(row_bytes) <= known.min(row_bytes).saturating_mul(2).max(SMALL_ROW_BYTES)
        };
        if !self.runs.last().is_some_and(is_alike) {
            self.runs.push((first_row, row_bytes));
        }
    }

    fn row_bytes_near(&self, row: u64) -> u64 {
        let run = self.runs.partition_point(|&(first_row, _)| first_row <= row).checked_sub(1);
        run.map_or(0, |run| self.runs[run].1)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    schema: Vec<u8>,
    /// The schema of the first file, if it is read with another.
    stored_schema: Option<Vec<u8>>,
    stride: usize,
    chunks: usize,
    /// In the order of the schema.
    sizes: Vec<ColumnSize>,
    /// Whether the files differ in their columns or types.
    pub(crate) schemas_differ: bool,
    pub(crate) compressed: bool,
    /// For Arrow: the nodes in which some chunk has a null.
    pub(crate) has_nulls: Vec<bool>,
}

pub(crate) struct Catalog {
    pub(crate) files: Arc<Files>,
    /// Stands for the files, and for the way that they are read.
    pub(crate) fingerprint: Fingerprint,
    pub(crate) schema: SchemaRef,
    /// How the columns are laid out in the files, unless their schemas differ.
    pub(crate) stored_schema: SchemaRef,
    pub(crate) summary: Summary,
    /// Rows by chunk.
    pub(crate) rows: Starts,
    /// Chunks by file.
    pub(crate) chunks: Starts,
    records: ScalarBuffer<u64>,
}

/// What a format tells the catalog about its files, one after another.
pub(crate) struct CatalogBuilder<'a> {
    pub(crate) summary: Summary,
    pub(crate) file: usize,
    schema: Option<Schema>,
    /// The schema of the first file, as it is stored and as it is read.
    first_schemas: Option<[Schema; 2]>,
    /// The columns in which some file has a value.
    filled: HashSet<String>,
    sizes: HashMap<String, ColumnSize>,
    rows: Vec<u64>,
    blob: &'a mut BlobWriter,
}

impl CatalogBuilder<'_> {
    /// `is_empty` says whether a column of this file is known to hold only nulls. Its type then gives way.
    pub(crate) fn add_schema(&mut self, read_as: &Schema, is_empty: impl Fn(usize) -> bool) -> Result<()> {
        self.add_schemas(read_as, read_as, is_empty)
    }

    /// Like [`add_schema`](Self::add_schema), for a file that datasets may have written.
    pub(crate) fn add_translated_schema(&mut self, stored: &Schema, is_empty: impl Fn(usize) -> bool) -> Result<()> {
        self.add_schemas(stored, &features::translated(stored), is_empty)
    }

    fn add_schemas(&mut self, stored: &Schema, read_as: &Schema, is_empty: impl Fn(usize) -> bool) -> Result<()> {
        schema::check_names(read_as)?;
        let has_values = read_as.fields().iter().enumerate().filter(|&(column, _)| !is_empty(column));
        let filled: HashSet<&String> = has_values.map(|(_, field)| field.name()).collect();
        let [first_stored, first] = self.first_schemas.get_or_insert_with(|| [stored.clone(), read_as.clone()]);
        self.summary.schemas_differ |= !are_alike(first_stored, stored) || !are_alike(first, read_as);
        self.schema = Some(match self.schema.take() {
            None => read_as.clone(),
            Some(known) => {
                let read_as = without_conflicts(read_as, &known, |name| !filled.contains(name));
                schema::merge(&without_conflicts(&known, &read_as, |name| !self.filled.contains(name)), &read_as)?
            }
        });
        self.filled.extend(filled.into_iter().cloned());
        Ok(())
    }

    /// The first record sets the length of all; later ones are cut or padded to it.
    pub(crate) fn add_chunk(&mut self, rows: u64, mut record: Vec<u64>) -> Result<()> {
        if self.summary.chunks == 0 {
            self.summary.stride = record.len();
        }
        record.resize(self.summary.stride, 0);
        let end = self.rows[self.summary.chunks].checked_add(rows).filter(|&end| end < 1 << 56);
        self.rows.push(end.ok_or_else(|| Error::data("the number of rows is impossible"))?);
        self.summary.chunks += 1;
        if self.summary.chunks.is_multiple_of(256) {
            interrupt::poll()?;
        }
        self.blob.write_words(&record)
    }

    /// The decoded size of a column of the chunk that is added next, which has `rows` rows.
    pub(crate) fn add_bytes(&mut self, column: &str, rows: u64, bytes: u64) {
        let first_row = self.rows[self.summary.chunks];
        match self.sizes.get_mut(column) {
            Some(size) => size.add_chunk(first_row, rows, bytes),
            None => self.sizes.entry(column.to_owned()).or_default().add_chunk(first_row, rows, bytes),
        }
    }
}

fn are_alike(one: &Schema, other: &Schema) -> bool {
    let shape = |field: &Field| features::stated_array(field).map(|stated| stated.shape);
    let same = |(a, b): (&FieldRef, &FieldRef)| {
        a.name() == b.name()
            && a.data_type() == b.data_type()
            && class_names::listed(a) == class_names::listed(b)
            && shape(a) == shape(b)
    };
    one.fields().len() == other.fields().len() && one.fields().iter().zip(other.fields()).all(same)
}

fn encoded(schema: &Schema) -> Vec<u8> {
    let mut tracker = DictionaryTracker::new(false);
    IpcSchemaEncoder::new().with_dictionary_tracker(&mut tracker).schema_to_fb(schema).finished_data().to_vec()
}

fn decoded(bytes: &[u8]) -> Option<SchemaRef> {
    Some(Arc::new(try_fb_to_schema(arrow::ipc::root_as_schema(bytes).ok()?).ok()?))
}

/// `schema`, with no type for those of its empty columns to which `other` gives another.
fn without_conflicts(schema: &Schema, other: &Schema, is_empty: impl Fn(&String) -> bool) -> Schema {
    let places = schema::places_by_name(other.fields());
    let fields = schema.fields().iter().map(|field| {
        let differs = |&place: &usize| ![field.data_type(), &DataType::Null].contains(&other.field(place).data_type());
        match is_empty(field.name()) && places.get(field.name().as_str()).is_some_and(differs) {
            true => Arc::new(Field::new(field.name(), DataType::Null, true)),
            false => Arc::clone(field),
        }
    });
    Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone())
}

type AddFile<T> = fn(T, &mut CatalogBuilder) -> Result<()>;

impl Catalog {
    /// `read` looks at many files at once. `add_file` is then given what it found in each, in their order.
    ///
    /// `kind` tells apart the ways to read the same files.
    pub(crate) fn open<T: Send + 'static>(
        files: impl Into<Arc<Files>>,
        kind: &str,
        read: impl Fn(&Files, usize) -> Result<T> + Send + Sync + 'static,
        add_file: AddFile<T>,
    ) -> Result<Self> {
        let files = files.into();
        let key = Fingerprinter::new("catalog").bytes(kind).part(files.fingerprint()).finish();
        let blob = cached_blob(key, 0, |blob| build(&files, read, add_file, blob))?;
        Self::decode(files, key, &blob).ok_or_else(|| Error::data("a cached index is damaged; clear the cache"))
    }

    fn decode(files: Arc<Files>, fingerprint: Fingerprint, blob: &Buffer) -> Option<Self> {
        let (rest, summary_len) = blob.split_last_chunk::<8>()?;
        let words_end = rest.len().checked_sub(u64::from_le_bytes(*summary_len) as usize)?;
        let summary: Summary = serde_json::from_slice(&rest[words_end..]).ok()?;
        let (records, rows, chunks) = (summary.chunks * summary.stride, summary.chunks + 1, files.len() + 1);
        let words =
            (words_end == (records + rows + chunks) * 8).then(|| ScalarBuffer::new(blob.clone(), 0, words_end / 8))?;
        let schema = decoded(&summary.schema)?;
        Some(Self {
            stored_schema: summary.stored_schema.as_deref().map_or_else(|| Some(Arc::clone(&schema)), decoded)?,
            schema,
            rows: Starts::new(words.slice(records, rows)),
            chunks: Starts::new(words.slice(records + rows, chunks)),
            records: words.slice(0, records),
            files,
            fingerprint,
            summary,
        })
    }

    #[inline]
    pub(crate) fn record(&self, chunk: usize) -> &[u64] {
        &self.records[chunk * self.summary.stride..][..self.summary.stride]
    }

    /// The file of a chunk, and the chunk's number within it.
    pub(crate) fn file_of(&self, chunk: usize) -> (usize, usize) {
        let (file, within) = self.chunks.find(chunk as u64);
        (file, within as usize)
    }

    pub(crate) fn origin(&self, row: u64) -> Origin<'_> {
        let (file, _) = self.file_of(self.rows.find(row).0);
        let first_row = self.rows.range(self.chunks.range(file).start as usize).start;
        Origin { file: Some(self.files.path(file)), row: row - first_row }
    }

    pub(crate) fn rows_in(&self, chunk: usize) -> u64 {
        let rows = self.rows.range(chunk);
        rows.end - rows.start
    }

    pub(crate) fn column_bytes(&self, column: usize) -> u64 {
        self.summary.sizes[column].bytes
    }

    /// The mean size of a column's values in the chunk of `row`, within a factor of two.
    pub(crate) fn row_bytes_near(&self, column: usize, row: u64) -> u64 {
        self.summary.sizes[column].row_bytes_near(row)
    }

    /// About the size of a column's values at `rows`.
    pub(crate) fn bytes_of_rows(&self, column: usize, rows: &[u64]) -> u64 {
        match self.summary.sizes[column].runs[..] {
            [(_, row_bytes)] => row_bytes.saturating_mul(rows.len() as u64),
            _ => rows.iter().map(|&row| self.row_bytes_near(column, row)).fold(0, u64::saturating_add),
        }
    }
}

fn build<T: Send + 'static>(
    files: &Arc<Files>,
    read: impl Fn(&Files, usize) -> Result<T> + Send + Sync + 'static,
    add_file: AddFile<T>,
    blob: &mut BlobWriter,
) -> Result<()> {
    let mut builder = CatalogBuilder {
        summary: Summary::default(),
        file: 0,
        schema: None,
        first_schemas: None,
        filled: HashSet::new(),
        sizes: HashMap::new(),
        rows: vec![0],
        blob,
    };
    let mut chunks = vec![0];
    files.index_each(read, |file, found| {
        builder.file = file;
        add_file(found, &mut builder)?;
        chunks.push(builder.summary.chunks as u64);
        Ok(())
    })?;
    let CatalogBuilder { mut summary, schema, first_schemas, mut sizes, rows, blob, .. } = builder;
    let schema = schema.unwrap_or_else(Schema::empty);
    summary.sizes = schema.fields().iter().map(|field| sizes.remove(field.name()).unwrap_or_default()).collect();
    summary.schema = encoded(&schema);
    // Files that are all alike may still be read with other types, as the keys of dictionaries are widened.
    let is_converted =
        |[stored, read_as]: &[Schema; 2]| stored != read_as || (!summary.schemas_differ && *stored != schema);
    summary.stored_schema = first_schemas.filter(is_converted).map(|[stored, _]| encoded(&stored));
    let json = serde_json::to_vec(&summary).map_err(Error::internal)?;
    if files.is_remote() || summary.chunks.max(files.len()) >= MIN_KEPT_CHUNKS {
        blob.keep();
    }
    blob.write_words(&rows)?;
    blob.write_words(&chunks)?;
    blob.write(&json)?;
    blob.write(&(json.len() as u64).to_le_bytes())
}

#[cfg(test)]
mod tests {
    use super::ColumnSize;

    #[test]
    fn only_a_large_change_of_row_size_starts_a_run() {
        let mut size = ColumnSize::default();
        let chunks = [(100, 500), (100, 3_000), (0, 0), (10, 10_000_000), (10, 15_000_000), (100, 500)];
        let mut first_row = 0;
        for (rows, bytes) in chunks {
            size.add_chunk(first_row, rows, bytes);
            first_row += rows;
        }
        assert_eq!(size.bytes, 25_004_000);
        assert_eq!([0, 199, 200, 219, 220].map(|row| size.row_bytes_near(row)), [5, 5, 1_000_000, 1_000_000, 5]);
    }
}
