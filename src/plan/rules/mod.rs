//! The rewrites of a plan, as rules of DataFusion's optimizer.
//!
//! DataFusion's own rules are for queries. They promise no order, move fallible expressions ahead of their guards, and
//! drop the shapes of tensors.

mod common_subexpressions;
pub(crate) mod defer_normalize;
pub(crate) mod device;
mod late_materialization;
mod merge_projections;
mod prune_columns;
mod push_beneath_shuffles;
mod push_down_limit;
mod share_decodes;

use std::sync::{Arc, LazyLock};

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{Optimizer, OptimizerConfig, OptimizerContext, OptimizerRule};

use super::Plan;
use super::verbs::project::select_places;
use crate::base::error::Result;

/// A rewrite of a whole plan to one with the same columns.
///
/// Each walks the plan itself, once. DataFusion's walk would rebuild every extension node for every rule, and move a
/// filter one step at a time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rule {
    name: &'static str,
    rewrite: fn(&Plan) -> Result<Plan>,
}

impl OptimizerRule for Rule {
    fn name(&self) -> &str {
        self.name
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> datafusion::error::Result<Transformed<LogicalPlan>> {
        let before = Plan::from_logical(&plan)?;
        let after = (self.rewrite)(&before)?;
        Ok(if after == before { Transformed::no(plan) } else { Transformed::yes(after.to_logical()) })
    }
}

/// These change no row, and only save work. They run for the columns that one read wants.
const READING: [Rule; 6] = [
    push_down_limit::RULE,
    late_materialization::RULE,
    prune_columns::RULE,
    merge_projections::RULE,
    share_decodes::RULE,
    common_subexpressions::RULE,
];

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Reading,
    /// The same, but for the rule that parses the first rows of a file.
    Explaining,
}

fn apply(plan: &Plan, rules: &[Rule]) -> Result<Plan> {
    static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
        let mut options = ConfigOptions::default();
        options.optimizer.max_passes = 1;
        Arc::new(options)
    });
    let optimizer = Optimizer::with_rules(rules.iter().map(|&rule| Arc::new(rule) as _).collect());
    let context = OptimizerContext::new_with_config_options(Arc::clone(&OPTIONS));
    Plan::from_logical(&optimizer.optimize(plan.to_logical(), &context, |_, _| ())?)
}

/// The written `plan` with each verb where it acts. This decides the order, so it is part of the stored format.
pub(super) fn place(plan: &Plan) -> Result<Plan> {
    if plan.has_misplaced_step { apply(plan, &[push_beneath_shuffles::RULE]) } else { Ok(plan.clone()) }
}

/// The plan that gives the ascending `columns` of a placed one with the least work.
pub(super) fn optimize(plan: &Plan, columns: &[usize], purpose: Purpose) -> Result<Plan> {
    let rules = match purpose {
        Purpose::Reading => &READING[..],
        Purpose::Explaining => &READING[1..],
    };
    apply(&select_places(plan, columns)?, rules)
}

#[cfg(test)]
mod testing {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array};

    use super::{Plan, Rule, apply};
    use crate::Dataset;

    /// Ten rows of the columns `a`, `b` and `c`.
    pub(super) fn numbers() -> Dataset {
        let column = |start| Arc::new(Int64Array::from_iter_values(start..start + 10)) as ArrayRef;
        Dataset::from_dict([("a", column(0)), ("b", column(10)), ("c", column(20))]).unwrap()
    }

    pub(super) fn rewritten(dataset: &Dataset, rules: &[Rule]) -> Plan {
        apply(dataset.plan(), rules).unwrap()
    }

    /// The verbs of `plan`, last first, with several inputs in brackets.
    pub(super) fn outline(plan: &Plan) -> String {
        let name: String = format!("{plan:?}").chars().take_while(char::is_ascii_alphabetic).collect();
        match &plan.inputs[..] {
            [] => name,
            [input] => format!("{name} {}", outline(input)),
            inputs => format!("{name}({})", inputs.iter().map(outline).collect::<Vec<_>>().join(", ")),
        }
    }
}
