//! Stands in for `upload` without the `cuda` feature. No destination can be made.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::Batch;
use crate::base::error::{Error, Result};
use crate::base::stopwatch::Stopwatch;
use crate::device::{Offer, PinnedAllocator};
use crate::plan::rules::device::Split;

#[derive(Clone)]
pub(super) enum TargetMemory {
    Pinned(Option<PinnedAllocator>),
    Device { narrows: bool },
}

pub(super) enum Destination {}
pub(super) enum Uploader {}
pub(super) enum PreparedBatch {}

impl Destination {
    /// Only `pin_memory` gets this far, as `to_device` fails when it is called.
    pub(super) fn new(_: &Split, _: TargetMemory, _: bool) -> Result<Self> {
        Err(Error::needs_feature("cuda", "pin_memory"))
    }

    pub(super) fn choose(&self, _: Option<usize>) -> fn() -> Result<Arc<Uploader>> {
        match *self {}
    }

    pub(super) fn min_tasks(&self) -> usize {
        match *self {}
    }

    pub(super) fn uploading(&self) -> &Stopwatch {
        match *self {}
    }

    pub(super) fn bytes(&self) -> (u64, u64) {
        match *self {}
    }
}

impl Uploader {
    pub(super) fn offer(&self) -> Result<Option<Offer>> {
        match *self {}
    }

    pub(super) fn prepare(&self, _: RecordBatch, _: Option<&Offer>) -> Result<PreparedBatch> {
        match *self {}
    }

    pub(super) fn deliver(&self, _: Vec<PreparedBatch>) -> Result<Vec<Batch>> {
        match *self {}
    }
}

impl PreparedBatch {
    pub(super) fn decoded_bytes(&self) -> u64 {
        match *self {}
    }
}
