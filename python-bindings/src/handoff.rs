//! Copies of a batch in PyTorch's own memory, where its allocator, `record_stream` and CUDA graphs all work as usual.
//!
//! A copy costs PyTorch about 10 µs, and a part of one under 1 µs. So the small batches that were uploaded together are
//! copied together, one column at a time.

use std::collections::VecDeque;

use arrowfeed::arrow::datatypes::Field;
use arrowfeed::cuda::{DeviceMemory, RawStream};
use arrowfeed::host::{BatchColumns, Memory, Tensor};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::dlpack::{self, Stack};
use crate::errors::OrRaise;

struct OnDevice<'a> {
    field: &'a Field,
    tensor: &'a Tensor,
    memory: &'a DeviceMemory,
}

fn device_tensors(columns: &BatchColumns) -> Vec<OnDevice<'_>> {
    let mut all = Vec::with_capacity(columns.len());
    for (field, column) in columns {
        column.each_tensor(field, &mut |field, tensor| {
            if let Memory::Device(memory) = &tensor.memory {
                all.push(OnDevice { field, tensor, memory });
            }
        });
    }
    all
}

fn first_memory(columns: &BatchColumns) -> Option<&DeviceMemory> {
    columns.iter().find_map(|(field, column)| {
        let mut first = None;
        column.each_tensor(field, &mut |_, tensor| {
            if let Memory::Device(memory) = &tensor.memory {
                first.get_or_insert(memory);
            }
        });
        first
    })
}

/// How many bytes each tensor of `later` lies after that of `first`, if all have the same shapes and allocation.
fn distances(first: &[OnDevice], later: &BatchColumns) -> Option<Vec<usize>> {
    let later = device_tensors(later);
    let distance = |(first, later): (&OnDevice, &OnDevice)| {
        let is_alike = first.tensor.shape == later.tensor.shape && !first.tensor.shape.contains(&0);
        later.memory.offset_from(first.memory).filter(|_| is_alike)
    };
    (first.len() == later.len()).then(|| first.iter().zip(&later).map(distance).collect())?
}

/// How many batches, with the first, lie at even distances, and those distances.
fn even_run<'a>(first: &[OnDevice], upcoming: impl Iterator<Item = &'a BatchColumns>) -> (usize, Vec<usize>) {
    let mut all = upcoming.map_while(|later| distances(first, later));
    let Some(strides) = all.next() else { return (1, vec![0; first.len()]) };
    let is_even = |(distances, nth): &(Vec<usize>, usize)| {
        distances.iter().zip(&strides).all(|(&distance, &stride)| distance == nth * stride)
    };
    (2 + all.zip(2..).take_while(is_even).count(), strides)
}

/// The functions of `_handoff.TorchCopier`.
#[derive(FromPyObject)]
pub(crate) struct Copier {
    current_stream: Py<PyAny>,
    copy: Py<PyAny>,
}

pub(crate) struct Handoff {
    copier: Copier,
    /// The tensors of the next batches, which may be used on `stream`.
    copies: VecDeque<Py<PyTuple>>,
    stream: usize,
}

impl Handoff {
    pub(crate) fn new(copier: Copier) -> Self {
        Self { copier, copies: VecDeque::new(), stream: 0 }
    }

    /// A copy of each tensor that `columns` has on a GPU. The next call must be for the first of `upcoming`.
    pub(crate) fn take<'a, 'py>(
        &mut self,
        py: Python<'py>,
        columns: &BatchColumns,
        upcoming: impl Iterator<Item = &'a BatchColumns>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let mut copies = std::mem::take(&mut self.copies);
        let Some(memory) = first_memory(columns) else { return Ok(PyTuple::empty(py)) };
        let stream = self.copier.current_stream.call1(py, (memory.device(),))?.extract(py)?;
        if copies.is_empty() || stream != self.stream {
            let copied = self.copy(py, &device_tensors(columns), upcoming, stream);
            memory.release_streams();
            (copies, self.stream) = (copied?.into(), stream);
        }
        let copy = copies.pop_front().map_or_else(|| PyTuple::empty(py), |copy| copy.into_bound(py));
        self.copies = copies;
        Ok(copy)
    }

    fn copy<'a>(
        &self,
        py: Python<'_>,
        tensors: &[OnDevice],
        upcoming: impl Iterator<Item = &'a BatchColumns>,
        stream: usize,
    ) -> PyResult<Vec<Py<PyTuple>>> {
        let (count, strides) = even_run(tensors, upcoming);
        let capsule = |(&OnDevice { field, tensor, memory }, stride): (&OnDevice, usize)| {
            // SAFETY: it is PyTorch's current stream on this GPU, and the caller releases it before that can change.
            let address = unsafe { memory.on_stream(stream as RawStream) }.or_raise()?;
            let (dtype, stack) = (dlpack::DataType::of(field, &tensor.data_type), Stack { count, stride });
            dlpack::capsule(py, (memory, address), dtype, &tensor.shape, (count > 1).then_some(stack), false)
        };
        let capsules = tensors.iter().zip(strides).map(capsule).collect::<PyResult<Vec<_>>>()?;
        self.copier.copy.call1(py, (capsules, count))?.extract(py)
    }
}
