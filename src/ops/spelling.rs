//! An operator as it was asked for, which is how saved plans hold it. The names here are part of the stored format.

#[cfg(feature = "image")]
mod images;

use std::str::FromStr;

use datafusion::logical_expr::Expr;

use super::chain::{Medium, Part, Setting, Step};
use super::families::{check_feature, with_step};
use super::random;
use super::text::{self, Chat, Encode, Tokenize, Tokenizer};
use crate::base::error::{Error, Result};

pub(crate) type Settings = Vec<(String, Setting)>;

/// Its random keys are not in it: building it again makes new ones.
#[derive(Clone, Default)]
pub(crate) struct Spelling {
    pub(crate) name: String,
    pub(crate) arguments: Vec<Expr>,
    pub(crate) tokenizer: Option<Tokenizer>,
    pub(crate) settings: Settings,
    /// Those of a chain.
    pub(crate) steps: Vec<(String, Settings)>,
}

impl Spelling {
    pub(super) fn new(name: &str, arguments: &[Expr]) -> Self {
        Self { name: name.to_owned(), arguments: arguments.to_vec(), ..Self::default() }
    }

    /// For a kernel whose last argument is its key.
    pub(super) fn keyed(name: &str, arguments: &[Expr]) -> Self {
        Self::new(name, arguments.split_last().map_or(&[], |(_, rest)| rest))
    }

    /// The settings of a text operator, whose arguments come with [`of`](Self::of).
    pub(super) fn text(name: &str, tokenizer: &Tokenizer) -> Self {
        Self { tokenizer: Some(tokenizer.clone()), ..Self::new(name, &[]) }
    }

    pub(super) fn of(&self, arguments: &[Expr]) -> Self {
        Self { arguments: arguments.to_vec(), ..self.clone() }
    }

    pub(super) fn with(mut self, name: &str, setting: impl Into<Setting>) -> Self {
        self.settings.push((name.to_owned(), setting.into()));
        self
    }

    pub(super) fn with_any(self, name: &str, setting: Option<impl Into<Setting>>) -> Self {
        setting.into_iter().fold(self, |all, setting| all.with(name, setting))
    }

    /// `arguments` are those of the chain's function.
    pub(super) fn with_chain<M: Medium>(self, steps: &[Step<M>], arguments: &[Expr]) -> Option<Self> {
        Some(Self { steps: steps.iter().map(|step| step.spelling(arguments)).collect::<Option<_>>()?, ..self })
    }

    fn lacks(&self, what: &str) -> Error {
        Error::data(format!("the operator {} lacks its {what}", self.name))
    }

    fn parts(&self, name: &str) -> Option<&[Part]> {
        self.settings.iter().find(|(own, _)| own == name).map(|(_, setting)| setting.parts())
    }

    fn argument(&self, place: usize) -> Result<Expr> {
        self.arguments.get(place).cloned().ok_or_else(|| self.lacks("arguments"))
    }

    fn tokenizer(&self) -> Result<&Tokenizer> {
        self.tokenizer.as_ref().ok_or_else(|| self.lacks("tokenizer"))
    }

    fn any_number(&self, name: &str) -> Option<f64> {
        if let [Part::Number(number)] = self.parts(name)? { Some(*number) } else { None }
    }

    fn number(&self, name: &str) -> Result<f64> {
        self.any_number(name).ok_or_else(|| self.lacks(name))
    }

    fn count(&self, name: &str) -> Option<usize> {
        self.any_number(name).map(|number| number as usize)
    }

    fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.number(name)? != 0.0)
    }

    fn words(&self, name: &str) -> Vec<String> {
        let word = |part: &Part| if let Part::Word(word) = part { Some(word.clone()) } else { None };
        self.parts(name).into_iter().flatten().filter_map(word).collect()
    }

    fn choice<T: FromStr<Err = Error>>(&self, name: &str) -> Result<T> {
        self.words(name).first().ok_or_else(|| self.lacks(name))?.parse()
    }

    fn column(&self, name: &str) -> Option<Expr> {
        if let [Part::Expr(expr)] = self.parts(name)? { Some(Expr::clone(expr)) } else { None }
    }

    pub(crate) fn build(&self) -> Result<Expr> {
        check_feature(&self.name)?;
        let (first, second) = (self.argument(0)?, self.arguments.get(1).cloned());
        let max_length = self.count("max_length");
        match self.name.as_str() {
            "tokenize" => {
                let call = text::tokenize(first, self.tokenizer()?).special_tokens(self.flag("special_tokens")?);
                let call = self.words("append").into_iter().fold(call, Tokenize::append);
                max_length.into_iter().fold(call, Tokenize::max_length).build()
            }
            "encode_text" => {
                let call = second.into_iter().fold(text::encode(first, self.tokenizer()?), Encode::pair);
                let call = call.truncation(self.choice("truncation")?).offsets(self.flag("offsets")?);
                let call = self.count("stride").into_iter().fold(call, Encode::stride);
                max_length.into_iter().fold(call, Encode::max_length).build()
            }
            "chat" => {
                let call = second.into_iter().fold(text::chat(first, self.tokenizer()?), Chat::tools);
                let call = self.words("template").into_iter().fold(call, Chat::template);
                max_length.into_iter().fold(call.train_on(self.choice("train_on")?), Chat::max_length).build()
            }
            "mask_tokens" => text::mask_tokens(first, self.tokenizer()?)
                .probability(self.number("probability")?)
                .whole_word(self.flag("whole_word")?)
                .build(),
            "normalize" => Ok(text::normalize(first, self.choice("form")?)),
            "remove_stop_words" => Ok(text::remove_stop_words(first, Some(&self.words("words")))),
            "random_uniform" => Ok(random::uniform(first, self.argument(1)?)),
            "random_normal" => Ok(random::normal(first, self.argument(1)?)),
            "random_coin" => Ok(random::coin(first)),
            "random_choice" => Ok(random::choice(first, second)),
            "length" => Ok(super::length::length(first)),
            #[cfg(feature = "audio")]
            "audio_info" => Ok(super::audio::info(first)),
            "audio" | "video" | "volume" => self.with_steps(first),
            #[cfg(feature = "image")]
            _ if let Some(built) = self.of_images(first.clone())? => Ok(built),
            other => Err(Error::data(format!("there is no operator {other:?}; upgrade arrowfeed"))),
        }
    }

    fn with_steps(&self, input: Expr) -> Result<Expr> {
        self.steps.iter().try_fold(input, |chain, (step, settings)| with_step(&self.name, chain, step, settings))
    }
}
