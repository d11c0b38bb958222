//! `limit` and `skip`: a stretch of epoch 0.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::batching_of;
use super::shuffle::reshuffled;
use crate::base::error::{Error, Result};
use crate::base::size::counted;
use crate::exec::Node;
use crate::exec::nodes::reorder::Reordered;
use crate::format::Demand;
use crate::order::Slot;
use crate::plan::call::{Arguments, Call};
use crate::plan::filter_chain::{run_of, run_over};
use crate::plan::verb::RowVerb;
use crate::plan::{Dataset, Order, Plan};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Limit(u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Skip(u64);

#[derive(Debug)]
pub(crate) struct Slice {
    pub(crate) skip: u64,
    pub(crate) limit: u64,
}

impl Dataset {
    /// The first `count` rows of epoch 0, or batches after `batch`. After a shuffle, later epochs reorder them.
    pub fn limit(&self, count: u64) -> Result<Self> {
        self.then(Limit(count))
    }

    /// Exactly what [`limit`](Self::limit) leaves out.
    pub fn skip(&self, count: u64) -> Result<Self> {
        self.then(Skip(count))
    }
}

impl Call for Limit {
    const NAME: &str = "limit";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        slice(arguments.input()?, 0, self.0)
    }
}

impl Call for Skip {
    const NAME: &str = "skip";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        slice(arguments.input()?, self.0, u64::MAX)
    }
}

/// After `batch`, it counts batches, and so takes that many times their rows from beneath it.
fn slice(input: &Plan, skip: u64, limit: u64) -> Result<Plan> {
    let size = match batching_of(input) {
        Some(batching) if batching.by_tokens.is_some() => {
            return Err(Error::invalid(
                "these batches change with the epoch; call limit or skip before batch_by_tokens",
            ));
        }
        batching => batching.map_or(1, |batching| batching.size as u64),
    };
    let (batched, rows) = run_of(input, |step| step.order.is_batched);
    let verb = Slice { skip: skip.saturating_mul(size), limit: limit.saturating_mul(size) };
    Ok(run_over(&batched, reshuffled(Plan::new(verb, vec![rows.clone()])?)?))
}

impl RowVerb for Slice {
    fn order(&self, input: Order) -> Order {
        input.fixed()
    }

    fn input_demand(&self, _: &Plan, demand: Demand) -> Result<Demand> {
        Ok(demand.at_most(self.limit))
    }

    fn reorder(&self, _: &Plan, input: Arc<dyn Node>) -> Result<Reordered> {
        let (skip, len) = (self.skip, input.len().saturating_sub(self.skip).min(self.limit));
        Ok(Reordered::each(input, len, move |slot| Slot { position: slot.position + skip, epoch: 0, ..slot }))
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(Some(match self {
            Self { skip, limit: u64::MAX } => format!("skip({skip})"),
            Self { limit, .. } => format!("limit({limit})"),
        }))
    }

    fn describe(&self, _: &Plan) -> Result<String> {
        Ok(match *self {
            Self { skip, limit: u64::MAX } => format!("skip {}", counted(skip, "row")),
            Self { limit, .. } => format!("limit to {}", counted(limit, "row")),
        })
    }
}
