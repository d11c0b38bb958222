//! `map`: adds or replaces columns.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::Expr;
use datafusion::prelude::ident;
use serde::{Deserialize, Serialize};

use super::project::{Outputs, pass_through, project};
use crate::base::error::{Error, Result};
use crate::expr::Binder;
use crate::format::schema::check_names;
use crate::ops::{Function, has_kernel};
use crate::plan::call::{Arguments, Call, SavedAs};
use crate::plan::{Dataset, IntoExpr, Plan, randomness};

/// Holds a function's outputs between the step that calls it and the one that spreads them.
const RESULT: &str = "(result)";

/// The names of the columns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Map(Vec<String>);

impl Dataset {
    /// Adds or replaces a column. It is computed only for rows that are delivered, and only if it is used.
    pub fn map(&self, name: impl Into<String>, expr: impl IntoExpr) -> Result<Self> {
        self.map_all([(name, expr)])
    }

    /// Like [`map`](Self::map), for several columns. Every expression sees the columns as they were before.
    pub fn map_all(&self, columns: impl IntoIterator<Item = (impl Into<String>, impl IntoExpr)>) -> Result<Self> {
        let (names, exprs) = self.named_exprs(columns)?.into_iter().unzip();
        Self::call(Map(names), Arguments::new([self], exprs))
    }

    pub(crate) fn named_exprs(
        &self,
        columns: impl IntoIterator<Item = (impl Into<String>, impl IntoExpr)>,
    ) -> Result<Vec<(String, Expr)>> {
        let schema = self.schema();
        let binder = LazyCell::new(|| Binder::new(&schema));
        let named = columns.into_iter().map(|(name, expr)| match expr.as_sql() {
            Some(sql) => Ok((name.into(), binder.parse(sql)?)),
            None => Ok((name.into(), expr.into_expr(&schema)?)),
        });
        named.collect()
    }

    /// Adds or replaces the columns that `function` gives.
    pub fn map_with(&self, function: Function) -> Result<Self> {
        let (input, produced) = (self.plan(), Arc::clone(function.output()));
        check_names(&produced)?;
        let saved_as = SavedAs::Code(format!("the function {function:?}"));
        let mut with_result = pass_through(input);
        let result = Field::new(RESULT, DataType::Struct(produced.fields().clone()), true);
        with_result.push((Arc::new(result), function.call(&input.schema())?));
        let spread = |field: &FieldRef| (Arc::clone(field), get_field(ident(RESULT), field.name().as_str()));
        let outputs = with_columns(input, produced.fields().iter().map(spread).collect());
        Self::written(&project(&project(input, with_result)?, outputs)?, saved_as, vec![input.clone()])
    }
}

/// The columns of `input`, with each of `new` in the place of its namesake, or else at the end.
fn with_columns(input: &Plan, new: Outputs) -> Outputs {
    let (mut outputs, mut added) = (pass_through(input), HashMap::new());
    for (field, expr) in new {
        let place = input
            .columns
            .find(field.name())
            .unwrap_or_else(|| *added.entry(field.name().clone()).or_insert(outputs.len()));
        match outputs.get_mut(place) {
            Some(output) => *output = (field, expr),
            None => outputs.push((field, expr)),
        }
    }
    outputs
}

impl Call for Map {
    const NAME: &str = "map";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let (input, mut operators) = (arguments.input()?, Vec::new());
        let schema = input.schema();
        let binder = Binder::new(&schema);
        let output = |(name, expr): (&String, &Expr)| {
            if has_kernel(expr, |kernel| kernel.needs_batch()) && !input.order.is_batched {
                return Err(
                    Error::invalid("mixup and cutmix mix the images of a batch; call batch first").in_column(name)
                );
            }
            // A wrong type is the fault of the column that is read, if there is only one.
            let blamed = match Vec::from_iter(expr.column_refs())[..] {
                [only] if input.columns.find(&only.name).is_some() => &only.name,
                _ => name,
            };
            let placed = randomness::place(expr.clone(), input, &mut operators)?;
            let (expr, field) = binder.bind(placed).map_err(|error| error.in_column(blamed))?;
            Ok((Arc::new(Field::clone(&field).with_name(name).with_nullable(true)), expr))
        };
        let new = self.0.iter().zip(arguments.exprs(self.0.len())?).map(output).collect::<Result<_>>()?;
        project(input, with_columns(input, new))
    }
}
