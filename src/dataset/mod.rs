//! The public, lazy API.

mod compiled;
mod describe;
mod expression;
mod labels;
mod open;
#[cfg(feature = "image")]
mod preview;
mod query;
mod read;
mod relational;
mod reports;
mod saved;
mod show;
mod subsets;
mod training;
mod verbs;
mod write;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
pub use compiled::{Compiled, compiled_from_json, compiled_to_json};
use datafusion::logical_expr::LogicalPlan;
pub use expression::{IntoExpr, col};
#[cfg(feature = "image")]
pub use preview::PreviewOptions;
pub use relational::GroupBy;
pub use saved::{plan_from_json, plan_to_json};
pub use show::glance;

use self::read::PointReads;
use self::saved::{Call, Recipe};
use crate::base::error::{Error, Result};
use crate::cache::Fingerprinter;
use crate::format::Source;
use crate::plan::{self, Operation};

/// An immutable, lazy table. Each verb gives a new dataset, and reads nothing.
///
/// A wrong column name or type fails at the verb that names it. Row order is always defined, and
/// never depends on the number of threads.
#[derive(Clone)]
pub struct Dataset {
    plan: LogicalPlan,
    recipe: Arc<Recipe>,
    point_reads: Arc<PointReads>,
}

impl Dataset {
    fn new(plan: LogicalPlan, recipe: Recipe) -> Self {
        Self { plan, recipe: Arc::new(recipe), point_reads: Arc::default() }
    }

    /// Rows that no file of the user's holds.
    fn of_rows(source: Arc<dyn Source>) -> Result<Self> {
        plan::scan(source).map(Self::of_plan)
    }

    /// A saved plan would hold these rows, and not how they were made.
    fn of_plan(plan: LogicalPlan) -> Self {
        Self::new(plan.clone(), Recipe::source(Call::Table, &plan))
    }

    /// The dataset that `call` makes of this one.
    fn after(&self, plan: LogicalPlan, call: Call) -> Self {
        Self::new(plan, Recipe::new(call, [self]))
    }

    pub(crate) fn plan(&self) -> &LogicalPlan {
        &self.plan
    }

    /// The same rows from another plan.
    pub(crate) fn with_plan(&self, plan: LogicalPlan) -> Self {
        Self { plan, recipe: Arc::clone(&self.recipe), point_reads: Arc::default() }
    }

    /// The names and types of the columns.
    pub fn schema(&self) -> SchemaRef {
        plan::schema_of(&self.plan)
    }

    /// The rows in a batch, once [`batch`](Self::batch) has been called.
    pub fn batch_size(&self) -> Option<usize> {
        plan::rules::batching(&self.plan).map(|batching| batching.size)
    }

    /// Where a loader puts the batches, once [`to_device`](Self::to_device) has named a GPU.
    pub fn device(&self) -> Option<&str> {
        plan::device::placement_of(&self.plan).map(|placement| placement.device.as_str())
    }

    /// The plan, for a verb that works on rows.
    fn rows(&self, verb: &str) -> Result<&LogicalPlan> {
        match self.batch_size() {
            Some(_) => Err(Error::invalid(format!("{verb} works on rows; call it before batch"))),
            None => Ok(&self.plan),
        }
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schema = self.schema();
        f.write_str("Dataset ")?;
        f.debug_map().entries(schema.fields().iter().map(|field| (field.name(), field.data_type()))).finish()
    }
}

/// Whether the batches are cut by tokens, and whether a short last one is dropped.
pub fn batching_flags(dataset: &Dataset) -> Option<(bool, bool)> {
    plan::rules::batching(&dataset.plan).map(|batching| (batching.by_tokens.is_some(), batching.drop_last))
}

/// Whether the rows, their order or their random values differ between epochs.
pub fn varies_by_epoch(dataset: &Dataset) -> bool {
    plan::rules::last_shuffle(&dataset.plan).is_some() || plan::randomness::first_random(&dataset.plan).is_some()
}

/// A text that changes when one of the dataset's files does.
pub fn source_fingerprint(dataset: &Dataset) -> String {
    let mut hasher = Fingerprinter::new("sources");
    dataset.recipe.add_files(&mut hasher);
    hasher.finish().to_string()
}

/// What the files of a dataset that was just opened are, and their size.
pub(crate) fn stored(dataset: &Dataset) -> (String, u64) {
    // `columns=` puts a projection above the scan.
    match plan::view(dataset.plan.inputs().first().copied().unwrap_or(&dataset.plan)) {
        Ok(Operation::Scan(source)) => (source.describe(), source.stored_bytes()),
        _ => Default::default(),
    }
}
