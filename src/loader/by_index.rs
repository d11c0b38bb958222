//! Batches that are asked for by their number, which piles cannot serve.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::base::error::Result;
use crate::exec::Node;
use crate::format::Demand;
use crate::plan::lower::{lower, seeded};
use crate::plan::{Plan, memoized};

/// A look at so many batches is not worth the copies that reading at random may build.
const MAX_BATCHES_IN_PLACE: u64 = 4;

/// For a loader whose own node is swept: one that reads at random.
pub(super) struct ByIndex {
    /// The loader's plan, and the part of it that the node makes.
    plan: Plan,
    host: Plan,
    seed: u64,
    demand: Demand,
    asked: AtomicU64,
    node: OnceLock<Arc<dyn Node>>,
}

impl ByIndex {
    pub(super) fn new(plan: &Plan, host: &Plan, seed: u64, demand: Demand) -> Self {
        let demand = Demand { ranks: None, ..demand };
        Self { plan: plan.clone(), host: host.clone(), seed, demand, asked: 0.into(), node: OnceLock::new() }
    }

    /// The node for one more batch, unless the loader's own will do.
    pub(super) fn next_node(&self) -> Result<Option<Arc<dyn Node>>> {
        if self.asked.fetch_add(1, Ordering::Relaxed) < MAX_BATCHES_IN_PLACE {
            return Ok(None);
        }
        let lowered = || Ok(seeded(&self.plan, lower(&self.host, &self.host.all_columns(), self.demand)?, self.seed));
        memoized(&self.node, lowered).cloned().map(Some)
    }
}
