//! A job as its driver sees it.

use std::collections::VecDeque;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use super::TOKEN;
use super::receipts::{self, Receipt};
use super::stage::{self, Brief, Layout, Stage};
use super::target::Target;
use super::tree::{self, Finished, Route};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::notice::{self, Progress};
use crate::cache::{Cache, Claim, Entry, Fingerprinter, Joint};
use crate::exec::Skipped;
use crate::exec::passes::ranged::{ROWS_WEIGHED, bytes_in_memory};
use crate::format::manifest::Manifest;
use crate::format::write::{Place, WriteOptions, Writer};
use crate::format::{Demand, stored};
use crate::plan::Dataset;
use crate::plan::lower::lower_seeded;
use crate::plan::verbs::cache::Cache as CacheVerb;
use crate::storage::{StorageOptions, is_url, shown};

const USUAL_PARTS: f64 = 1024.0;
/// A shuffle reads the square of this many pieces.
const USUAL_SHUFFLED_PARTS: f64 = 128.0;

/// The stages of one write, or of one dataset's caches.
pub struct Job {
    dataset: Dataset,
    skips: bool,
    storage: StorageOptions,
    work: Place,
    goal: Goal,
    waiting: VecDeque<Stage>,
    finished: Vec<Finished>,
    current: Option<(Brief, Arc<Progress>)>,
}

#[allow(clippy::large_enum_variant, reason = "a job has only one")]
enum Goal {
    Write(Target),
    /// The results of these steps become entries of the cache, unless the user has named a folder for them.
    Cache {
        routes: Vec<Route>,
        entries: Option<Entries>,
    },
}

struct Entries {
    scratch: Joint,
    /// The ranks of a training run may all ask for the same cache, and then take turns.
    _turn: Claim,
    held: Vec<Entry>,
}

/// A function without a key may have changed since an earlier attempt, whose parts must then not be kept.
fn job_fingerprint(plan: &crate::plan::Plan) -> Result<crate::cache::Fingerprint> {
    Ok(Some(plan.fingerprint()?)
        .filter(|fingerprint| fingerprint.is_lasting())
        .unwrap_or_else(crate::cache::Fingerprint::unique))
}

impl Job {
    /// One that writes epoch 0 as a folder of parts with a manifest.
    pub fn write(dataset: &Dataset, path: &Path, options: &WriteOptions) -> Result<Self> {
        Writer::new(path, dataset.schema(), options)?;
        let skips = options.on_error.skips()?;
        dataset.check_skipping(skips)?;
        let key = Fingerprinter::new("write").part(job_fingerprint(dataset.placed()?)?).debug(options).finish();
        let (target, work) = Target::begin(path, key, options)?;
        let mut job = Self::new(dataset, work, Goal::Write(target), options.storage.clone(), skips)?;
        let last =
            stage::unshuffled(dataset.placed()?).map_or(vec![Stage::Write], |_| vec![Stage::Scatter, Stage::Gather]);
        job.waiting.extend(last);
        Ok(job)
    }

    /// One that computes the `cache` that `dataset` ends in: into `folder`, or else into this machine's cache.
    pub fn cache(dataset: &Dataset, folder: Option<&Path>, storage: Vec<(String, String)>) -> Result<Self> {
        let (plan, storage) = (dataset.placed()?, StorageOptions(storage));
        if !storage.0.is_empty() && !folder.is_some_and(is_url) {
            return Err(Error::invalid("storage_options= applies to a URL in storage=; leave it out"));
        }
        let caches = tree::topmost(plan, &|step| Ok(step.is::<CacheVerb>().then_some(())))?;
        let (work, entries) = match folder {
            Some(folder) => (Place::new(folder, &storage)?, None),
            None => {
                let (cache, whole) = (Cache::from_env()?, job_fingerprint(plan)?);
                let [turn, work] = ["turn", "work"].map(|purpose| Fingerprinter::new(purpose).part(whole).finish());
                let (_turn, scratch) = (cache.claim(turn)?, Joint::new(cache, work, work)?);
                (Place::new(scratch.folder(), &storage)?, Some(Entries { scratch, _turn, held: Vec::new() }))
            }
        };
        let routes = caches.into_iter().map(|(route, ())| route).collect();
        Self::new(dataset, work, Goal::Cache { routes, entries }, storage, false)
    }

