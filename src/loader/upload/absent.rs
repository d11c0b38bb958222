//! Stands in for `upload` without the `cuda` feature. No uploader can be made.

use std::convert::Infallible;

use arrow::array::RecordBatch;

use super::Batch;
use crate::base::error::{Error, Result};
use crate::base::stopwatch::Stopwatch;
use crate::device::Offer;
use crate::plan::device::Split;

#[derive(Clone, Copy)]
pub(super) enum Target {
    Pinned,
    Device { narrows: bool },
}

pub(super) struct Uploader {
    never: Infallible,
    pub(super) uploading: Stopwatch,
}

pub(super) enum Prepared {}

impl Uploader {
    /// Only `pin_memory` gets this far, as `to_device` fails when it is called.
    pub(super) fn new(_: &Split, _: Target, _: bool) -> Result<Self> {
        Err(Error::needs_feature("cuda", "pin_memory"))
    }

    pub(super) fn offer(&self) -> Result<Option<Offer>> {
        match self.never {}
    }

    pub(super) fn bytes(&self) -> (u64, u64) {
        match self.never {}
    }

    pub(super) fn prepare(&self, _: RecordBatch, _: Option<&Offer>) -> Result<Prepared> {
        match self.never {}
    }

    pub(super) fn deliver(&self, _: Prepared) -> Result<Batch> {
        match self.never {}
    }
}
