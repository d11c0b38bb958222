//! For each epoch, a sparse prefix sum of the lengths in that epoch's order says where any token is.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::UInt32Type;
use parking_lot::Mutex;

use super::{Node, Staged};
use crate::base::error::Result;
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::cache::{Fingerprint, Fingerprinter, cached_blob};
use crate::order::{Slot, cut};

/// Documents to each entry of the prefix sum.
const STRIDE: u64 = 32;
/// About a millisecond of work.
const DOCUMENTS_PER_TASK: u64 = STRIDE << 11;
/// A shuffled repeat reads this many epochs side by side without building any twice.
const REMEMBERED_EPOCHS: usize = 256;

/// The length of each document, and the prefix sums made of them.
pub(crate) struct PackIndex {
    lengths: Arc<dyn Node>,
    fingerprint: Fingerprint,
    varies: bool,
    sums: Mutex<HashMap<u64, ScalarBuffer<u64>>>,
}

pub(crate) fn lengths_at(
    lengths: &dyn Node,
    epoch: u64,
    documents: impl IntoIterator<Item = u64>,
) -> Result<ScalarBuffer<u32>> {
    let batch = lengths.fetch(&Slot::in_epoch(epoch, documents), &Staged::default())?;
    Ok(batch.column(0).as_primitive::<UInt32Type>().values().clone())
}

impl PackIndex {
    pub(crate) fn new(lengths: Arc<dyn Node>, fingerprint: Fingerprint, varies: bool) -> Self {
        Self { lengths, fingerprint, varies, sums: Mutex::default() }
    }

    /// The tokens before every `STRIDE`th document of the epoch, then the total.
    pub(crate) fn sums(&self, epoch: u64) -> Result<ScalarBuffer<u64>> {
        let epoch = if self.varies { epoch } else { 0 };
        if let Some(sums) = self.sums.lock().get(&epoch) {
            return Ok(sums.clone());
        }
        let (documents, lengths) = (self.lengths.len(), Arc::clone(&self.lengths));
        let key = Fingerprinter::new("pack").part(self.fingerprint).number(epoch).finish();
        let blob = cached_blob(key, documents / STRIDE * 8, |blob| {
            let (progress, mut total) = (Progress::new("Placing documents", documents), 0);
            let add_up = move |documents: Range<u64>| {
                let lengths = lengths_at(&*lengths, epoch, documents)?;
                progress.advance(lengths.len() as u64);
                Ok(lengths.chunks(STRIDE as usize).map(|part| part.iter().copied().map(u64::from).sum()).collect())
            };
            blob.write_words(&[0])?;
            Workers::current()?.map(cut(0..documents, DOCUMENTS_PER_TASK), add_up).try_for_each(|sums| {
                let mut sums: Vec<u64> = sums?;
                for sum in &mut sums {
                    total += *sum;
                    *sum = total;
                }
                blob.write_words(&sums)
            })
        })?;
        let mut known = self.sums.lock();
        if known.len() >= REMEMBERED_EPOCHS {
            known.clear();
        }
        Ok(known.entry(epoch).or_insert(blob.into()).clone())
    }

    /// Adds the pieces of the documents that hold `tokens`. `sums` are those of the epoch.
    pub(crate) fn locate(&self, epoch: u64, sums: &[u64], tokens: Range<u64>, pieces: &mut Vec<Piece>) -> Result<()> {
        let (first, end) =
            (sums.partition_point(|&sum| sum <= tokens.start) - 1, sums.partition_point(|&sum| sum < tokens.end));
        let documents = first as u64 * STRIDE..(end as u64 * STRIDE).min(self.lengths.len());
        let mut start = sums[first];
        for (position, &length) in documents.clone().zip(&lengths_at(&*self.lengths, epoch, documents)?) {
            let end = start + u64::from(length);
            let (from, to) = (start.max(tokens.start), end.min(tokens.end));
            if from < to {
                let items = (from - start) as usize..(to - start) as usize;
                pieces.push(Piece {
                    document: Slot { position, epoch, variation: 0 },
                    items,
                    document_len: length as usize,
                });
            }
            start = end;
        }
        Ok(())
    }
}

pub(crate) struct Piece {
    pub(crate) document: Slot,
    pub(crate) items: Range<usize>,
    pub(crate) document_len: usize,
}
