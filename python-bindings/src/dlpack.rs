//! DLPack's structures, as `dlpack.h` declares them, and the capsules that carry them.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use arrowfeed::arrow::datatypes::{DataType as ArrowType, Field};
use arrowfeed::cuda::DeviceMemory;
use arrowfeed::host::is_bfloat16;
use pyo3::ffi;
use pyo3::prelude::*;

pub(crate) const CUDA: i32 = 2;

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl DataType {
    /// The name of each code, from 0.
    const KINDS: [&str; 7] = ["int", "uint", "float", "handle", "bfloat", "complex", "bool"];

    /// That of `field`'s values, which are stored as `stored`.
    pub(crate) fn of(field: &Field, stored: &ArrowType) -> Self {
        let code = match stored {
            ArrowType::UInt16 if is_bfloat16(field) => 4,
            ArrowType::Boolean => 6,
            _ if stored.is_floating() => 2,
            _ => stored.is_unsigned_integer().into(),
        };
        Self { code, bits: 8 * stored.primitive_width().unwrap_or(1) as u8, lanes: 1 }
    }

    pub(crate) fn bytes(self) -> usize {
        usize::from(self.bits / 8)
    }

    /// As in NumPy.
    pub(crate) fn name(self) -> String {
        match Self::KINDS[usize::from(self.code)] {
            "bool" => "bool".to_owned(),
            kind => format!("{kind}{}", self.bits),
        }
    }
}

/// A first axis of `count` tensors, which lie `stride` bytes apart.
pub(crate) struct Stack {
    pub(crate) count: usize,
    pub(crate) stride: usize,
}

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    dtype: DataType,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
}

#[repr(C)]
struct Managed {
    tensor: Tensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: Tensor,
}

trait Carried {
    /// A consumer renames the capsule, and then has to call the deleter itself.
    const UNUSED: &CStr;

    fn context(&self) -> *mut c_void;
}

impl Carried for Managed {
    const UNUSED: &CStr = c"dltensor";

    fn context(&self) -> *mut c_void {
        self.context
    }
}

impl Carried for Versioned {
    const UNUSED: &CStr = c"dltensor_versioned";

    fn context(&self) -> *mut c_void {
        self.context
    }
}

/// It holds no Python object, since the deleter may run on any thread, without the GIL.
struct Context {
    _memory: DeviceMemory,
    /// The shape, and then the strides.
    numbers: Vec<i64>,
}

unsafe extern "C" fn delete<T: Carried>(carried: *mut T) {
    // SAFETY: both are boxes from `capsule`, and DLPack calls a deleter once.
    drop(unsafe { Box::from_raw(Box::from_raw(carried).context().cast::<Context>()) });
}

unsafe extern "C" fn delete_if_unused<T: Carried>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes a capsule. One that still has this name still owns its pointer. Neither call raises.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, T::UNUSED.as_ptr()) == 1 {
            delete::<T>(ffi::PyCapsule_GetPointer(capsule, T::UNUSED.as_ptr()).cast());
        }
    }
}

fn wrap<T: Carried>(py: Python<'_>, carried: T) -> PyResult<Bound<'_, PyAny>> {
    let carried = Box::into_raw(Box::new(carried));
    // SAFETY: the name is static, and the capsule owns the box unless it could not be made.
    unsafe {
        let capsule = ffi::PyCapsule_New(carried.cast(), T::UNUSED.as_ptr(), Some(delete_if_unused::<T>));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(carried))
    }
}

/// A writable, row-major tensor at `address`, which lies in `memory`.
pub(crate) fn capsule<'py>(
    py: Python<'py>,
    (memory, address): (&DeviceMemory, u64),
    dtype: DataType,
    shape: &[usize],
    stack: Option<Stack>,
    is_versioned: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let strides = (1..=shape.len()).map(|axis| shape[axis..].iter().map(|&side| side.max(1)).product());
    let (count, stride) = stack.map(|Stack { count, stride }| (count, stride / dtype.bytes())).unzip();
    let numbers = count.into_iter().chain(shape.iter().copied()).chain(stride).chain(strides);
    let numbers: Vec<_> = numbers.map(|number| number as i64).collect();
    let rank = numbers.len() / 2;
    let mut context = Box::new(Context { _memory: memory.clone(), numbers });
    let numbers = context.numbers.as_mut_ptr();
    let tensor = Tensor {
        data: if shape.contains(&0) { null_mut() } else { address as *mut c_void },
        device_type: CUDA,
        device_id: memory.device() as i32,
        ndim: rank as i32,
        dtype,
        shape: numbers,
        strides: numbers.wrapping_add(rank),
        byte_offset: 0,
    };
    let context = Box::into_raw(context).cast();
    match is_versioned {
        true => wrap(py, Versioned { version: [1, 0], context, deleter: delete, flags: 0, tensor }),
        false => wrap(py, Managed { tensor, context, deleter: delete }),
    }
}
