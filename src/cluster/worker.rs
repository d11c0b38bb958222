//! A job as a machine that does its tasks sees it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::receipts::Receipt;
use super::stage::{Brief, Stage, parse, unshuffled};
use super::{TOKEN, exchange, tree};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::workers::Workers;
use crate::exec::passes::ranged::Ranged;
use crate::format::manifest::Written;
use crate::format::write::{Place, Sink, WriteOptions, Writer};
use crate::format::{Demand, Format, stored};
use crate::plan::Dataset;
use crate::storage::shown;

/// Does the tasks of one job, one at a time and on one thread.
pub struct Worker {
    dataset: Dataset,
    path: PathBuf,
    options: WriteOptions,
    /// With the text of its brief.
    stage: Mutex<Option<(String, Arc<Ready>)>>,
}

struct Ready {
    brief: Brief,
    work: Place,
    output: Place,
    ranged: Ranged,
}

impl Worker {
    /// `path` and `options` are those of the driver's writer. A job that caches uses only the storage options.
    pub fn new(dataset: &Dataset, path: &Path, options: WriteOptions) -> Result<Arc<Self>> {
        let dataset = tree::unbuilt(dataset)?;
        Ok(Arc::new(Self { dataset, path: path.to_owned(), options, stage: Mutex::default() }))
    }

    /// Does one part of the stage that `brief` describes.
    pub fn run(self: &Arc<Self>, brief: &str, part: usize) -> Result<()> {
        let (worker, brief) = (Arc::clone(self), brief.to_owned());
        Workers::with_threads(1).run(move || {
            let known = worker.stage.lock().clone().filter(|(text, _)| *text == brief);
            let ready = known.map_or_else(|| worker.prepare(parse(&brief)?).map(Arc::new), |(_, ready)| Ok(ready))?;
            *worker.stage.lock() = Some((brief, Arc::clone(&ready)));
            // Those of a task that failed.
            ready.ranged.skipped.take();
            let files = worker.make(&ready, part)?;
            Receipt { files, skipped: ready.ranged.skipped.take() }.put(&ready.work.child(&ready.brief.folder), part)
        })
    }

    fn prepare(&self, brief: Brief) -> Result<Ready> {
        let (storage, plan) = (&self.options.storage, self.dataset.placed()?);
        let work = Place::new(&brief.work, storage)?;
        if let Err(error) = work.open(TOKEN) {
            let unseen = "a node of the cluster cannot see this folder; mount it at the same path on all nodes, \
                          or use a URL such as s3:// (for a cache, in storage=)";
            let is_unseen = error.kind() == ErrorKind::NotFound;
            return Err(if is_unseen { Error::new(ErrorKind::Io, unseen).in_file(&shown(work.path())) } else { error });
        }
        brief.finished.iter().try_for_each(|pass| pass.install(plan, storage))?;
        let ranged = brief.stage.ranged(&self.dataset, self.options.on_error.skips()?, Demand::ALL)?;
        if ranged.len != brief.layout.len {
            let (found, stated) = (ranged.len, brief.layout.len);
            return Err(Error::data(format!(
                "a node finds {found} rows and the driver {stated}; give all the same files"
            )));
        }
        let output = brief.output.as_ref().map_or(Ok(work.child(&brief.folder)), |path| Place::new(path, storage))?;
        Ok(Ready { output: output.while_there_is(&work, TOKEN), brief, work, ranged })
    }

    fn make(&self, Ready { brief, work, output, ranged }: &Ready, part: usize) -> Result<Vec<Written>> {
        let (layout, schema, mut rows) = (brief.layout, self.dataset.schema(), 0);
        let mut own_rows = |sink: Sink| {
            (ranged.make)(layout.part(part), &mut |batch, _| {
                rows += batch.num_rows() as u64;
                sink(batch)
            })
        };
        let write = |feed| {
            let rows_before = layout.part(part).start * self.dataset.batch_size().unwrap_or(1) as u64;
            let writer = Writer::new(&self.path, Arc::clone(&schema), &self.options)?;
            writer.parts(output, &format!("part-{part:05}"), rows_before, feed)
        };
        match &brief.stage {
            Stage::Pass { .. } => {
                let name = stored::part_name(part, layout.count());
                let writer = Writer::new(name.as_ref(), Arc::clone(&ranged.schema), &WriteOptions::new(Format::Arrow))?;
                let bytes = output.put(&name, |file| writer.file(file, &mut own_rows))?;
                Ok(vec![Written { name, rows, bytes }])
            }
            Stage::Scatter => {
                let (_, seed) =
                    unshuffled(self.dataset.placed()?).ok_or_else(|| Error::internal("there is no shuffle"))?;
                Ok(vec![exchange::scatter(ranged, seed, layout, part, output)?])
            }
            Stage::Gather => {
                write(&mut |sink| exchange::gather(&work.child(&brief.previous), layout, part, &schema, sink))
            }
            Stage::Write => write(&mut own_rows),
        }
    }
}
