//! Batches as buffers that a host language may keep and write to. The workers prepare them.

use super::columns::{BatchColumns, Memory, into_column, map_all};
use super::{Batch, Epoch, Loader};
use crate::base::buffers::exclusive;
use crate::base::error::Result;

/// Like [`Loader::iter`]. `gpu` is the framework's current one, which `"cuda"` then means.
pub fn owned_epoch(loader: &Loader, gpu: Option<usize>) -> Epoch<BatchColumns> {
    loader.begin(gpu, into_columns)
}

/// Like [`Loader::batch_at`].
pub fn owned_batch_at(loader: &Loader, step: u64, epoch: u64, gpu: Option<usize>) -> Result<BatchColumns> {
    loader.one(step, epoch, gpu, into_columns)
}

/// The columns of a batch, each in a buffer of its own.
pub fn into_columns(Batch { arrow, placed }: Batch) -> Result<BatchColumns> {
    if let Some(columns) = placed {
        return Ok(columns);
    }
    let column = |(field, array): (&arrow::datatypes::FieldRef, _)| {
        Ok((field.clone(), into_column(field, array, false).map_err(|error| error.in_column(field.name()))?))
    };
    let shared = arrow.schema_ref().fields().iter().zip(arrow.columns()).map(column).collect::<Result<_>>()?;
    // A buffer is handed over without a copy only if no array still refers to it.
    drop(arrow);
    map_all(shared, &mut |tensor| tensor.at(|buffer| exclusive(buffer).map(Memory::Host)))
}
