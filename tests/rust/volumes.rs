use std::sync::Arc;

use arrowfeed::arrow::array::{ArrayRef, BinaryArray};
use arrowfeed::{Batch, Dataset, ErrorKind, col, volume};

/// A big-endian `.npy` file of the shape `[2, 3, 4]` whose values count from 0 as they are stored.
fn file(descr: &str, fortran_order: &str) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': (2, 3, 4), }}\n");
    let values: Vec<_> = (0..24_i16).flat_map(i16::to_be_bytes).collect();
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &values].concat()
}

fn copies(file: Vec<u8>, count: usize) -> Dataset {
    Dataset::from_dict([("file", Arc::new(BinaryArray::from_iter_values(vec![file; count])) as ArrayRef)]).unwrap()
}

fn whole(dataset: &Dataset) -> arrowfeed::Result<Batch> {
    dataset.batch(100)?.loader().build()?.epoch(0).next().unwrap()
}

#[test]
fn a_file_in_fortran_order_is_cropped_flipped_and_padded() {
    let chain = volume::decode(col("file"), 3).crop([1, 1, 2], [1, 2, 2]).flip(-1).pad([0, 1]).axes(2).fill(-1);
    let batch = whole(&copies(file(">i2", "True"), 1).map("part", chain).unwrap()).unwrap();
    let (values, shape) = batch.tensor::<f32>("part").unwrap();
    assert_eq!(shape, [1, 1, 2, 3]);
    assert_eq!(values, [21.0, 15.0, -1.0, 23.0, 17.0, -1.0]);
}

#[test]
fn labels_follow_random_steps() {
    let chain = volume::decode(col("file"), 3).dtype("uint8").labels(col("file")).random_crop(2).random_flip();
    let rows = copies(file(">i2", "False"), 40).map("patch", chain).unwrap().unnest("patch", "").unwrap();
    let batch = whole(&rows).unwrap();
    let (values, shape) = batch.tensor::<u8>("volume").unwrap();
    assert_eq!(shape, [40, 2, 2, 2]);
    assert_eq!(values, batch.tensor::<u8>("labels").unwrap().0);
    assert!(values.chunks(8).any(|patch| patch != &values[..8]));
}

#[test]
fn the_first_axis_of_a_file_is_its_rows() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("counts.npy");
    std::fs::write(&path, file(">i2", "False")).unwrap();
    let batch = whole(&Dataset::open(path.to_str().unwrap()).unwrap()).unwrap();
    let (values, shape) = batch.tensor::<i16>("array").unwrap();
    assert_eq!(shape, [2, 3, 4]);
    assert_eq!(values, (0..24).collect::<Vec<_>>());
}

#[test]
fn pickled_objects_are_refused() {
    let rows = copies(file("|O", "False"), 1).map("volume", volume::decode(col("file"), 3)).unwrap();
    let error = whole(&rows).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Data);
    assert!(error.to_string().contains("pickled"), "{error}");
}
