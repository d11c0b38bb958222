//! The calls of several batches as few launches.
//!
//! A launch costs the host some microseconds, which is more than a small call takes the GPU. So all calls of one kernel
//! in one stage are one launch, whose arguments are uploaded with the batches.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CStr;

use super::driver::{CurrentGpu, DriverObject, Handle};
use super::fft::{Fft, FftPlan};
use super::work::{At, GpuFunction, Work};
use crate::base::error::Result;

struct Launch {
    function: GpuFunction,
    /// The place of its first argument among those of all launches.
    first: usize,
    calls: u16,
    threads: usize,
}

pub(super) struct Schedule {
    launches: Vec<Launch>,
    pub(super) arguments: Vec<usize>,
}

impl Schedule {
    /// `resolve` is given the number of a batch, and one of its arguments.
    pub(super) fn new<'a>(batches: impl Iterator<Item = &'a Work>, resolve: impl Fn(usize, At) -> usize) -> Self {
        let mut merged = BTreeMap::<_, Vec<_>>::new();
        for (nth, work) in batches.enumerate() {
            for call in &work.calls {
                let arguments = &work.arguments[call.arguments.clone()];
                merged.entry((call.stage, call.function)).or_default().push((nth, arguments));
            }
        }
        let mut launches = Vec::new();
        let mut arguments = Vec::new();
        for ((_, function), calls) in merged {
            let max_calls = if let GpuFunction::Kernel(_) = function { u16::MAX.into() } else { 1 };
            for calls in calls.chunks(max_calls) {
                let mut launch = Launch { function, first: arguments.len(), calls: calls.len() as u16, threads: 0 };
                for &(nth, call) in calls {
                    launch.threads = launch.threads.max(resolve(nth, call[0]));
                    arguments.extend(call.iter().map(|&at| resolve(nth, at)));
                }
                launches.push(launch);
            }
        }
        Self { launches, arguments }
    }
}

/// The kernels and FFT plans of one stream, each made on its first use.
#[derive(Default)]
pub(super) struct Launcher {
    module: Option<DriverObject>,
    kernels: HashMap<&'static CStr, Handle>,
    plans: HashMap<Fft, FftPlan>,
}

impl Launcher {
    /// # Safety
    /// The schedule's arguments will be at `uploaded`. They and the memory that they name stay until the work has run.
    pub(super) unsafe fn run(
        &mut self,
        gpu: &CurrentGpu,
        all: &Schedule,
        uploaded: usize,
        stream: &DriverObject,
    ) -> Result<()> {
        for &Launch { function, first, calls, threads } in &all.launches {
            // SAFETY: by the caller, and `Work` has sized every result for its function.
            unsafe {
                match function {
                    GpuFunction::Kernel(name) => {
                        let arguments = uploaded + first * size_of::<usize>();
                        gpu.launch(self.kernel(gpu, name)?, arguments, calls, threads, stream)?;
                    }
                    GpuFunction::Fft(fft) => {
                        self.plan(gpu, fft, stream)?.run(gpu, all.arguments[first + 1], all.arguments[first])?;
                    }
                }
            }
        }
        Ok(())
    }

    fn kernel(&mut self, gpu: &CurrentGpu, name: &'static CStr) -> Result<Handle> {
        if let Some(&known) = self.kernels.get(name) {
            return Ok(known);
        }
        let module = self.module.take().map_or_else(|| gpu.kernels(), Ok)?;
        let kernel = gpu.kernel(self.module.insert(module), name)?;
        Ok(*self.kernels.entry(name).or_insert(kernel))
    }

    fn plan(&mut self, gpu: &CurrentGpu, fft: Fft, stream: &DriverObject) -> Result<&FftPlan> {
        let plan = self.plans.remove(&fft).map_or_else(|| FftPlan::new(gpu, fft, stream), Ok)?;
        Ok(self.plans.entry(fft).or_insert(plan))
    }
}
