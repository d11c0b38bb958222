//! Leaves one filter of each run of maps and filters, on top of the maps. Its index holds the addresses of the rows
//! that pass them all, so the maps compute only the rows that are delivered.

use std::sync::Arc;

use super::Rule;
use crate::base::error::Result;
use crate::plan::Plan;
use crate::plan::filter_chain::FilterChain;
use crate::plan::verbs::filter::Filter;

pub(super) const RULE: Rule = Rule { name: "late_materialization", rewrite };

fn rewrite(step: &Plan) -> Result<Plan> {
    if !step.is::<Filter>() {
        return step.map_inputs(rewrite);
    }
    let maps = FilterChain::of(step)?.maps_over_pruned()?;
    Ok(step.derived(Arc::clone(&step.columns), vec![step.descend(|| rewrite(&maps))?]))
}

#[cfg(test)]
mod tests {
    use super::super::testing::{numbers, outline, rewritten};
    use super::RULE;
    use crate::Result;

    #[test]
    fn one_filter_stands_for_its_run_and_keeps_the_pass_of_all() -> Result<()> {
        let dataset = numbers().filter("a > 1")?.map("d", "b / a")?.filter("d > 2")?;
        let plan = rewritten(&dataset, &[RULE]);
        assert_eq!(outline(&plan), "Filter Project Scan");
        assert_eq!(outline(plan.origin()), "Filter Project Filter Scan");
        Ok(())
    }

    #[test]
    fn a_limit_ends_a_run() -> Result<()> {
        let dataset = numbers().filter("a > 1")?.limit(3)?.filter("b > 2")?;
        assert_eq!(outline(&rewritten(&dataset, &[RULE])), "Filter Slice Filter Scan");
        Ok(())
    }
}
