//! Masked language modelling.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Int32Type};
use datafusion::logical_expr::Expr;
use tokenizers_classic::ModelWrapper;

use super::Tokenizer;
use super::columns::{IGNORED, Labelled, is_text, texts};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::draws::{Draws, key};
use crate::ops::spelling::Spelling;
use crate::ops::{Kernel, call};

/// A struct of `input_ids` and `labels` for each text or list of ids, with other tokens chosen in each epoch.
///
/// Of the chosen tokens, 80% become the mask token, 10% a random token, and 10% stay. Special tokens are never chosen.
pub fn mask_tokens(text_or_ids: Expr, tokenizer: &Tokenizer) -> MaskTokens {
    MaskTokens { input: text_or_ids, tokenizer: tokenizer.clone(), probability: 0.15, whole_word: false }
}

/// The options of [`mask_tokens`].
#[derive(Clone, Debug)]
pub struct MaskTokens {
    input: Expr,
    tokenizer: Tokenizer,
    probability: f64,
    whole_word: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Special,
    StartsWord,
    ContinuesWord,
    /// Punctuation, after which a word starts even without a space.
    StandsAlone,
}

impl MaskTokens {
    /// How likely a token is to be chosen. The default is 0.15.
    pub fn probability(self, probability: f64) -> Self {
        Self { probability, ..self }
    }

    /// Chooses all tokens of a word together.
    pub fn whole_word(self, whole_word: bool) -> Self {
        Self { whole_word, ..self }
    }

    /// The expression. Fails if the tokenizer has no mask token.
    pub fn build(self) -> Result<Expr> {
        let Self { input, tokenizer, probability, whole_word } = self;
        if !(0.0..=1.0).contains(&probability) {
            return Err(Error::invalid(format!("probability must be from 0 to 1, not {probability}")));
        }
        let engine = tokenizer.reference()?;
        let added = engine.get_added_tokens_decoder();
        let usual =
            added.iter().filter(|(_, token)| ["[MASK]", "<mask>"].contains(&&*token.content)).map(|(&id, _)| id).min();
        let named = || engine.token_to_id(tokenizer.chat_settings().ok()?["mask_token"].as_str()?);
        let mask = usual.or_else(named).or_else(|| engine.token_to_id("[MASK]"));
        let mask =
            mask.ok_or_else(|| Error::invalid("this tokenizer has no mask token; use one of a masked language model"))?;
        let prefix = if let ModelWrapper::WordPiece(model) = engine.get_model() {
            Some(&*model.continuing_subword_prefix)
        } else {
            None
        };
        let (vocabulary, mut roles) = (engine.get_vocab(true), Vec::new());
        roles.resize(vocabulary.values().max().map_or(0, |&id| id as usize + 1), Role::Special);
        for (token, id) in
            vocabulary.into_iter().filter(|(_, id)| *id != mask && !added.get(id).is_some_and(|token| token.special))
        {
            roles[id as usize] = match prefix {
                Some(prefix) if token.starts_with(prefix) => Role::ContinuesWord,
                Some(_) => Role::StartsWord,
                None if token.chars().all(|mark| mark.is_ascii_punctuation() || "ĠĊ".contains(mark)) => {
                    Role::StandsAlone
                }
                None if token.starts_with(['Ġ', '▁']) => Role::StartsWord,
                None => Role::ContinuesWord,
            };
        }
        let ordinary = (0..).zip(&roles).filter(|(_, role)| **role != Role::Special).map(|(id, _)| id).collect();
        Ok(call(
            MaskKernel { tokenizer, probability, whole_word, mask: mask as i32, roles, ordinary },
            vec![input, key()],
        ))
    }
}

struct MaskKernel {
    tokenizer: Tokenizer,
    probability: f64,
    whole_word: bool,
    mask: i32,
    roles: Vec<Role>,
    ordinary: Vec<i32>,
}

impl MaskKernel {
    fn mask(&self, ids: impl Iterator<Item = i32>, draws: &mut Draws, out: &mut Labelled) -> Result<()> {
        let (mut is_chosen, mut in_word) = (false, false);
        for id in ids {
            let role = self
                .roles
                .get(id as usize)
                .ok_or_else(|| Error::data(format!("{id} is not an id of this tokenizer")))?;
            if !(self.whole_word && in_word && *role == Role::ContinuesWord) {
                is_chosen = *role != Role::Special && draws.unit() < self.probability;
            }
            in_word = matches!(role, Role::StartsWord | Role::ContinuesWord);
            out.labels.push(if is_chosen { id.into() } else { IGNORED });
            out.ids.push(match is_chosen.then(|| draws.below(10)) {
                Some(0..8) => self.mask,
                Some(8) => self.ordinary[draws.below(self.ordinary.len())],
                _ => id,
            });
        }
        Ok(())
    }
}

impl Kernel for MaskKernel {
    fn name(&self) -> &str {
        "mask_tokens"
    }

    fn spelling(&self, arguments: &[Expr]) -> Option<Spelling> {
        let spelling = Spelling::text(self.name(), &self.tokenizer).of(&arguments[..1]);
        Some(spelling.with("probability", self.probability).with("whole_word", self.whole_word))
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name())
            .part(self.tokenizer.fingerprint())
            .debug((self.probability, self.whole_word, self.mask))
            .finish()
    }

    fn remark(&self) -> Option<String> {
        Some(self.tokenizer.engine())
    }

    fn output_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let holds_ids = matches!(&arguments[0], DataType::List(id) | DataType::LargeList(id) | DataType::FixedSizeList(id, _) if id.data_type().is_integer());
        match holds_ids || is_text(&arguments[0]) {
            true => Ok(DataType::Struct(Labelled::fields())),
            false => Err(Error::invalid(format!("mask_tokens needs text or lists of ids, not {}", arguments[0]))),
        }
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let (input, mut out, mut tokens) = (&arguments[0], Labelled::default(), Vec::new());
        let exactly = CastOptions { safe: false, ..CastOptions::default() };
        let input: ArrayRef = match is_text(input.data_type()) {
            true => std::sync::Arc::new(texts(input)?),
            false => cast_with_options(input, &DataType::new_list(DataType::Int32, true), &exactly)?,
        };
        for (row, mut draws) in Draws::of(arguments).enumerate() {
            match input.as_string_view_opt() {
                _ if input.is_null(row) => Ok(()),
                Some(texts) => self
                    .tokenizer
                    .encode(texts.value(row), true, &mut tokens)
                    .and_then(|()| self.mask(tokens.iter().map(|token| token.id() as i32), &mut draws, &mut out)),
                None => {
                    let ids = input.as_list::<i32>().value(row);
                    self.mask(ids.as_primitive::<Int32Type>().iter().map(|id| id.unwrap_or(-1)), &mut draws, &mut out)
                }
            }
            .map_err(|error| error.at_element(row, rows))?;
            out.end_row();
        }
        out.finish(input.nulls().cloned())
    }
}
