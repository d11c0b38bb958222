//! Computes an expression once if a map has it several times. DataFusion finds such expressions.
//!
//! One is only taken out if some use of it is sure to be evaluated, so a guard such as `CASE` still guards.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::cse::{CSE, CSEController, FoundCommonNodes};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::prelude::ident;

use super::Rule;
use crate::base::error::Result;
use crate::exec::nodes::map::{helper_name, public_name};
use crate::expr::compile;
use crate::ops::draws::key_of;
use crate::plan::Plan;
use crate::plan::verbs::project::{Outputs, Project, pass_through};

pub(super) const RULE: Rule = Rule { name: "common_subexpressions", rewrite };

fn rewrite(step: &Plan) -> Result<Plan> {
    let step = step.map_inputs(rewrite)?;
    step.downcast::<Project>().map_or(Ok(None), |map| extract(map, step.input())).map(|found| found.unwrap_or(step))
}

/// `map` over one that computes its common parts, if it has any.
fn extract(map: &Project, input: &Plan) -> Result<Option<Plan>> {
    if map.exprs.iter().all(|expr| matches!(expr, Expr::Column(_))) {
        return Ok(None);
    }
    let found = CSE::new(Controller::default()).extract_common_nodes(vec![map.exprs.clone()])?;
    let FoundCommonNodes::Yes { common_nodes, mut new_nodes_list, .. } = found else { return Ok(None) };
    let mut helpers = Helpers::new(input);
    // DataFusion's names stand in until the first column that needs each part is known.
    let mut parts: HashMap<_, _> = common_nodes.into_iter().map(|(part, name)| (name, Err(part))).collect();
    let mut exprs = Vec::new();
    for (field, expr) in map.schema.fields().iter().zip(new_nodes_list.remove(0)) {
        let named = expr.transform_up(|node| {
            let Some(part) = node.try_as_col().and_then(|column| parts.get_mut(&column.name)) else {
                return Ok(Transformed::no(node));
            };
            let column = part.clone().or_else(|expr| helpers.add(expr, field))?;
            *part = Ok(column.clone());
            Ok(Transformed::yes(column))
        })?;
        exprs.push(named.data);
    }
    let shared = helpers.finish()?;
    // The common parts may have parts in common.
    let below =
        input.descend(|| extract(&shared, input))?.map_or_else(|| Plan::new(shared, vec![input.clone()]), Ok)?;
    Plan::new(map.with_exprs(exprs), vec![below]).map(Some)
}

/// The outputs of a map that adds hidden columns to its input.
pub(super) struct Helpers<'a> {
    input: &'a Plan,
    outputs: Outputs,
}

impl<'a> Helpers<'a> {
    pub(super) fn new(input: &'a Plan) -> Self {
        Self { input, outputs: pass_through(input) }
    }

    /// Gives the column that holds `expr`. Its errors and its time count as those of `user`.
    pub(super) fn add(&mut self, expr: Expr, user: &FieldRef) -> Result<Expr> {
        let name = |nth| public_name(user).map_or_else(|| format!("(shared {nth})"), |user| helper_name(nth, user));
        let is_free = |name: &String| self.input.columns.find(name).is_none();
        let mut name = name(self.outputs.len());
        while !is_free(&name) {
            name.insert(1, '0');
        }
        let schema = Arc::new(self.input.schema().project(&self.input.columns.read_by([&expr])?)?);
        let field = Field::clone(&*compile(&expr, &schema)?.return_field(&schema)?);
        self.outputs.push((Arc::new(field.with_name(&name).with_nullable(true)), expr));
        Ok(ident(name))
    }

    pub(super) fn finish(self) -> Result<Project> {
        Ok(Project { is_shared: true, ..Project::new(self.outputs)? })
    }
}

#[derive(Default)]
struct Controller {
    aliases: Cell<usize>,
}

impl CSEController for Controller {
    type Node = Expr;

