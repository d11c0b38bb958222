//! Working memory whose size the data decides, so that its lack must be an error.

use std::alloc::{Layout, alloc_zeroed};

use arrow::datatypes::ArrowNativeType;

use crate::base::error::{Error, Result};

/// Like `vec![0; len]`, which also leaves fresh pages untouched, but fails where that would abort.
pub(super) fn zeroed<T: ArrowNativeType>(len: usize) -> Result<Vec<T>> {
    let layout = Layout::array::<T>(len).map_err(|_| Error::out_of_memory())?;
    if layout.size() == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: the size is not zero.
    let memory = unsafe { alloc_zeroed(layout) };
    if memory.is_null() {
        return Err(Error::out_of_memory());
    }
    // SAFETY: the global allocator gave this memory for `len` values of `T`, of which zero bits are a valid one.
    Ok(unsafe { Vec::from_raw_parts(memory.cast(), len, len) })
}

/// Like `Vec::reserve`, but fails where that would abort.
pub(super) fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    values.try_reserve(more).map_err(|_| Error::out_of_memory())
}

#[cfg(test)]
mod tests {
    use super::zeroed;

    #[test]
    fn an_impossible_size_is_an_error() {
        assert_eq!(zeroed::<f32>(3).unwrap(), [0.0; 3]);
        assert!(zeroed::<u8>(0).unwrap().is_empty());
        assert!(zeroed::<u8>(1 << 60).is_err() && zeroed::<f32>(usize::MAX).is_err());
    }
}
