//! A dataset as a person sees it.

use std::fmt;

use arrow::array::RecordBatch;
use datafusion::logical_expr::LogicalPlan;

use super::Dataset;
use crate::base::error::Result;
use crate::base::size::counted;
use crate::format::Preview;
use crate::ops::has_kernel;
use crate::plan::{Operation, Verb, view};

const GLANCE_ROWS: u64 = 5;

/// Whether the length is known without a pass over the data, and, with `rows`, the rows without running a function.
fn is_at_hand(plan: &LogicalPlan, rows: bool) -> bool {
    match view(plan) {
        Ok(Operation::Project(projection)) => {
            !(rows && projection.expr.iter().any(|expr| has_kernel(expr, |kernel| !kernel.is_light())))
                && is_at_hand(&projection.input, rows)
        }
        Ok(Operation::Step(step)) => match step.verb {
            Verb::Cache { .. } | Verb::Lengths | Verb::Query(_) | Verb::FlatMap(_) => step.is_built(),
            Verb::Filter(..) | Verb::Split { .. } | Verb::Pack(_) | Verb::Sample { weighted: true, .. }
                if !step.is_built() =>
            {
                false
            }
            Verb::Batch(ref batching) if rows || batching.by_tokens.is_some() => false,
            // The filters beneath a built one are part of its index.
            Verb::Filter(..) => crate::plan::rules::chain(plan).is_ok_and(|chain| is_at_hand(&chain.unfiltered, rows)),
            _ => step.inputs.iter().all(|input| is_at_hand(input, rows)),
        },
        Ok(Operation::Scan(source)) => !source.is_deferred(),
        Err(_) => false,
    }
}

impl Dataset {
    /// The first `rows` rows as a table that is at most `width` characters wide.
    pub fn show(&self, rows: u64, width: usize) -> Result<String> {
        Ok(self.table(Some(&self.first(rows)?))?.text(width))
    }

    pub(super) fn first(&self, rows: u64) -> Result<Vec<RecordBatch>> {
        let (mut batches, mut missing) = (Vec::new(), rows as usize);
        let mut chunks = if self.batch_size().is_some() { self.iter()? } else { self.limit(rows)?.iter()? };
        while missing > 0
            && let Some(batch) = chunks.next().transpose()?
        {
            batches.push(batch.slice(0, missing.min(batch.num_rows())));
            missing = missing.saturating_sub(batch.num_rows());
        }
        Ok(batches)
    }

    fn table(&self, batches: Option<&[RecordBatch]>) -> Result<Preview> {
        let (schema, len) = (self.schema(), is_at_hand(&self.plan, false).then(|| self.len().ok()).flatten());
        let shown: u64 = batches.iter().copied().flatten().map(|batch| batch.num_rows() as u64).sum();
        let size = match (len, self.batch_size()) {
            (Some(len), None) => Some(counted(len, "row")),
            (len, Some(size)) => {
                Some(format!("{}batches of {size}", len.map_or(String::new(), |len| format!("{len} "))))
            }
            (None, None) => None,
        };
        let note = match batches {
            None => "; show() computes the first rows".to_owned(),
            Some(_) if len == Some(shown) && self.batch_size().is_none() => String::new(),
            Some(_) => format!("; the first {} shown", counted(shown, "row")),
        };
        let size: Vec<_> = size.into_iter().chain([counted(schema.fields().len() as u64, "column")]).collect();
        Preview::new(&schema, batches.unwrap_or_default(), format!("Dataset: {}{note}", size.join(", ")))
    }
}

/// The columns, and the first rows if they take no real work.
pub fn glance(dataset: &Dataset, html: bool, width: usize) -> String {
    let rows = is_at_hand(&dataset.plan, true).then(|| dataset.first(GLANCE_ROWS).ok()).flatten();
    match dataset.table(rows.as_deref()).or_else(|_| dataset.table(None)) {
        Ok(preview) if html => preview.html(),
        Ok(preview) => preview.text(width),
        Err(_) => "Dataset".to_owned(),
    }
}

/// The columns, and the first rows if they take no real work.
impl fmt::Display for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&glance(self, false, f.width().unwrap_or(100)))
    }
}
