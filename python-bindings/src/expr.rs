//! Expressions. Their functions are found in the crate's registry by name.

use arrowfeed::IntoExpr;
use arrowfeed::arrow::datatypes::SchemaRef;
use arrowfeed::datafusion::common::ScalarValue;
use arrowfeed::datafusion::logical_expr::{Expr as Tree, cast, lit};
use arrowfeed::host::{check_expr_size, expr_function, without_aliases};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::exchange::{import_columns, import_schema};

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub(crate) struct Expr(pub(crate) Tree);

/// A Python value that needs no pyarrow to become a literal.
#[derive(FromPyObject)]
enum Plain {
    Flag(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

fn trees(exprs: Vec<Expr>) -> Vec<Tree> {
    exprs.into_iter().map(|expr| expr.0).collect()
}

#[pymethods]
impl Expr {
    #[staticmethod]
    fn column(name: String) -> Self {
        Self(arrowfeed::col(name))
    }

    #[staticmethod]
    fn literal(one_value: &Bound<'_, PyAny>) -> PyResult<Self> {
        let value = import_columns(one_value)?.pop().ok_or_else(|| PyValueError::new_err("a literal needs a value"))?;
        Ok(Self(lit(ScalarValue::try_from_array(&value, 0).or_raise()?)))
    }

    #[staticmethod]
    fn plain(value: Option<Plain>) -> Self {
        Self(match value {
            None => lit(ScalarValue::Null),
            Some(Plain::Flag(flag)) => lit(flag),
            Some(Plain::Integer(integer)) => lit(integer),
            Some(Plain::Float(float)) => lit(float),
            Some(Plain::Text(text)) => lit(text),
        })
    }

    #[staticmethod]
    fn data_type(one_field: &Bound<'_, PyAny>) -> PyResult<Self> {
        let schema = import_schema(one_field)?;
        let field = schema.fields().first().ok_or_else(|| PyValueError::new_err("a cast needs a type"))?;
        Ok(Self(cast(lit(ScalarValue::Null), field.data_type().clone())))
    }

    #[staticmethod]
    #[pyo3(signature = (name, *arguments))]
    fn function(name: &str, arguments: Vec<Self>) -> PyResult<Self> {
        expr_function(name).and_then(|function| function.call(trees(arguments))).or_raise().map(Self)
    }

    #[staticmethod]
    fn parameters(function: &str) -> PyResult<Vec<(&'static str, &'static str, bool, bool)>> {
        let parameters = expr_function(function).or_raise()?.parameters.iter();
        Ok(parameters.map(|each| (each.name, each.kind, each.is_optional, each.is_repeated)).collect())
    }

    #[staticmethod]
    fn check_options(function: &str, arguments: Vec<Self>) -> PyResult<()> {
        expr_function(function).and_then(|function| function.check_options(&trees(arguments))).or_raise()
    }

    #[staticmethod]
    fn check_size(depth: usize, operations: usize) -> PyResult<()> {
        check_expr_size(depth, operations).or_raise()
    }

    fn name(&self) -> &str {
        arrowfeed::expr::output_name(&self.0)
    }
}

#[derive(FromPyObject)]
pub(crate) enum ExprOrSql {
    Expr(Expr),
    Sql(String),
}

impl IntoExpr for ExprOrSql {
    fn into_expr(self, schema: &SchemaRef) -> arrowfeed::Result<Tree> {
        match self {
            Self::Expr(Expr(tree)) => without_aliases(&tree),
            Self::Sql(sql) => sql.into_expr(schema),
        }
    }

    fn as_sql(&self) -> Option<&str> {
        if let Self::Sql(sql) = self { Some(sql) } else { None }
    }
}
