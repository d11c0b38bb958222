//! Tables in the cache: Arrow streams, one for each part, written in parallel and then mapped.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::cache::{Cache, Claim, Draft, DraftFile, Entry, Fingerprint, Fingerprinter, Joint, PartLock, Turn, pause};
use crate::format::Source;
use crate::format::arrays::Coalescer;
use crate::format::columns::content_size;
use crate::format::files::Files;
use crate::format::formats::ipc;
use crate::order::cut;

/// A table to make: what its progress bar says, and the input rows of each of its files.
pub(crate) struct Task {
    pub(crate) label: String,
    pub(crate) schema: SchemaRef,
    pub(crate) parts: Vec<Range<u64>>,
}

/// Takes a batch, and how many input rows it accounts for.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(RecordBatch, u64) -> Result<()>;

/// A part starts in the middle of a page, whose decoding is lost. Pages are about 1 MB, so this loses an eighth.
const MIN_EFFICIENT_PART_BYTES: f64 = 8e6;
/// This bounds the work that is lost with a process that is stopped.
const MAX_PART_BYTES: f64 = 1e9;
/// Less than this in all is not spread over every thread, as each part costs a file and a wait for the disk.
const MIN_SPREAD_BYTES: f64 = 2e6;

/// The size of the parts of `total` bytes: enough to keep the pool busy to the end, and few enough to map.
pub(crate) fn part_bytes(total: f64) -> f64 {
    // The build reports a pool that cannot be had. Rounding lets ranks whose pools differ a little share their parts.
    let threads = Workers::current().map_or(1, |workers| workers.threads());
    part_bytes_for(total, threads.next_power_of_two())
}

fn part_bytes_for(total: f64, threads: usize) -> f64 {
    // With four parts for each thread, the last round leaves few of them idle.
    let efficient = (total / (4 * threads).max(64) as f64).clamp(MIN_EFFICIENT_PART_BYTES, MAX_PART_BYTES);
    // Smaller parts are better than idle threads.
    efficient.min(total.max(MIN_SPREAD_BYTES) / threads.max(8) as f64)
}

/// Cuts `rows`, of `row_bytes` each, into the parts of a table.
pub(crate) fn parts(rows: Range<u64>, row_bytes: f64) -> Vec<Range<u64>> {
    let total = (rows.end - rows.start) as f64 * row_bytes;
    cut(rows, (part_bytes(total) / row_bytes) as u64).collect()
}

/// Like [`parts`], and the same on every machine: enough for 128 threads, unless they would be tiny.
pub(crate) fn fixed_parts(rows: Range<u64>, row_bytes: f64) -> Vec<Range<u64>> {
    let total = (rows.end - rows.start) as f64 * row_bytes;
    cut(rows, (part_bytes_for(total, 128).max(MIN_SPREAD_BYTES / 8.0) / row_bytes) as u64).collect()
}

/// One of the tables of [`build_each`].
pub(crate) struct CachedTable {
    pub(crate) key: Fingerprint,
    pub(crate) schema: SchemaRef,
    pub(crate) parts: Vec<Range<u64>>,
}

/// A file of the table of that number.
struct Part {
    table: usize,
    name: String,
    rows: Range<u64>,
    schema: SchemaRef,
}

impl Part {
    fn all(table: usize, schema: &SchemaRef, mut parts: Vec<Range<u64>>) -> Vec<Self> {
        // Even a table of no rows has a file, for its schema.
        let count = parts.len().max(1);
        parts.resize(count, 0..0);
        let part = |(nth, rows)| Self { table, name: part_name(nth, count), rows, schema: Arc::clone(schema) };
        parts.into_iter().enumerate().map(part).collect()
    }

    fn len(&self) -> u64 {
        self.rows.end - self.rows.start
    }

    fn write(
        &self,
        file: DraftFile,
        progress: &Progress,
        produce: impl FnOnce(Range<u64>, Sink) -> Result<()>,
    ) -> Result<DraftFile> {
        let mut writer = TableWriter::new(file, &self.schema)?;
        produce(self.rows.clone(), &mut |batch, done| {
            progress.advance(done);
            writer.write(batch)
        })?;
        writer.finish()
    }
}

