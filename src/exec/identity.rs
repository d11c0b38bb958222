//! What makes two datasets give the same rows in the same order, wherever their files lie.
//!
//! Saved states hold these texts and digests, so they are part of the stored format: never change them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::lower;
use super::needs::{all_columns, window_rows};
use super::node::{Node, read_all};
use crate::base::error::Result;
use crate::base::workers::Workers;
use crate::format::Demand;
use crate::format::arrays::Lists;
use crate::format::schema::LOCATION;
use crate::order::Slot;
use crate::plan::{Operation, Verb, view};

const ROWS_READ: u64 = 16;
const POSITIONS_PROBED: u64 = 64;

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

pub(crate) fn identity(plan: &LogicalPlan, node: &dyn Node) -> Result<Identity> {
    let mut hasher = Xxh3::new();
    for slot in Slot::in_epoch(0, spread(node.len(), POSITIONS_PROBED)) {
        node.trace(&[slot], &mut |leaf, rows| leaf.source_rows(rows, &mut |_, row| hasher.update(&row.to_le_bytes())))?;
    }
    let mut identity =
        Identity { rows: node.len(), data: Vec::new(), order: Vec::new(), probe: format!("{:016x}", hasher.digest()) };
    describe(plan, &mut identity)?;
    Ok(identity)
}

fn describe(plan: &LogicalPlan, identity: &mut Identity) -> Result<()> {
    let step = match view(plan)? {
        Operation::Project(projection) => return describe(&projection.input, identity),
        Operation::Step(step) if !step.verb.computes_rows() => step,
        source => return digest(plan, matches!(source, Operation::Scan(_))).map(|data| identity.data.push(data)),
    };
    let inputs =
        if matches!(step.verb, Verb::Concat | Verb::Mix { .. }) { &step.inputs[..] } else { &step.inputs[..1] };
    inputs.iter().try_for_each(|input| describe(input, identity))?;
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
            format!("shuffle(seed={seed}, window={} rows)", window_rows(step.input(), *bytes))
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

/// A query's floats are left out, as their rounding may vary.
fn digest(plan: &LogicalPlan, with_floats: bool) -> Result<(u64, String)> {
    let mut columns = all_columns(plan);
    columns.retain(|&column| !plan.schema().field(column).metadata().contains_key(LOCATION));
    let node = lower(plan, &columns, Demand::ALL.at_most(ROWS_READ))?;
    let (len, mut hasher) = (node.len(), Xxh3::new());
    let of_row = move |row| match read_all(&*node, &Slot::in_epoch(0, [row])) {
        Ok(batches) => {
            let mut hasher = Xxh3::new();
            batches
                .iter()
                .flat_map(|batch| batch.columns())
                .try_for_each(|column| add_values(&mut hasher, column, with_floats))?;
            Ok(hasher.digest())
        }
        // The loader may be replacing such rows.
        Err(error) if error.is_about_a_row() => Ok(0),
        Err(error) => Err(error),
    };
    Workers::new(None)?
        .map(spread(len, ROWS_READ).into_iter(), of_row)
        .try_for_each(|digest| digest.map(|digest| hasher.update(&digest.to_le_bytes())))?;
    Ok((len, format!("{:016x}", hasher.digest())))
}

/// Hashes the values, and nothing of how they are laid out.
fn add_values(hasher: &mut Xxh3, array: &ArrayRef, with_floats: bool) -> Result<()> {
    use DataType::*;
    let (own, cast) = (array.data_type(), |target: &DataType| arrow::compute::cast(array, target));
    let present = (0..array.len()).filter(|&row| array.is_valid(row));
    match own {
        Dictionary(_, values) => add_values(hasher, &cast(values)?, with_floats)?,
        Struct(_) if array.null_count() == 0 => {
            array.as_struct().columns().iter().try_for_each(|field| add_values(hasher, field, with_floats))?
        }
        List(_) | LargeList(_) | FixedSizeList(..) => {
            let lists = Lists::new(array)?;
            for items in present.map(|row| lists.range(row)) {
                add_values(hasher, &lists.items.slice(items.start, items.len()), with_floats)?;
            }
        }
        _ if own.is_string() || own.is_binary() => {
            cast(&LargeBinary)?.as_binary::<i64>().iter().flatten().for_each(|value| hasher.update(value))
        }
        _ if own.is_integer() || (own.is_floating() && with_floats) || own == &Boolean => {
            let numbers: Arc<dyn Array> = cast(&Float64)?;
            numbers
                .as_primitive::<arrow::datatypes::Float64Type>()
                .iter()
                .flatten()
                .for_each(|value| hasher.update(&value.to_le_bytes()));
        }
        _ => {}
    }
    Ok(())
}
