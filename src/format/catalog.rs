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

use super::files::Files;
use super::{Origin, class_names, features, schema};
use crate::base::error::{Error, InFile, Result, catching};
use crate::base::interrupt;
use crate::base::notice::Progress;
use crate::cache::{BlobWriter, Fingerprinter, cached_blob};
use crate::order::Starts;
use crate::storage::at_once;

/// With fewer chunks and files, reading the files again is as quick as reading an index.
const WORTH_KEEPING: usize = 256;
const REMOTE_FILES_AT_ONCE: usize = 128;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Summary {
    schema: Vec<u8>,
    /// That of the first file, if it is read with another.
    stored_schema: Option<Vec<u8>>,
    stride: usize,
    chunks: usize,
    /// The decoded size of each column, by name.
    pub(super) column_bytes: HashMap<String, u64>,
    /// Whether the files differ in their columns or types.
    pub(super) schemas_differ: bool,
    pub(super) compressed: bool,
    /// For Arrow: the nodes in which some chunk has a null.
    pub(super) has_nulls: Vec<bool>,
}

pub(super) struct Catalog {
    pub(super) files: Arc<Files>,
    pub(super) schema: SchemaRef,
    /// How the columns are laid out in the files, unless their schemas differ.
    pub(super) stored_schema: SchemaRef,
    pub(super) summary: Summary,
    /// Rows by chunk.
    pub(super) rows: Starts,
    /// Chunks by file.
    pub(super) chunks: Starts,
    records: ScalarBuffer<u64>,
}

/// What a format tells the catalog about its files, one after another.
pub(super) struct CatalogBuilder<'a> {
    pub(super) summary: Summary,
    pub(super) file: usize,
    schema: Option<Schema>,
    /// Of the first file, as it is stored and as it is read.
    first_schemas: Option<[Schema; 2]>,
    /// The columns in which some file has a value.
    filled: HashSet<String>,
    rows: Vec<u64>,
    blob: &'a mut BlobWriter,
}

