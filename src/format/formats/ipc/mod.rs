//! Arrow IPC, in the file and the stream layout.

mod checked_rows;
mod dictionaries;
mod index;
mod mapped;
mod messages;
mod ranged;
mod view;
mod write;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, new_null_array};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{RecordBatchDecoder, read_dictionary};

use self::messages::{IpcLayout, Message};
use crate::base::error::{Error, Result};
use crate::format::files::Files;
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::read::catalog::Catalog;
use crate::format::read::decoder::{Decoder, Sink};
use crate::format::read::encoded::Encoded;
use crate::format::read::gather::node_count;
use crate::format::read::memo::Memo;
use crate::format::{Demand, Reader, Source, features};
use crate::format::{arrays, schema};
use crate::order::Starts;

pub(super) static FORMAT: FormatSpec = FormatSpec {
    extensions: &["arrow", "arrows", "arrow_file", "feather", "ipc", "stream"],
    has_signature: &|start| start.starts_with(b"ARROW1") || start.starts_with(b"\xff\xff\xff\xff"),
    writer: Some(write::WRITER),
    ..FormatSpec::new("arrow", Opener::Files(&|files, _| open(files)))
};

/// Files whose schema and dictionaries stay in memory.
const REMEMBERED_FILES: usize = 256;

struct Ipc {
    catalog: Catalog,
    /// Whether the features of datasets are read as our own types.
    translates: bool,
    /// The nodes of a record batch, by column.
    nodes: Starts,
    contexts: Memo<usize, Arc<Context>>,
}

/// What Arrow's decoder needs to know of a file.
struct Context {
    schema: SchemaRef,
    /// The schema that the file is read with.
    translated: SchemaRef,
    /// For each column of the table, its place in this file.
    places: Vec<Option<usize>>,
    /// The dictionaries after none, one, two... of the file's dictionary messages.
    dictionaries: Vec<HashMap<i64, ArrayRef>>,
}

pub(crate) fn open(files: Files) -> Result<Arc<dyn Source>> {
    let catalog = Catalog::open(files, "Arrow", headers, index::add_file::<true>)?;
    Ok(Encoded::source(Ipc::new(catalog, true)))
}

/// For a table in the cache, which must come back with the very schema that it was stored with.
pub(crate) fn open_untranslated(files: Files) -> Result<Arc<dyn Source>> {
    let catalog = Catalog::open(files, "untranslated Arrow", headers, index::add_file::<false>)?;
    Ok(Encoded::source(Ipc::new(catalog, false)))
}

fn headers(files: &Files, file: usize) -> Result<Buffer> {
    ranged::glance(files, file, false)
}

impl Ipc {
    fn new(catalog: Catalog, translates: bool) -> Self {
        let fields = catalog.stored_schema.fields().iter();
        let nodes = Starts::from_lengths(fields.map(|field| node_count(field.data_type()) as u64));
        Self { catalog, translates, nodes, contexts: Memo::new(REMEMBERED_FILES) }
    }

    /// The nodes of a column. It holds only if the schemas of the files do not differ.
    fn nodes_of(&self, column: usize) -> Range<usize> {
        let nodes = self.nodes.range(column);
        nodes.start as usize..nodes.end as usize
    }

    fn context(&self, file: usize) -> Result<Arc<Context>> {
        self.contexts.get(file, || self.read_context(file).map(Arc::new))
    }

    fn read_context(&self, file: usize) -> Result<Context> {
        let bytes = &ranged::glance(&self.catalog.files, file, true)?;
        let layout = IpcLayout::read(bytes)?;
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
        let places = schema::places_in(schema.fields(), self.catalog.schema.fields());
        Ok(Context { schema, translated, places, dictionaries })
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
        let Some(place) = context.places[column] else {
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
        let (body, version, projection) = (message.body(&bytes), message.header.version(), [place]);
        let mut skip = arrow_data::UnsafeFlag::new();
        // SAFETY: these very bytes passed validation before.
        unsafe { skip.set(validated.is_some_and(|(word, bit)| word.load(Ordering::Relaxed) & bit != 0)) };
        let decoder = RecordBatchDecoder::try_new(&body, batch, Arc::clone(&context.schema), dictionaries, &version)?;
        let decoded = decoder.with_projection(Some(&projection)).with_skip_validation(skip).read_record_batch()?;
        validated.inspect(|(word, bit)| _ = word.fetch_or(*bit, Ordering::Relaxed));
        features::translate(decoded.column(0), context.translated.field(place), field)
    }
}

impl Decoder for Ipc {
    fn name(&self) -> &'static str {
        "Arrow"
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn decode(&self, chunk: usize, column: usize, ranges: &[Range<u64>], sink: Sink) -> Result<()> {
        if self.reaches_rows(column) {
            return sink(self.rows_of(chunk, column, ranges, self.bytes(chunk, column, ranges)?)?);
        }
        sink(arrays::take_ranges(self.load(chunk, column, None)?, ranges)?)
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

    fn may_have_nulls(&self, column: usize) -> bool {
        let summary = &self.catalog.summary;
        summary.schemas_differ || summary.has_nulls.get(self.nodes_of(column).start) != Some(&false)
    }

    fn direct_reader(self: &Arc<Self>, column: usize, demand: Demand) -> Result<Arc<dyn Reader>> {
        mapped::reader(Arc::clone(self), column, demand)
    }
}
