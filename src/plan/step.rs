//! The nodes of a plan.

use std::any::Any;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, LogicalPlanBuilder, Projection, TableSource, UserDefinedLogicalNodeCore,
};

use super::batch::Batching;
use super::device::Placement;
use super::pack::PackedRows;
use crate::base::error::{Error, Result};
use crate::cache::Fingerprint;
use crate::format::Source;
use crate::ops::Function;

#[derive(Clone, Debug)]
pub(crate) enum Verb {
    /// Not DataFusion's own filter, which its optimiser would merge with others and reorder.
    /// The flag says whether it skips the rows that it fails on.
    Filter(Expr, bool),
    /// With `after_first`, epoch 0 keeps its order: this is what follows a `limit` of a shuffle.
    Shuffle {
        seed: u64,
        window: Option<u64>,
        after_first: bool,
    },
    /// Positions of the input's epoch 0, as for `Gather`.
    Slice {
        skip: u64,
        limit: u64,
    },
    Gather(ScalarBuffer<u64>),
    /// The part of a random split that covers `share` of 0 to 1, within each value of the column `stratify`.
    Split {
        share: std::ops::Range<f64>,
        seed: u64,
        stratify: Option<usize>,
    },
    /// If `weighted`, the input has a last column of weights, which the step does not.
    Sample {
        count: u64,
        seed: u64,
        replace: bool,
        weighted: bool,
    },
    FlatMap(Function),
    Repeat(u64),
    Concat,
    /// The weights add up to 1.
    Mix {
        weights: Vec<f64>,
        rows: Option<u64>,
    },
    Shard {
        index: u64,
        count: u64,
    },
    Cache {
        key: Option<String>,
        skips: bool,
    },
    /// Keeps its input, one column of `uint32`, as an index.
    Lengths,
    /// The inputs are the lists and their lengths.
    Pack(PackedRows),
    /// With a token budget, the second input is the lengths.
    Batch(Batching),
    /// Changes no row. A loader does on the GPU what comes after it.
    Upload(Placement),
    /// Adds a last column with each row's position.
    Number,
    /// The inputs are the datasets that it reads.
    Query(Arc<Query>),
}

impl Verb {
    /// Whether it makes new rows, once, from epoch 0 of its inputs.
    pub(crate) fn computes_rows(&self) -> bool {
        matches!(self, Self::Query(_) | Self::FlatMap(_))
    }
}

/// What DataFusion runs as a whole, because its rows have no address in any source.
pub(crate) struct Query {
    pub(crate) plan: LogicalPlan,
    pub(crate) text: String,
    /// Whether the user wrote it. Otherwise it stands for a verb.
    pub(crate) is_sql: bool,
    /// Whether it is the user's, and neither sorts nor groups, so that the order of its tables shows in the result.
    pub(crate) passes_order: bool,
    /// Stands for the plan, but not for its tables.
    pub(crate) identity: Fingerprint,
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) verb: Verb,
    pub(crate) inputs: Vec<LogicalPlan>,
    schema: DFSchemaRef,
    /// What was built for this step, shared by every dataset derived from it. Also the step's identity.
    built: Arc<OnceLock<Arc<dyn Any + Send + Sync>>>,
    /// Whether a cluster has built it, where all its nodes can read it.
    pub(crate) is_shared: bool,
}

impl Step {
    pub(crate) fn input(&self) -> &LogicalPlan {
        &self.inputs[0]
    }

    pub(crate) fn is_built(&self) -> bool {
        self.built.get().is_some()
    }

    /// No lock is held while building, so a failure, an interruption or a fork leaves nothing stuck.
    pub(crate) fn built<T: Any + Send + Sync>(&self, build: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let value = match self.built.get() {
            Some(value) => value,
            None => build().map(|value| self.built.get_or_init(|| Arc::new(value)))?,
        };
        Arc::clone(value).downcast().map_err(|_| Error::internal("a step was built as another type"))
    }

    /// The same step over the same rows with further columns. What is built for one serves both.
    pub(super) fn widened(&self, input: LogicalPlan, schema: SchemaRef) -> Result<LogicalPlan> {
        let inputs = [input].into_iter().chain(self.inputs[1..].iter().cloned()).collect();
        let node = Self { inputs, schema: Arc::new(DFSchema::try_from(schema)?), ..self.clone() };
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
    }

    /// The same step over these inputs, with nothing built.
    pub(crate) fn unbuilt(&self, inputs: Vec<LogicalPlan>, is_shared: bool) -> LogicalPlan {
        let node = Self { inputs, built: Arc::default(), is_shared, ..self.clone() };
        LogicalPlan::Extension(Extension { node: Arc::new(node) })
    }

    fn identity(&self) -> usize {
        Arc::as_ptr(&self.built) as usize
    }
}

/// A step with the schema of its first input, unless another is given.
pub(crate) fn step(verb: Verb, inputs: Vec<LogicalPlan>, schema: Option<SchemaRef>) -> Result<LogicalPlan> {
    let schema = Arc::new(DFSchema::try_from(schema.unwrap_or_else(|| schema_of(&inputs[0])))?);
    Ok(LogicalPlan::Extension(Extension {
        node: Arc::new(Step { verb, inputs, schema, built: Arc::default(), is_shared: false }),
    }))
}

struct Table(Arc<dyn Source>);

impl TableSource for Table {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.0.schema())
    }
}

pub(crate) fn scan(source: Arc<dyn Source>) -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::scan("source", Arc::new(Table(source)), None)?.build()?)
}

pub(crate) fn schema_of(plan: &LogicalPlan) -> SchemaRef {
    Arc::clone(plan.schema().inner())
}

/// The three kinds of node that a dataset's plan is made of.
pub(crate) enum Operation<'a> {
    Scan(&'a Arc<dyn Source>),
    Project(&'a Projection),
    Step(&'a Step),
}

pub(crate) fn view(plan: &LogicalPlan) -> Result<Operation<'_>> {
    let operation = match plan {
        LogicalPlan::TableScan(scan) => {
            (&*scan.source as &dyn Any).downcast_ref::<Table>().map(|table| Operation::Scan(&table.0))
        }
        LogicalPlan::Projection(projection) => Some(Operation::Project(projection)),
        LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref().map(Operation::Step),
        _ => None,
    };
    operation.ok_or_else(|| Error::internal("a plan holds a foreign node"))
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.verb.fmt(f)
    }
}

impl PartialEq for Step {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Step {}

impl PartialOrd for Step {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.identity().partial_cmp(&other.identity())
    }
}

impl Hash for Step {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl UserDefinedLogicalNodeCore for Step {
    fn name(&self) -> &str {
        "Step"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        if let Verb::Filter(condition, _) = &self.verb { vec![condition.clone()] } else { Vec::new() }
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }

    fn with_exprs_and_inputs(&self, mut exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> datafusion::error::Result<Self> {
        let verb = exprs
            .pop()
            .map_or_else(|| self.verb.clone(), |expr| Verb::Filter(expr, matches!(self.verb, Verb::Filter(_, true))));
        Ok(Self { verb, inputs, schema: Arc::clone(&self.schema), built: Arc::default(), is_shared: false })
    }
}
