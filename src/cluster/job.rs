//! A job as its driver sees it.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::TOKEN;
use super::receipts::{self, Receipt};
use super::stage::{self, Brief, Layout, Stage};
use super::target::Target;
use super::tree::{self, Finished, Route};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::notice::Progress;
use crate::cache::{Cache, Claim, Entry, Fingerprinter, Joint};
use crate::dataset::Dataset;
use crate::exec::ranged::bytes_in_memory;
use crate::exec::{Skipped, passes};
use crate::format::write::{Place, WriteOptions, Writer, Written};
use crate::format::{Demand, stored};
use crate::plan::{Operation, Verb, fingerprint, view};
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

/// The routes of the caches that no other cache lies above.
fn top_caches(plan: &LogicalPlan) -> Result<Vec<Route>> {
    match view(plan)? {
        Operation::Step(step) if matches!(step.verb, Verb::Cache { .. }) => Ok(vec![Route::new()]),
        _ => plan.inputs().into_iter().enumerate().try_fold(Vec::new(), |mut all, (nth, input)| {
            all.extend(top_caches(input)?.into_iter().map(|route| [&[nth], &route[..]].concat()));
            Ok(all)
        }),
    }
}

impl Job {
    /// One that writes epoch 0 as a folder of parts with a manifest.
    pub fn write(dataset: &Dataset, path: &Path, options: &WriteOptions) -> Result<Self> {
        Writer::new(path, dataset.schema(), options)?;
        let (plan, skips) = (dataset.plan(), options.skips_bad_rows);
        let mut stages = stage::passes(plan, skips, &[])?;
        stages.extend(stage::unshuffled(plan)?.map_or(vec![Stage::Write], |_| vec![Stage::Scatter, Stage::Gather]));
        let key = Fingerprinter::new("write").part(fingerprint(plan)?).debug(options).finish();
        let (target, work) = Target::begin(path, key, &options.storage)?;
        Ok(Self { skips, ..Self::new(dataset, stages, work, Goal::Write(target), options.storage.clone())? })
    }

    /// One that computes the `cache` that `dataset` ends in: into `folder`, or else into this machine's cache.
    pub fn cache(dataset: &Dataset, folder: Option<&Path>, storage: Vec<(String, String)>) -> Result<Self> {
        let (plan, storage) = (dataset.plan(), StorageOptions(storage));
        if !storage.0.is_empty() && !folder.is_some_and(is_url) {
            return Err(Error::invalid("storage_options= applies to a URL in storage=; leave it out"));
        }
        let routes = top_caches(plan)?;
        if let Some(folder) = folder {
            let (work, goal) = (Place::new(folder, &storage)?, Goal::Cache { routes, entries: None });
            return Self::new(dataset, stage::passes(plan, false, &[])?, work, goal, storage);
        }
        let (cache, key) = (Cache::from_env()?, |purpose| {
            Ok::<_, Error>(Fingerprinter::new(purpose).part(fingerprint(plan)?).finish())
        });
        let (_turn, scratch) = (cache.claim(key("turn")?)?, Joint::new(cache.clone(), key("work")?, key("work")?)?);
        let (mut found, mut held) = (Vec::new(), Vec::new());
        for route in &routes {
            if let Some(entry) = cache.find(passes::key(tree::at(plan, route)?.0)?)? {
                let rows = stored::open(entry.clone())?.len();
                found.push(Finished { route: route.clone(), folder: entry.folder().to_owned(), rows });
                held.push(entry);
            }
        }
        let stages = stage::passes(plan, false, &found.iter().map(|own| own.route.clone()).collect::<Vec<_>>())?;
        let work = Place::new(scratch.folder(), &storage)?;
        let goal = Goal::Cache { routes, entries: Some(Entries { scratch, _turn, held }) };
        Ok(Self { finished: found, ..Self::new(dataset, stages, work, goal, storage)? })
    }

    fn new(dataset: &Dataset, stages: Vec<Stage>, work: Place, goal: Goal, storage: StorageOptions) -> Result<Self> {
        work.put(TOKEN, |mut file| Ok(std::io::Write::write_all(&mut file, b"A job of arrowfeed works here.\n")?))?;
        let (dataset, waiting) = (dataset.with_plan(tree::unbuilt(dataset.plan(), &[])?), stages.into());
        Ok(Self { dataset, skips: false, storage, work, goal, waiting, finished: Vec::new(), current: None })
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
                key.part(passes::key(tree::at(self.dataset.plan(), route)?.0)?).debug(skips)
            }
            other => key.debug(other),
        };
        let output = match (&self.goal, &stage) {
            (Goal::Write(target), Stage::Gather | Stage::Write) => target.output().map(|place| place.path().to_owned()),
            _ => None,
        };
        let (folder, previous) =
            (key.debug(layout).finish().to_string(), ended.map(|own| own.folder).unwrap_or_default());
        let (work, finished) = (self.work.path().to_owned(), self.finished.clone());
        let brief = Brief { work, finished, stage, layout, folder, previous, output };
        let receipts = self.receipts(&brief)?;
        let missing: Vec<_> = (0..layout.count()).filter(|&part| receipts[part].is_none()).collect();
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
        let layout = match (stage, stage::unshuffled(self.dataset.plan())?) {
            // Its tasks hold their rows in memory, where those may be far larger than stored.
            (Stage::Scatter, Some((rows, _))) => {
                Layout::new(ranged.len, ranged.row_bytes.max(bytes_in_memory(&rows)?), USUAL_SHUFFLED_PARTS)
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
        if self.finished.iter().all(|earlier| earlier.folder != output.path()) {
            skipped.report();
        }
        match (&brief.stage, &self.goal) {
            (Stage::Pass { route, .. }, _) => self.end_pass(route, &output, &files),
            (Stage::Gather | Stage::Write, Goal::Write(target)) => target.publish(&output, &files),
            _ => Ok(()),
        }
    }

    fn end_pass(&mut self, route: &Route, output: &Place, files: &[Written]) -> Result<()> {
        receipts::put_manifest(output, files)?;
        let mut finished =
            Finished { route: route.clone(), folder: output.path().to_owned(), rows: receipts::rows(files) };
        if let Goal::Cache { routes, entries: Some(entries) } = &mut self.goal
            && routes.contains(route)
        {
            let entry = match Cache::from_env()?.claim(passes::key(tree::at(self.dataset.plan(), route)?.0)?)? {
                Claim::Ready(entry) => entry,
                Claim::Build(draft) => {
                    files.iter().try_for_each(|file| draft.adopt(&output.path().join(&file.name), &file.name))?;
                    draft.publish()?
                }
            };
            finished.folder = entry.folder().to_owned();
            entries.held.push(entry);
        }
        finished.install(self.dataset.plan(), &self.storage)?;
        self.finished.push(finished);
        Ok(())
    }

    /// After the last stage of a job that caches: `dataset` with its results, and what
    /// [`with_shared_caches`](super::with_shared_caches) takes to do the same in another process.
    pub fn finish(mut self, dataset: &Dataset) -> Result<(Dataset, String)> {
        let Goal::Cache { routes, entries } = self.goal else { return Err(Error::internal("this job caches nothing")) };
        self.finished.retain(|own| routes.contains(&own.route));
        let results = stage::json(&self.finished)?;
        let cached = tree::with_shared_caches(dataset, &results, self.storage.0)?;
        entries.into_iter().for_each(|entries| entries.scratch.abandon());
        Ok((cached, results))
    }
}
