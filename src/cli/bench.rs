//! The loader's speed on the user's own files.

use std::time::Instant;

use indicatif::HumanCount;
use serde::Serialize;
use serde_json::json;

use super::arguments::Bench;
use super::console::Screen;
use crate::Dataset;
use crate::base::error::{Error, Result};
use crate::base::size::bytes;
use crate::format::arrays::batch_bytes;

#[derive(Serialize)]
struct Speed {
    rows_per_second: f64,
    bytes_per_second: f64,
    /// Includes building any index or cache. The rates do not.
    first_batch_seconds: f64,
}

fn measure(dataset: &Dataset, bench: &Bench) -> Result<Speed> {
    let began = Instant::now();
    let mut builder = dataset.batch(bench.batch_size.get())?.loader().rank(0, 1);
    if let Some(threads) = bench.threads {
        builder = builder.threads(threads.get());
    }
    let loader = builder.build()?;
    let mut batches = (0..).flat_map(|epoch| loader.epoch(epoch));
    batches.next().transpose()?;
    let (first_batch_seconds, began, mut rows, mut size) = (began.elapsed().as_secs_f64(), Instant::now(), 0, 0);
    for batch in batches {
        crate::base::interrupt::poll()?;
        let batch = batch?;
        batch.arrow().columns().iter().for_each(|column| touch(&column.to_data()));
        (rows, size) = (rows + batch.arrow().num_rows(), size + batch_bytes(batch.arrow()));
        if began.elapsed() >= bench.seconds {
            break;
        }
    }
    let seconds = began.elapsed().as_secs_f64();
    Ok(Speed { rows_per_second: rows as f64 / seconds, bytes_per_second: size as f64 / seconds, first_batch_seconds })
}

/// Adjacent rows of a mapped file are delivered unread, and a trainer would read them.
fn touch(data: &arrow::array::ArrayData) {
    let mut copy = arrow::array::MutableArrayData::new(vec![data], false, data.len());
    std::hint::black_box((copy.try_extend(0, 0, data.len()).is_ok(), copy));
}

pub(super) fn run(screen: &mut Screen, bench: &Bench) -> Result<()> {
    let dataset = bench.input.open()?;
    if dataset.is_empty()? {
        return Err(Error::invalid("there are no rows to read"));
    }
    let (sequential, shuffled) = (measure(&dataset, bench)?, measure(&dataset.shuffle(0)?, bench)?);
    let line = |name: &str, speed: &Speed| {
        let (rows, size) = (HumanCount(speed.rows_per_second as u64).to_string(), bytes(speed.bytes_per_second as u64));
        format!("{name:10} {rows:>13} rows/s {size:>10}/s   first batch after {:.3} s", speed.first_batch_seconds)
    };
    let text = format!("{}\n{}", line("sequential", &sequential), line("shuffled", &shuffled));
    screen.report(json!({"sequential": sequential, "shuffled": shuffled}), text)
}
