//! SQL, and exchange with the user's own DataFusion session.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use serde::{Deserialize, Serialize};

use super::query::Query;
use crate::base::error::Result;
use crate::cache::Fingerprint;
use crate::exec::query::{DatasetTable, from_sql};
use crate::expr::limits::with_stack_for_sql;
use crate::plan::call::{Arguments, Call, SavedAs};
use crate::plan::{Dataset, Plan};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Sql {
    query: String,
    /// The name of each input.
    tables: Vec<String>,
}

impl Dataset {
    /// The result of a DataFusion SQL query over epoch 0 of named datasets. It runs once, on first use.
    ///
    /// Rows keep their order, groups go by their first row, joins by the left row and then the right, and
    /// ties of `ORDER BY` to the earlier row. Fails if the query is not valid, or is not a `SELECT`.
    ///
    /// ```
    /// use arrowfeed::Dataset;
    ///
    /// let words = Dataset::sql("select * from (values ('b'), ('a'), ('b')) as words(word)", [])?;
    /// let counts = Dataset::sql("select word, count(*) as n from words group by word", [("words", &words)])?;
    /// assert_eq!(counts.len()?, 2);
    /// # Ok::<(), arrowfeed::Error>(())
    /// ```
    pub fn sql<'a>(query: &str, tables: impl IntoIterator<Item = (&'a str, &'a Self)>) -> Result<Self> {
        let (tables, inputs): (_, Vec<_>) = tables.into_iter().map(|(name, table)| (name.to_owned(), table)).unzip();
        Self::call(Sql { query: query.to_owned(), tables }, Arguments::new(inputs, Vec::new()))
    }

    /// The result of a DataFusion frame, run once on first use. Rows of other tables than ours go by their values.
    pub fn from_dataframe(frame: DataFrame) -> Result<Self> {
        // Its tables and functions cannot be fingerprinted.
        let query = Query::new(frame.into_unoptimized_plan(), "a DataFusion plan", Fingerprint::unique())?;
        Self::written(&Plan::new(query, Vec::new())?, SavedAs::Code("a DataFusion frame".into()), Vec::new())
    }

    /// Epoch 0 as a table, for `SessionContext::register_table`. Fails after `batch`.
    pub fn table_provider(&self) -> Result<Arc<dyn TableProvider>> {
        self.plan().rows("table_provider")?;
        Ok(Arc::new(DatasetTable::new(Arc::new(self.clone()))))
    }
}

impl Call for Sql {
    const NAME: &str = "sql";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let inputs = arguments.all_rows("sql", self.tables.len())?.to_vec();
        let tables = inputs.iter().map(|input| Arc::new(Dataset::new(input.clone())) as _);
        let query = with_stack_for_sql(&self.query, || {
            let (plan, identity) =
                from_sql(&self.query, self.tables.iter().cloned().zip(tables), &mut arguments.tokenizers)?;
            let passes_order =
                !plan.exists(|node| Ok(matches!(node, LogicalPlan::Sort(_) | LogicalPlan::Aggregate(_))))?;
            Ok(Query { is_sql: true, passes_order, ..Query::new(plan, &self.query, identity)? })
        })?;
        Plan::new(query, inputs)
    }
}
