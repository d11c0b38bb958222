//! What makes two datasets give the same rows in the same order, wherever their files lie.
//!
//! Saved states hold these texts and digests, so they are part of the stored format: never change them.

mod digest;
mod digest_v1;

use arrow::array::RecordBatch;
use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::lower;
use super::needs::{all_columns, window_rows};
use super::node::Node;
use super::skipping::{Skipped, read_good};
use crate::base::error::Result;
use crate::base::workers::Workers;
use crate::format::Demand;
use crate::format::features::as_stored;
use crate::format::schema::LOCATION;
use crate::order::Slot;
use crate::plan::{Operation, Verb, view};

const TASKS: usize = 16;
const POSITIONS_PROBED: u64 = 64;

/// Which digest of the data a state holds.
#[derive(Clone, Copy)]
pub(crate) enum Digest {
    Version1,
    Current,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) rows: u64,
    /// For each source, its number of rows and a digest of some of them.
    pub(crate) data: Vec<(u64, String)>,
    /// The verbs that decide the order.
    pub(crate) order: Vec<String>,
    /// A digest of the source rows at some positions, which also shows what the filters keep.
    pub(crate) probe: String,
}

/// From the first position to the last.
pub(super) fn spread(len: u64, count: u64) -> Vec<u64> {
    let count = count.min(len);
    (0..count).map(|nth| (u128::from(nth) * u128::from(len - 1) / u128::from(count.max(2) - 1)) as u64).collect()
}

pub(crate) fn identity(plan: &LogicalPlan, node: &dyn Node, digest: Digest) -> Result<Identity> {
    let mut hasher = Xxh3::new();
    for slot in Slot::in_epoch(0, spread(node.len(), POSITIONS_PROBED)) {
        node.trace(&[slot], &mut |leaf, rows| leaf.source_rows(rows, &mut |_, row| hasher.update(&row.to_le_bytes())))?;
    }
    let mut identity =
        Identity { rows: node.len(), data: Vec::new(), order: Vec::new(), probe: format!("{:016x}", hasher.digest()) };
    describe(plan, digest, &mut identity)?;
    Ok(identity)
}

fn describe(plan: &LogicalPlan, digest: Digest, identity: &mut Identity) -> Result<()> {
    let step = match view(plan)? {
        Operation::Project(projection) => return describe(&projection.input, digest, identity),
        Operation::Step(step) if !step.verb.computes_rows() => step,
        source => {
            // The floats of a query or a function may be rounded otherwise on another machine.
            let with_floats = matches!(source, Operation::Scan(_));
            let of = if matches!(digest, Digest::Version1) { digest_v1::of } else { digest::of };
            return of(plan, with_floats).map(|data| identity.data.push(data));
        }
    };
    let inputs =
        if matches!(step.verb, Verb::Concat | Verb::Mix { .. }) { &step.inputs[..] } else { &step.inputs[..1] };
    inputs.iter().try_for_each(|input| describe(input, digest, identity))?;
    identity.order.push(match &step.verb {
        Verb::Shuffle { after_first: true, .. }
        | Verb::Filter(..)
        | Verb::Cache { .. }
        | Verb::Lengths
        | Verb::Upload(_)
        | Verb::Number
        | Verb::Query(_)
        | Verb::FlatMap(_) => return Ok(()),
        Verb::Shuffle { seed, window: None, .. } => format!("shuffle(seed={seed})"),
        Verb::Shuffle { seed, window: Some(bytes), .. } => {
            format!("shuffle(seed={seed}, window={} rows)", window_rows(step.input(), *bytes)?)
        }
        Verb::Slice { skip, limit: u64::MAX } => format!("skip({skip})"),
        Verb::Slice { limit, .. } => format!("limit({limit})"),
        Verb::Gather(indices) => {
            let mut hasher = Xxh3::new();
            indices.iter().for_each(|index| hasher.update(&index.to_le_bytes()));
            format!("gather({:016x})", hasher.digest())
        }
        Verb::Split { share, seed, stratify } => {
            format!("split({:.9} to {:.9}, seed={seed}, stratified={})", share.start, share.end, stratify.is_some())
        }
        Verb::Sample { count, seed, replace, weighted } => {
            format!("sample({count}, seed={seed}, replace={replace}, weighted={weighted})")
        }
        Verb::Repeat(copies) => format!("repeat({copies})"),
        Verb::Shard { index, count } => format!("shard(index={index}, count={count})"),
        Verb::Concat => format!("concat({})", inputs.len()),
        Verb::Mix { weights, .. } => {
            format!("mix({})", weights.iter().map(|weight| format!("{weight:.9}")).collect::<Vec<_>>().join(", "))
        }
        Verb::Pack(packing) => {
            format!("pack({}, mode={})", packing.length, if packing.fit.is_some() { "fit" } else { "split" })
        }
        Verb::Batch(batching) => match &batching.by_tokens {
            Some((_, budget)) => format!(
                "batch_by_tokens({budget}, batches={})",
                super::buckets(plan)?.map_or(0, |buckets| buckets.len())
            ),
            None => return Ok(()),
        },
    });
    Ok(())
}

fn stored_columns(plan: &LogicalPlan) -> Vec<usize> {
    let mut columns = all_columns(plan);
    columns.retain(|&column| !plan.schema().field(column).metadata().contains_key(LOCATION));
    columns
}

/// The number of rows of `plan`, and a digest of what `of_row` makes of those that `sample` picks.
fn hash_rows(
    plan: &LogicalPlan,
    columns: &[usize],
    count: u64,
    sample: impl FnOnce(u64) -> Vec<u64>,
    of_row: impl Fn(&RecordBatch) -> Result<u64> + Send + Sync + 'static,
) -> Result<(u64, String)> {
    let node = lower(plan, columns, Demand { is_sample: true, ..Demand::ALL.at_most(count) })?;
    let (len, rows, mut hasher) = (node.len(), sample(node.len()), Xxh3::new());
    // Rows that are read together share the pages that they lie in.
    let of_rows = move |rows: Vec<u64>| {
        let (slots, mut digests) = (Slot::in_epoch(0, rows.iter().copied()), vec![0; rows.len()]);
        // A bad row counts as 0, since the loader may be replacing such rows.
        read_good(&*node, &slots, Some(&Skipped::default()), &mut |batch, good| {
            let batch = as_stored(&batch)?;
            good.iter().enumerate().try_for_each(|(nth, slot)| {
                digests[rows.partition_point(|&row| row < slot.position)] = of_row(&batch.slice(nth, 1))?;
                Ok(())
            })
        })?;
        Ok(digests)
    };
    let tasks: Vec<_> = rows.chunks(rows.len().div_ceil(TASKS).max(1)).map(<[u64]>::to_vec).collect();
    for digests in Workers::current()?.map(tasks.into_iter(), of_rows) {
        digests?.iter().for_each(|digest| hasher.update(&digest.to_le_bytes()));
    }
    Ok((len, format!("{:016x}", hasher.digest())))
}
