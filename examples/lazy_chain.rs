//! A chain of lazy transforms, from raw text to packed batches of token ids.
//!
//! `cargo run --release --example lazy_chain -- [FILES...]`; without files it reads the small corpus beside it.

use std::time::Instant;

use arrowfeed::text::{Tokenizer, tokenize};
use arrowfeed::{Dataset, OpenOptions, col};

fn main() -> arrowfeed::Result<()> {
    let mut files: Vec<_> = std::env::args_os().skip(1).collect();
    if files.is_empty() {
        files.push(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/corpus").into());
    }
    let gpt2 = Tokenizer::load("openai-community/gpt2")?;
    let corpus = Dataset::open_with(files, &OpenOptions::default())?
        .map("text", "trim(text)")?
        .filter("length(text) > 40")?
        .map("input_ids", tokenize(col("text"), &gpt2).append("<|endoftext|>"))?
        .select(["input_ids"])?
        .shuffle(0)?
        .pack(128)?
        .batch(4)?;
    println!("{}\n", corpus.explain()?);

    let loader = corpus.loader().build()?;
    for epoch in 0..3 {
        let (began, mut tokens, mut opening) = (Instant::now(), 0, None);
        for batch in loader.epoch(epoch) {
            let batch = batch?;
            let (ids, shape) = batch.tensor::<i32>("input_ids")?;
            opening.get_or_insert_with(|| format!("shape {shape:?}, starting {:?}", &ids[..6]));
            tokens += ids.len();
        }
        let opening = opening.unwrap_or_else(|| "too little text for a batch".into());
        println!("epoch {epoch}: {tokens} tokens in {:.1?}; first batch: {opening}", began.elapsed());
    }
    Ok(())
}
