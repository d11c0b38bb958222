//! Integer arithmetic that fails on overflow. In a query, DataFusion's own wraps around.

use arrow::array::ArrayRef;
use arrow::compute::kernels::numeric;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::{Kernel, call};

/// The types in `plan` are already coerced.
pub(super) fn with_checked_arithmetic(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut changed = false;
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        let is_integer = |operand: &Expr| operand.get_type(&schema).is_ok_and(|own| own.is_integer());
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
        changed |= node.transformed;
        // Our functions may give nulls, as far as the planner knows.
        if changed { node.map_data(LogicalPlan::recompute_schema) } else { Ok(node) }
    })?;
    Ok(rewritten.data)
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
