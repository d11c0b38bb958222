//! Fuzzes the parser that `ARROWFEED_FUZZ` names, through the public API.
//!
//! The first byte of an input chooses how the rest is read. Errors are the right answer to bad input, so they are
//! dropped: only what [`faults`] describes counts.

#![no_main]

mod checksums;
mod faults;
mod files;
mod languages;
mod media;

use std::path::PathBuf;
use std::sync::LazyLock;

use arrowfeed::arrow::array::RecordBatch;
use arrowfeed::{Dataset, Format, Result};
use files::Layout;

/// A few bytes may rightly stand for any number of rows.
const MOST_ROWS: u64 = 5_000;

/// Holds the input's files and the cache.
static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| {
    let parent = std::env::var_os("ARROWFEED_FUZZ_SCRATCH").map_or_else(std::env::temp_dir, PathBuf::from);
    parent.join(format!("arrowfeed-fuzz-{}", std::process::id()))
});

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("ARROWFEED_FUZZ").unwrap_or_default());

fn parse(way: u8, content: &[u8]) -> Result<()> {
    let open = |format, names| Layout { format, names }.read(way, content);
    match PARSER.as_str() {
        "arrow" => open(Format::Arrow, &["a.arrow"]),
        "parquet" | "snappy" => open(Format::Parquet, &["a.parquet"]),
        "csv" => open(Format::Csv, &["a.csv"]),
        "json" => open(Format::Json, &["a.json"]),
        "text" => open(Format::Text, &["a.txt"]),
        "megatron" => open(Format::Megatron, &["a.idx", "a.bin"]),
        "raw" => open(Format::Raw, &["a.bin"]),
        "idx" => open(Format::Idx, &["a-images-idx3-ubyte", "a-labels-idx1-ubyte"]),
        "coco" => open(Format::Coco, &["a.json", "a.png"]),
        "numpy" => open(Format::Numpy, &["a.npy"]),
        "tfrecord" => open(Format::TfRecord, &["a.tfrecord"]),
        "webdataset" => open(Format::WebDataset, &["a.tar"]),
        "recordio" => open(Format::RecordIo, &["a.rec", "a.idx"]),
        "lmdb" => open(Format::Lmdb, &["data.mdb"]),
        "mindrecord" => open(Format::MindRecord, &["a.mindrecord"]),
        "mds" => open(Format::Mds, &["index.json", "shard.00000.mds"]),
        "jpeg" | "image" => media::image(way, content),
        "audio" => media::audio(way, content),
        "video" => media::video(way, content),
        "volume" => media::volume(way, content),
        "state" => languages::state(way, &String::from_utf8_lossy(content)),
        "sql" => languages::sql(way, &String::from_utf8_lossy(content)),
        "glob" => languages::glob(&String::from_utf8_lossy(content)),
        "plan" => languages::plan(content),
        other => {
            eprintln!("ARROWFEED_FUZZ is {other:?}; set it to one of the parsers in scripts/fuzz");
            std::process::exit(2)
        }
    }
}

/// Reads the first rows in order.
fn read(dataset: &Dataset) -> Result<Vec<RecordBatch>> {
    dataset.limit(MOST_ROWS)?.iter()?.take(8).map(|batch| batch.inspect(faults::check_arrays)).collect()
}

/// Reads the first shuffled batches through a loader.
fn load(dataset: &Dataset, size: usize) -> Result<()> {
    let loader = dataset.shuffle(0)?.batch(size)?.loader().prefetch(1).build()?;
    loader.epoch(0).take(3).try_for_each(|batch| batch.map(|batch| faults::check_arrays(batch.arrow())))
}

fn set_variable(name: &str, value: impl AsRef<std::ffi::OsStr>) {
    // SAFETY: other threads read the environment only through Rust's lock on it.
    unsafe { std::env::set_var(name, value) }
}

libfuzzer_sys::fuzz_target!(
    init: {
        set_variable("ARROWFEED_CACHE", SCRATCH.join("cache"));
        set_variable("ARROWFEED_CACHE_LIMIT", "64MB");
        set_variable("ARROWFEED_THREADS", "1");
        faults::watch();
    },
    |input: &[u8]| {
        if let Some((&way, content)) = input.split_first() {
            faults::during(input, || {
                // This shows whether seeds get past the first checks.
                if let (Err(error), Some(_)) = (parse(way, content), std::env::var_os("ARROWFEED_FUZZ_ERRORS")) {
                    eprintln!("error: {error}");
                }
            });
            _ = std::fs::remove_dir_all(&*SCRATCH);
        }
    }
);
