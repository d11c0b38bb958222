//! What makes two datasets give the same rows in the same order, wherever their files lie.
//!
//! Saved states hold these texts and digests, so they are part of the stored format: never change them.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::lower::{count_rows, lower};
use super::verbs::scan::{Scan, scan};
use super::{Plan, Rows};
use crate::base::error::Result;
use crate::exec::Node;
use crate::exec::digest::{current, version_1};
use crate::exec::nodes::spread;
use crate::format::Demand;
use crate::format::schema::LOCATION;
use crate::order::Slot;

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

/// That of the placed `plan`, whose rows `node` gives.
pub(crate) fn identity(plan: &Plan, node: &dyn Node, digest: Digest) -> Result<Identity> {
    let mut hasher = Xxh3::new();
    for slot in Slot::in_epoch(0, spread(node.len(), POSITIONS_PROBED)) {
        node.trace(&[slot], &mut |leaf, rows| leaf.source_rows(rows, &mut |_, row| hasher.update(&row.to_le_bytes())))?;
    }
    let mut identity =
        Identity { rows: node.len(), data: Vec::new(), order: Vec::new(), probe: format!("{:016x}", hasher.digest()) };
    describe(plan, digest, &mut identity)?;
    Ok(identity)
}

fn describe(step: &Plan, digest: Digest, identity: &mut Identity) -> Result<()> {
    let inputs = match step.effect.rows {
        rows if rows == Rows::Source || rows.are_new() => {
            return rows_and_digest(step, digest).map(|data| identity.data.push(data));
        }
        Rows::Combined => &step.inputs[..],
        _ => &step.inputs[..1],
    };
    step.descend(|| inputs.iter().try_for_each(|input| describe(input, digest, identity)))?;
    identity.order.extend(step.verb.identity(step)?);
    Ok(())
}

fn rows_and_digest(step: &Plan, digest: Digest) -> Result<(u64, String)> {
    let source = step.downcast::<Scan>().map(|scan| &scan.source);
    // The floats of a query or a function may be rounded otherwise on another machine.
    let with_floats = source.is_some();
    let sampled = |plan: &Plan, rows| {
        let mut columns = plan.all_columns();
        columns.retain(|&column| !plan.fields()[column].metadata().contains_key(LOCATION));
        lower(plan, &columns, Demand { is_sample: true, ..Demand::ALL.at_most(rows) })
    };
    if let Digest::Current = digest {
        let node = sampled(step, current::ROWS_READ)?;
        return Ok((node.len(), current::of(node, with_floats)?));
    }
    let retyped = source.map(|source| source.without_json_columns()).transpose()?.flatten();
    let plan = retyped.map_or_else(|| Ok(step.clone()), scan)?;
    // Version 1 read these values as structs, which cannot be had again here. An empty digest matches any.
    if plan.fields().iter().any(|field| version_1::holds_json(field)) {
        return Ok((count_rows(&plan)?, String::new()));
    }
    let node = sampled(&plan, version_1::ROWS_READ)?;
    Ok((node.len(), version_1::of(node, with_floats)?))
}
