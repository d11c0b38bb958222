//! Tables in the cache: Arrow streams, one for each part, written in parallel and then mapped.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;

use super::arrays::Coalescer;
use super::files::Files;
use super::{Source, content_size, ipc};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::cache::{Cache, Claim, Draft, DraftFile, Entry, Fingerprint, Fingerprinter, Joint, PartLock, Turn, pause};
use crate::order::cut;

pub(crate) struct Task {
    pub(crate) label: String,
    pub(crate) schema: SchemaRef,
    pub(crate) parts: Vec<Range<u64>>,
}

/// Takes a batch, and how many input rows it accounts for.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(RecordBatch, u64) -> Result<()>;

/// Cuts `rows` into enough parts to keep many cores busy, and few enough to map.
pub(crate) fn parts(rows: Range<u64>, row_bytes: f64) -> Vec<Range<u64>> {
    let bytes = (rows.end - rows.start) as f64 * row_bytes;
    // A part starts in the middle of a page, and the decoding of that page is lost: hence the floor.
    let part_bytes = (bytes / 64.0).clamp(8e6, 1e9).min((bytes / 8.0).max(250e3));
    cut(rows, (part_bytes / row_bytes) as u64).collect()
}

/// The table under `key`, which `produce` makes part by part unless the cache has it.
///
/// Processes that want the same table share the work, and the parts that a stopped one had finished are kept.
pub(crate) fn build_once<F>(key: Fingerprint, mut task: Task, produce: F) -> Result<Arc<dyn Source>>
where
    F: Fn(Range<u64>, Sink) -> Result<()> + Send + Sync + 'static,
{
    let cache = Cache::from_env()?;
    if let Some(entry) = cache.find(key)? {
        return open(entry);
    }
    let (mut missing, progress) = task.take_parts();
    let joint = Joint::new(cache, key, Fingerprinter::new("parts").part(key).debug(&missing).finish())?;
    let write = Arc::new(writer(task.schema, Arc::clone(&progress), produce));
    while !missing.is_empty() {
        let (mut taken, write) = (Vec::new(), Arc::clone(&write));
        let mine = missing.into_iter().filter_map(|(name, rows)| match joint.turn(&name) {
            Ok(Turn::Mine(file, lock)) => Some(Ok((file, rows, lock))),
            Ok(Turn::Finished) => {
                progress.advance(rows.end - rows.start);
                None
            }
            Ok(Turn::Taken) => {
                taken.push((name, rows));
                None
            }
            Err(error) => Some(Err(error)),
        });
        let work = move |part: Result<_>| part.and_then(|(file, rows, lock)| Ok((write(file, rows)?, lock)));
        let outcome = Workers::current()?
            .map(mine, work)
            .try_for_each(|part| part.and_then(|(file, lock): (_, PartLock)| lock.finish(file)));
        // The fault may be mended without a new key, and then the parts made before it would be wrong.
        if let Err(error) = outcome {
            if error.kind() != ErrorKind::Interrupted || !key.is_lasting() {
                joint.abandon();
            }
            return Err(error);
        }
        missing = taken;
        if !missing.is_empty() {
            pause()?;
        }
    }
    open(joint.publish()?)
}

pub(crate) fn open(entry: Entry) -> Result<Arc<dyn Source>> {
    let folder = entry.folder();
    let mut paths = folder.read_dir().in_file(folder)?.map(|item| Ok(item?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "arrow"));
    paths.sort();
    // The names say how many there are, so that a part which somebody removed is not silently left out.
    if paths.is_empty() || !paths.iter().all(|path| path.to_string_lossy().ends_with(&suffix(paths.len()))) {
        return Err(Error::data("files of this cache entry are missing; remove its folder").in_file(folder));
    }
    ipc::open_untranslated(Files::new(paths, Some(entry))?)
}

fn suffix(parts: usize) -> String {
    format!("-of-{parts}.arrow")
}

pub(crate) fn part_name(index: usize, parts: usize) -> String {
    format!("{index:08}{}", suffix(parts))
}

/// Writes the table alone, into a draft that may hold other files too.
pub(crate) fn write<F>(mut task: Task, draft: &Draft, produce: F) -> Result<()>
where
    F: Fn(Range<u64>, Sink) -> Result<()> + Send + Sync + 'static,
{
    let (parts, progress) = task.take_parts();
    let (files, write) =
        (parts.into_iter().map(|(name, rows)| (draft.create(&name), rows)), writer(task.schema, progress, produce));
    // The wait for the disk happens here, so that it overlaps the workers' next parts.
    Workers::current()?.map(files, move |(file, rows)| write(file?, rows)).try_for_each(|file| file?.finish())
}

impl Task {
    /// Each part with the name of its file.
    fn take_parts(&mut self) -> (Vec<(String, Range<u64>)>, Arc<Progress>) {
        let progress = Progress::new(&self.label, self.parts.iter().map(|rows| rows.end - rows.start).sum());
        // Even a table of no rows has a file, for its schema.
        self.parts.resize(self.parts.len().max(1), 0..0);
        let count = self.parts.len();
        (self.parts.drain(..).enumerate().map(|(index, rows)| (part_name(index, count), rows)).collect(), progress)
    }
}

fn writer<F>(
    schema: SchemaRef,
    progress: Arc<Progress>,
    produce: F,
) -> impl Fn(DraftFile, Range<u64>) -> Result<DraftFile>
where
    F: Fn(Range<u64>, Sink) -> Result<()>,
{
    move |file, rows| {
        let (mut writer, mut coalescer) = (StreamWriter::try_new(file, &schema)?, Coalescer::new(Arc::clone(&schema)));
        produce(rows, &mut |batch, done| {
            progress.advance(done);
            coalescer.push(batch)?.iter().try_for_each(|batch| Ok(writer.write(batch)?))
        })?;
        coalescer.flush()?.map(|batch| writer.write(&batch)).transpose()?;
        Ok(writer.into_inner()?)
    }
}

/// Stores batches as they come, for this process only. A batch with another schema starts a new file.
pub(crate) fn from_batches(batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<Arc<dyn Source>> {
    let Claim::Build(draft) = Cache::from_env()?.claim(Fingerprint::unique())? else {
        return Err(Error::internal("a new name is taken"));
    };
    let (mut batches, mut names, mut merged, mut rows) = (batches.peekable(), Vec::new(), Schema::empty(), 0);
    let mut bytes = 0;
    while names.is_empty() || batches.peek().is_some() {
        let schema = batches.peek().map_or(Ok(Arc::new(Schema::empty())), |next| {
            next.as_ref().map(RecordBatch::schema).map_err(Error::clone)
        })?;
        merged = super::schema::merge(&merged, &schema).map_err(|error| error.in_row(rows))?;
        names.push(format!("{}.arrow", names.len()));
        let mut writer = StreamWriter::try_new(draft.create(&names[names.len() - 1])?, &schema)?;
        let mut coalescer = Coalescer::new(Arc::clone(&schema));
        while let Some(Ok(batch)) = batches.next_if(|next| next.as_ref().is_ok_and(|batch| batch.schema() == schema)) {
            rows += batch.num_rows() as u64;
            bytes += content_size::of_batch(&batch);
            coalescer.push(batch)?.iter().try_for_each(|batch| writer.write(batch))?;
        }
        coalescer.flush()?.map(|batch| writer.write(&batch)).transpose()?;
        writer.into_inner()?.finish()?;
    }
    let entry = draft.publish()?;
    let paths = names.iter().map(|name| entry.folder().join(name)).collect();
    ipc::open(Files::new(paths, Some(entry))?.standing_for(bytes))
}
