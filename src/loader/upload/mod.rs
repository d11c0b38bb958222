//! The last stage of a loader whose batches go to pinned memory or to a GPU.

mod assembly;
mod decoding;
mod destination;
mod narrowing;
mod preload;
mod tensors;
mod thread;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};

use self::assembly::Assembly;
use self::destination::UploadSettings;
pub(super) use self::destination::{Destination, TargetMemory};
use self::preload::Preloaded;
pub(super) use self::thread::{PendingEpoch, UploadThread};
use super::Batch;
use super::columns::{BatchColumn, BatchColumns, Memory, map_all};
use crate::base::error::{Error, Result};
use crate::device::{At, Offer, Upload, UploadStream};
use crate::format::arrays;

/// A [`Destination`] on one GPU.
pub(super) struct Uploader {
    settings: Arc<UploadSettings>,
    stream: UploadStream,
    preloaded: Preloaded,
}

/// A batch that has only to be queued on the GPU.
pub(super) struct PreparedBatch {
    upload: Upload,
    columns: BatchColumns<At>,
    /// What can still be read as Arrow.
    arrow: RecordBatch,
}

impl PreparedBatch {
    /// What it holds of the GPU's memory already.
    pub(super) fn decoded_bytes(&self) -> u64 {
        self.upload.decoded_bytes() as u64
    }
}

impl Uploader {
    pub(super) fn offer(&self) -> Result<Option<Offer>> {
        self.stream.offer()
    }

    fn only_pins(&self) -> bool {
        matches!(self.settings.target, TargetMemory::Pinned(_))
    }

    /// The part of the work that any worker can do, in any order.
    pub(super) fn prepare(&self, batch: RecordBatch, offer: Option<&Offer>) -> Result<PreparedBatch> {
        let (work, columns) = Assembly::new(&batch, self).all()?;
        let upload = self.stream.prepare(work, offer)?;
        let arrow = if self.only_pins() { batch } else { left_on_host(&columns, batch.num_rows())? };
        Ok(PreparedBatch { upload, columns, arrow })
    }

    /// Queues the batches together.
    pub(super) fn deliver(&self, group: Vec<PreparedBatch>) -> Result<Vec<Batch>> {
        let (uploads, rest): (Vec<_>, Vec<_>) =
            group.into_iter().map(|PreparedBatch { upload, columns, arrow }| (upload, (columns, arrow))).unzip();
        let placed = |memory: &dyn Fn(usize, At) -> Result<Memory>| {
            let batch = |(nth, (columns, arrow))| {
                let columns = map_all(columns, &mut |tensor| tensor.at(|at| memory(nth, at)))?;
                Ok(Batch { arrow, placed: Some(columns) })
            };
            rest.into_iter().enumerate().map(batch).collect()
        };
        self.settings.uploading.time(|| {
            if self.only_pins() {
                let pinned = self.stream.pin(uploads)?;
                return placed(&|batch, at| match at {
                    At::Sent(nth, 0) => Ok(Memory::Host(pinned[batch][nth].clone())),
                    _ => Err(Error::internal("a pinned column was computed")),
                });
            }
            let arrival = self.stream.run(&uploads)?;
            placed(&|batch, at| arrival.memory(batch, at).map(Memory::Device))
        })
    }
}

fn left_on_host(columns: &BatchColumns<At>, rows: usize) -> Result<RecordBatch> {
    let left = columns.iter().filter_map(|(field, column)| {
        let array = match column {
            BatchColumn::Other(array) if array.len() == rows => array.clone(),
            BatchColumn::Number(number) => Arc::new(arrow::array::Int64Array::from_value(*number, rows)),
            _ => return None,
        };
        Some((Field::clone(field).with_data_type(array.data_type().clone()), array))
    });
    let (fields, left): (Vec<_>, _) = left.unzip();
    arrays::batch(&Arc::new(Schema::new(fields)), left, rows)
}
