//! The step that reads a source.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use crate::base::error::Result;
use crate::base::size::counted;
use crate::cache::Fingerprinter;
use crate::exec::Node;
use crate::exec::nodes::leaf::Upstream;
use crate::format::{Demand, Source};
use crate::plan::call::SavedAs;
use crate::plan::explain::{Explainer, Explanation};
use crate::plan::lower::{leaf, stored_columns};
use crate::plan::{Dataset, Effect, Order, Plan, Rows, Verb};

pub(crate) struct Scan {
    pub(crate) source: Arc<dyn Source>,
}

pub(crate) fn scan(source: Arc<dyn Source>) -> Result<Plan> {
    Plan::new(Scan { source }, Vec::new())
}

impl Dataset {
    /// Rows that no file of the user's holds.
    pub(crate) fn of_rows(source: Arc<dyn Source>) -> Result<Self> {
        Self::written(&scan(source)?, SavedAs::Table, Vec::new())
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scan: {}", self.source.describe())
    }
}

impl Verb for Scan {
    fn effect(&self) -> Effect {
        Effect::streaming(Rows::Source)
    }

    fn schema(&self, _: &[Plan]) -> Result<SchemaRef> {
        Ok(Arc::clone(self.source.schema()))
    }

    fn order(&self, input: Order) -> Order {
        input
    }

    fn columns_needed(&self, _: &Plan, _: &[usize]) -> Result<Vec<Vec<usize>>> {
        Ok(Vec::new())
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let loaded = self.source.load(None)?;
        leaf(step, loaded.as_ref().unwrap_or(&self.source), Upstream::None, demand)
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, _: bool) -> Result<()> {
        hasher.part(self.source.fingerprint());
        Ok(())
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(None)
    }

    fn explain(&self, step: &Plan, demand: Demand, _: &mut Explainer) -> Result<Explanation> {
        let source = &self.source;
        let ways = step.names().zip(source.explain(&stored_columns(step)?, demand)?);
        let rows = if source.is_deferred() { "rows not counted yet".to_owned() } else { counted(source.len(), "row") };
        Ok(Explanation {
            order: vec![format!("open {}: {rows}", source.describe())],
            work: ways.map(|(name, how)| format!("read {name}: {how}")).collect(),
        })
    }
}
