//! Arrow IPC, in the file and the stream layout.

mod index;
mod mapped;
mod messages;
mod ranged;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, new_null_array};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{RecordBatchDecoder, read_dictionary};
use parking_lot::Mutex;

use self::messages::{Layout, Message};
use super::catalog::Catalog;
use super::encoded::{Decoder, Encoded, Sink};
use super::files::Files;
use super::{Demand, Reader, Source, features};
use crate::base::error::{Error, Result};

/// Files whose schema and dictionaries stay in memory.
const REMEMBERED_FILES: usize = 256;

struct Ipc {
    catalog: Catalog,
    /// Whether the features of datasets are read as our own types.
    translates: bool,
    contexts: Mutex<HashMap<usize, Arc<Context>>>,
}

/// What Arrow's decoder needs to know of a file.
struct Context {
    schema: SchemaRef,
    /// The schema that the file is read with.
    translated: SchemaRef,
    /// The dictionaries after none, one, two... of the file's dictionary messages.
    dictionaries: Vec<HashMap<i64, ArrayRef>>,
}

pub(super) fn open(files: Files) -> Result<Arc<dyn Source>> {
    let catalog = Catalog::open(files, Ipc::NAME, headers, index::add_file::<true>)?;
    Ok(Encoded::source(Ipc { catalog, translates: true, contexts: Mutex::default() }))
}

/// For a table in the cache, which must come back with the very schema that it was stored with.
pub(super) fn open_untranslated(files: Files) -> Result<Arc<dyn Source>> {
    let catalog = Catalog::open(files, "untranslated Arrow", headers, index::add_file::<false>)?;
    Ok(Encoded::source(Ipc { catalog, translates: false, contexts: Mutex::default() }))
}

fn headers(files: &Files, file: usize) -> Result<Buffer> {
    ranged::glance(files, file, false)
}

impl Ipc {
    fn context(&self, file: usize) -> Result<Arc<Context>> {
        if let Some(context) = self.contexts.lock().get(&file) {
            return Ok(Arc::clone(context));
        }
        let bytes = &ranged::glance(&self.catalog.files, file, true)?;
        let layout = Layout::read(bytes)?;
        let mut dictionaries = vec![HashMap::new()];
        let mut current = HashMap::new();
        for &offset in &layout.dictionaries {
            let message = Message::expect(bytes, offset)?;
            let batch = message.header.header_as_dictionary_batch().ok_or_else(messages::damaged)?;
            batch.data().map(|data| message.buffers(&data)).transpose()?;
            read_dictionary(&message.body(bytes), batch, &layout.schema, &mut current, &message.header.version())?;
            dictionaries.push(current.clone());
        }
        let schema = Arc::new(layout.schema);
        let translated = if self.translates { Arc::new(features::translated(&schema)) } else { Arc::clone(&schema) };
        let context = Arc::new(Context { schema, translated, dictionaries });
        let mut contexts = self.contexts.lock();
        if contexts.len() >= REMEMBERED_FILES {
            contexts.clear();
        }
        contexts.insert(file, Arc::clone(&context));
        Ok(context)
    }

    /// The file of a chunk, with at least what it takes to decode these rows.
    fn bytes(&self, chunk: usize, column: usize, ranges: &[Range<u64>]) -> Result<Buffer> {
        let (files, file) = (&self.catalog.files, self.catalog.record(chunk)[index::FILE] as usize);
        if files.is_ranged(file) {
            files.partly(file, self.bytes_for(chunk, column, ranges)?)
        } else {
            files.bytes(file)
        }
    }

    /// A whole column of a chunk, by Arrow's decoder. `validated` is a bit that remembers a first, checked read.
    fn load(&self, chunk: usize, column: usize, validated: Option<(&AtomicU64, u64)>) -> Result<ArrayRef> {
        let record = self.catalog.record(chunk);
        let (bytes, context) = (self.bytes(chunk, column, &[])?, self.context(record[index::FILE] as usize)?);
        let (field, rows) = (self.catalog.schema.field(column), self.catalog.rows.range(chunk));
        let rows = (rows.end - rows.start) as usize;
        let Ok(own_column) = context.schema.index_of(field.name()) else {
            return Ok(new_null_array(field.data_type(), rows));
        };

        let message = Message::expect(&bytes, record[index::MESSAGE] as usize)?;
        let batch = message.header.header_as_record_batch().ok_or_else(messages::damaged)?;
        if self.catalog.files.are_ranged() {
            // The sizes that compressed buffers claim were not at hand when the file was indexed.
            message.buffers(&batch)?;
        }
        let dictionaries = context.dictionaries.get(record[index::DICTIONARIES] as usize);
        let dictionaries = dictionaries.ok_or_else(|| Error::data("a dictionary is missing"))?;
        let (body, version, projection) = (message.body(&bytes), message.header.version(), [own_column]);
        let mut skip = arrow_data::UnsafeFlag::new();
        // SAFETY: these very bytes passed validation before.
        unsafe { skip.set(validated.is_some_and(|(word, bit)| word.load(Ordering::Relaxed) & bit != 0)) };
        let decoder = RecordBatchDecoder::try_new(&body, batch, Arc::clone(&context.schema), dictionaries, &version)?;
        let decoded = decoder.with_projection(Some(&projection)).with_skip_validation(skip).read_record_batch()?;
        validated.inspect(|(word, bit)| _ = word.fetch_or(*bit, Ordering::Relaxed));
        features::translate(decoded.column(0), context.translated.field(own_column), field)
    }
}

impl Decoder for Ipc {
    const NAME: &'static str = "Arrow";

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn decode(&self, chunk: usize, column: usize, ranges: &[Range<u64>], sink: Sink) -> Result<()> {
        if self.reaches_rows(column) {
            return sink(self.rows_of(chunk, column, ranges, self.bytes(chunk, column, ranges)?)?);
        }
        let array = self.load(chunk, column, None)?;
        if matches!(ranges, [whole] if whole.end - whole.start == array.len() as u64) {
            return sink(array);
        }
        // A copy, so that a few rows do not keep the whole decoded chunk alive.
        let rows: Vec<u64> = ranges.iter().cloned().flatten().collect();
        sink(arrow::compute::take(&array, &arrow::array::UInt64Array::from(rows), None)?)
    }

    fn spans(&self, chunk: usize, column: usize, ranges: &[Range<u64>], _: bool) -> Result<Vec<Range<u64>>> {
        self.bytes_for(chunk, column, ranges)
    }

    fn knows_lengths(&self, column: usize) -> bool {
        self.catalog.files.are_ranged() && self.has_offsets(column)
    }

    fn list_lengths(&self, column: usize) -> Result<Vec<u32>> {
        self.lengths_from_offsets(column)
    }

    fn unit_bytes(&self, column: usize, _: u64) -> Result<u64> {
        let units =
            if self.reaches_rows(column) { self.catalog.rows.total() } else { self.catalog.rows.parts() as u64 };
        Ok(self.catalog.column_bytes(column) / units.max(1))
    }

    fn is_mapped(&self) -> bool {
        !self.catalog.summary.compressed && !self.catalog.summary.schemas_differ && !self.catalog.files.are_ranged()
    }

    fn own_reader(self: &Arc<Self>, column: usize, demand: Demand) -> Result<Arc<dyn Reader>> {
        mapped::reader(Arc::clone(self), column, demand)
    }
}
