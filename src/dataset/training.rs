//! The verbs that divide and combine datasets for a training run.

use super::{Call, Dataset, Recipe};
use crate::base::error::{Error, Result};
use crate::plan::{self, Verb, hazards};

impl Dataset {
    /// Interleaves datasets so that every prefix keeps their weights, which count rows.
    ///
    /// An epoch has `rows` rows, or as many as all datasets together. Each one goes on where it stopped, into its own
    /// next epoch. Fails if a weight is negative, or none is above 0.
    pub fn mix<'a>(weighted: impl IntoIterator<Item = (&'a Self, f64)>, rows: Option<u64>) -> Result<Self> {
        let (datasets, weights): (Vec<_>, Vec<_>) = weighted.into_iter().unzip();
        let plans = datasets.iter().map(|dataset| dataset.rows("mix").cloned()).collect::<Result<Vec<_>>>()?;
        let total: f64 = weights.iter().sum();
        if !(weights.iter().all(|&weight| weight >= 0.0) && total.is_normal()) {
            return Err(Error::invalid(format!(
                "the weights of mix must be finite and 0 or more, and one above 0, not {weights:?}"
            )));
        }
        let verb = Verb::Mix { weights: weights.iter().map(|weight| weight / total).collect(), rows };
        Ok(Self::new(plan::concat::combine(verb, &plans)?, Recipe::new(Call::Mix { weights, rows }, datasets)))
    }

    /// Every `count`th row of each epoch, from the row `index`. A loader of it must be given its rank.
    ///
    /// Fails after a [`mix`](Self::mix) whose weights the shards would not keep.
    pub fn shard(&self, index: u64, count: u64) -> Result<Self> {
        let shard = self.shard_as_saved(index, count)?;
        hazards::refuse_biased_shard(&self.plan, count).map(|()| shard)
    }

    pub(super) fn shard_as_saved(&self, index: u64, count: u64) -> Result<Self> {
        if index >= count {
            return Err(Error::invalid(format!("shard {index} does not exist among {count}; shards count from 0")));
        }
        self.then("shard", Verb::Shard { index, count }, Call::Shard { index, count })
    }
}