    /// The operands that are sure to be evaluated, and the others.
    fn conditional_children(node: &Expr) -> Option<(Vec<&Expr>, Vec<&Expr>)> {
        match node {
            Expr::ScalarFunction(call) => call.func.conditional_arguments(&call.args),
            Expr::HigherOrderFunction(call) => Some((Vec::new(), call.args.iter().collect())),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
                Some((vec![left], vec![right]))
            }
            Expr::Case(case) => {
                let branches = case.when_then_expr.iter().flat_map(|(when, then)| [when, then]);
                let mut all = case.expr.iter().chain(branches).chain(&case.else_expr).map(|operand| &**operand);
                Some((all.next().into_iter().collect(), all.collect()))
            }
            _ => None,
        }
    }

    fn is_valid(node: &Expr) -> bool {
        match node {
            Expr::Lambda(_) | Expr::LambdaVariable(_) => false,
            // DataFusion takes one instant in two time zones for the same literal.
            Expr::Literal(value, _) => !matches!(value.data_type(), DataType::Timestamp(..)),
            _ => true,
        }
    }

    /// These cost less than a column of their own.
    fn is_ignored(&self, node: &Expr) -> bool {
        match node {
            Expr::Column(_) | Expr::Literal(..) | Expr::Lambda(_) | Expr::LambdaVariable(_) => true,
            Expr::ScalarFunction(call) if call.name() == "get_field" => matches!(call.args[0], Expr::Column(_)),
            other => key_of(other).is_some(),
        }
    }

    fn generate_alias(&self) -> String {
        format!("\0{}", self.aliases.replace(self.aliases.get() + 1))
    }

    fn rewrite(&mut self, _: &Expr, alias: &str) -> Expr {
        ident(alias)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use arrow::array::AsArray;
    use arrow::datatypes::{DataType, Int64Type};
    use datafusion::logical_expr::{Volatility, create_udf, lit};

    use super::super::testing::{numbers, outline, rewritten};
    use super::RULE;
    use crate::{Result, col};

    #[test]
    fn a_function_that_two_maps_call_sees_each_row_once() -> Result<()> {
        static ROWS: AtomicUsize = AtomicUsize::new(0);
        let count = create_udf(
            "count_rows",
            vec![DataType::Int64],
            DataType::Int64,
            Volatility::Immutable,
            Arc::new(|arguments| {
                ROWS.fetch_add(arguments[0].to_array(1)?.len(), Ordering::Relaxed);
                Ok(arguments[0].clone())
            }),
        );
        let counted = count.call(vec![col("a")]);
        let dataset = numbers().map("d", counted.clone() + lit(1_i64))?.map("e", counted * lit(2_i64))?;
        let batch = dataset.take(&[3, 4])?.remove(0);
        assert_eq!(batch["d"].as_primitive::<Int64Type>().values(), &[4, 5]);
        assert_eq!(batch["e"].as_primitive::<Int64Type>().values(), &[6, 8]);
        assert_eq!(ROWS.load(Ordering::Relaxed), 2);
        Ok(())
    }

    #[test]
    fn parts_of_common_parts_are_shared_too() -> Result<()> {
        let sums = [("d", "(a + b) * c"), ("e", "(a + b) * c + 1"), ("f", "(a + b) * 3"), ("g", "(a + b) * 3 + 1")];
        assert_eq!(outline(&rewritten(&numbers().map_all(sums)?, &[RULE])), "Project Project Project Scan");
        Ok(())
    }

    #[test]
    fn a_guarded_expression_stays_behind_its_guards() -> Result<()> {
        let guarded = [("d", "case when a > 0 then b / a end"), ("e", "case when a <> 0 then b / a + 1 end")];
        let dataset = numbers().map_all(guarded)?;
        assert_eq!(outline(&rewritten(&dataset, &[RULE])), "Project Scan");
        assert_eq!(dataset.to_arrow()?[0]["d"].null_count(), 1);
        Ok(())
    }

    #[test]
    fn an_error_in_a_common_part_names_the_first_column_that_has_it() -> Result<()> {
        let error = numbers().map_all([("d", "b / a + 1"), ("e", "b / a + 2")])?.to_arrow().unwrap_err();
        assert_eq!((error.column(), error.row()), (Some("d"), Some(0)));
        Ok(())
    }
}