    /// With the passes as its stages.
    fn new(dataset: &Dataset, work: Place, goal: Goal, storage: StorageOptions, skips: bool) -> Result<Self> {
        work.put(TOKEN, |mut file| Ok(std::io::Write::write_all(&mut file, b"A job of arrowfeed works here.\n")?))?;
        let (dataset, (waiting, finished, current)) = (tree::unbuilt(dataset)?, Default::default());
        let mut job = Self { dataset, skips, storage, work, goal, waiting, finished, current };
        for (route, entry) in tree::cached_here(job.dataset.placed()?)? {
            job.share(route, entry)?;
        }
        let done: Vec<_> = job.finished.iter().map(|pass| pass.route.clone()).collect();
        Ok(Self { waiting: stage::passes(job.dataset.placed()?, skips, &done)?.into(), ..job })
    }

    /// Makes an entry of this machine's cache the result of a step on all nodes.
    fn share(&mut self, route: Route, entry: Entry) -> Result<()> {
        let (rows, mut folder) = (stored::open(entry.clone())?.len(), entry.folder().to_owned());
        if let Goal::Cache { entries: Some(entries), .. } = &mut self.goal {
            entries.held.push(entry);
        } else {
            let copy = self.work.child(&format!("copy-{}", tree::at(self.dataset.placed()?, &route)?.cache_key()?));
            let (names, copied) = (Place::new(&folder, &StorageOptions::default())?.names()?, copy.names()?);
            for name in names.iter().filter(|name| name.ends_with(".arrow") && !copied.contains(name)) {
                copy.put(
                    name,
                    |mut file| Ok(std::io::copy(&mut File::open(folder.join(name))?, &mut file).map(drop)?),
                )?;
            }
            folder = copy.path().to_owned();
        }
        let is_entry = matches!(self.goal, Goal::Cache { entries: Some(_), .. });
        self.install(Finished { route, folder, rows, is_entry })
    }

    fn install(&mut self, finished: Finished) -> Result<()> {
        finished.install(self.dataset.placed()?, &self.storage).map(|()| self.finished.push(finished))
    }

    /// Ends the stage whose parts have all been done, and begins the next. Gives its brief for [`Worker::run`], and the
    /// parts that are missing. After the last, the output is published.
    ///
    /// [`Worker::run`]: super::Worker::run
    pub fn next_stage(&mut self) -> Result<Option<(String, Vec<usize>)>> {
        let ended = self.current.take().map(|(brief, _)| brief);
        ended.iter().try_for_each(|brief| self.end(brief))?;
        let Some(stage) = self.waiting.pop_front() else { return Ok(None) };
        let (label, layout) = self.cut(&stage, ended.as_ref())?;
        let mut key = Fingerprinter::new("stage");
        match &stage {
            // A step that the plan reaches twice is done once.
            Stage::Pass { route, skips } => {
                key.part(tree::at(self.dataset.placed()?, route)?.cache_key()?).debug(skips)
            }
            other => key.debug(other),
        };
        let output = match (&self.goal, &stage) {
            (Goal::Write(target), Stage::Gather | Stage::Write) => target.output().map(|place| place.path().to_owned()),
            _ => None,
        };
        let (folder, previous) =
            (key.debug(layout).finish().to_string(), ended.map(|pass| pass.folder).unwrap_or_default());
        let (work, finished) = (self.work.path().to_owned(), self.finished.clone());
        let brief = Brief { work, finished, stage, layout, folder, previous, output };
        let receipts = self.receipts(&brief)?;
        let missing: Vec<_> = (0..layout.count()).filter(|&part| receipts[part].is_none()).collect();
        let is_own = self.finished.iter().any(|earlier| earlier.folder == self.output(&brief).path());
        let is_resumed = !missing.is_empty() || matches!(self.goal, Goal::Write(_));
        if missing.len() < layout.count() && is_resumed && !is_own {
            notice::warn_once(format!(
                "going on with the parts that an earlier run left in {}; remove that to start afresh",
                shown(self.work.path()).display()
            ));
        }
        let (text, progress) = (stage::json(&brief)?, Progress::new(label, missing.len() as u64));
        self.current = Some((brief, progress));
        Ok(Some((text, missing)))
    }

    /// Counts a part as done, for the progress bar.
    pub fn advance(&self) {
        self.current.iter().for_each(|(_, progress)| progress.advance(1));
    }

