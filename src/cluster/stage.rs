//! The stages of a job, and what the driver tells the workers of one.

use std::ops::Range;
use std::path::PathBuf;

use crate::plan::Plan;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::tree::{Finished, Route, at};
use crate::base::error::{Error, Result};
use crate::exec::passes::ranged::Ranged;
use crate::format::Demand;
use crate::format::stored::Sink;
use crate::plan::Dataset;
use crate::plan::Rows;
use crate::plan::filter_chain::{FilterChain, run_of, run_over};
use crate::plan::lower::{count_rows, lower_seeded, stream};
use crate::plan::verbs::cache::Cache;
use crate::plan::verbs::filter::Filter;
use crate::plan::verbs::flat_map::FlatMap;
use crate::plan::verbs::lengths::{Lengths, stored_lengths};
use crate::plan::verbs::project::Project;
use crate::plan::verbs::shuffle::Shuffle;
use crate::plan::verbs::slice::Slice;

/// With more, the names of the files would no longer sort in the order of the rows.
const MAX_PARTS: u64 = 100_000;
const MIN_PARTS: f64 = 8.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Stage {
    /// The index or the table of one step. If it `skips`, a filter leaves out the rows that it fails on.
    Pass { route: Route, skips: bool },
    /// The first half of an exact shuffle: rows are read in their stored order, and sorted by where they go.
    Scatter,
    /// The second half.
    Gather,
    /// The output, straight from the plan.
    Write,
}

/// How a stage is cut. It depends on the data alone, so that a rerun on another cluster finds the same parts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Layout {
    pub(super) len: u64,
    pub(super) part_len: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Brief {
    /// The job's own folder.
    pub(super) work: PathBuf,
    pub(super) finished: Vec<Finished>,
    pub(super) stage: Stage,
    pub(super) layout: Layout,
    /// The stage's folder within the job's.
    pub(super) folder: String,
    /// That of the stage before it.
    pub(super) previous: String,
    /// Where the files go, if not beside their receipts.
    pub(super) output: Option<PathBuf>,
}

pub(super) fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::invalid(format!("this cannot be sent to a cluster: {error}")))
}

pub(super) fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|_| Error::invalid("the nodes have different releases of arrowfeed; install one"))
}

impl Layout {
    /// About `usual_count` parts, unless those would be too small to be worth a task or too large for its memory.
    pub(super) fn new(len: u64, row_bytes: f64, usual_count: f64) -> Self {
        let bytes = len as f64 * row_bytes;
        let part_bytes = (bytes / usual_count).clamp(16e6, 256e6).min(bytes / MIN_PARTS);
        Self { len, part_len: ((part_bytes / row_bytes).ceil() as u64).max(len.div_ceil(MAX_PARTS)).max(1) }
    }

    /// Even no rows make a part, for the schema.
    pub(super) fn count(self) -> usize {
        self.len.div_ceil(self.part_len).max(1) as usize
    }

    pub(super) fn part(self, number: usize) -> Range<u64> {
        let start = (number as u64 * self.part_len).min(self.len);
        start..self.len.min(start + self.part_len)
    }
}

/// The passes that reading `plan` needs, each after those that it needs itself. The steps that are `done` need none.
pub(super) fn passes(plan: &Plan, skips: bool, done: &[Route]) -> Result<Vec<Stage>> {
    let mut search = Search { route: Vec::new(), done, found: Vec::new() };
    search.visit(plan, skips, false).map(|()| search.found)
}

struct Search<'a> {
    route: Route,
    done: &'a [Route],
    found: Vec<Stage>,
}

impl Search<'_> {
    /// A filter that `is_fused` runs within the pass above it.
    fn visit(&mut self, step: &Plan, skips: bool, is_fused: bool) -> Result<()> {
        let is_filter = step.is::<Filter>();
        match step.effect.rows {
            _ if step.is::<Project>() => return self.inputs(step, skips, is_fused),
            _ if step.has_shared_result() || self.done.contains(&self.route) => return Ok(()),
            _ if is_filter && is_fused => return self.inputs(step, false, true),
            _ if is_filter || step.is::<Cache>() || step.is::<FlatMap>() => self.inputs(step, false, true)?,
            Rows::Stored if stored_lengths(step).is_none() => self.inputs(step, false, false)?,
            // One task runs it, so that all nodes read the same rows even if it rounds floats or asks the time.
            Rows::Queried => {}
            // A writer that skips bad rows does so in the filters that it would stream.
            _ => return self.inputs(step, skips && step.is::<Slice>(), false),
        }
        let skips = skips && is_filter;
        self.found.push(Stage::Pass { route: self.route.clone(), skips });
        Ok(())
    }

    fn inputs(&mut self, plan: &Plan, skips: bool, is_fused: bool) -> Result<()> {
        for (nth, input) in plan.inputs.iter().enumerate() {
            self.route.push(nth);
            plan.descend(|| self.visit(input, skips, is_fused))?;
            self.route.pop();
        }
        Ok(())
    }
}

/// `plan` without the exact shuffle that only maps follow, and the seed of that.
pub(super) fn unshuffled(plan: &Plan) -> Option<(Plan, u64)> {
    let (maps, base) = run_of(plan, Plan::is::<Project>);
    let &Shuffle { seed, window: None } = base.downcast()? else { return None };
    Some((run_over(&maps, base.input().clone()), seed))
}

impl Stage {
    /// What makes its rows, once the passes before it are installed in `dataset`. A writer may be one that `skips`.
    pub(super) fn ranged(&self, dataset: &Dataset, skips: bool, demand: Demand) -> Result<Ranged> {
        let plan = dataset.placed()?;
        let node = |rows| lower_seeded(rows, plan.order.default_seed(), demand);
        match (self, &unshuffled(plan)) {
            (Self::Pass { route, skips }, _) => match at(plan, route)? {
                step if step.is::<Filter>() => {
                    let chain = FilterChain::of(step)?;
                    Ok(Ranged::kept(chain.row_filter(&[])?.skipping(*skips), count_rows(&chain.base)?))
                }
                step if let Some(cache) = step.downcast::<Cache>() => cache.work(step),
                step if let Some(flat_map) = step.downcast::<FlatMap>() => flat_map.work(step),
                step if step.is::<Lengths>() => Ok(Ranged::rows("Counting tokens", node(step.input())?, false, false)),
                step => {
                    let query = step.clone();
                    Ok(Ranged::whole("Running a query", step.schema(), move || stream(&query, None, false)))
                }
            },
            (Self::Scatter | Self::Gather, Some((rows, _))) => Ok(Ranged::rows("Shuffling", node(rows)?, skips, true)),
            _ if dataset.batch_size().is_some() => {
                batches(dataset, Ranged::rows("Writing", node(plan)?, false, false), skips)
            }
            _ => Ok(Ranged::rows("Writing", node(plan)?, skips, false)),
        }
    }
}

/// Padding depends on the batch, so the positions are steps.
fn batches(dataset: &Dataset, rows: Ranged, skips: bool) -> Result<Ranged> {
    let loader = dataset.all_batches(skips)?;
    let (len, row_bytes) = (loader.len(), rows.row_bytes * (rows.len / loader.len().max(1)).max(1) as f64);
    let make = move |steps: Range<u64>, sink: Sink| {
        steps.into_iter().try_for_each(|step| sink(loader.batch_at(step, 0)?.arrow().clone(), 1))
    };
    Ok(Ranged { len, row_bytes, make: Box::new(make), ..rows })
}
