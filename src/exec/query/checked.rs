//! Integer arithmetic that fails on overflow. In a query, DataFusion's own wraps around.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Projection};

use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::schema::cast_exactly;
use crate::ops::{Kernel, call};

/// The types in `plan` are already coerced.
pub(super) fn with_checked_arithmetic(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut changed = false;
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        let is_integer = |operand: &Expr| operand.get_type(&schema).is_ok_and(|operand_type| operand_type.is_integer());
        // The planner has to fold the constants of these itself.
        let is_constant = matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Values(_));
        let node = node.map_expressions(|expr| {
            let name = names.save(&expr);
            let checked = expr.transform_up(|part| match part {
                Expr::BinaryExpr(BinaryExpr {
                    left,
                    op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
                    right,
                }) if !is_constant && is_integer(&left) && is_integer(&right) => {
                    Ok(Transformed::yes(call(Checked(op), vec![*left, *right])))
                }
                other => Ok(Transformed::no(other)),
            });
            Ok(checked?.update_data(|expr| name.restore(expr)))
        })?;
        let node = node.transform_data(with_wide_sums)?;
        changed |= node.transformed;
        // Our functions may give nulls, as far as the planner knows.
        if changed { node.map_data(LogicalPlan::recompute_schema) } else { Ok(node) }
    })?;
    Ok(rewritten.data)
}

/// Sums 64-bit integers in 128 bits, and casts the result back, which fails if it does not fit.
fn with_wide_sums(node: LogicalPlan) -> datafusion::error::Result<Transformed<LogicalPlan>> {
    if !matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) {
        return Ok(Transformed::no(node));
    }
    let (schema, names, original) =
        (merge_schema(&node.inputs()), NamePreserver::new(&node), Arc::clone(node.schema()));
    let widened = node.map_expressions(|expr| {
        let name = names.save(&expr);
        let widened = expr.transform_up(|mut part| {
            let arguments = match &mut part {
                Expr::AggregateFunction(sum) if sum.func.name() == "sum" => &mut sum.params.args,
                Expr::WindowFunction(sum) if sum.fun.name() == "sum" => &mut sum.params.args,
                _ => return Ok(Transformed::no(part)),
            };
            let is_integer = arguments[0].get_type(&schema)?.is_integer();
            if is_integer {
                *arguments = vec![call(Widen, std::mem::take(arguments))];
            }
            Ok(Transformed::new_transformed(part, is_integer))
        });
        Ok(widened?.update_data(|expr| name.restore(expr)))
    })?;
    if !widened.transformed {
        return Ok(widened);
    }
    let node = widened.data.recompute_schema()?;
    let outputs = original.columns().into_iter().zip(original.fields().iter().zip(node.schema().fields())).map(
        |(column, (was, is))| match was.data_type() == is.data_type() {
            true => Expr::Column(column),
            false => call(Narrow(was.data_type().clone()), vec![Expr::Column(column.clone())])
                .alias_qualified(column.relation, column.name),
        },
    );
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(outputs.collect(), node.into())?)))
}

const WIDE: DataType = DataType::Decimal128(20, 0);

struct Widen;

impl Kernel for Widen {
    fn name(&self) -> &str {
        "widen"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(WIDE)
    }

    fn run(&self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        // Arrow's cast checks every value, which takes several times as long.
        match arguments[0].as_primitive_opt::<Int64Type>() {
            Some(values) => Ok(Arc::new(values.unary::<_, Decimal128Type>(i128::from).with_data_type(WIDE))),
            None => cast_exactly(&arguments[0], &WIDE),
        }
    }
}

struct Narrow(DataType);

impl Kernel for Narrow {
    fn name(&self) -> &str {
        "narrow"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(&self.0).finish()
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.0.clone())
    }

    fn run(&self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        cast_exactly(&arguments[0], &self.0).map_err(|_| {
            Error::data(format!("a sum overflows {}; cast the values to a float or a decimal first", self.0))
        })
    }
}

struct Checked(Operator);

impl Kernel for Checked {
    fn name(&self) -> &str {
        match self.0 {
            Operator::Plus => "add",
            Operator::Minus => "subtract",
            _ => "multiply",
        }
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn run(&self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let kernel = match self.0 {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            _ => numeric::mul,
        };
        kernel(&arguments[0], &arguments[1])
            .map_err(|error| Error::data(format!("{error}; cast to a wider type first")))
    }
}
