//! Text operators.

mod chat;
mod clean;
mod columns;
mod encode;
mod mask;
mod tokenize;
mod tokenizer;

pub use chat::{Chat, TrainOn, chat};
pub use clean::{Form, normalize, remove_stop_words};
pub(crate) use columns::IGNORED;
pub use encode::{Encode, Truncation, encode};
pub use mask::{MaskTokens, mask_tokens};
pub use tokenize::{Tokenize, tokenize};
pub use tokenizer::Tokenizer;
