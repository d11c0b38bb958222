//! `sort`: orders the rows of epoch 0 by keys.

use datafusion::logical_expr::SortExpr;
use serde::{Deserialize, Serialize};

use super::query::{columns, finish, table};
use crate::base::error::{Error, Result};
use crate::expr::corrections;
use crate::plan::call::{Arguments, Call};
use crate::plan::{Dataset, Plan, randomness};

/// For each key, whether it ascends and whether nulls come first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Sort(Vec<(bool, bool)>);

impl Dataset {
    /// Sorts by keys such as `col("score").sort(false, false)`. Ties go to the earlier row.
    pub fn sort(&self, keys: impl IntoIterator<Item = SortExpr>) -> Result<Self> {
        let (exprs, ways) = keys.into_iter().map(|key| (key.expr, (key.asc, key.nulls_first))).unzip();
        Self::call(Sort(ways), Arguments::new([self], exprs))
    }
}

impl Call for Sort {
    const NAME: &str = "sort";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let input = arguments.rows("sort")?;
        let keys = arguments.exprs(self.0.len())?.iter().zip(&self.0);
        let keys: Vec<_> =
            keys.map(|(key, &(ascends, nulls_first))| SortExpr::new(key.clone(), ascends, nulls_first)).collect();
        if keys.is_empty() {
            return Err(Error::invalid("sort needs at least one key"));
        }
        columns(input, keys.iter().flat_map(|key| key.expr.column_refs()).map(|column| &column.name))?;
        keys.iter().try_for_each(|key| randomness::refuse("sort", &key.expr, input))?;
        randomness::refuse_any("sort", input)?;
        let text = format!("sort by {}", keys.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
        let corrected =
            |key: &SortExpr| Ok(key.with_expr(corrections::for_verb(key.expr.clone(), &input.columns.schema)?));
        let keys = keys.iter().map(corrected).collect::<Result<Vec<_>>>()?;
        finish(table("rows", input)?.sort(keys)?, &text, &arguments.inputs)
    }
}
