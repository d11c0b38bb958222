//! `shard`: every nth row of each epoch.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::exec::Node;
use crate::exec::nodes::reorder::Reordered;
use crate::format::Demand;
use crate::order::Slot;
use crate::plan::call::{Arguments, Call};
use crate::plan::order::Draw;
use crate::plan::verb::RowVerb;
use crate::plan::{Dataset, Order, Plan, hazards};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Shard {
    pub(crate) index: u64,
    pub(crate) count: u64,
}

impl Dataset {
    /// Every `count`th row of each epoch, from the row `index`. A loader of it must be given its rank.
    ///
    /// Fails after a [`mix`](Self::mix) whose weights the shards would not keep.
    pub fn shard(&self, index: u64, count: u64) -> Result<Self> {
        self.then(Shard { index, count })
    }
}

impl Call for Shard {
    const NAME: &str = "shard";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let Self { index, count } = *self;
        if index >= count {
            return Err(Error::invalid(format!("a shard's index must be below its count, {count}, but is {index}")));
        }
        let input = arguments.rows("shard")?;
        if !arguments.is_loaded {
            hazards::refuse_biased_shard(input, count)?;
        }
        Plan::new(*self, vec![input.clone()])
    }
}

impl RowVerb for Shard {
    fn order(&self, input: Order) -> Order {
        let draw = input.varies().then_some(Draw::ShuffledShard);
        Order { draw, is_sharded: true, has_shuffled_shard: input.varies(), ..input.moved() }
    }

    fn input_demand(&self, _: &Plan, demand: Demand) -> Result<Demand> {
        Ok(demand)
    }

    fn reorder(&self, _: &Plan, input: Arc<dyn Node>) -> Result<Reordered> {
        let Self { index, count } = *self;
        let len = input.len().saturating_sub(index).div_ceil(count);
        let mut node =
            Reordered::each(input, len, move |slot| Slot { position: index + slot.position * count, ..slot });
        node.cost.window = node.cost.window.map(|rows| rows / count as f64);
        Ok(node)
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(Some(format!("shard(index={}, count={})", self.index, self.count)))
    }

    fn describe(&self, _: &Plan) -> Result<String> {
        Ok(format!("shard {} of {}", self.index, self.count))
    }
}
