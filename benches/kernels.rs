//! The permutation and the gather kernel, on one thread, over a mapped file larger than the processor's cache.
//!
//! `cargo bench --bench kernels`. The comparison with other loaders is `benches/compare.py`.
#![allow(clippy::unwrap_used, missing_docs, reason = "a failure here ends a benchmark")]

use std::hint::black_box;
use std::sync::Arc;

use arrowfeed::Dataset;
use arrowfeed::arrow::array::{ArrayRef, FixedSizeListArray, Int32Array, Int64Array, ListArray, StringArray};
use arrowfeed::arrow::buffer::OffsetBuffer;
use arrowfeed::arrow::datatypes::{DataType, Field};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};

const BYTES: usize = 256 << 20;

fn epochs(criterion: &mut Criterion, name: &str, dataset: &Dataset, size: usize) {
    let mut group = criterion.benchmark_group(name);
    group.sample_size(10).throughput(Throughput::Elements(dataset.len().unwrap()));
    for (order, dataset) in [("sequential", dataset.clone()), ("shuffled", dataset.shuffle(0).unwrap())] {
        let (loader, mut epochs) = (dataset.batch(size).unwrap().loader().threads(1).build().unwrap(), 0..);
        group.bench_function(order, |bencher| {
            bencher.iter(|| loader.epoch(epochs.next().unwrap()).for_each(|batch| drop(black_box(batch.unwrap()))));
        });
    }
}

fn permutation(criterion: &mut Criterion) {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..1000));
    let no_columns = Dataset::from_dict([("id", ids)]).unwrap().drop(["id"]).unwrap();
    epochs(criterion, "order", &no_columns.repeat(3000).unwrap(), 4096);
}

fn gather(criterion: &mut Criterion) {
    let item = Arc::new(Field::new_list_field(DataType::Int32, true));
    let ids = || Arc::new(Int32Array::from_iter_values(0..(BYTES / 4) as i32));
    let lengths = |mean: usize, rows: usize| (0..rows).map(move |row| mean / 2 + row * 7919 % mean);
    let strings = |mean: usize| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(lengths(mean, BYTES / mean).map(|len| "x".repeat(len))))
    };
    let columns: [(&str, usize, &dyn Fn() -> ArrayRef); 5] = [
        ("int64", 4096, &|| Arc::new(Int64Array::from_iter_values(0..(BYTES / 32) as i64))),
        ("string of 64 B", 1024, &|| strings(64)),
        ("string of 512 B", 1024, &|| strings(512)),
        ("tensor of 2 KiB", 64, &|| Arc::new(FixedSizeListArray::new(Arc::clone(&item), 512, ids(), None))),
        ("list of 4 KiB", 64, &|| {
            let offsets = OffsetBuffer::from_lengths(lengths(1024, BYTES / 4200));
            Arc::new(ListArray::new(Arc::clone(&item), offsets, ids(), None))
        }),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (name, size, column) in columns {
        let path = folder.path().join("data.arrow");
        Dataset::from_dict([("value", column())]).unwrap().write_arrow(&path).unwrap();
        epochs(criterion, name, &Dataset::open(&path).unwrap(), size);
    }
}

criterion_group!(benches, permutation, gather);
criterion_main!(benches);
