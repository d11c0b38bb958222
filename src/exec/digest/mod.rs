//! Digests of a sample of a source's rows. Saved states hold them, so they are part of the stored format.

pub(crate) mod current;
pub(crate) mod version_1;

use std::sync::Arc;

use arrow::array::RecordBatch;
use xxhash_rust::xxh3::Xxh3;

use super::Node;
use super::passes::skipping::{Skipped, read_good};
use crate::base::error::Result;
use crate::base::workers::Workers;
use crate::format::features::as_stored;
use crate::order::Slot;

/// The rows lie far apart, so on remote files each waits for a request of its own.
const TASKS: usize = 16;

/// A digest of what `of_row` makes of the ascending `rows` of `node`.
fn hash_rows(
    node: Arc<dyn Node>,
    rows: &[u64],
    of_row: impl Fn(&RecordBatch) -> Result<u64> + Send + Sync + 'static,
) -> Result<String> {
    let mut hasher = Xxh3::new();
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
    Ok(format!("{:016x}", hasher.digest()))
}
