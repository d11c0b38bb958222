//! Inputs that are one row of a column of files. The functions are planned once, as planning is slower than decoding.

use std::sync::{Arc, OnceLock};

use arrowfeed::arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use arrowfeed::{Compiled, Expr, Result, audio, col, image, video, volume};

use crate::{checksums, faults};

/// The default limits allow results that are larger than the fuzzer's own limit on memory.
const MOST_ELEMENTS: u64 = 1 << 18;

fn apply(way: u8, content: &[u8], choices: fn() -> Result<Vec<Expr>>) -> Result<()> {
    static FUNCTIONS: OnceLock<Vec<Compiled>> = OnceLock::new();
    let row = RecordBatch::try_from_iter([("file", Arc::new(BinaryArray::from_vec(vec![content])) as ArrayRef)])?;
    let compile = |expr| Compiled::seeded(row.schema(), 0, [("result", expr)]);
    let functions = FUNCTIONS.get_or_init(|| {
        choices().and_then(|all| all.into_iter().map(compile).collect()).unwrap_or_else(|error| {
            eprintln!("the fuzzer's own functions are wrong: {error}");
            std::process::exit(2)
        })
    });
    functions[usize::from(way) % functions.len()].run(&row).map(|batch| faults::check_arrays(batch.arrow()))
}

pub fn image(way: u8, content: &[u8]) -> Result<()> {
    let mut content = content.to_vec();
    checksums::png(&mut content);
    apply(way, &content, || {
        let decode = || image::decode(col("file")).max_pixels(MOST_ELEMENTS);
        let (mean, std) = ([0.5, 0.4, 0.3], [0.2, 0.3, 0.4]);
        Ok(vec![
            decode().build()?,
            decode().exif(true).mode("RGBA").build()?,
            decode().mode("L").build()?,
            decode().center_crop(9).build()?,
            decode().random_resized_crop(17).random_flip().normalize(mean, std).build()?,
            decode().resize([61, 67]).normalize(mean, std).layout("HWC").build()?,
            decode().resize([5, 13]).normalize(mean, std).dtype("float16").build()?,
            image::info_with_exif(col("file")),
        ])
    })
}

pub fn audio(way: u8, content: &[u8]) -> Result<()> {
    let mut content = content.to_vec();
    checksums::ogg(&mut content);
    apply(way, &content, || {
        let decode = || audio::decode(col("file")).max_samples(MOST_ELEMENTS);
        Ok(vec![
            decode().build()?,
            decode().mono(false).build()?,
            decode().offset(0.01).duration(0.02).build()?,
            decode().rate(8_000).pad_or_trim(900).mel(20).decibels().build()?,
            decode().rate(16_000).pad_or_trim(900).mfcc(5).build()?,
            audio::info(col("file")),
        ])
    })
}

pub fn video(way: u8, content: &[u8]) -> Result<()> {
    apply(way, content, || {
        let decode = || video::decode(col("file"), 2).max_pixels(MOST_ELEMENTS);
        Ok(vec![decode().build()?, decode().start(3).stride(2).resize([9, 9]).build()?, video::info(col("file"))])
    })
}

pub fn volume(way: u8, content: &[u8]) -> Result<()> {
    apply(way, content, || {
        let decode = |rank| volume::decode(col("file"), rank).max_bytes(MOST_ELEMENTS);
        Ok(vec![decode(3).build()?, decode(3).center_crop(2).normalize().build()?, decode(3).key("x").build()?])
    })
}
