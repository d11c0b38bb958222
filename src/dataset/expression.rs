//! What the verbs accept as an expression.

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Expr;

use crate::base::error::Result;
use crate::ops::text::Tokenize;
use crate::plan::expr::parse;

/// The column of exactly this name. Unlike DataFusion's `col`, it keeps case and dots.
pub fn col(name: impl Into<String>) -> Expr {
    datafusion::prelude::ident(name)
}

/// A DataFusion expression, a string of SQL, or an operator.
pub trait IntoExpr {
    /// The expression, for rows of `schema`.
    fn into_expr(self, schema: &SchemaRef) -> Result<Expr>;
}

impl IntoExpr for Expr {
    fn into_expr(self, _: &SchemaRef) -> Result<Expr> {
        Ok(self)
    }
}

impl IntoExpr for &str {
    fn into_expr(self, schema: &SchemaRef) -> Result<Expr> {
        parse(self, schema)
    }
}

impl IntoExpr for String {
    fn into_expr(self, schema: &SchemaRef) -> Result<Expr> {
        parse(&self, schema)
    }
}

impl IntoExpr for Tokenize {
    fn into_expr(self, _: &SchemaRef) -> Result<Expr> {
        self.build()
    }
}
