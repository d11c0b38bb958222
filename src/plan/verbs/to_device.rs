//! `to_device`: has a loader put the batches on a GPU.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::cache::Fingerprinter;
use crate::exec::Node;
use crate::format::Demand;
use crate::plan::call::{Arguments, Call};
use crate::plan::explain::{Explainer, Explanation};
use crate::plan::filter_chain::run_of;
use crate::plan::lower::lower_input;
use crate::plan::rules::device::Split;
use crate::plan::{Dataset, Effect, Order, Plan, Rows, Verb};

/// Each batch that is ahead holds pinned and device memory, and no training step needs more.
const MAX_AHEAD: usize = 1024;

/// The options of [`Dataset::to_device`]. A device's name converts to it.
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

/// Changes no row. A loader does on the GPU what comes after it.
pub(crate) struct ToDevice {
    pub(crate) placement: Placement,
    /// Once the plan has been split, all that the GPU does. The input is then the host's part.
    pub(crate) split: Option<Arc<Split>>,
}

impl Dataset {
    /// Has a loader put each batch on a GPU: `"cuda"`, `"cuda:1"`, or a [`Placement`]. `"cpu"` changes nothing.
    ///
    /// Later maps run there, or fail at once and name what cannot. Any other way to read stays on the host.
    ///
    /// ```no_run
    /// let batches = arrowfeed::Dataset::open("tokens.arrow")?.shuffle(0)?.batch(8)?.to_device("cuda")?;
    /// for batch in batches.loader().build()?.epoch(0) {
    ///     let ids = batch?.device_tensor::<i32>("input_ids")?;
    ///     // SAFETY: null is the default stream.
    ///     let address = unsafe { ids.memory().on_stream(std::ptr::null_mut()) }?;
    /// }
    /// # Ok::<(), arrowfeed::Error>(())
    /// ```
    pub fn to_device(&self, placement: impl Into<Placement>) -> Result<Self> {
        self.then(placement.into())
    }

    /// Where a loader puts the batches, once [`to_device`](Self::to_device) has named a GPU.
    pub fn device(&self) -> Option<&str> {
        placement_of(self.plan()).map(|placement| placement.device.as_str())
    }
}

pub(crate) fn placement_of(plan: &Plan) -> Option<&Placement> {
    let (_, step) = run_of(plan, |step| step.order.is_on_device && !step.is::<ToDevice>());
    step.downcast::<ToDevice>().map(|upload| &upload.placement)
}

impl Call for Placement {
    const NAME: &str = "to_device";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let input = arguments.input()?;
        if !input.order.is_batched {
            return Err(Error::invalid("to_device moves batches; call batch first"));
        }
        if let Some(earlier) = placement_of(input) {
            return Err(Error::invalid(format!("these batches go to {} already; call to_device once", earlier.device)));
        }
        if !(1..=MAX_AHEAD).contains(&self.ahead) {
            return Err(Error::invalid(format!("ahead must be from 1 to {MAX_AHEAD}, not {}", self.ahead)));
        }
        if self.device == "cpu" {
            return Ok(input.clone());
        }
        self.index()?;
        if cfg!(not(feature = "cuda")) {
            return Err(Error::needs_feature("cuda", "to_device"));
        }
        Plan::new(ToDevice { placement: self.clone(), split: None }, vec![input.clone()])
    }
}

impl fmt::Debug for ToDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ToDevice: {:?}", self.placement)
    }
}

impl Verb for ToDevice {
    fn effect(&self) -> Effect {
        Effect::streaming(Rows::Same)
    }

    fn schema(&self, inputs: &[Plan]) -> Result<SchemaRef> {
        Ok(match &self.split {
            Some(split) => {
                Arc::new(Schema::new(split.outputs.iter().map(|(field, _)| Arc::clone(field)).collect::<Vec<_>>()))
            }
            None => inputs[0].schema(),
        })
    }

    fn order(&self, input: Order) -> Order {
        Order { is_on_device: true, ..input }
    }

    fn columns_needed(&self, step: &Plan, columns: &[usize]) -> Result<Vec<Vec<usize>>> {
        step.namesakes_in_input(columns)
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        lower_input(step, 0, demand)
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, _: bool) -> Result<()> {
        hasher.debug(self);
        Ok(())
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(None)
    }

    fn explain(&self, step: &Plan, demand: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        explainer.step(step.input(), demand)
    }
}
