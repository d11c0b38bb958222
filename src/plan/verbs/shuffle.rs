//! `shuffle`: a new permutation of the rows in each epoch.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::scan::Scan;
use crate::base::error::{Error, Result};
use crate::base::size;
use crate::base::size::counted;
use crate::exec::Node;
use crate::exec::nodes::reorder::Reordered;
use crate::format::{Access, Demand};
use crate::order;
use crate::plan::call::{Arguments, Call};
use crate::plan::verb::RowVerb;
use crate::plan::{Dataset, Order, Plan, memoized};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Shuffle {
    pub(crate) seed: u64,
    /// In stored bytes.
    pub(crate) window: Option<u64>,
}

/// A shuffle that leaves epoch 0 as it is.
#[derive(Debug)]
pub(crate) struct Reshuffle(Shuffle);

impl Dataset {
    /// An exact permutation of all rows, new in each epoch. It takes no memory.
    pub fn shuffle(&self, seed: u64) -> Result<Self> {
        self.then(Shuffle { seed, window: None })
    }

    /// Shuffles blocks, then rows within a window of this many stored bytes: for storage where seeks are dear.
    pub fn shuffle_within(&self, seed: u64, window_bytes: u64) -> Result<Self> {
        self.then(Shuffle { seed, window: Some(window_bytes) })
    }
}

impl Call for Shuffle {
    const NAME: &str = "shuffle";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        if self.window == Some(0) {
            return Err(Error::invalid("the window must be larger than 0 bytes"));
        }
        Plan::new(*self, vec![arguments.rows("shuffle")?.clone()])
    }
}

/// `fixed`, whose rows come from epoch 0 of its first input. If that was shuffled, later epochs reorder those rows.
pub(super) fn reshuffled(fixed: Plan) -> Result<Plan> {
    match fixed.input().order.shuffle {
        Some((seed, window)) => Plan::new(Reshuffle(Shuffle { seed, window }), vec![fixed]),
        None => Ok(fixed),
    }
}

/// The rows and the bytes of the sources of `plan`. One that is used twice counts twice.
fn stored_size(plan: &Plan) -> Result<(u64, u64)> {
    let add_up = || {
        if let Some(Scan { source }) = plan.downcast() {
            return source.load(None).map(|_| (source.len(), source.stored_bytes()));
        }
        plan.inputs.iter().try_fold((0_u64, 0_u64), |(rows, bytes), input| {
            stored_size(input).map(|more| (rows.saturating_add(more.0), bytes.saturating_add(more.1)))
        })
    };
    memoized(&plan.stored_size, || plan.descend(add_up)).copied()
}

impl Shuffle {
    /// How many rows the window holds, going by the stored size of the sources under `step`.
    fn window_rows(&self, step: &Plan) -> Result<Option<u64>> {
        let Some(window) = self.window else { return Ok(None) };
        let (rows, bytes) = stored_size(step.origin())?;
        let in_window = u128::from(window) * u128::from(rows) / u128::from(bytes.max(1));
        Ok(Some(u64::try_from(in_window).unwrap_or(u64::MAX).max(1)))
    }

    fn node(&self, step: &Plan, input: Arc<dyn Node>, keeps_epoch_0: bool) -> Result<Reordered> {
        let len = input.len();
        let order = order::Shuffle::new(len, self.seed, self.window_rows(step)?);
        let mut node = Reordered::new(input, len, move |slots| {
            let mut moved = slots.to_vec();
            order.apply(&mut moved);
            if keeps_epoch_0 {
                moved
                    .iter_mut()
                    .zip(slots)
                    .filter(|(_, slot)| slot.epoch == 0)
                    .for_each(|(moved, slot)| *moved = *slot);
            }
            Ok(moved)
        });
        node.cost.window = order.window_rows().filter(|_| node.cost.is_remote).map(|rows| rows as f64);
        Ok(node)
    }
}

impl RowVerb for Shuffle {
    fn order(&self, input: Order) -> Order {
        Order { seed: Some(self.seed), ..input.shuffled(self.seed, self.window) }
    }

    fn input_demand(&self, step: &Plan, demand: Demand) -> Result<Demand> {
        Ok(match self.window_rows(step)? {
            Some(rows) if demand.access == Access::Sequential => Demand { access: Access::Windowed(rows), ..demand },
            _ => demand.scattered(),
        })
    }

    fn reorder(&self, step: &Plan, input: Arc<dyn Node>) -> Result<Reordered> {
        self.node(step, input, false)
    }

    fn identity(&self, step: &Plan) -> Result<Option<String>> {
        let window = self.window_rows(step)?.map(|rows| format!(", window={rows} rows")).unwrap_or_default();
        Ok(Some(format!("shuffle(seed={}{window})", self.seed)))
    }

    fn describe(&self, step: &Plan) -> Result<String> {
        let how = match self.window.zip(self.window_rows(step)?) {
            Some((window, rows)) => {
                format!("blocks, then rows within a window of {} (about {})", size::bytes(window), counted(rows, "row"))
            }
            None => "exactly".to_owned(),
        };
        Ok(format!("shuffle {how}, with seed {}", self.seed))
    }
}

impl RowVerb for Reshuffle {
    fn order(&self, input: Order) -> Order {
        input.shuffled(self.0.seed, self.0.window)
    }

    fn input_demand(&self, step: &Plan, demand: Demand) -> Result<Demand> {
        self.0.input_demand(step, demand)
    }

    fn reorder(&self, step: &Plan, input: Arc<dyn Node>) -> Result<Reordered> {
        self.0.node(step, input, true)
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(None)
    }

    fn describe(&self, _: &Plan) -> Result<String> {
        Ok("reorder those same rows in later epochs".into())
    }
}
