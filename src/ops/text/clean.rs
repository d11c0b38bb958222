//! Cleaning text up.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{ArrayRef, LargeStringArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::columns::{check_text, texts};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::chain::Setting;
use crate::ops::spelling::Spelling;
use crate::ops::{Kernel, call};

/// Articles, pronouns, auxiliaries and the commonest connectives. Negations stay, as they change the meaning.
const ENGLISH: &str = "a an the this that these those i me my you your he him his she her it its we us our they them their \
    am is are was were be been being do does did have has had will would shall should can could may might \
    and or but if so than then as of to in on at by for from with into about";

/// A Unicode normal form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// Composed.
    Nfc,
    /// Decomposed.
    Nfd,
    /// Composed, with ligatures, widths and the like made plain.
    Nfkc,
    /// Decomposed, with those made plain.
    Nfkd,
}

impl FromStr for Form {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = [Self::Nfc, Self::Nfd, Self::Nfkc, Self::Nfkd]
            .into_iter()
            .find(|form| format!("{form:?}").eq_ignore_ascii_case(name));
        known.ok_or_else(|| Error::invalid(format!("{name:?} is not one of NFC, NFD, NFKC and NFKD")))
    }
}

/// Each text in a Unicode normal form.
pub fn normalize(text: Expr, form: Form) -> Expr {
    call(Clean::Normalize(form), vec![text])
}

/// Each text without the given words, in any case, and the space after each. `None` is a short English list.
pub fn remove_stop_words(text: Expr, words: Option<&[String]>) -> Expr {
    let words = words.map_or_else(
        || ENGLISH.split_whitespace().collect(),
        |words| words.iter().map(String::as_str).collect::<Vec<_>>(),
    );
    call(Clean::Remove(words.into_iter().map(|word| folded(word).into_owned()).collect()), vec![text])
}

enum Clean {
    Normalize(Form),
    Remove(HashSet<String>),
}

fn folded(word: &str) -> Cow<'_, str> {
    if word.bytes().all(|byte| byte.is_ascii_lowercase()) {
        word.into()
    } else {
        word.to_lowercase().replace('’', "'").into()
    }
}

/// An apostrophe or a hyphen between letters belongs to the word.
fn word_len(text: &str) -> usize {
    let is_letter = |mark: char| mark.is_alphanumeric() || mark == '_' || is_combining_mark(mark);
    let joins =
        |at: usize, mark: char| at > 0 && "'’-".contains(mark) && text[at + mark.len_utf8()..].starts_with(is_letter);
    text.char_indices().find(|&(at, mark)| !is_letter(mark) && !joins(at, mark)).map_or(text.len(), |(at, _)| at)
}

fn without(mut rest: &str, words: &HashSet<String>) -> String {
    let mut kept = String::with_capacity(rest.len());
    while let Some(first) = rest.chars().next() {
        let (word, after) = rest.split_at(word_len(rest).max(first.len_utf8()));
        rest = after;
        match words.contains(&*folded(word)) {
            true => rest = rest.trim_start_matches([' ', '\t']),
            false => kept.push_str(word),
        }
    }
    kept
}

impl Kernel for Clean {
    fn name(&self) -> &str {
        match self {
            Self::Normalize(_) => "normalize",
            Self::Remove(_) => "remove_stop_words",
        }
    }

    fn spelling(&self, arguments: &[Expr]) -> Option<Spelling> {
        let spelling = Spelling::new(self.name(), arguments);
        Some(match self {
            Self::Normalize(form) => spelling.with("form", format!("{form:?}").to_uppercase().as_str()),
            Self::Remove(words) => spelling.with(
                "words",
                words.iter().map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect::<Setting>(),
            ),
        })
    }

    fn fingerprint(&self) -> Fingerprint {
        match self {
            Self::Normalize(form) => Fingerprinter::new(self.name()).debug(form).finish(),
            Self::Remove(words) => {
                Fingerprinter::new(self.name()).debug(words.iter().collect::<BTreeSet<_>>()).finish()
            }
        }
    }

    fn output_type(&self, arguments: &[DataType]) -> Result<DataType> {
        check_text(self.name(), arguments).map(|()| DataType::Utf8)
    }

    fn run(&self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let texts = texts(&arguments[0])?;
        let cleaned = texts.iter().map(|text| {
            text.map(|text| match self {
                Self::Remove(words) => Cow::Owned(without(text, words)),
                Self::Normalize(_) if text.is_ascii() => Cow::Borrowed(text),
                Self::Normalize(Form::Nfc) => text.nfc().collect(),
                Self::Normalize(Form::Nfd) => text.nfd().collect(),
                Self::Normalize(Form::Nfkc) => text.nfkc().collect(),
                Self::Normalize(Form::Nfkd) => text.nfkd().collect(),
            })
        });
        let cleaned: ArrayRef = Arc::new(cleaned.collect::<LargeStringArray>());
        arrow::compute::cast(&cleaned, &DataType::Utf8).map_err(|_| Error::too_large())
    }
}
