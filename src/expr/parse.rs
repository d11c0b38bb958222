//! From the SQL text of one expression to a DataFusion expression.

use std::borrow::Cow;

use arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, DataFusionError, SchemaError};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::columns::Binder;
use super::session::session;
use super::{dialect, limits, operators};
use crate::base::error::{Error, Result};

/// [`Binder::parse`], for one expression.
pub(crate) fn parse(sql: &str, schema: &SchemaRef) -> Result<Expr> {
    Binder::for_one(schema).parse(sql)
}

/// Fails unless `sql` is one expression. DataFusion would take what follows one for an alias, or ignore it.
fn check_whole(sql: &str) -> Result<()> {
    let whole = Parser::new(&GenericDialect {}).try_with_sql(sql).and_then(|mut parser| {
        parser.parse_expr()?;
        parser.expect_token(&Token::EOF)
    });
    whole.map(drop).map_err(|error| match error {
        ParserError::RecursionLimitExceeded => DataFusionError::from(error).into(),
        // The parser's error has the place, so the start of a long text is enough to tell which text it is.
        _ if sql.len() > 200 => Error::invalid(format!("\"{sql:.200}...\" is not one SQL expression: {error}")),
        _ => Error::invalid(format!("{sql:?} is not one SQL expression: {error}")),
    })
}

impl Binder<'_> {
    /// The expression that `sql` spells. It is not bound yet.
    pub(crate) fn parse(&self, sql: &str) -> Result<Expr> {
        limits::with_stack_for_sql(sql, || {
            check_whole(sql)?;
            let schema = DFSchema::try_from(self.project(&self.columns_named_in(sql)))?;
            let (sql, functions) = operators::resolve(sql, &mut Default::default())?;
            let mut state = Cow::Borrowed(session());
            for function in functions {
                state.to_mut().register_udf(function)?;
            }
            let mut syntax = state.sql_to_expr_with_alias(&sql, &state.config_options().sql_parser.dialect)?;
            dialect::adjust(&mut syntax)?;
            state.create_logical_expr_from_sql_expr(syntax, &schema).map_err(|error| self.planning_error(error))
        })
    }

    /// The columns whose names are among the words of `sql`, ascending. It reads no others.
    fn columns_named_in(&self, sql: &str) -> Vec<usize> {
        let tokens = Tokenizer::new(&GenericDialect {}, sql).tokenize().unwrap_or_default();
        let column = |token: &Token| if let Token::Word(word) = token { self.find(&word.value) } else { None };
        let mut columns: Vec<_> = tokens.iter().filter_map(column).collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    fn planning_error(&self, error: DataFusionError) -> Error {
        match error.find_root() {
            DataFusionError::SchemaError(problem, _) if let SchemaError::FieldNotFound { field, .. } = &**problem => {
                self.no_column(&field.flat_name())
            }
            _ => error.into(),
        }
    }
}
