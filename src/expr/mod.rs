//! Expressions: DataFusion parses, coerces, simplifies and compiles them.

pub(crate) mod annotations;
pub(crate) mod cast;
#[cfg(test)]
mod conformance;
pub(crate) mod dialect;
pub(crate) mod floats;
pub(crate) mod operators;
pub(crate) mod saved;
pub(crate) mod traps;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DataFusionError, SchemaError};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{AggregateUDF, Expr, Operator, ScalarUDF, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::prelude::{SessionConfig, ident};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::base::error::{Error, Result};
use crate::base::process::PerProcess;
use crate::ops::length;

/// Names are literal, a subquery keeps its order, and strings keep the type that they are stored with.
pub(crate) fn config() -> SessionConfig {
    let mut config = SessionConfig::new();
    config.options_mut().sql_parser.enable_ident_normalization = false;
    config.options_mut().sql_parser.enable_subquery_sort_elimination = false;
    config.options_mut().sql_parser.map_string_types_to_utf8view = false;
    config
}

pub(crate) fn session() -> &'static SessionState {
    static SESSION: PerProcess<SessionState> = PerProcess::new(|| {
        let mut builder = SessionStateBuilder::new().with_config(config()).with_default_features();
        // DataFusion's own would count the characters of a printed list.
        if let Expr::ScalarFunction(call) = length::length(ident("")) {
            builder.scalar_functions().get_or_insert_default().push(call.func);
        }
        builder.build()
    });
    SESSION.get()
}

/// One of DataFusion's SQL functions, by name.
pub fn builtin(name: &str) -> Result<Arc<ScalarUDF>> {
    let function = session().scalar_functions().get(name).cloned();
    function.ok_or_else(|| Error::invalid(format!("there is no function {name:?}")))
}

/// One of DataFusion's SQL aggregates, by name.
pub fn builtin_aggregate(name: &str) -> Result<Arc<AggregateUDF>> {
    let function = session().aggregate_functions().get(name).cloned();
    function.ok_or_else(|| Error::invalid(format!("there is no aggregate {name:?}")))
}

pub(crate) fn index_of(schema: &Schema, name: &str) -> Result<usize> {
    schema.index_of(name).map_err(|_| Error::no_column(name, schema.fields().iter().map(|field| field.name())))
}

pub(crate) fn parse(sql: &str, schema: &SchemaRef) -> Result<Expr> {
    // DataFusion would take what follows the expression for an alias, or ignore it.
    let whole = Parser::new(&GenericDialect {}).try_with_sql(sql).and_then(|mut parser| {
        parser.parse_expr()?;
        parser.expect_token(&Token::EOF)
    });
    whole.map_err(|error| Error::invalid(format!("{sql:?} is not one SQL expression: {error}")))?;
    let (mut state, (sql, functions)) = (Cow::Borrowed(session()), operators::resolve(sql, &mut Default::default())?);
    for function in functions {
        state.to_mut().register_udf(function)?;
    }
    let mut syntax = state.sql_to_expr_with_alias(&sql, &state.config_options().sql_parser.dialect)?;
    dialect::adjust(&mut syntax);
    state.create_logical_expr_from_sql_expr(syntax, &DFSchema::try_from(Arc::clone(schema))?).map_err(|error| {
        match error.find_root() {
            DataFusionError::SchemaError(problem, _) if let SchemaError::FieldNotFound { field, .. } = &**problem => {
                Error::no_column(&field.flat_name(), schema.fields().iter().map(|field| field.name()))
            }
            _ => error.into(),
        }
    })
}

/// Checks `expr` against `schema`, and gives it in the form that is evaluated, with the field of its result.
pub(crate) fn bind(expr: Expr, schema: &SchemaRef) -> Result<(Expr, FieldRef)> {
    let expr = expr.unalias_nested().data;
    expr.apply(|node| {
        let problem = match node {
            Expr::Column(column) if column.relation.is_some() => {
                format!("{column} names a table; use arrowfeed::col, which takes a name literally")
            }
            Expr::Column(column) => return Ok(index_of(schema, &column.name).map(|_| TreeNodeRecursion::Continue)?),
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_) => {
                format!("{} needs other rows, but a filter or map sees one row at a time", node.human_display())
            }
            Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) | Expr::SetComparison(_) => {
                "a filter or map cannot hold a subquery; compute its value first".to_owned()
            }
            _ if node.is_volatile_node() => {
                format!("{} would differ on every read; store such values in a column first", node.human_display())
            }
            // Ranks and workers each plan for themselves, and would disagree about the rows.
            Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable => {
                format!("{} would differ in every process; write the date or time itself", node.human_display())
            }
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        Err(Error::invalid(problem).into())
    })?;
    let df_schema = Arc::new(DFSchema::try_from(Arc::clone(schema))?);
    let context = SimplifyContext::builder()
        .with_schema(Arc::clone(&df_schema))
        .with_config_options(Arc::clone(session().config_options()));
    let simplifier = ExprSimplifier::new(context.build());
    let written = traps::defuse(annotations::keep(expr, &df_schema)?.data, &df_schema)?;
    let coerced = simplifier.coerce(written.clone(), &df_schema)?;
    traps::check_coercion(&written, &coerced, &df_schema)?;
    let expr = simplifier.simplify(floats::with_keys_compared(coerced, &df_schema)?.data)?;
    let field = compile(&expr, schema)?.return_field(schema)?;
    Ok((expr, field))
}

pub(crate) fn compile(expr: &Expr, schema: &SchemaRef) -> Result<Arc<dyn PhysicalExpr>> {
    let physical = session().create_physical_expr(expr.clone(), &DFSchema::try_from(Arc::clone(schema))?)?;
    // By default, integer arithmetic wraps around silently.
    let checked = physical.transform_up(|node| {
        Ok(match node.downcast_ref::<BinaryExpr>() {
            Some(binary) if matches!(binary.op(), Operator::Plus | Operator::Minus | Operator::Multiply) => {
                let same = BinaryExpr::new(Arc::clone(binary.left()), *binary.op(), Arc::clone(binary.right()));
                Transformed::yes(Arc::new(same.with_fail_on_overflow(true)) as _)
            }
            _ => Transformed::no(node),
        })
    })?;
    Ok(checked.data)
}

/// The columns of `schema` that `exprs` read, ascending.
pub(crate) fn columns_read<'a>(exprs: impl IntoIterator<Item = &'a Expr>, schema: &Schema) -> Result<Vec<usize>> {
    let named = exprs.into_iter().flat_map(|expr| expr.column_refs());
    let mut columns = named.map(|column| index_of(schema, &column.name)).collect::<Result<Vec<_>>>()?;
    columns.sort_unstable();
    columns.dedup();
    Ok(columns)
}

/// Every column of `schema`, unchanged.
pub(crate) fn pass_through(schema: &Schema) -> Vec<(FieldRef, Expr)> {
    schema.fields().iter().map(|field| (Arc::clone(field), ident(field.name()))).collect()
}
