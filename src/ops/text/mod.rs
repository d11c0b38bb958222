//! Text operators.

mod hub;
mod tokenize;
mod tokenizer;

pub use tokenize::{Tokenize, tokenize};
pub use tokenizer::Tokenizer;