    fn cut(&self, stage: &Stage, ended: Option<&Brief>) -> Result<(String, Layout)> {
        if let (Stage::Gather, Some(scatter)) = (stage, ended) {
            return Ok(("Writing".to_owned(), scatter.layout));
        }
        // The driver reads no rows, so nothing should be decoded into the cache for it.
        let ranged = stage.ranged(&self.dataset, self.skips, Demand::ALL.at_most(1))?;
        let layout = match (stage, stage::unshuffled(self.dataset.placed()?)) {
            // Its tasks hold their rows in memory, where those may be far larger than stored.
            (Stage::Scatter, Some((rows, _))) => {
                let sample = lower_seeded(&rows, 0, Demand::ALL.at_most(ROWS_WEIGHED))?;
                Layout::new(ranged.len, ranged.row_bytes.max(bytes_in_memory(&*sample)?), USUAL_SHUFFLED_PARTS)
            }
            _ => Layout::new(ranged.len, ranged.row_bytes, USUAL_PARTS),
        };
        Ok((ranged.label, layout))
    }

    fn output(&self, brief: &Brief) -> Place {
        match &self.goal {
            Goal::Write(target) if let Some(place) = target.output().filter(|_| brief.output.is_some()) => {
                place.clone()
            }
            _ => self.work.child(&brief.folder),
        }
    }

    fn receipts(&self, brief: &Brief) -> Result<Vec<Option<Receipt>>> {
        Receipt::all(&self.work.child(&brief.folder), &self.output(brief), brief.layout.count())
    }

    fn end(&mut self, brief: &Brief) -> Result<()> {
        let (output, skipped, mut files) = (self.output(brief), Skipped::default(), Vec::new());
        for receipt in self.receipts(brief)? {
            let lost = "a part that a node has written is not here; run the job again, which does only what is missing";
            let receipt = receipt.ok_or_else(|| Error::new(ErrorKind::Io, lost).in_file(&shown(output.path())))?;
            files.extend(receipt.files);
            skipped.add(receipt.skipped);
        }
        let manifest = Manifest::new(files);
        if self.finished.iter().all(|earlier| earlier.folder != output.path()) {
            // A filter may keep no row with reason, and a scatter stores other units than rows.
            skipped.finish(if matches!(brief.stage, Stage::Write) { manifest.rows } else { 1 })?;
        }
        match (&brief.stage, &self.goal) {
            (Stage::Pass { route, .. }, _) => self.end_pass(route, &output, &manifest),
            (Stage::Gather | Stage::Write, Goal::Write(target)) => target.publish(&output, &manifest),
            _ => Ok(()),
        }
    }

    fn end_pass(&mut self, route: &Route, output: &Place, manifest: &Manifest) -> Result<()> {
        receipts::put_manifest(output, manifest)?;
        let mut finished =
            Finished { route: route.clone(), folder: output.path().to_owned(), rows: manifest.rows, is_entry: false };
        if let Goal::Cache { routes, entries: Some(entries) } = &mut self.goal
            && routes.contains(route)
        {
            let entry = match Cache::from_env()?.claim(tree::at(self.dataset.placed()?, route)?.cache_key()?)? {
                Claim::Ready(entry) => entry,
                Claim::Build(draft) => {
                    manifest
                        .files
                        .iter()
                        .try_for_each(|file| draft.adopt(&output.path().join(&file.name), &file.name))?;
                    draft.publish()?
                }
            };
            finished.folder = entry.folder().to_owned();
            finished.is_entry = true;
            entries.held.push(entry);
        }
        self.install(finished)
    }

    /// After the last stage of a job that caches: `dataset` with its results, and what
    /// [`with_shared_caches`](super::with_shared_caches) takes to do the same in another process.
    pub fn finish(mut self, dataset: &Dataset) -> Result<(Dataset, String)> {
        let Goal::Cache { routes, entries } = self.goal else { return Err(Error::internal("this job caches nothing")) };
        self.finished.retain(|pass| routes.contains(&pass.route));
        let results = stage::json(&self.finished)?;
        let cached = tree::with_shared_caches(dataset, &results, self.storage.0)?;
        entries.into_iter().for_each(|entries| entries.scratch.abandon());
        Ok((cached, results))
    }
}
