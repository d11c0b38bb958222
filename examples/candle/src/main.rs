//! Trains a next-token model with candle, from raw text. Halfway, it goes on with a new loader and the saved state.
//!
//! `cargo run --manifest-path examples/candle/Cargo.toml -- [FILES...]`; without files it reads the small corpus.

use std::error::Error;
use std::process::ExitCode;

use arrowfeed::text::{Tokenizer, tokenize};
use arrowfeed::{Batch, Dataset, Loader, OpenOptions, Packing, col};
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{AdamW, Embedding, Linear, Optimizer, VarBuilder, VarMap};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const VOCABULARY: usize = 50257;
const WIDTH: usize = 32;
const STEPS: usize = 60;

/// Predicts each token from the one before it.
struct Trainer {
    tokens: Embedding,
    head: Linear,
    optimiser: AdamW,
    steps: usize,
}

impl Trainer {
    fn new() -> Result<Self> {
        let weights = VarMap::new();
        let builder = VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu);
        let tokens = candle_nn::embedding(VOCABULARY, WIDTH, builder.pp("tokens"))?;
        let head = candle_nn::linear(WIDTH, VOCABULARY, builder.pp("head"))?;
        Ok(Self { tokens, head, optimiser: AdamW::new_lr(weights.all_vars(), 0.02)?, steps: 0 })
    }

    /// One optimiser step, and its loss.
    fn step(&mut self, batch: &Batch) -> Result<f32> {
        let ((ids, _), (labels, _)) = (batch.tensor::<i32>("input_ids")?, batch.tensor::<i64>("labels")?);
        // A token with no successor in its document has the label -100, which candle's loss does not know.
        let labelled = |(&id, &label): (&i32, &i64)| u32::try_from(id).ok().zip(u32::try_from(label).ok());
        let (inputs, targets): (Vec<u32>, Vec<u32>) = ids.iter().zip(labels).filter_map(labelled).unzip();
        let inputs = Tensor::new(inputs.as_slice(), &Device::Cpu)?;
        let targets = Tensor::new(targets.as_slice(), &Device::Cpu)?;

        let logits = self.head.forward(&self.tokens.forward(&inputs)?)?;
        let loss = candle_nn::loss::cross_entropy(&logits, &targets)?;
        self.optimiser.backward_step(&loss)?;
        self.steps += 1;
        Ok(loss.to_scalar::<f32>()?)
    }

    fn train_until(&mut self, last_step: usize, loader: &Loader) -> Result<()> {
        // Each `iter` is the next epoch, or the rest of a restored one.
        for batch in std::iter::repeat_with(|| loader.iter()).flatten().take(last_step - self.steps) {
            let loss = self.step(&batch?)?;
            if self.steps == 1 || self.steps.is_multiple_of(10) {
                println!("step {:4}  loss {loss:.3}", self.steps);
            }
        }
        Ok(())
    }
}

fn run() -> Result<()> {
    let mut files: Vec<_> = std::env::args_os().skip(1).collect();
    if files.is_empty() {
        files.push(concat!(env!("CARGO_MANIFEST_DIR"), "/../corpus").into());
    }
    let gpt2 = Tokenizer::load("openai-community/gpt2")?;
    let batches = Dataset::open_with(files, &OpenOptions::default())?
        .filter("length(trim(text)) > 0")?
        .map("input_ids", tokenize(col("text"), &gpt2).append("<|endoftext|>"))?
        .select(["input_ids"])?
        .shuffle(0)?
        .pack(Packing::new(64).shift(true))?
        .batch(2)?;
    let loader = batches.loader().build()?;
    if loader.is_empty() {
        return Err("the text has too few tokens for one batch".into());
    }

    let mut trainer = Trainer::new()?;
    trainer.train_until(STEPS / 2, &loader)?;
    // This is JSON, to store beside the weights.
    let saved = loader.state()?.to_string();

    let (resumed, state) = (batches.loader().build()?, saved.parse::<arrowfeed::State>()?);
    resumed.load_state(&state)?;
    println!("Resuming at row {} of epoch {}.", state.position(), state.epoch());
    trainer.train_until(STEPS, &resumed)
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