/// Writes one file of a table, in batches that are large enough to be worth mapping.
struct TableWriter {
    stream: StreamWriter<DraftFile>,
    coalescer: Coalescer,
}

impl TableWriter {
    fn new(file: DraftFile, schema: &SchemaRef) -> Result<Self> {
        Ok(Self { stream: StreamWriter::try_new(file, schema)?, coalescer: Coalescer::new(Arc::clone(schema)) })
    }

    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.coalescer.push(batch)?.iter().try_for_each(|batch| Ok(self.stream.write(batch)?))
    }

    fn finish(mut self) -> Result<DraftFile> {
        if let Some(batch) = self.coalescer.flush()? {
            self.stream.write(&batch)?;
        }
        Ok(self.stream.into_inner()?)
    }
}

/// The table under `key`, which `produce` makes part by part unless the cache has it.
pub(crate) fn build_once<F>(key: Fingerprint, task: Task, produce: F) -> Result<Arc<dyn Source>>
where
    F: Fn(Range<u64>, Sink) -> Result<()> + Send + Sync + 'static,
{
    let table = CachedTable { key, schema: task.schema, parts: task.parts };
    Ok(build_each(&task.label, vec![table], move |_, rows, sink| produce(rows, sink))?.remove(0))
}

/// Each of `tables`. For those that the cache lacks, `produce` is given the table's number and the rows of a part.
///
/// Processes that want the same table share the work, and the parts that a stopped one had finished are kept.
pub(crate) fn build_each<F>(label: &str, tables: Vec<CachedTable>, produce: F) -> Result<Vec<Arc<dyn Source>>>
where
    F: Fn(usize, Range<u64>, Sink) -> Result<()> + Send + Sync + 'static,
{
    let cache = Cache::from_env()?;
    let is_lasting = tables.iter().all(|table| table.key.is_lasting());
    let mut entries = BTreeMap::new();
    let mut builds = BTreeMap::new();
    let mut names = BTreeMap::new();
    let mut missing = Vec::new();
    for (nth, CachedTable { key, schema, parts }) in tables.into_iter().enumerate() {
        if let Some(entry) = cache.find(key)? {
            entries.insert(nth, entry);
            continue;
        }
        let layout = Fingerprinter::new("parts").part(key).debug(&parts).finish();
        builds.insert(nth, Joint::new(cache.clone(), key, layout)?);
        let parts = Part::all(nth, &schema, parts);
        names.insert(nth, Vec::from_iter(parts.iter().map(|part| part.name.clone())));
        missing.extend(parts);
    }
    if let Err(error) = write_missing(label, &builds, missing, produce) {
        // The fault may be mended without a new key, and then the parts made before it would be wrong.
        if error.kind() != ErrorKind::Interrupted || !is_lasting {
            builds.into_values().for_each(Joint::abandon);
        }
        return Err(error);
    }
    for (&nth, build) in &builds {
        entries.insert(nth, build.publish(&names[&nth])?);
    }
    if !builds.is_empty() {
        cache.trim();
    }
    entries.into_values().map(open).collect()
}

