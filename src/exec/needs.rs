//! What a step needs of its input: which columns, and in what pattern. Lowering and `explain` share it.

use datafusion::logical_expr::LogicalPlan;

use crate::base::error::Result;
use crate::expr::index_of;
use crate::format::{Access, Demand};
use crate::plan::pack::{LABELS, POSITION_IDS, label_source};
use crate::plan::{Operation, Step, Verb, schema_of, view};

pub(crate) fn all_columns(plan: &LogicalPlan) -> Vec<usize> {
    (0..plan.schema().fields().len()).collect()
}

/// The columns of the first input that `columns` of `plan`, which is `step`, are made from.
pub(super) fn columns_below(plan: &LogicalPlan, step: &Step, columns: &[usize]) -> Result<Vec<usize>> {
    let Some(input) = step.inputs.first().map(schema_of) else { return Ok(Vec::new()) };
    let own = schema_of(plan);
    let names = columns.iter().map(|&column| own.field(column).name().as_str());
    let mut below: Vec<usize> = match &step.verb {
        Verb::Batch(batching) if batching.flatten => return Ok((0..input.fields().len()).collect()),
        Verb::Number => return Ok(columns.iter().copied().filter(|&column| column < input.fields().len()).collect()),
        Verb::Pack(_) => {
            let source =
                |name| label_source(&input).filter(|_| name == LABELS).map_or_else(|| index_of(&input, name), Ok);
            names.filter(|&name| name != POSITION_IDS).map(source).collect::<Result<_>>()?
        }
        Verb::Batch(batching) if !batching.pad.is_empty() => {
            names.map(|name| index_of(&input, batching.source_of(name))).collect::<Result<_>>()?
        }
        _ => return Ok(columns.to_vec()),
    };
    below.sort_unstable();
    below.dedup();
    Ok(below)
}

pub(super) fn demand_below(step: &Step, demand: Demand) -> Result<Demand> {
    Ok(match &step.verb {
        Verb::Shuffle { window: Some(bytes), .. } if demand.access == Access::Sequential => {
            Demand { access: Access::Windowed(window_rows(step.input(), *bytes)?), ..demand }
        }
        Verb::Shuffle { .. } => demand.scattered(),
        Verb::Sample { count, .. } => demand.at_most(*count).scattered(),
        Verb::Slice { limit, .. } => demand.at_most(*limit),
        Verb::Gather(indices) if indices.is_sorted() => demand.at_most(indices.len() as u64),
        Verb::Gather(indices) => demand.at_most(indices.len() as u64).scattered(),
        // A guess: documents seldom average fewer than 32 tokens.
        Verb::Pack(packing) => {
            let documents = Demand { rows: demand.rows.saturating_mul(packing.length as u64 / 32 + 2), ..demand };
            if packing.fit.is_some() { documents.scattered() } else { documents }
        }
        Verb::Batch(batching) if batching.by_tokens.is_some() => demand.scattered(),
        _ => demand,
    })
}

/// How many rows of `plan` a window of `bytes` holds, going by the stored size of its sources.
pub(super) fn window_rows(plan: &LogicalPlan, bytes: u64) -> Result<u64> {
    fn stored(plan: &LogicalPlan) -> Result<(u64, u64)> {
        match view(plan) {
            Ok(Operation::Scan(source)) => source.load(None).map(|_| (source.len(), source.stored_bytes())),
            _ => plan
                .inputs()
                .into_iter()
                .try_fold((0, 0), |all, input| stored(input).map(|one| (all.0 + one.0, all.1 + one.1))),
        }
    }
    let (rows, stored_bytes) = stored(plan)?;
    Ok(u64::try_from(u128::from(bytes) * u128::from(rows) / u128::from(stored_bytes.max(1))).unwrap_or(u64::MAX).max(1))
}
