//! The stages of a job, and what the driver tells the workers of one.

use std::ops::Range;
use std::path::PathBuf;

use datafusion::logical_expr::LogicalPlan;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::tree::{Finished, Route, at};
use crate::base::error::{Error, Result};
use crate::dataset::Dataset;
use crate::exec::passes::with_known_lengths;
use crate::exec::ranged::Ranged;
use crate::format::Demand;
use crate::format::stored::Sink;
use crate::plan::{Operation, Step, Verb, rules, view};

/// With more, the names of the files would no longer sort in the order of the rows.
const MOST_PARTS: u64 = 100_000;
const FEWEST_PARTS: f64 = 8.0;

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
        let part_bytes = (bytes / usual_count).clamp(16e6, 256e6).min(bytes / FEWEST_PARTS);
        Self { len, part_len: ((part_bytes / row_bytes).ceil() as u64).max(len.div_ceil(MOST_PARTS)).max(1) }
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
pub(super) fn passes(plan: &LogicalPlan, skips: bool, done: &[Route]) -> Result<Vec<Stage>> {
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
    fn visit(&mut self, plan: &LogicalPlan, skips: bool, is_fused: bool) -> Result<()> {
        let step = match view(plan)? {
            Operation::Project(_) => return self.inputs(plan, skips, is_fused),
            Operation::Step(step) if !step.is_shared && !self.done.contains(&self.route) => step,
            _ => return Ok(()),
        };
        match step.verb {
            Verb::Filter(..) if is_fused => return self.inputs(plan, false, true),
            Verb::Filter(..) | Verb::Cache { .. } | Verb::FlatMap(_) => self.inputs(plan, false, true)?,
            Verb::Lengths if with_known_lengths(step.input()).is_none() => self.inputs(plan, false, false)?,
            // One task runs it, so that all nodes read the same rows even if it rounds floats or asks the time.
            Verb::Query(_) => {}
            // A writer that skips bad rows does so in the filters that it would stream.
            Verb::Slice { .. } => return self.inputs(plan, skips, false),
            _ => return self.inputs(plan, false, false),
        }
        let skips = skips && matches!(step.verb, Verb::Filter(..));
        self.found.push(Stage::Pass { route: self.route.clone(), skips });
        Ok(())
    }

    fn inputs(&mut self, plan: &LogicalPlan, skips: bool, is_fused: bool) -> Result<()> {
        for (nth, input) in plan.inputs().into_iter().enumerate() {
            self.route.push(nth);
            self.visit(input, skips, is_fused)?;
            self.route.pop();
        }
        Ok(())
    }
}

/// `plan` without the exact shuffle that only maps follow, and the seed of that.
pub(super) fn unshuffled(plan: &LogicalPlan) -> Result<Option<(LogicalPlan, u64)>> {
    Ok(match view(plan)? {
        Operation::Project(projection) => match unshuffled(&projection.input)? {
            Some((input, seed)) => Some((rules::with_input(projection, input)?, seed)),
            None => None,
        },
        Operation::Step(step @ &Step { verb: Verb::Shuffle { seed, window: None, after_first: false }, .. }) => {
            Some((step.input().clone(), seed))
        }
        _ => None,
    })
}

impl Stage {
    /// What makes its rows, once the passes before it are installed in `dataset`. A writer may be one that `skips`.
    pub(super) fn ranged(&self, dataset: &Dataset, skips: bool, demand: Demand) -> Result<Ranged> {
        let (plan, seed) = (dataset.plan(), rules::default_seed(dataset.plan()));
        match (self, unshuffled(plan)?) {
            (Self::Pass { route, skips }, _) => {
                let (own, step) = at(plan, route)?;
                match &step.verb {
                    Verb::Filter(..) => Ranged::kept(own, *skips),
                    &Verb::Cache { skips, .. } => Ranged::cached(own, step.input(), None, skips),
                    Verb::FlatMap(function) => Ranged::cached(own, step.input(), Some(function), false),
                    Verb::Lengths => Ranged::rows("Counting tokens", step.input(), seed, false, false, demand),
                    _ => Ok(Ranged::whole("Running a query", own)),
                }
            }
            (Self::Scatter | Self::Gather, Some((rows, _))) => {
                Ranged::rows("Shuffling", &rows, seed, skips, true, demand)
            }
            _ if dataset.batch_size().is_some() => batches(dataset, skips, demand),
            _ => Ranged::rows("Writing", plan, seed, skips, false, demand),
        }
    }
}

/// Padding depends on the batch, so the positions are steps.
fn batches(dataset: &Dataset, skips: bool, demand: Demand) -> Result<Ranged> {
    let (loader, rows) =
        (dataset.all_batches(skips)?, Ranged::rows("Writing", dataset.plan(), 0, false, false, demand)?);
    let (len, row_bytes) = (loader.len(), rows.row_bytes * (rows.len / loader.len().max(1)).max(1) as f64);
    let make = move |steps: Range<u64>, sink: Sink| {
        steps.into_iter().try_for_each(|step| sink(loader.batch_at(step, 0)?.arrow().clone(), 1))
    };
    Ok(Ranged { len, row_bytes, make: Box::new(make), ..rows })
}
