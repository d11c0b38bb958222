//! The GPU from Rust, on the stand-in driver.

use std::ffi::{CStr, CString, c_char};
use std::process::Command;
use std::sync::Arc;

use arrowfeed::arrow::array::{ArrayRef, ListArray, StringArray};
use arrowfeed::arrow::datatypes::{DataType, Field, Int32Type};
use arrowfeed::{Dataset, ErrorKind, Placement, cuda};

/// Loads the stand-in, and gives the function that reports its faults.
fn stand_in() -> impl Fn() -> String {
    let folder = tempfile::tempdir().unwrap();
    let build = "tests/device/stand_in/build";
    assert!(Command::new(build).arg(folder.path()).status().unwrap().success());
    let path = CString::new(folder.path().join("libcuda.so.1").to_str().unwrap()).unwrap();
    // SAFETY: the library has a function of this name and type, and is never unloaded.
    let faults: extern "C" fn() -> *const c_char = unsafe {
        std::mem::transmute(libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"stand_in_faults".as_ptr()))
    };
    // SAFETY: it gives a string that lasts until its next call.
    move || unsafe { CStr::from_ptr(faults()) }.to_string_lossy().into_owned()
}

#[test]
fn batches_arrive_as_typed_tensors() {
    let faults = stand_in();
    assert_eq!(cuda::device_count(), 2);
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>((0..9).map(|row| Some((0..row).map(Some))));
    let names = StringArray::from_iter_values((0..9).map(|row| row.to_string()));
    let rows = Dataset::from_dict([("ids", Arc::new(lists) as ArrayRef), ("name", Arc::new(names))]).unwrap();
    let batches = rows.map("n", "cast(name as int)").unwrap().shuffle(0).unwrap().batch(4).unwrap();
    for preload in [false, true] {
        let moved = batches.to_device(Placement::new("cuda:1").preload(preload)).unwrap();
        let moved = moved.cast([Field::new("n", DataType::Int64, true)]).unwrap().loader().build().unwrap();
        let pinned = batches.loader().pin_memory(true).build().unwrap();
        assert_eq!(moved.epoch(0).count(), 3);
        for (batch, pinned) in moved.epoch(1).zip(pinned.epoch(1)) {
            let (batch, pinned) = (batch.unwrap(), pinned.unwrap());
            let (expected, shape) = pinned.tensor::<i32>("n").unwrap();
            let numbers = batch.device_tensor::<i64>("n").unwrap();
            assert_eq!((numbers.shape(), numbers.memory().device()), (&shape[..], 1));
            assert_eq!(numbers.to_vec().unwrap(), expected.iter().map(|&n| i64::from(n)).collect::<Vec<_>>());
            // SAFETY: null is the default stream.
            let address = unsafe { numbers.memory().on_stream(std::ptr::null_mut()) }.unwrap();
            let (same, event) = numbers.memory().with_event();
            assert!(address == same && !event.is_null());

            let (items, offsets) = batch.device_lists::<i32>("ids").unwrap();
            assert_eq!(items.to_vec().unwrap(), expected.iter().flat_map(|&n| 0..n).collect::<Vec<_>>());
            assert_eq!(offsets.to_vec().unwrap().last(), Some(&(items.len() as i64)));
            assert_eq!(batch.arrow().columns(), [pinned.arrow()["name"].clone()]);

            assert!(batch.tensor::<i64>("n").unwrap_err().to_string().contains("use device_tensor"));
            assert!(batch.device_tensor::<f32>("n").unwrap_err().to_string().contains("are Int64, not Float32"));
            assert!(pinned.device_tensor::<i32>("n").unwrap_err().to_string().contains("on the host"));
        }
    }
    assert_eq!(batches.to_device("cuda:2").unwrap().loader().build().err().unwrap().kind(), ErrorKind::Device);
    assert_eq!(faults(), "");
}
