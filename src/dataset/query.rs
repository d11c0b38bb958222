//! SQL, and exchange with the user's own DataFusion session.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::prelude::DataFrame;

use super::{Call, Dataset, Recipe};
use crate::base::error::Result;
use crate::exec::query::{self, DatasetTable};
use crate::expr::limits::with_stack_for_sql;
use crate::expr::operators::Tokenizers;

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
        Self::sql_with(query, tables.into_iter().collect(), Tokenizers::new())
    }

    pub(super) fn sql_with(query: &str, tables: Vec<(&str, &Self)>, mut tokenizers: Tokenizers) -> Result<Self> {
        let plans = tables.iter().map(|&(name, table)| Ok((name.to_owned(), table.rows("sql")?.clone())));
        let plan =
            with_stack_for_sql(query, || query::from_sql(query, plans.collect::<Result<_>>()?, &mut tokenizers))?;
        let (names, inputs): (_, Vec<_>) = tables.into_iter().map(|(name, table)| (name.to_owned(), table)).unzip();
        let call = Call::Sql { query: query.to_owned(), tables: names };
        Ok(Self::new(plan, Recipe::new(call, inputs).tokenizers(tokenizers)))
    }

    /// The result of a DataFusion frame, run once on first use. Rows of other tables than ours go by their values.
    pub fn from_dataframe(frame: DataFrame) -> Result<Self> {
        let recipe = Recipe::new(Call::Code("a DataFusion frame".into()), []);
        Ok(Self::new(query::from_plan(frame.into_unoptimized_plan())?, recipe))
    }

    /// Epoch 0 as a table, for `SessionContext::register_table`. Fails after `batch`.
    pub fn table_provider(&self) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(DatasetTable::new(self.rows("table_provider")?.clone())))
    }
}
