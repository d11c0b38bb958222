//! Removes the columns that nothing above reads, and the maps that are then left with nothing to do.

use super::Rule;
use crate::base::error::Result;
use crate::plan::Plan;
use crate::plan::verbs::project::Project;

pub(super) const RULE: Rule = Rule { name: "prune_columns", rewrite: |plan| prune(plan, &plan.all_columns()) };

fn prune(step: &Plan, columns: &[usize]) -> Result<Plan> {
    let needed = step.verb.columns_needed(step, columns)?;
    let mut inputs: Vec<_> =
        step.descend(|| step.inputs.iter().zip(&needed).map(|(input, needed)| prune(input, needed)).collect())?;
    let Some(project) = step.downcast::<Project>() else {
        return Ok(step.derived(step.columns.select(columns)?, inputs));
    };
    let project = project.select(columns)?;
    if project.is_identity(&inputs[0]) { Ok(inputs.remove(0)) } else { Plan::new(project, inputs) }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{numbers, outline, rewritten};
    use super::RULE;
    use crate::Result;

    #[test]
    fn only_what_a_wanted_column_reads_is_scanned() -> Result<()> {
        let dataset = numbers().map_all([("d", "b + 1"), ("e", "c + 1")])?.shuffle(0)?.select(["d"])?;
        let plan = rewritten(&dataset, &[RULE]);
        assert_eq!(outline(&plan), "Shuffle Project Scan");
        assert_eq!(plan.input().input().names().collect::<Vec<_>>(), ["b"]);
        Ok(())
    }

    #[test]
    fn a_cache_still_stores_all_its_columns() -> Result<()> {
        let cached = numbers().map("d", "a + 1")?.cache()?;
        let plan = rewritten(&cached.select(["d"])?, &[RULE]);
        assert_eq!((outline(&plan), plan.fields().len()), ("Cache".to_owned(), 1));
        assert_eq!(plan.cache_key()?, cached.plan().cache_key()?);
        Ok(())
    }
}
