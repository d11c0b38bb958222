//! The steps of a plan by their routes from its top, which are the same in every process, and giving them results.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, ErrorKind, Result};
use crate::cache::{Cache, Entry, Fingerprinter, cached_blob};
use crate::dataset::Dataset;
use crate::exec::{self, passes};
use crate::format::{self, Format, OpenOptions, Source, stored};
use crate::order::{Selection, SelectionEncoder};
use crate::plan::{self, Operation, Step, Verb, rules, view};
use crate::storage::{StorageOptions, is_url, shown};

/// Which input to take at each node.
pub(super) type Route = Vec<usize>;

/// What a pass has left.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Finished {
    pub(super) route: Route,
    pub(super) folder: PathBuf,
    pub(super) rows: u64,
}

pub(super) fn at<'a>(plan: &'a LogicalPlan, route: &[usize]) -> Result<(&'a LogicalPlan, &'a Step)> {
    let found = route.iter().try_fold(plan, |node, &input| node.inputs().get(input).copied());
    match found.map(view).transpose()? {
        Some(Operation::Step(step)) if let Some(found) = found => Ok((found, step)),
        _ => Err(Error::invalid("a worker has another plan than the driver; install the same arrowfeed on all nodes")),
    }
}

/// `plan` with nothing built but what a cluster shares, so that a job's passing results reach no dataset of the user's.
/// The steps at `shared` are marked as a cluster's.
pub(super) fn unbuilt(plan: &LogicalPlan, shared: &[&[usize]]) -> Result<LogicalPlan> {
    let below = |(nth, input): (usize, &LogicalPlan)| {
        unbuilt(input, &shared.iter().filter_map(|route| route.strip_prefix(&[nth])).collect::<Vec<_>>())
    };
    match view(plan)? {
        Operation::Project(projection) => rules::with_input(projection, below((0, &projection.input))?),
        Operation::Step(step) if !step.is_shared => {
            let inputs = step.inputs.iter().enumerate().map(below).collect::<Result<_>>()?;
            Ok(step.unbuilt(inputs, shared.iter().any(|route| route.is_empty())))
        }
        _ => Ok(plan.clone()),
    }
}

/// The routes of the topmost steps that `pick` takes.
pub(super) fn topmost<T>(
    plan: &LogicalPlan,
    pick: &dyn Fn(&LogicalPlan, &Step) -> Result<Option<T>>,
) -> Result<Vec<(Route, T)>> {
    if let Operation::Step(step) = view(plan)? {
        match pick(plan, step)? {
            Some(picked) => return Ok(vec![(Route::new(), picked)]),
            None if step.is_shared || matches!(step.verb, Verb::Query(_)) => return Ok(Vec::new()),
            None => {}
        }
    }
    let mut all = Vec::new();
    for (nth, input) in plan.inputs().into_iter().enumerate() {
        all.extend(topmost(input, pick)?.into_iter().map(|(route, picked)| ([&[nth], &route[..]].concat(), picked)));
    }
    Ok(all)
}

/// The tables that this machine has cached. Computed again, those of a function that draws or asks a model would differ.
pub(super) fn cached_here(plan: &LogicalPlan) -> Result<Vec<(Route, Entry)>> {
    let cache = Cache::from_env()?;
    topmost(plan, &|own, step| match step.verb {
        Verb::Cache { .. } | Verb::FlatMap(_) | Verb::Query(_) if !step.is_shared => cache.find(passes::key(own)?),
        _ => Ok(None),
    })
}

impl Finished {
    fn open(&self, storage: &StorageOptions) -> Result<Arc<dyn Source>> {
        let mut options = OpenOptions::default().format(Format::Arrow);
        options.storage = if is_url(&self.folder) { storage.clone() } else { StorageOptions::default() };
        let source = format::open(std::slice::from_ref(&self.folder), &options)?;
        if source.len() != self.rows {
            let message =
                format!("this has {} rows, not {}; remove it, and run the job again", source.len(), self.rows);
            return Err(Error::data(message).in_file(&shown(&self.folder)));
        }
        Ok(source)
    }

    /// Makes it the result of its step in `plan`.
    pub(super) fn install(&self, plan: &LogicalPlan, storage: &StorageOptions) -> Result<()> {
        let (_, step) = at(plan, &self.route)?;
        match step.verb {
            Verb::Filter(..) => step.built(|| selection(self.open(storage)?)).map(drop),
            _ => step.built(|| self.open(storage)).map(drop),
        }
    }
}

/// The processes of one machine share it through the cache.
fn selection(positions: Arc<dyn Source>) -> Result<Selection> {
    let (key, bytes) = (Fingerprinter::new("selection").part(positions.fingerprint()).finish(), 4 * positions.len());
    Selection::decode(&cached_blob(key, bytes, |blob| {
        let mut encoder = SelectionEncoder::default();
        for batch in exec::stream(&plan::scan(positions)?, None)? {
            blob.write(&encoder.push(batch?.column(0).as_primitive::<UInt64Type>().values()))?;
        }
        blob.write(&encoder.finish())
    })?)
}

/// `dataset` with the results that [`Job::finish`](super::Job::finish) gave for its caches.
///
/// One that is gone, or is on a disk that this machine lacks, is computed here on first use.
pub fn with_shared_caches(dataset: &Dataset, results: &str, storage: Vec<(String, String)>) -> Result<Dataset> {
    let (results, storage): (Vec<Finished>, _) = (super::stage::parse(results)?, StorageOptions(storage));
    let plan = unbuilt(dataset.plan(), &results.iter().map(|result| &result.route[..]).collect::<Vec<_>>())?;
    for result in &results {
        let (own, step) = at(&plan, &result.route)?;
        // As an entry, it is safe from eviction.
        let installed = match Cache::from_env()?.find(passes::key(own)?) {
            Ok(Some(entry)) => step.built(|| stored::open(entry)).map(drop),
            _ => result.install(&plan, &storage),
        };
        installed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    }
    Ok(dataset.with_plan(plan))
}