impl CatalogBuilder<'_> {
    /// `is_empty` says whether a column of this file is known to hold only nulls. Its type then gives way.
    pub(super) fn add_schema(&mut self, own: &Schema, is_empty: impl Fn(usize) -> bool) -> Result<()> {
        self.add_schemas(own, own, is_empty)
    }

    /// Like [`add_schema`](Self::add_schema), for a file that datasets may have written.
    pub(super) fn add_translated_schema(&mut self, stored: &Schema, is_empty: impl Fn(usize) -> bool) -> Result<()> {
        self.add_schemas(stored, &features::translated(stored), is_empty)
    }

    fn add_schemas(&mut self, stored: &Schema, own: &Schema, is_empty: impl Fn(usize) -> bool) -> Result<()> {
        schema::check_names(own)?;
        let has_values = own.fields().iter().enumerate().filter(|&(column, _)| !is_empty(column));
        let filled: HashSet<&String> = has_values.map(|(_, field)| field.name()).collect();
        let [first_stored, first] = self.first_schemas.get_or_insert_with(|| [stored.clone(), own.clone()]);
        self.summary.schemas_differ |= !are_alike(first_stored, stored) || !are_alike(first, own);
        self.schema = Some(match self.schema.take() {
            None => own.clone(),
            Some(known) => {
                let own = without_conflicts(own, &known, |name| !filled.contains(name));
                schema::merge(&without_conflicts(&known, &own, |name| !self.filled.contains(name)), &own)?
            }
        });
        self.filled.extend(filled.into_iter().cloned());
        Ok(())
    }

    /// The first record sets the length of all; later ones are cut or padded to it.
    pub(super) fn add_chunk(&mut self, rows: u64, mut record: Vec<u64>) -> Result<()> {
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

    pub(super) fn add_bytes(&mut self, column: &str, bytes: u64) {
        match self.summary.column_bytes.get_mut(column) {
            Some(total) => *total = total.saturating_add(bytes),
            None => drop(self.summary.column_bytes.insert(column.to_owned(), bytes)),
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
    let fields = schema.fields().iter().map(|field| {
        let differs = |theirs: &Field| ![field.data_type(), &DataType::Null].contains(&theirs.data_type());
        match is_empty(field.name()) && other.field_with_name(field.name()).is_ok_and(differs) {
            true => Arc::new(Field::new(field.name(), DataType::Null, true)),
            false => Arc::clone(field),
        }
    });
    Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone())
}

type AddFile = fn(&Buffer, &mut CatalogBuilder) -> Result<()>;

/// Gives a file with at least the bytes that [`AddFile`] looks at.
type Glance = fn(&Files, usize) -> Result<Buffer>;

impl Catalog {
    pub(super) fn open(files: impl Into<Arc<Files>>, format: &str, glance: Glance, add_file: AddFile) -> Result<Self> {
        let files = files.into();
        let key = Fingerprinter::new("catalog with features").bytes(format).part(files.fingerprint()).finish();
        let blob = cached_blob(key, 0, |blob| build(&files, glance, add_file, blob))?;
        Self::decode(files, &blob).ok_or_else(|| Error::data("a cached index is damaged; clear the cache"))
    }

    fn decode(files: Arc<Files>, blob: &Buffer) -> Option<Self> {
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
            summary,
        })
    }

    #[inline]
    pub(super) fn record(&self, chunk: usize) -> &[u64] {
        &self.records[chunk * self.summary.stride..][..self.summary.stride]
    }

    /// The file of a chunk, and the chunk's number within it.
    pub(super) fn file_of(&self, chunk: usize) -> (usize, usize) {
        let (file, within) = self.chunks.find(chunk as u64);
        (file, within as usize)
    }

    pub(super) fn origin(&self, row: u64) -> Origin<'_> {
        let (file, _) = self.file_of(self.rows.find(row).0);
        let first_row = self.rows.range(self.chunks.range(file).start as usize).start;
        Origin { file: Some(self.files.path(file)), row: row - first_row }
    }

    pub(super) fn column_bytes(&self, column: usize) -> u64 {
        self.summary.column_bytes.get(self.schema.field(column).name()).copied().unwrap_or(0)
    }
}

fn build(files: &Files, glance: Glance, add_file: AddFile, blob: &mut BlobWriter) -> Result<()> {
    let mut builder = CatalogBuilder {
        summary: Summary::default(),
        file: 0,
        schema: None,
        first_schemas: None,
        filled: HashSet::new(),
        rows: vec![0],
        blob,
    };
    let (mut chunks, progress) = (vec![0], Progress::new("Indexing files", files.len() as u64));
    let (all, is_remote) = ((0..files.len()).collect::<Vec<_>>(), files.is_remote());
    for some in all.chunks(if is_remote { REMOTE_FILES_AT_ONCE } else { 1 }) {
        let glance = |file: usize| catching(Error::data, || glance(files, file)).in_file(files.path(file));
        for (&file, bytes) in some.iter().zip(at_once(some.to_vec(), glance)?) {
            builder.file = file;
            catching(Error::data, || add_file(&bytes, &mut builder)).in_file(files.path(file))?;
            chunks.push(builder.summary.chunks as u64);
            progress.advance(1);
        }
    }
    let CatalogBuilder { mut summary, schema, first_schemas, rows, blob, .. } = builder;
    summary.schema = encoded(&schema.unwrap_or_else(Schema::empty));
    summary.stored_schema = first_schemas.filter(|[stored, own]| stored != own).map(|[stored, _]| encoded(&stored));
    let json = serde_json::to_vec(&summary).map_err(Error::internal)?;
    if is_remote || summary.chunks >= WORTH_KEEPING || files.len() >= WORTH_KEEPING {
        blob.keep();
    }
    blob.write_words(&rows)?;
    blob.write_words(&chunks)?;
    blob.write(&json)?;
    blob.write(&(json.len() as u64).to_le_bytes())
}
