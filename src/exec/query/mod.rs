//! SQL over datasets. DataFusion runs a query once, in a defined order, and its result becomes a source.

mod cancel;
mod checked;
mod codes;
mod conditions;
mod dictionaries;
mod float_aggregates;
mod frames;
mod memory;
mod moments;
mod order;
mod order_key;
mod rewrites;
mod run;
mod scan;
mod syntax;
mod table;

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::TableReference;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Volatility};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::prelude::{SQLOptions, SessionContext};
use datafusion::sql::parser::Statement;
pub(crate) use run::run;
pub(crate) use table::{DatasetTable, Table};

use self::rewrites::with_each_expr;
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::expr::{self, corrections, dialect, operators};
use crate::format::class_names;
use crate::format::schema::check_names;
use crate::ops::kernel_of;

/// A plan that gives its rows in a defined order, with checked arithmetic and exact aggregates.
pub(crate) struct Prepared {
    pub(crate) plan: LogicalPlan,
    pub(crate) schema: SchemaRef,
}

/// The DataFusion plan of a query over named tables, and a fingerprint of all but the tables. Nothing is read.
pub(crate) fn from_sql(
    sql: &str,
    tables: impl Iterator<Item = (String, Arc<dyn Table>)>,
    tokenizers: &mut operators::Tokenizers,
) -> Result<(LogicalPlan, Fingerprint)> {
    let (context, mut identity) = (SessionContext::new_with_config(expr::config()), Fingerprinter::new("SQL"));
    for (name, table) in tables {
        context.register_table(TableReference::bare(name.as_str()), Arc::new(DatasetTable::new(table)))?;
        identity.bytes(name);
    }
    let mut state = context.state();
    for function in expr::added_functions() {
        state.register_udf(function)?;
    }
    let (resolved, functions) = operators::resolve(sql, tokenizers)?;
    for function in functions {
        if kernel_of(&function).is_some_and(|kernel| kernel.as_key().is_some()) {
            return Err(Error::invalid(
                "a query runs once, but random values are drawn anew in each epoch; draw them in map",
            ));
        }
        kernel_of(&function).inspect(|kernel| _ = identity.part(kernel.fingerprint()));
        state.register_udf(function)?;
    }
    let mut statement = state.sql_to_statement(&resolved, &state.config_options().sql_parser.dialect)?;
    if let Statement::Statement(syntax) = &mut statement {
        dialect::adjust(&mut **syntax)?;
    }
    // Planning waits for nothing, as no table is remote.
    let plan = futures::executor::block_on(state.statement_to_plan(statement))?;
    syntax::check(sql)?;
    let reading_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    if reading_only.verify_plan(&plan).is_err() || matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)) {
        return Err(Error::invalid(
            "only queries can be run; use the writers to store a result, and explain() for a plan",
        ));
    }
    let identity = if is_repeatable(&plan)? { identity.bytes(sql).finish() } else { Fingerprint::unique() };
    Ok((with_each_expr(syntax::with_merged_keys(plan, sql)?, corrections::for_sql)?, identity))
}

pub(crate) fn prepare(plan: LogicalPlan) -> Result<Prepared> {
    check_labels(&plan)?;
    let (state, plan) = (expr::session(), rewrites::with_annotations(plan)?);
    // `grouping()` reads a column of its aggregate, which the hidden keys would come between.
    let plan = order::in_defined_order(&ResolveGroupingFunction::new().analyze(plan, state.config_options())?)?;
    // Only coercion settles the types of a union or of a `CASE`.
    let typed = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| ())?;
    let fields = typed.schema().fields().iter().map(|field| Field::clone(field).with_nullable(true));
    let schema = Schema::new(fields.collect::<Vec<_>>());
    check_names(&schema).map_err(|error| Error::invalid(format!("{error} with AS")))?;
    let plan = rewrites::with_float_keys(checked::with_checked_arithmetic(typed)?)?;
    let plan = dictionaries::with_dictionary_groups(with_each_expr(plan, rewrites::with_exact_aggregates)?)?;
    Ok(Prepared { plan, schema: Arc::new(schema) })
}

/// False if the result depends on the time or on chance.
pub(crate) fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let mut repeatable = true;
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            let varies = |part: &Expr| matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable);
            repeatable &= !expr.exists(|part| Ok(varies(part)))?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(repeatable)
}

/// Classes that are numbered by different names must not meet in a union or a join.
fn check_labels(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::Union(union) => {
                for pair in union.inputs.windows(2) {
                    let mut fields = pair[0].schema().fields().iter().zip(pair[1].schema().fields());
                    fields.try_for_each(|(one, other)| class_names::check(one, other))?;
                }
            }
            LogicalPlan::Join(join) => {
                for (left, right) in &join.on {
                    class_names::check(&left.to_field(join.left.schema())?.1, &right.to_field(join.right.schema())?.1)?;
                }
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}
