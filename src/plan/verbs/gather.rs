//! `gather`: the rows at given positions of epoch 0.

use std::fmt;
use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::shuffle::reshuffled;
use crate::base::error::Result;
use crate::base::size::counted;
use crate::exec::nodes::reorder::Reordered;
use crate::exec::{Node, check_indices};
use crate::format::Demand;
use crate::order::Slot;
use crate::plan::call::{Arguments, Call};
use crate::plan::verb::RowVerb;
use crate::plan::{Dataset, Order, Plan};

#[derive(Clone, Deserialize)]
#[serde(from = "Vec<u64>")]
pub(crate) struct Gather(ScalarBuffer<u64>);

impl Dataset {
    /// The rows at these positions of epoch 0. One that is out of range fails when the dataset is read.
    pub fn gather(&self, indices: impl IntoIterator<Item = u64>) -> Result<Self> {
        self.then(Gather(indices.into_iter().collect()))
    }
}

impl From<Vec<u64>> for Gather {
    fn from(indices: Vec<u64>) -> Self {
        Self(indices.into())
    }
}

impl Serialize for Gather {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.0[..].serialize(out)
    }
}

impl fmt::Debug for Gather {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gather: {}, {:032x}", counted(self.0.len() as u64, "row"), xxh3_128(self.0.inner()))
    }
}

impl Gather {
    pub(crate) fn has_duplicates(&self) -> bool {
        let mut sorted = self.0.to_vec();
        sorted.sort_unstable();
        sorted.windows(2).any(|pair| pair[0] == pair[1])
    }
}

impl Call for Gather {
    const NAME: &str = "gather";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        reshuffled(Plan::new(self.clone(), vec![arguments.rows("gather")?.clone()])?)
    }
}

impl RowVerb for Gather {
    fn order(&self, input: Order) -> Order {
        input.fixed()
    }

    fn input_demand(&self, _: &Plan, demand: Demand) -> Result<Demand> {
        let demand = demand.at_most(self.0.len() as u64);
        Ok(if self.0.is_sorted() { demand } else { demand.scattered() })
    }

    fn reorder(&self, _: &Plan, input: Arc<dyn Node>) -> Result<Reordered> {
        let indices = self.0.clone();
        check_indices(&indices, input.len())?;
        // A row may be taken many times, and each time has its own draws.
        let to_input =
            move |slot: Slot| Slot { position: indices[slot.position as usize], epoch: 0, variation: slot.key() };
        Ok(Reordered::each(input, self.0.len() as u64, to_input))
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(Some(format!("gather({:016x})", xxh3_64(self.0.inner()))))
    }

    fn describe(&self, _: &Plan) -> Result<String> {
        Ok(format!("gather {}", counted(self.0.len() as u64, "row")))
    }
}
