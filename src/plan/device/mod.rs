//! `to_device`: which part of a plan stays on the host, and what the GPU makes of it.

mod splitter;
mod value;

use arrow::datatypes::FieldRef;
use datafusion::logical_expr::LogicalPlan;
pub(crate) use splitter::{ROW_NUMBERS, asks_for_gpu_decode};
pub(crate) use value::{Value, holds_numbers};

use self::splitter::Splitter;
use serde::{Deserialize, Serialize};

use super::{Operation, Step, Verb, rules, schema_of, step, view};
use crate::base::error::{Error, Result};

const MOST_AHEAD: usize = 1024;

/// The options of [`Dataset::to_device`](crate::Dataset::to_device). A device's name converts to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Placement {
    pub(crate) device: String,
    pub(crate) preload: bool,
    pub(crate) ahead: usize,
}

impl Placement {
    /// `"cuda"` is the current GPU of the thread that starts an epoch.
    pub fn new(device: impl Into<String>) -> Self {
        Self { device: device.into(), preload: false, ahead: 2 }
    }

    /// Keeps the rows on the GPU, and gathers and augments each batch there.
    pub fn preload(self, preload: bool) -> Self {
        Self { preload, ..self }
    }

    /// How many batches are uploaded before they are asked for. Small ones that travel together count as one. The
    /// default is 2.
    pub fn ahead(self, ahead: usize) -> Self {
        Self { ahead, ..self }
    }

    /// The GPU's number, if the name has one.
    pub(crate) fn index(&self) -> Result<Option<usize>> {
        let number = self.device.strip_prefix("cuda:").map(|number| number.parse::<u16>().map(usize::from));
        match number {
            Some(Ok(index)) => Ok(Some(index)),
            None if self.device == "cuda" => Ok(None),
            _ => Err(Error::invalid(format!(
                "the device must be \"cuda\", \"cuda:N\" or \"cpu\", not {:?}",
                self.device
            ))),
        }
    }
}

impl From<&str> for Placement {
    fn from(device: &str) -> Self {
        Self::new(device)
    }
}

pub(crate) fn upload(plan: &LogicalPlan, placement: Placement) -> Result<LogicalPlan> {
    if rules::batching(plan).is_none() {
        return Err(Error::invalid("to_device moves batches; call batch first"));
    }
    if let Some(earlier) = placement_of(plan) {
        return Err(Error::invalid(format!("these batches go to {} already; call to_device once", earlier.device)));
    }
    if !(1..=MOST_AHEAD).contains(&placement.ahead) {
        return Err(Error::invalid(format!("ahead must be from 1 to {MOST_AHEAD}, not {}", placement.ahead)));
    }
    if placement.device == "cpu" {
        return Ok(plan.clone());
    }
    placement.index()?;
    if cfg!(not(feature = "cuda")) {
        return Err(Error::needs_feature("cuda", "to_device"));
    }
    let plan = step(Verb::Upload(placement), vec![plan.clone()], None)?;
    split(&plan).map(|_| plan)
}

pub(crate) fn placement_of(plan: &LogicalPlan) -> Option<&Placement> {
    match view(plan).ok()? {
        Operation::Project(projection) => placement_of(&projection.input),
        Operation::Step(Step { verb: Verb::Upload(placement), .. }) => Some(placement),
        _ => None,
    }
}

pub(crate) struct Split {
    pub(crate) placement: Placement,
    /// The same rows in the same order as the whole plan, with the columns that the values name.
    pub(crate) host: LogicalPlan,
    /// The rows that stay on the GPU, by their number.
    pub(crate) preloaded: Option<LogicalPlan>,
    pub(crate) outputs: Vec<(FieldRef, Value)>,
}

impl Split {
    /// Every column as it is.
    pub(crate) fn plain(plan: &LogicalPlan) -> Self {
        let sent = |field: &FieldRef| (field.clone(), Value::Sent(field.clone()));
        let outputs = schema_of(plan).fields().iter().map(sent).collect();
        Self { placement: Placement::new("cuda"), host: plan.clone(), preloaded: None, outputs }
    }

    /// A line for each column.
    pub(crate) fn describe(&self) -> Vec<String> {
        self.outputs.iter().map(|(field, value)| format!("{}: {value}", field.name())).collect()
    }
}

/// `None` unless the plan has a `to_device`. Fails if the GPU would have to do what it cannot.
pub(crate) fn split(plan: &LogicalPlan) -> Result<Option<Split>> {
    let Some(placement) = placement_of(plan) else { return Ok(None) };
    Splitter::walk(plan, placement.preload, false)?.finish(plan, placement.clone()).map(Some)
}
