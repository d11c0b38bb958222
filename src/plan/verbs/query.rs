//! The step that DataFusion runs as a whole, because its rows have no address in any source.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::ident;

use super::scan::Scan;
use crate::base::error::Result;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::exec::Node;
use crate::exec::nodes::leaf::Upstream;
use crate::exec::passes::stream::FilteredRows;
use crate::exec::query::{DatasetTable, Prepared, Table, is_repeatable, prepare, run};
use crate::format::{Demand, DictionaryScan};
use crate::plan::explain::{Explainer, Explanation, Readiness, indented, remarks};
use crate::plan::filter_chain::{FilterChain, in_stored_terms};
use crate::plan::fingerprint::add_expr;
use crate::plan::lower::{count_rows, leaf};
use crate::plan::{Dataset, Effect, Order, Plan, Rows, Verb, rules};

/// Its inputs are the plans of its tables.
pub(crate) struct Query {
    pub(crate) prepared: Prepared,
    pub(crate) text: String,
    /// Whether the user wrote it. Otherwise it stands for a verb.
    pub(crate) is_sql: bool,
    /// Whether it is the user's, and neither sorts nor groups, so that the order of its tables shows in the result.
    pub(crate) passes_order: bool,
    /// Stands for the plan, but not for its tables.
    pub(super) identity: Fingerprint,
}

impl Query {
    pub(super) fn new(plan: LogicalPlan, text: &str, identity: Fingerprint) -> Result<Self> {
        Ok(Self { prepared: prepare(plan)?, text: text.to_owned(), is_sql: false, passes_order: false, identity })
    }

    pub(crate) fn exprs(&self) -> Vec<Expr> {
        let mut exprs = Vec::new();
        // The visitor cannot fail.
        let _ = self.prepared.plan.apply(|node| {
            exprs.extend(node.expressions());
            Ok(TreeNodeRecursion::Continue)
        });
        exprs
    }
}

/// The start of a verb's query: `plan` as the table `name`.
pub(super) fn table(name: &str, plan: &Plan) -> Result<LogicalPlanBuilder> {
    let table = DatasetTable::new(Arc::new(Dataset::new(plan.clone())));
    Ok(LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(table)), None)?)
}

/// The columns of these names, or the error that names the missing one.
pub(super) fn columns<'a>(plan: &Plan, names: impl IntoIterator<Item = &'a String>) -> Result<Vec<Expr>> {
    names.into_iter().map(|name| plan.field(name).map(|_| ident(name))).collect()
}

/// The step of a verb's query over `tables`. `text` tells what it does.
pub(super) fn finish(query: LogicalPlanBuilder, text: &str, tables: &[Plan]) -> Result<Plan> {
    let (plan, mut identity) = (query.build()?, Fingerprinter::new("verb"));
    identity.bytes(text).bytes(plan.display_indent().to_string());
    plan.apply(|node| {
        node.apply_expressions(|expr| {
            add_expr(&mut identity, expr, false)?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    let identity = if is_repeatable(&plan)? { identity.finish() } else { Fingerprint::unique() };
    Plan::new(Query::new(plan, text, identity)?, tables.to_vec())
}

impl Table for Dataset {
    fn table_schema(&self) -> SchemaRef {
        self.schema()
    }

    fn read(&self, columns: &[usize], hints: &[Expr]) -> Result<FilteredRows> {
        FilterChain::of(self.placed()?)?.rows(columns, hints)
    }

    fn dictionary_scan(&self, name: &str) -> Option<DictionaryScan> {
        let chain = FilterChain::of(self.placed().ok()?).ok()?;
        let stored = in_stored_terms(&ident(name), &chain.unfiltered)?;
        chain.base.downcast::<Scan>()?.source.dictionary_scan(chain.base.columns.find(&stored.try_as_col()?.name)?)
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Query: {}", self.text)
    }
}

impl Verb for Query {
    fn effect(&self) -> Effect {
        Effect::pass(Rows::Queried)
    }

    fn schema(&self, _: &[Plan]) -> Result<SchemaRef> {
        Ok(Arc::clone(&self.prepared.schema))
    }

    fn order(&self, input: Order) -> Order {
        input.new_rows()
    }

    fn columns_needed(&self, _: &Plan, _: &[usize]) -> Result<Vec<Vec<usize>>> {
        Ok(Vec::new())
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let prepare_table = |table: &Plan| count_rows(&FilterChain::of(&rules::place(table)?)?.base).map(drop);
        let table = step.result(|step| {
            step.cached_pass(|key| run(key, &self.prepared, || step.inputs.iter().try_for_each(prepare_table)))
        })?;
        leaf(step, &table, Upstream::Computed, demand)
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, _: bool) -> Result<()> {
        hasher.part(self.identity);
        Ok(())
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(None)
    }

    fn explain(&self, step: &Plan, _: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        let mut told = Explanation::default();
        if !explainer.skips_passes && explainer.queries.insert(step.origin().id) {
            for table in &step.origin().inputs {
                told.order.extend(explainer.plan(&rules::place(table)?, &[], Demand::ALL)?.order);
            }
            told.order.push(format!("query, once ({}): {}", Readiness::of(step)?, self.text));
            told.order.extend(indented(self.exprs().iter().flat_map(remarks).collect()));
        } else {
            told.order.push(format!("the result of the query above: {}", self.text));
        }
        Ok(told.reading(step, "from the result"))
    }
}
