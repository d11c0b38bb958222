//! A dataset as a person sees it.

use std::fmt;

use arrow::array::RecordBatch;

use super::Dataset;
use crate::base::error::Result;
use crate::base::size::counted;
use crate::format::Preview;
use crate::ops::has_kernel;
use crate::plan::Plan;
use crate::plan::filter_chain::FilterChain;
use crate::plan::verbs::filter::Filter;
use crate::plan::verbs::scan::Scan;

const GLANCE_ROWS: u64 = 5;

/// Whether the length is known without a pass over the data, and, with `rows`, the rows without running a function.
fn is_at_hand(dataset: &Dataset, rows: bool) -> bool {
    let Ok(placed) = dataset.placed() else { return false };
    let mut unvisited = vec![placed.clone()];
    while let Some(step) = unvisited.pop() {
        let needs_work = (step.effect.has_pass && !step.has_result())
            || step.downcast::<Scan>().is_some_and(|scan| scan.source.is_deferred())
            || (rows && (step.order.is_batched || has_heavy_map(&step)));
        match step.is::<Filter>().then(|| FilterChain::of(&step)) {
            _ if needs_work => return false,
            // The filters beneath a built one are part of its index.
            Some(Ok(chain)) => unvisited.push(chain.unfiltered),
            Some(Err(_)) => return false,
            None if step.effect.rows.are_materialized() => {}
            None => unvisited.extend(step.inputs.iter().cloned()),
        }
    }
    true
}

fn has_heavy_map(step: &Plan) -> bool {
    !step.is::<Filter>() && step.verb.exprs().iter().any(|expr| has_kernel(expr, |kernel| !kernel.is_light()))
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
        let (schema, len) = (self.schema(), is_at_hand(self, false).then(|| self.len().ok()).flatten());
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
    let rows = is_at_hand(dataset, true).then(|| dataset.first(GLANCE_ROWS).ok()).flatten();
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
