//! Splits a plan at `to_device`: which part stays on the host, and what the GPU makes of it.

mod splitter;
mod value;

use std::sync::Arc;

use arrow::datatypes::FieldRef;
pub(crate) use splitter::{ROW_NUMBERS, asks_for_gpu_decode};
pub(crate) use value::{Value, holds_numbers};

use self::splitter::Splitter;
use super::{Rule, apply};
use crate::base::error::Result;
use crate::plan::Plan;
use crate::plan::verbs::to_device::{Placement, ToDevice, placement_of};

/// Leaves one `to_device` on top, which holds all the GPU's work, over the host's plan.
const RULE: Rule = Rule { name: "split_at_device", rewrite };

fn rewrite(plan: &Plan) -> Result<Plan> {
    let Some(placement) = placement_of(plan) else { return Ok(plan.clone()) };
    let split = Splitter::walk(plan, placement.preload, false)?.finish(plan, placement.clone())?;
    let host = split.host.clone();
    Plan::new(ToDevice { placement: placement.clone(), split: Some(Arc::new(split)) }, vec![host])
}

/// `None` unless the placed plan has a `to_device`. Fails if the GPU would have to do what it cannot.
pub(crate) fn split(plan: &Plan) -> Result<Option<Arc<Split>>> {
    if !plan.order.is_on_device {
        return Ok(None);
    }
    Ok(apply(plan, &[RULE])?.downcast::<ToDevice>().and_then(|upload| upload.split.clone()))
}

pub(crate) struct Split {
    pub(crate) placement: Placement,
    /// The same rows in the same order as the whole plan, with the columns that the values name.
    pub(crate) host: Plan,
    /// The rows that stay on the GPU, by their number.
    pub(crate) preloaded: Option<Plan>,
    pub(crate) outputs: Vec<(FieldRef, Value)>,
}

impl Split {
    /// Every column as it is.
    pub(crate) fn plain(plan: &Plan) -> Self {
        let sent = |field: &FieldRef| (field.clone(), Value::Sent(field.clone()));
        let outputs = plan.fields().iter().map(sent).collect();
        Self { placement: Placement::new("cuda"), host: plan.clone(), preloaded: None, outputs }
    }

    /// A line for each column.
    pub(crate) fn describe(&self) -> Vec<String> {
        self.outputs.iter().map(|(field, value)| format!("{}: {value}", field.name())).collect()
    }
}

#[cfg(all(test, feature = "cuda"))]
mod tests {
    use super::super::testing::{numbers, outline};
    use super::split;
    use crate::{Placement, Result};

    #[test]
    fn a_plan_without_a_device_is_not_split() -> Result<()> {
        assert!(split(numbers().batch(2)?.to_device("cpu")?.plan())?.is_none());
        Ok(())
    }

    #[test]
    fn for_preloaded_rows_the_host_gives_only_their_numbers() -> Result<()> {
        let batches = numbers().shuffle(0)?.batch(2)?.to_device(Placement::new("cuda").preload(true))?;
        let split = split(batches.plan())?.unwrap();
        assert_eq!(split.host.names().collect::<Vec<_>>(), [super::ROW_NUMBERS]);
        let preloaded = split.preloaded.as_ref().unwrap();
        assert_eq!(preloaded.fields().len(), 3);
        assert!(!outline(preloaded).contains("Shuffle"));
        Ok(())
    }
}
