//! The dataframe verbs. Each reads epoch 0, runs once on first use, and gives the same order at any thread count.

use std::sync::Arc;

use datafusion::logical_expr::{LogicalPlan, SortExpr};

use super::verbs::strings;
use super::{Call, Dataset, IntoExpr, Recipe};
use crate::base::error::Result;
use crate::exec::query::relational::{self, Join};
use crate::format::schema::check_names;
use crate::ops::Function;
use crate::plan::{Verb, columns, rules, step};

impl Dataset {
    /// Sorts by keys such as `col("score").sort(false, false)`. Ties go to the earlier row.
    pub fn sort(&self, keys: impl IntoIterator<Item = SortExpr>) -> Result<Self> {
        let keys: Vec<_> = keys.into_iter().collect();
        let (exprs, ways) = keys.iter().map(|key| (key.expr.clone(), (key.asc, key.nulls_first))).unzip();
        Ok(Self::new(
            relational::sort(self.rows("sort")?, keys)?,
            Recipe::new(Call::Sort(ways), [self]).expressions(exprs),
        ))
    }

    /// Keeps the first of equal rows.
    pub fn distinct(&self) -> Result<Self> {
        self.reordered(relational::distinct(self.rows("distinct")?, None)?, Call::Distinct(None))
    }

    /// Keeps the first of the rows that are equal in these columns.
    pub fn distinct_on(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let names = strings(names);
        self.reordered(relational::distinct(self.rows("distinct")?, Some(&names))?, Call::Distinct(Some(names)))
    }

    /// Matches rows on pairs of a left and a right column. Nulls match nothing.
    ///
    /// The right key columns are left out, and other right columns whose names are taken end in `_right`.
    pub fn join(
        &self,
        right: &Self,
        on: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
        how: Join,
    ) -> Result<Self> {
        let on: Vec<_> = on.into_iter().map(|(left, right)| (left.into(), right.into())).collect();
        let made = relational::join(self.rows("join")?, right.rows("join")?, &on, how)?;
        Ok(Self::new(rules::reshuffled(made, &self.plan)?, Recipe::new(Call::Join { on, how }, [self, right])))
    }

    /// Groups the rows that are equal in these columns. Without any, all rows are one group.
    pub fn group_by(&self, names: impl IntoIterator<Item = impl Into<String>>) -> GroupBy<'_> {
        GroupBy { dataset: self, keys: strings(names) }
    }

    /// A row for each item of a list column, with the other columns. An empty or null list gives no row.
    pub fn explode(&self, name: &str) -> Result<Self> {
        self.reordered(relational::explode(self.unmixed("explode")?, name)?, Call::Explode(name.to_owned()))
    }

    /// Any number of rows for each row of epoch 0. They have only the columns that `function` gives.
    pub fn flat_map(&self, function: Function) -> Result<Self> {
        for input in function.inputs_in(&self.schema())? {
            crate::plan::randomness::refuse("flat_map", &super::col(self.schema().field(input).name()), &self.plan)?;
        }
        check_names(function.output())?;
        let (schema, call) = (Some(Arc::clone(function.output())), Call::Code(format!("the function {function:?}")));
        self.reordered(step(Verb::FlatMap(function), vec![self.unmixed("flat_map")?.clone()], schema)?, call)
    }

    /// For rows that were made once from this dataset: a shuffle before them goes on in later epochs.
    fn reordered(&self, made: LogicalPlan, call: Call) -> Result<Self> {
        Ok(self.after(rules::reshuffled(made, &self.plan)?, call))
    }

    /// One epoch of a mix may leave out most of a source for good.
    fn unmixed(&self, verb: &str) -> Result<&LogicalPlan> {
        if matches!(rules::draws_rows(&self.plan), Some(Verb::Mix { .. })) {
            rules::refuse_drawn_rows(&self.plan, verb, &format!("{verb} each dataset first"))?;
        }
        self.rows(verb)
    }

    /// Replaces a struct column by its fields, with `prefix` before their names.
    pub fn unnest(&self, name: &str, prefix: &str) -> Result<Self> {
        let call = Call::Unnest { column: name.to_owned(), prefix: prefix.to_owned() };
        Ok(self.after(columns::unnest(&self.plan, name, prefix)?, call))
    }
}

/// Groups that wait for their aggregates.
#[derive(Debug)]
#[must_use]
pub struct GroupBy<'a> {
    dataset: &'a Dataset,
    keys: Vec<String>,
}

impl GroupBy<'_> {
    /// A row for each group, in the order of their first rows, with aggregates such as `("n", "count(*)")`.
    pub fn agg(self, columns: impl IntoIterator<Item = (impl Into<String>, impl IntoExpr)>) -> Result<Dataset> {
        let (rows, columns) = (self.dataset.rows("group_by")?, self.dataset.named_exprs(columns)?);
        let (names, exprs) = columns.iter().cloned().unzip();
        let plan = relational::aggregate(rows, &self.keys, columns)?;
        Ok(Dataset::new(
            plan,
            Recipe::new(Call::Aggregate { keys: self.keys, names }, [self.dataset]).expressions(exprs),
        ))
    }
}
