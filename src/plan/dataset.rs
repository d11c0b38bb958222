//! The public handle of a plan. Each verb adds its methods in its own file.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;

use super::{Plan, rules};
use crate::base::error::Result;
use crate::exec::{Node, Watched};

/// An immutable, lazy table. Each verb gives a new dataset, and reads nothing.
///
/// A wrong column name or type fails at the verb that names it. Row order is always defined, and
/// never depends on the number of threads.
#[derive(Clone)]
pub struct Dataset {
    plan: Plan,
    pub(crate) memo: Arc<Memo>,
}

/// What repeated reads of one dataset share.
#[derive(Default)]
pub(crate) struct Memo {
    placed: OnceLock<Plan>,
    pub(crate) rows: OnceLock<u64>,
    pub(crate) watched: OnceLock<Watched>,
    pub(crate) takes: AtomicU64,
    /// The nodes for the first calls of `take`, and for later ones.
    pub(crate) nodes: [OnceLock<Arc<dyn Node>>; 2],
}

/// Like `get_or_init`, for what may fail. No lock is held meanwhile, so a fork leaves nothing stuck.
pub(crate) fn memoized<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

impl Dataset {
    pub(crate) fn new(plan: Plan) -> Self {
        Self { plan, memo: Arc::default() }
    }

    /// The plan as it was written.
    pub(crate) fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The plan with each verb where it acts. Cache keys, states and reads all start from this.
    pub(crate) fn placed(&self) -> Result<&Plan> {
        memoized(&self.memo.placed, || rules::place(&self.plan))
    }

    /// The names and types of the columns.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schema = self.schema();
        f.write_str("Dataset ")?;
        f.debug_map().entries(schema.fields().iter().map(|field| (field.name(), field.data_type()))).finish()
    }
}
