//! Expressions.

use arrowfeed::IntoExpr;
use arrowfeed::arrow::datatypes::{DataType, SchemaRef};
use arrowfeed::datafusion::common::tree_node::{Transformed, TreeNode};
use arrowfeed::datafusion::common::{DFSchema, ScalarValue};
use arrowfeed::datafusion::logical_expr::{
    BinaryExpr, Case, Expr as Tree, ExprFunctionExt, ExprSchemable, Operator, binary_expr, cast, lit, try_cast, when,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::exchange::{import_columns, import_schema};

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub(crate) struct Expr(pub(crate) Tree);

fn only_type(one_field: &Bound<'_, PyAny>) -> PyResult<DataType> {
    let only = import_schema(one_field)?.fields().first().map(|field| field.data_type().clone());
    only.ok_or_else(|| PyValueError::new_err("a cast needs a type"))
}

fn unknown(operator: &str) -> PyErr {
    PyValueError::new_err(format!("there is no operator {operator:?}"))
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
    fn binary(operator: &str, left: Self, right: Self) -> PyResult<Self> {
        let operator = match operator {
            "+" => Operator::Plus,
            "-" => Operator::Minus,
            "*" => Operator::Multiply,
            "/" => Operator::Divide,
            "%" => Operator::Modulo,
            "==" => Operator::Eq,
            "!=" | "^" => Operator::NotEq,
            "<" => Operator::Lt,
            "<=" => Operator::LtEq,
            ">" => Operator::Gt,
            ">=" => Operator::GtEq,
            "&" => Operator::And,
            "|" => Operator::Or,
            _ => return Err(unknown(operator)),
        };
        Ok(Self(binary_expr(left.0, operator, right.0)))
    }

    #[staticmethod]
    fn unary(operator: &str, operand: Self) -> PyResult<Self> {
        Ok(Self(match operator {
            "not" => !operand.0,
            "negate" => -operand.0,
            "is_null" => operand.0.is_null(),
            "is_not_null" => operand.0.is_not_null(),
            _ => return Err(unknown(operator)),
        }))
    }

    #[staticmethod]
    fn is_in(operand: Self, values: Vec<Self>) -> Self {
        Self(operand.0.in_list(values.into_iter().map(|value| value.0).collect(), false))
    }

    #[staticmethod]
    fn cast(operand: Self, one_field: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(cast(operand.0, only_type(one_field)?)))
    }

    #[staticmethod]
    fn checked_cast(operand: Self, one_field: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(arrowfeed::host::checked_cast(operand.0, only_type(one_field)?)))
    }

    #[staticmethod]
    fn try_cast(operand: Self, one_field: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(try_cast(operand.0, only_type(one_field)?)))
    }

    #[staticmethod]
    fn when(conditions: Vec<Self>, values: Vec<Self>, otherwise: Option<Self>) -> Self {
        let branches =
            conditions.into_iter().zip(values).map(|(condition, value)| (condition.0.into(), value.0.into()));
        Self(Tree::Case(Case::new(None, branches.collect(), otherwise.map(|value| value.0.into()))))
    }

    #[staticmethod]
    fn aggregate(sql_function: &str, arguments: Vec<Self>, distinct: bool) -> PyResult<Self> {
        let function = arrowfeed::host::builtin_aggregate(sql_function).or_raise()?;
        let call = function.call(arguments.into_iter().map(|argument| argument.0).collect());
        if distinct { call.distinct().build().or_raise().map(Self) } else { Ok(Self(call)) }
    }

    #[staticmethod]
    fn call(sql_function: &str, arguments: Vec<Self>) -> PyResult<Self> {
        let function = arrowfeed::host::builtin(sql_function).or_raise()?;
        Ok(Self(function.call(arguments.into_iter().map(|argument| argument.0).collect())))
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
            Self::Expr(Expr(tree)) => with_python_division(tree, schema),
            Self::Sql(sql) => sql.into_expr(schema),
        }
    }
}

/// In Python, `/` of integers keeps the fraction and `%` takes the divisor's sign. In SQL, neither does.
fn with_python_division(tree: Tree, schema: &SchemaRef) -> arrowfeed::Result<Tree> {
    let schema = DFSchema::try_from(schema.clone())?;
    // An operand of a wrong name or type is left for the verb to report.
    let is_integer = |operand: &Tree| operand.get_type(&schema).is_ok_and(|known| known.is_integer());
    let rewritten = tree.transform_up(|node| {
        Ok(match node {
            Tree::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right })
                if is_integer(&left) && is_integer(&right) =>
            {
                Transformed::yes(cast(*left, DataType::Float64) / *right)
            }
            Tree::BinaryExpr(BinaryExpr { left, op: Operator::Modulo, right }) => {
                let rest = *left % (*right).clone();
                let signs_differ =
                    rest.clone().not_eq(lit(0)).and(rest.clone().lt(lit(0)).not_eq((*right).clone().lt(lit(0))));
                Transformed::yes(when(signs_differ, rest.clone() + *right).otherwise(rest)?)
            }
            other => Transformed::no(other),
        })
    })?;
    Ok(rewritten.data)
}
