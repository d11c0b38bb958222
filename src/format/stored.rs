//! Tables in the cache: Arrow streams, one for each part, written in parallel and then mapped.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;

use super::arrays::Coalescer;
use super::files::Files;
use super::{Source, ipc};
use crate::base::error::{Error, InFile, Result};
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::cache::{Cache, Claim, Draft, DraftFile, Entry, Fingerprint};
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
pub(crate) fn build_once<F>(key: Fingerprint, task: Task, produce: F) -> Result<Arc<dyn Source>>
where
    F: Fn(Range<u64>, Sink) -> Result<()> + Send + Sync + 'static,
{
    match Cache::from_env()?.claim(key)? {
        Claim::Ready(entry) => open(entry),
        Claim::Build(draft) => open(build(task, &draft, produce)?),
    }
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
    ipc::open(Files::new(paths, Some(entry))?)
}

fn suffix(parts: usize) -> String {
    format!("-of-{parts}.arrow")
}

pub(crate) fn build<F>(task: Task, draft: &Draft, produce: F) -> Result<Entry>
where
    F: Fn(Range<u64>, Sink) -> Result<()> + Send + Sync + 'static,
{
    let Task { label, schema, mut parts } = task;
    let progress = Progress::new(label, parts.iter().map(|rows| rows.end - rows.start).sum());
    // Even a table of no rows has a file, for its schema.
    parts.resize(parts.len().max(1), 0..0);
    let suffix = suffix(parts.len());
    let files = parts.into_iter().enumerate().map(|(index, rows)| (draft.create(&format!("{index:08}{suffix}")), rows));
    let write = move |(file, rows): (Result<DraftFile>, Range<u64>)| {
        let mut writer = StreamWriter::try_new(file?, &schema)?;
        let mut coalescer = Coalescer::new(Arc::clone(&schema));
        produce(rows, &mut |batch, done| {
            progress.advance(done);
            coalescer.push(batch)?.iter().try_for_each(|batch| Ok(writer.write(batch)?))
        })?;
        coalescer.flush()?.map(|batch| writer.write(&batch)).transpose()?;
        Ok(writer.into_inner()?)
    };
    // The wait for the disk happens here, so that it overlaps the workers' next parts.
    Workers::new(None)?.map(files, write).try_for_each(|file| file?.finish())?;
    draft.publish()
}

/// Stores batches as they come, for this process only. A batch with another schema starts a new file.
pub(crate) fn from_batches(batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<Arc<dyn Source>> {
    let Claim::Build(draft) = Cache::from_env()?.claim(Fingerprint::unique())? else {
        return Err(Error::internal("a new name is taken"));
    };
    let (mut batches, mut names, mut merged, mut rows) = (batches.peekable(), Vec::new(), Schema::empty(), 0);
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
            coalescer.push(batch)?.iter().try_for_each(|batch| writer.write(batch))?;
        }
        coalescer.flush()?.map(|batch| writer.write(&batch)).transpose()?;
        writer.into_inner()?.finish()?;
    }
    let entry = draft.publish()?;
    ipc::open(Files::new(names.iter().map(|name| entry.folder().join(name)).collect(), Some(entry))?)
}
