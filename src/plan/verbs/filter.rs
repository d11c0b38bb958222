//! `filter`: keeps the rows that pass a condition.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::on_error::OnError;
use crate::cache::Fingerprinter;
use crate::exec::Node;
use crate::exec::nodes::reorder::Reordered;
use crate::exec::passes::filter::select;
use crate::expr::bind;
use crate::format::Demand;
use crate::plan::call::{Arguments, Call};
use crate::plan::explain::{Explainer, Explanation, Readiness, indented, is_remote, remarks, sql};
use crate::plan::filter_chain::FilterChain;
use crate::plan::fingerprint::add_expr;
use crate::plan::lower::{count_rows, lower_input};
use crate::plan::{Dataset, Effect, IntoExpr, Order, Plan, Rows, Verb, hazards, randomness};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FilterCall {
    on_error: OnError,
}

/// Not DataFusion's `Filter`, which its optimizer would merge with others and reorder.
#[derive(Clone)]
pub(crate) struct Filter {
    pub(crate) condition: Expr,
    /// Whether it leaves out the rows that it fails on.
    pub(crate) skips: bool,
}

impl Dataset {
    /// Keeps the rows for which `condition` is true. It reads only the columns that it names, and no later
    /// filter or map sees a row that it removed. After a shuffle, it acts as if written before it.
    ///
    /// It may be a [`Function`](crate::Function) whose output is one boolean column.
    pub fn filter(&self, condition: impl IntoExpr) -> Result<Self> {
        self.filter_on_error(condition, OnError::Raise)
    }

    /// Like [`filter`](Self::filter). With [`OnError::Skip`], rows on which the condition fails are left out too.
    pub fn filter_on_error(&self, condition: impl IntoExpr, on_error: OnError) -> Result<Self> {
        Self::call(FilterCall { on_error }, Arguments::new([self], vec![condition.into_expr(&self.schema())?]))
    }
}

impl Call for FilterCall {
    const NAME: &str = "filter";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let (input, condition) = (arguments.rows("filter")?, &arguments.exprs(1)?[0]);
        if !arguments.is_loaded {
            hazards::refuse_filtered_shard(input, "filter")?;
        }
        let skips = self.on_error.skips()?;
        randomness::refuse("filter", condition, input)?;
        let (condition, field) = bind(condition.clone(), &input.schema())?;
        if field.data_type() != &DataType::Boolean {
            return Err(Error::invalid(format!(
                "a filter must be true or false, not {}; compare it",
                field.data_type()
            )));
        }
        input.order.refuse_shuffled_pack("filter")?;
        Plan::new(Filter { condition, skips }, vec![input.clone()])
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Filter: {}{}", sql(&self.condition), if self.skips { ", skipping bad rows" } else { "" })
    }
}

impl Verb for Filter {
    fn effect(&self) -> Effect {
        Effect::pass_beneath_shuffles(Rows::Chosen)
    }

    fn schema(&self, inputs: &[Plan]) -> Result<SchemaRef> {
        Ok(inputs[0].schema())
    }

    fn order(&self, input: Order) -> Order {
        input
    }

    fn columns_needed(&self, step: &Plan, columns: &[usize]) -> Result<Vec<Vec<usize>>> {
        step.namesakes_in_input(columns)
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let selection = step.result(|step| {
            let chain = FilterChain::of(step)?;
            step.cached_pass(|key| select(key, count_rows(&chain.base)?, || chain.row_filter(&[])))
        })?;
        let maps = lower_input(step, 0, demand.at_most(selection.len()))?;
        Ok(Arc::new(Reordered::selected(maps, selection)))
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, is_keyed: bool) -> Result<()> {
        add_expr(hasher.bytes("filter").debug(self.skips), &self.condition, is_keyed)
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(None)
    }

    fn explain(&self, step: &Plan, demand: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        let maps = explainer.step(step.input(), demand)?;
        if explainer.skips_passes {
            return Ok(maps);
        }
        explain_filters(maps, &FilterChain::of(step.origin())?, Readiness::of(step)?)
    }
}

/// `told`, and then each filter of `chain` with what it reads.
pub(super) fn explain_filters(mut told: Explanation, chain: &FilterChain, when: Readiness) -> Result<Explanation> {
    for (Filter { condition, .. }, input) in &chain.filters {
        let how = match when.needs_pass() && is_remote(input) {
            true => ", in one pass that fetches all of this that statistics do not rule out",
            false => "",
        };
        told.order.push(format!("filter {}{how} ({when}):", sql(condition)));
        told.order.extend(indented(remarks(condition)));
        told.order.extend(indented(Explainer::work(input, &input.columns.read_by([condition])?)?));
    }
    Ok(told)
}
