//! Moves filters, splits and caches beneath shuffles, samples, mixes and repeats.
//!
//! So `len` and the set of rows are the same in every epoch, and their passes run once, in the stored order. The maps
//! that come before such a step go along with it.

use std::sync::Arc;

use super::Rule;
use crate::base::error::Result;
use crate::plan::Plan;
use crate::plan::step::check_size;
use crate::plan::verbs::cache::Cache;
use crate::plan::verbs::project::{Project, pass_through};

pub(super) const RULE: Rule =
    Rule { name: "push_beneath_shuffles", rewrite: |plan| push(plan, &mut Vec::new(), &mut 0) };

/// A step on its way down.
struct Pending<'a> {
    step: &'a Plan,
    /// How many branches have had a copy of it.
    branches: u64,
}

/// `step` with all of `pending`, which is last first, beneath its shuffles. `copies` counts the steps that are made.
fn push<'a>(step: &'a Plan, pending: &mut Vec<Pending<'a>>, copies: &mut u64) -> Result<Plan> {
    step.descend(|| {
        let is_rearranged = step.order.is_rearranged();
        if is_rearranged && (step.effect.moves_beneath_shuffles || (step.is::<Project>() && !pending.is_empty())) {
            pending.push(Pending { step, branches: 0 });
            let pushed = push(step.input(), pending, copies);
            pending.pop();
            return pushed;
        }
        if let Some(&Pending { step: last, .. }) = pending.first().filter(|_| is_rearranged) {
            let inputs = step.inputs.iter().map(|input| push(input, pending, copies)).collect::<Result<_>>()?;
            return step.rebuilt(Arc::clone(&step.verb), inputs, last, 0);
        }
        let mut base = step.clone();
        if step.has_misplaced_step {
            let inputs = step.inputs.iter().map(|input| push(input, &mut Vec::new(), copies));
            base = step.with_inputs(inputs.collect::<Result<_>>()?);
        }
        *copies += pending.len() as u64;
        check_size(*copies)?;
        pending.iter_mut().rev().try_fold(base, apply)
    })
}

fn apply(input: Plan, Pending { step, branches }: &mut Pending) -> Result<Plan> {
    let branch = *branches;
    *branches += 1;
    if let Some(cache) = step.downcast::<Cache>() {
        return match cache.for_branch(&input, branch) {
            Some(cache) => step.rebuilt(Arc::new(cache), vec![input], step, branch),
            None => Ok(input),
        };
    }
    // Beneath a weighted sample, the input has the weights as further columns, which must pass through.
    let written_columns = step.input().fields().len();
    if let Some(project) = step.downcast::<Project>().filter(|_| input.fields().len() > written_columns) {
        let outputs = project.outputs().chain(pass_through(&input).split_off(written_columns));
        return step.rebuilt(Arc::new(Project::new(outputs.collect())?), vec![input], step, 0);
    }
    step.rebuilt(Arc::clone(&step.verb), vec![input], step, 0)
}

#[cfg(test)]
mod tests {
    use super::super::testing::{numbers, outline, rewritten};
    use super::RULE;
    use crate::{Dataset, Result, Sampling, col};

    #[test]
    fn a_filter_takes_the_maps_before_it_along_and_leaves_later_ones() -> Result<()> {
        let dataset = numbers().shuffle(1)?.map("d", "a + 1")?.filter("d > 3")?.map("e", "d")?;
        assert_eq!(outline(dataset.plan()), "Project Filter Project Shuffle Scan");
        assert_eq!(outline(&rewritten(&dataset, &[RULE])), "Project Shuffle Filter Project Scan");
        Ok(())
    }

    #[test]
    fn a_filter_goes_into_each_part_of_a_mix() -> Result<()> {
        let mix = Dataset::mix([(&numbers().shuffle(1)?, 1.0), (&numbers(), 1.0)], None)?.filter("a > 3")?;
        assert_eq!(outline(&rewritten(&mix, &[RULE])), "Mix(Shuffle Filter Scan, Filter Scan)");
        Ok(())
    }

    #[test]
    fn a_filter_stays_above_a_limit_that_fixes_the_rows() -> Result<()> {
        let dataset = numbers().shuffle(1)?.limit(5)?.filter("a > 3")?;
        assert_eq!(outline(&rewritten(&dataset, &[RULE])), "Reshuffle Filter Slice Shuffle Scan");
        Ok(())
    }

    #[test]
    fn weights_outlive_a_select_that_moves_beneath_their_sample() -> Result<()> {
        let sample = numbers().sample(Sampling::new(4).weights(col("b")))?.select(["a"])?.filter("a > 5")?;
        let placed = rewritten(&sample, &[RULE]);
        assert_eq!(outline(&placed), "Sample Filter Project Project Scan");
        assert_eq!((placed.fields().len(), placed.input().fields().len()), (1, 2));
        Ok(())
    }

    #[test]
    fn datasets_that_derive_from_a_moved_filter_share_its_index() -> Result<()> {
        let filtered = numbers().shuffle(1)?.filter("a > 3")?;
        assert!(!rewritten(&filtered, &[RULE]).input().has_result());
        assert_eq!(filtered.shuffle(2)?.batch(2)?.len()?, 3);
        assert!(rewritten(&filtered, &[RULE]).input().has_result());
        Ok(())
    }
}
