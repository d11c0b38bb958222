//! Cutting a run of positions by the real sizes of its rows, where the mean row has made it far too long.

use std::ops::Range;

use super::Node;
use crate::order::Slot;

/// Four times what a morsel is sized for, so that the ordinary unevenness of data cuts nothing.
const MAX_COLUMN_BYTES: u64 = 32 << 20;
/// This many slots stand for all of a run, so that a check costs the same however long that is.
const PROBES: usize = 16;

/// Cuts `0..len` into runs in which no column decodes to much more than [`MAX_COLUMN_BYTES`].
pub(crate) fn steps(node: &dyn Node, len: usize, slot_at: impl Fn(usize) -> Slot) -> Vec<Range<usize>> {
    // Rows that are not decoded take no memory until they are gathered, which is done in small slices.
    let decodes = node.cost().stage_decodes;
    let mut steps = Vec::new();
    let mut untried = Vec::from_iter((len > 0).then_some(0..len));
    while let Some(run) = untried.pop() {
        if decodes && run.len() > 1 && is_too_large(node, &run, &slot_at) {
            let middle = run.start + run.len() / 2;
            untried.extend([middle..run.end, run.start..middle]);
        } else {
            steps.push(run);
        }
    }
    steps
}

fn is_too_large(node: &dyn Node, run: &Range<usize>, slot_at: impl Fn(usize) -> Slot) -> bool {
    let count = run.len().min(PROBES);
    let probes: Vec<_> = (0..count).map(|nth| slot_at(run.start + nth * (run.len() - 1) / (count - 1))).collect();
    let is_remote = node.cost().is_remote;
    let mut is_too_large = false;
    // A failure is left for the read to report.
    let _ = node.trace(&probes, &mut |leaf, rows| {
        // The ends of shuffled rows say nothing of the rows between them.
        if let ([first, .., last], true) = (&rows[..], rows.is_sorted()) {
            // Remote rows that lie far apart are best requested together.
            let is_scattered = is_remote && last - first > 2 * run.len() as u64;
            is_too_large |= !is_scattered && leaf.exceeds(*first..last + 1, MAX_COLUMN_BYTES);
        }
        Ok(())
    });
    is_too_large
}
