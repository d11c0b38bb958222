//! The steps of a plan by their routes from its top, which are the same in every process, and giving them results.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, ErrorKind, Result};
use crate::cache::{Cache, Entry, Fingerprinter, cached_blob};
use crate::format::write::Place;
use crate::format::{self, Format, OpenOptions, Source, stored};
use crate::order::{Selection, SelectionEncoder};
use crate::plan::verbs::filter::Filter;
use crate::plan::verbs::lengths::Lengths;
use crate::plan::verbs::scan::scan;
use crate::plan::{Dataset, Plan, Rows, lower};
use crate::storage::{StorageOptions, is_url, shown};

/// Which input to take at each node.
pub(super) type Route = Vec<usize>;

/// What a pass has left.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Finished {
    pub(super) route: Route,
    pub(super) folder: PathBuf,
    pub(super) rows: u64,
    /// Whether the folder is an entry of the cache, which has no manifest to tell its parts from its other files.
    pub(super) is_entry: bool,
}

pub(super) fn at<'a>(plan: &'a Plan, route: &[usize]) -> Result<&'a Plan> {
    let found = route.iter().try_fold(plan, |step, &input| step.inputs.get(input)).filter(|step| step.effect.has_pass);
    found.ok_or_else(|| {
        Error::invalid("a worker has another plan than the driver; install the same arrowfeed on all nodes")
    })
}

/// `dataset` with nothing built but what a cluster shares, so that a job's passing results reach no dataset of the user's.
pub(super) fn unbuilt(dataset: &Dataset) -> Result<Dataset> {
    dataset.plan().without_local_results().map(Dataset::new)
}

/// The routes of the topmost steps that `pick` takes.
pub(super) fn topmost<T>(step: &Plan, pick: &dyn Fn(&Plan) -> Result<Option<T>>) -> Result<Vec<(Route, T)>> {
    match pick(step)? {
        Some(picked) => return Ok(vec![(Route::new(), picked)]),
        None if step.has_shared_result() || step.effect.rows == Rows::Queried => return Ok(Vec::new()),
        None => {}
    }
    let mut all = Vec::new();
    for (nth, input) in step.inputs.iter().enumerate() {
        let found = step.descend(|| topmost(input, pick))?;
        all.extend(found.into_iter().map(|(route, picked)| ([&[nth], &route[..]].concat(), picked)));
    }
    Ok(all)
}

/// The tables that this machine has cached. Computed again, those of a function that draws or asks a model would differ.
pub(super) fn cached_here(plan: &Plan) -> Result<Vec<(Route, Entry)>> {
    let cache = Cache::from_env()?;
    let is_table = |step: &Plan| step.effect.rows.are_materialized() && !step.is::<Lengths>();
    topmost(plan, &|step| {
        if is_table(step) && !step.has_shared_result() { cache.find(step.cache_key()?) } else { Ok(None) }
    })
}

impl Finished {
    fn open(&self, storage: &StorageOptions) -> Result<Arc<dyn Source>> {
        let mut options = OpenOptions::default().format(Format::Arrow);
        options.storage = if is_url(&self.folder) { storage.clone() } else { StorageOptions::default() };
        let mut paths = vec![self.folder.clone()];
        if self.is_entry {
            let names = Place::new(&self.folder, &options.storage)?.names()?;
            paths = names.iter().filter(|name| name.ends_with(".arrow")).map(|name| self.folder.join(name)).collect();
            paths.sort();
        }
        let source = format::open(&paths, &options)?;
        if source.len() != self.rows {
            let message =
                format!("this has {} rows, not {}; remove it, and run the job again", source.len(), self.rows);
            return Err(Error::data(message).in_file(&shown(&self.folder)));
        }
        Ok(source)
    }

    /// Makes it the result of its step in `plan`.
    pub(super) fn install(&self, plan: &Plan, storage: &StorageOptions) -> Result<()> {
        match at(plan, &self.route)? {
            step if step.has_result() => {}
            step if step.is::<Filter>() => step.set_result(selection(self.open(storage)?)?, false),
            step => step.set_result(self.open(storage)?, false),
        }
        Ok(())
    }
}

/// The processes of one machine share it through the cache.
fn selection(positions: Arc<dyn Source>) -> Result<Selection> {
    let (key, bytes) = (Fingerprinter::new("selection").part(positions.fingerprint()).finish(), 4 * positions.len());
    Selection::decode(&cached_blob(key, bytes, |blob| {
        let mut encoder = SelectionEncoder::default();
        for batch in lower::stream(&scan(positions)?, None, false)? {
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
    let dataset = unbuilt(dataset)?;
    for result in &results {
        let step = at(dataset.placed()?, &result.route)?;
        // As an entry, it is safe from eviction.
        let table = match Cache::from_env()?.find(step.cache_key()?) {
            Ok(Some(entry)) => stored::open(entry),
            _ => result.open(&storage),
        };
        match table {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            table => step.set_result(table?, true),
        }
    }
    Ok(dataset)
}
