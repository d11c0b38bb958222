//! What the verbs accept as an expression.

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::Expr;

use crate::base::error::{Error, Result};
use crate::expr::parse;
use crate::ops::Function;
use crate::ops::text::{Chat, Encode, MaskTokens, Tokenize};
use crate::ops::volume::Volume;

/// The column of exactly this name. Unlike DataFusion's `col`, it keeps case and dots.
pub fn col(name: impl Into<String>) -> Expr {
    datafusion::prelude::ident(name)
}

/// A DataFusion expression, a string of SQL, or an operator.
pub trait IntoExpr {
    /// The expression, for rows of `schema`.
    fn into_expr(self, schema: &SchemaRef) -> Result<Expr>;

    /// The text, if this is SQL. A verb that takes many then looks up their columns in one index.
    #[doc(hidden)]
    fn as_sql(&self) -> Option<&str> {
        None
    }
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

    fn as_sql(&self) -> Option<&str> {
        Some(self)
    }
}

impl IntoExpr for String {
    fn into_expr(self, schema: &SchemaRef) -> Result<Expr> {
        parse(&self, schema)
    }

    fn as_sql(&self) -> Option<&str> {
        Some(self)
    }
}

macro_rules! operators {
    ($($operator:ty),*) => {$(
        impl IntoExpr for $operator {
            fn into_expr(self, _: &SchemaRef) -> Result<Expr> {
                self.build()
            }
        }
    )*};
}

operators!(Chat, Encode, MaskTokens, Tokenize, Volume);
#[cfg(feature = "audio")]
operators!(crate::ops::audio::Audio);
#[cfg(feature = "image")]
operators!(crate::ops::image::Image, crate::ops::image::Mixing, crate::ops::video::Video);

/// As the condition of a filter: a function whose output is one boolean column.
impl IntoExpr for Function {
    fn into_expr(self, schema: &SchemaRef) -> Result<Expr> {
        match &self.output().clone().fields()[..] {
            [verdict] if verdict.data_type() == &DataType::Boolean => {
                Ok(get_field(self.call(schema)?, verdict.name().as_str()))
            }
            _ => Err(Error::invalid("the output of a filter's function must be one boolean column")),
        }
    }
}
