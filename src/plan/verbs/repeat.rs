//! `repeat`: several epochs of the input as one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::hash::keyed;
use crate::base::size::counted;
use crate::exec::Node;
use crate::exec::nodes::reorder::Reordered;
use crate::format::Demand;
use crate::order::Slot;
use crate::plan::call::{Arguments, Call};
use crate::plan::verb::RowVerb;
use crate::plan::{Dataset, Order, Plan};

/// Positions must stay far from overflow when ranks and batches are multiplied in.
const MAX_ROWS: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Repeat(u64);

impl Dataset {
    /// `count` copies, one after another. In epoch `e`, copy `k` reads the input's epoch `e * count + k`.
    pub fn repeat(&self, count: u64) -> Result<Self> {
        self.then(Repeat(count))
    }
}

impl Call for Repeat {
    const NAME: &str = "repeat";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        Plan::new(*self, vec![arguments.rows("repeat")?.clone()])
    }
}

impl RowVerb for Repeat {
    fn order(&self, input: Order) -> Order {
        Order { is_repeated: true, has_copies: input.has_copies || self.0 > 1, ..input }
    }

    fn input_demand(&self, _: &Plan, demand: Demand) -> Result<Demand> {
        Ok(demand)
    }

    fn reorder(&self, _: &Plan, input: Arc<dyn Node>) -> Result<Reordered> {
        let (copies, input_len) = (self.0, input.len());
        let len = input_len.checked_mul(copies).filter(|&len| len < MAX_ROWS);
        let len = len.ok_or_else(|| Error::invalid("repeat gives too many rows"))?;
        Ok(Reordered::each(input, len, move |Slot { position, epoch, variation }| Slot {
            position: position % input_len,
            epoch: epoch.wrapping_mul(copies).wrapping_add(position / input_len),
            variation: keyed(variation, position / input_len),
        }))
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(Some(format!("repeat({})", self.0)))
    }

    fn describe(&self, _: &Plan) -> Result<String> {
        Ok(format!("repeat {}", counted(self.0, "time")))
    }
}
