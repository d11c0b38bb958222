//! Where a loader's batches go. The GPU is chosen anew for each epoch, and opened only for its first batch.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::plan::Plan;
use arrow::datatypes::{DataType, Field, FieldRef};
use parking_lot::Mutex;

use super::preload::{self, PreloadOptions};
use super::{Uploader, narrowing};
use crate::base::error::Result;
use crate::base::stopwatch::Stopwatch;
use crate::device::{self, PinnedAllocator, Traffic, UploadStream};
use crate::loader::IS_PADDING;
use crate::plan::rules::device::{Split, Value};

#[derive(Clone)]
pub(in crate::loader) enum TargetMemory {
    /// Pinned memory of our own, or a framework's.
    Pinned(Option<PinnedAllocator>),
    /// A GPU. With `narrows`, numbers of 64 bits go there in 32.
    Device { narrows: bool },
}

/// The options of an upload, which are the same on any GPU.
pub(super) struct UploadSettings {
    pub(super) target: TargetMemory,
    pub(super) ahead: usize,
    pub(super) outputs: Vec<(FieldRef, Value)>,
    pub(super) uploading: Stopwatch,
}

impl UploadSettings {
    pub(super) fn narrows(&self) -> bool {
        matches!(self.target, TargetMemory::Device { narrows: true })
    }

    fn options(&self) -> PreloadOptions {
        let mut audio = Vec::new();
        for (_, value) in &self.outputs {
            value.each(&mut |value| {
                if let Value::Features { input, features, .. } = value
                    && features.takes_samples()
                {
                    audio.extend(input.preloaded().map(|field| field.name().clone()));
                }
            });
        }
        let narrow = if self.narrows() { narrowing::given_as_kept(&self.outputs) } else { Vec::new() };
        PreloadOptions { narrow, audio }
    }
}

pub(in crate::loader) struct Destination {
    settings: Arc<UploadSettings>,
    /// The GPU that `"cuda:N"` names.
    index: Option<usize>,
    preloaded: Option<Plan>,
    decodes: bool,
    traffic: Arc<Traffic>,
    opened: Mutex<Option<Arc<Uploader>>>,
}

impl Destination {
    /// Fails without a driver, such a GPU, or a library that an operator needs. It makes no context on any GPU.
    pub(in crate::loader) fn new(split: &Split, target: TargetMemory, marks_padding: bool) -> Result<Self> {
        let index = split.placement.index()?;
        device::check_index(index.unwrap_or(0))?;
        let uses = |test: fn(&Value) -> bool| split.outputs.iter().any(|(_, value)| value.involves(test));
        let decodes = uses(Value::is_decoded);
        if decodes {
            device::check_nvjpeg()?;
        }
        if uses(|value| matches!(value, Value::Features { features, .. } if features.takes_samples())) {
            device::check_cufft()?;
        }
        let padding = marks_padding.then(|| Arc::new(Field::new(IS_PADDING, DataType::Boolean, true)));
        let outputs = split.outputs.iter().cloned().chain(padding.map(|field| (field.clone(), Value::Sent(field))));
        let ahead = split.placement.ahead;
        let settings =
            Arc::new(UploadSettings { target, ahead, outputs: outputs.collect(), uploading: Stopwatch::default() });
        if settings.narrows() {
            split.outputs.iter().try_for_each(narrowing::refuse_wide_casts)?;
        }
        let (traffic, opened) = Default::default();
        Ok(Self { settings, index, preloaded: split.preloaded.clone(), decodes, traffic, opened })
    }

    /// Chooses the GPU now, and gives what opens it. `current` is the framework's, if that has a notion of its own.
    pub(in crate::loader) fn choose(
        self: &Arc<Self>,
        current: Option<usize>,
    ) -> impl Fn() -> Result<Arc<Uploader>> + use<> {
        let index = self.index.or(current).map_or_else(device::current_index, Ok);
        let destination = Arc::clone(self);
        move || destination.open(index.clone()?)
    }

    /// Opens that GPU and preloads, unless the last epoch ran there too.
    fn open(&self, index: usize) -> Result<Arc<Uploader>> {
        device::check_process()?;
        let mut opened = self.opened.lock();
        if let Some(same) = opened.take().filter(|uploader| uploader.stream.index() == index) {
            return Ok(Arc::clone(opened.insert(same)));
        }
        let settings = Arc::clone(&self.settings);
        let allocator = if let TargetMemory::Pinned(allocator) = &settings.target { allocator.clone() } else { None };
        let stream = UploadStream::open(index, settings.ahead, allocator, Arc::clone(&self.traffic))?;
        let preloaded = self
            .preloaded
            .as_ref()
            .map(|rows| preload::load(&stream, rows, Arc::new(settings.options())))
            .transpose()?;
        let uploader = Uploader { settings, stream, preloaded: preloaded.unwrap_or_default() };
        Ok(Arc::clone(opened.insert(Arc::new(uploader))))
    }

    /// How many batches have to be in the making to keep the GPU's decoder busy, whatever their size: one for each
    /// decoder, and one that is being read.
    pub(in crate::loader) fn min_tasks(&self) -> usize {
        if self.decodes { device::MAX_DECODERS + 1 } else { 1 }
    }

    pub(in crate::loader) fn uploading(&self) -> &Stopwatch {
        &self.settings.uploading
    }

    /// The bytes that went to pinned memory, and how many of them were copied there rather than made there.
    pub(in crate::loader) fn bytes(&self) -> (u64, u64) {
        (self.traffic.pinned.load(Ordering::Relaxed), self.traffic.copied.load(Ordering::Relaxed))
    }
}
