//! Masked language modelling.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Int32Type};
use datafusion::logical_expr::Expr;
use tokenizers_classic::ModelWrapper;

use super::Tokenizer;
use super::columns::{COLUMN, IGNORED, Labelled, TOKENIZER, is_text, texts};
use crate::base::error::{Error, Result};
use crate::cache::Fingerprinter;
use crate::ops::draws::Draws;
use crate::ops::operator::{Declaration, Inputs, Operator, plain_field};
use crate::ops::options::{Options, Parameter, Settings};
use crate::ops::tensor::item_of;

pub(crate) static MASK_TOKENS: Declaration = Declaration {
    name: "mask_tokens",
    parameters: &[
        COLUMN,
        TOKENIZER,
        Parameter::number("probability", 0.0, 1.0).or(&[0.15]),
        Parameter::flag("whole_word"),
    ],
    is_random: true,
    build: |options| Ok(Box::new(MaskOperator::new(options)?)),
};

/// A struct of `input_ids` and `labels` for each text or list of ids, with other tokens chosen in each epoch.
///
/// Of the chosen tokens, 80% become the mask token, 10% a random token, and 10% stay. Special tokens are never chosen.
pub fn mask_tokens(text_or_ids: Expr, tokenizer: &Tokenizer) -> MaskTokens {
    MaskTokens { settings: Settings::default().with("column", text_or_ids).with_tokenizer(tokenizer) }
}

/// The options of [`mask_tokens`].
#[derive(Clone, Debug)]
pub struct MaskTokens {
    settings: Settings,
}

impl MaskTokens {
    /// How likely a token is to be chosen. The default is 0.15.
    pub fn probability(self, probability: f64) -> Self {
        Self { settings: self.settings.with("probability", probability) }
    }

    /// Chooses all tokens of a word together.
    pub fn whole_word(self, whole_word: bool) -> Self {
        Self { settings: self.settings.with("whole_word", whole_word) }
    }

    /// The expression. Fails if the tokenizer has no mask token.
    pub fn build(self) -> Result<Expr> {
        MASK_TOKENS.call(&self.settings)
    }
}

/// What a token is to a word.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Special,
    StartsWord,
    ContinuesWord,
    /// Punctuation, after which a word starts even without a space.
    StandsAlone,
}

struct MaskOperator {
    tokenizer: Tokenizer,
    probability: f64,
    whole_word: bool,
    mask: i32,
    /// The role of each id.
    roles: Vec<Role>,
    /// The ids that may replace a chosen token.
    ordinary: Vec<i32>,
}

impl MaskOperator {
    fn new(options: &Options) -> Result<Self> {
        let tokenizer = options.tokenizer()?;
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
        let vocabulary = engine.get_vocab(true);
        let mut roles = vec![Role::Special; vocabulary.values().max().map_or(0, |&id| id as usize + 1)];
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
        Ok(Self {
            tokenizer: tokenizer.clone(),
            probability: options.fixed("probability")?[0],
            whole_word: options.is_on("whole_word"),
            mask: mask as i32,
            roles,
            ordinary,
        })
    }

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

impl Operator for MaskOperator {
    fn add_identity(&self, hasher: &mut Fingerprinter) {
        hasher.debug(self.mask);
    }

    fn remark(&self) -> Option<String> {
        Some(self.tokenizer.engine())
    }

    fn output_field(&self, inputs: &[FieldRef]) -> Result<Field> {
        let found = inputs[0].data_type();
        if !is_text(found) && !item_of(found).is_some_and(|id| id.data_type().is_integer()) {
            return Err(Error::invalid(format!("mask_tokens needs text or lists of ids, not {found}")));
        }
        Ok(plain_field(DataType::Struct(Labelled::fields())))
    }

    fn run(&self, &Inputs { arrays: arguments, rows, .. }: &Inputs) -> Result<ArrayRef> {
        let input = &arguments[0];
        let mut out = Labelled::default();
        let mut tokens = Vec::new();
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