/// Writes the parts that no other process has taken, and waits for the others.
fn write_missing<F>(label: &str, builds: &BTreeMap<usize, Joint>, mut missing: Vec<Part>, produce: F) -> Result<()>
where
    F: Fn(usize, Range<u64>, Sink) -> Result<()> + Send + Sync + 'static,
{
    let progress = Progress::new(label, missing.iter().map(Part::len).sum());
    let produce = Arc::new(produce);
    while !missing.is_empty() {
        let mut taken = Vec::new();
        let mine = missing.into_iter().filter_map(|part| match builds[&part.table].turn(&part.name) {
            Ok(Turn::Mine(file, lock)) => Some(Ok((part, file, lock))),
            Ok(Turn::Finished) => {
                progress.advance(part.len());
                None
            }
            Ok(Turn::Taken) => {
                taken.push(part);
                None
            }
            Err(error) => Some(Err(error)),
        });
        let (produce, progress) = (Arc::clone(&produce), Arc::clone(&progress));
        let write = move |turn: Result<(Part, DraftFile, PartLock)>| {
            let (part, file, lock) = turn?;
            Ok((part.write(file, &progress, |rows, sink| produce(part.table, rows, sink))?, lock))
        };
        // The wait for the disk happens on this thread, so that it overlaps the workers' next parts.
        for written in Workers::current()?.map(mine, write) {
            let (file, lock) = written?;
            lock.finish(file)?;
        }
        missing = taken;
        if !missing.is_empty() {
            pause()?;
        }
    }
    Ok(())
}

/// The table that an entry holds.
pub(crate) fn open(entry: Entry) -> Result<Arc<dyn Source>> {
    let names = entry.file_names().filter(|name| name.ends_with(".arrow"));
    let paths = names.map(|name| entry.folder().join(name)).collect();
    ipc::open_untranslated(Files::new(paths, Some(entry))?)
}

/// The names of a table's files sort in the order of its rows.
pub(crate) fn part_name(index: usize, parts: usize) -> String {
    format!("{index:08}-of-{parts}.arrow")
}

/// Writes the table alone, into a draft that may hold other files too.
pub(crate) fn write<F>(task: Task, draft: &Draft, produce: F) -> Result<()>
where
    F: Fn(Range<u64>, Sink) -> Result<()> + Send + Sync + 'static,
{
    let parts = Part::all(0, &task.schema, task.parts);
    let progress = Progress::new(task.label, parts.iter().map(Part::len).sum());
    let files = parts.into_iter().map(|part| (draft.create(&part.name), part));
    let write = move |(file, part): (Result<DraftFile>, Part)| part.write(file?, &progress, &produce);
    Workers::current()?.map(files, write).try_for_each(|file| file?.finish())
}

/// Stores batches as they come, for this process only. A batch with another schema starts a new file.
pub(crate) fn from_batches(batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<Arc<dyn Source>> {
    let Claim::Build(draft) = Cache::from_env()?.claim(Fingerprint::unique())? else {
        return Err(Error::internal("a new name is taken"));
    };
    let mut batches = batches.peekable();
    let mut names = Vec::new();
    let mut merged = Schema::empty();
    let (mut rows, mut bytes) = (0, 0);
    while names.is_empty() || batches.peek().is_some() {
        let schema = batches.peek().map_or(Ok(Arc::new(Schema::empty())), |next| {
            next.as_ref().map(RecordBatch::schema).map_err(Error::clone)
        })?;
        merged = crate::format::schema::merge(&merged, &schema).map_err(|error| error.in_row(rows))?;
        names.push(format!("{}.arrow", names.len()));
        let mut writer = TableWriter::new(draft.create(&names[names.len() - 1])?, &schema)?;
        while let Some(Ok(batch)) = batches.next_if(|next| next.as_ref().is_ok_and(|batch| batch.schema() == schema)) {
            rows += batch.num_rows() as u64;
            bytes += content_size::of_batch(&batch);
            writer.write(batch)?;
        }
        writer.finish()?.finish()?;
    }
    let entry = draft.publish()?;
    let paths = names.iter().map(|name| entry.folder().join(name)).collect();
    ipc::open(Files::new(paths, Some(entry))?.standing_for(bytes))
}

#[cfg(test)]
mod tests {
    use super::part_bytes_for;

    #[test]
    fn every_thread_gets_a_part_and_no_table_gets_too_many() {
        for threads in [1, 2, 16, 128] {
            for total in [2e6, 5e7, 1e9, 5e10] {
                let parts = total / part_bytes_for(total, threads);
                assert!(parts >= threads as f64 && parts <= 512.0, "{parts} parts of {total} for {threads} threads");
            }
        }
    }
}
