//! Joins a map to the one beneath it if it reads nothing that that one computes. Their common parts can then be found.
//!
//! DataFusion's rule would also put one expression inside another, which moves it under that one's conditions.

use datafusion::logical_expr::Expr;

use super::Rule;
use crate::base::error::Result;
use crate::plan::Plan;
use crate::plan::verbs::project::{Project, project};

pub(super) const RULE: Rule = Rule { name: "merge_projections", rewrite };

fn rewrite(step: &Plan) -> Result<Plan> {
    let step = step.map_inputs(rewrite)?;
    let Some(upper) = step.downcast::<Project>().filter(|_| step.input().is::<Project>()) else { return Ok(step) };
    let (lower, base) = (step.input(), step.input().input());
    let lower_output =
        |name: &str| lower.columns.find(name).map(|place| (&lower.fields()[place], &lower.verb.exprs()[place]));
    let is_passed_on = |name: &str| {
        matches!(lower_output(name), Some((field, Expr::Column(column)))
            if column.name == name && base.field(name).is_ok_and(|stored| stored == field))
    };
    let merged = upper.outputs().map(|(field, expr)| match &expr {
        // Errors and statistics name a computed column, so it keeps its name.
        Expr::Column(column) if lower_output(&column.name).is_some_and(|(same, _)| *same == field) => {
            Some((field, lower_output(&column.name)?.1.clone()))
        }
        _ => expr.column_refs().iter().all(|column| is_passed_on(&column.name)).then_some((field, expr)),
    });
    match merged.collect::<Option<_>>() {
        Some(outputs) => project(base, outputs),
        None => Ok(step),
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{numbers, outline, rewritten};
    use super::RULE;
    use crate::Result;

    #[test]
    fn independent_maps_become_one() -> Result<()> {
        let dataset = numbers().map("d", "a + 1")?.map("e", "a * 2")?.map("b", "b - c")?;
        let plan = rewritten(&dataset, &[RULE]);
        assert_eq!(outline(&plan), "Project Scan");
        assert_eq!(plan.schema(), dataset.schema());
        Ok(())
    }

    #[test]
    fn a_map_of_a_computed_or_renamed_column_stays_apart() -> Result<()> {
        let computed = numbers().map("a", "a + 1")?.map("e", "a * 2")?;
        let renamed = numbers().rename([("a", "b"), ("b", "a")])?.map("e", "a * 2")?;
        for dataset in [computed, renamed] {
            assert_eq!(outline(&rewritten(&dataset, &[RULE])), "Project Project Scan");
        }
        Ok(())
    }
}
