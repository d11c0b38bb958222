//! Text operators.

mod chat;
mod clean;
mod columns;
mod encode;
mod mask;
mod tokenize;

pub use chat::{Chat, TrainOn, chat};
pub use clean::{Form, normalize, remove_stop_words};
pub(crate) use columns::IGNORED;
pub use encode::{Encode, Truncation, encode};
pub use mask::{MaskTokens, mask_tokens};
pub use tokenize::{Tokenize, tokenize};

pub use super::tokenizer::Tokenizer;

pub(super) use self::{chat::CHAT, clean::NORMALIZE, clean::REMOVE_STOP_WORDS};
pub(super) use self::{encode::ENCODE_TEXT, mask::MASK_TOKENS, tokenize::TOKENIZE};
