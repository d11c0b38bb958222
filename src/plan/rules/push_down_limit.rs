//! Parses only the start of a file whose rows have not been found yet, if a limit wants no more.

use super::Rule;
use crate::base::error::Result;
use crate::plan::Plan;
use crate::plan::verbs::project::Project;
use crate::plan::verbs::scan::{Scan, scan};
use crate::plan::verbs::slice::Slice;

pub(super) const RULE: Rule = Rule { name: "push_down_limit", rewrite: |plan| push(plan, u64::MAX) };

/// More rows than these are seldom in the little text that is parsed for a start.
const MAX_FIRST_ROWS: u64 = 100_000;

/// `step`, of which only the first `rows` rows are wanted.
fn push(step: &Plan, rows: u64) -> Result<Plan> {
    if let Some(Scan { source, .. }) = step.downcast()
        && rows <= MAX_FIRST_ROWS
        && source.is_deferred()
        && let Some(start) = source.load(Some(rows))?
    {
        return scan(start);
    }
    let rows = match step.downcast::<Slice>() {
        Some(slice) => slice.skip.saturating_add(rows.min(slice.limit)),
        None if step.is::<Project>() => rows,
        None => u64::MAX,
    };
    step.map_inputs(|input| push(input, rows))
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;

    use super::super::testing::rewritten;
    use super::RULE;
    use crate::plan::verbs::scan::Scan;
    use crate::{Dataset, OpenOptions, Result};

    fn scans_deferred_source(dataset: &Dataset) -> bool {
        let mut is_deferred = false;
        rewritten(dataset, &[RULE]).walk(|step| {
            is_deferred |= step.downcast::<Scan>().is_some_and(|scan| scan.source.is_deferred());
            true
        });
        is_deferred
    }

    #[test]
    fn a_limit_reaches_the_file_through_maps_and_not_through_a_shuffle() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("numbers.jsonl");
        std::fs::write(&path, "{\"n\": 1}\n".repeat(1_000_000))?;
        let options = OpenOptions::default().columns(["n"]).column_type("n", DataType::Int64);
        let numbers = Dataset::open_with([&path], &options)?;
        assert!(scans_deferred_source(&numbers.shuffle(0)?.limit(3)?));
        assert!(!scans_deferred_source(&numbers.map("m", "n + 1")?.skip(2)?.limit(3)?));
        Ok(())
    }
}
