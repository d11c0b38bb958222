//! Cleaning text up.

use std::borrow::Cow;
use std::collections::HashSet;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{ArrayRef, LargeStringArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::Expr;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::columns::{COLUMN, check_text, texts};
use crate::base::error::{Error, Result};
use crate::ops::operator::{Declaration, Inputs, Operator, plain_field};
use crate::ops::options::{Parameter, Setting, Settings};

pub(crate) static NORMALIZE: Declaration = Declaration {
    name: "normalize",
    parameters: &[COLUMN, Parameter::word("form", &["NFC", "NFD", "NFKC", "NFKD"])],
    is_random: false,
    build: |options| Ok(Box::new(Clean::Normalize(options.word("form").parse()?))),
};

pub(crate) static REMOVE_STOP_WORDS: Declaration = Declaration {
    name: "remove_stop_words",
    parameters: &[COLUMN, Parameter::texts("words", ENGLISH)],
    is_random: false,
    build: |options| {
        Ok(Box::new(Clean::Remove(options.texts("words").iter().map(|word| folded(word).into()).collect())))
    },
};

/// Articles, pronouns, auxiliaries and the commonest connectives. Negations stay, as they change the meaning.
const ENGLISH: &[&str] = &[
    "a", "about", "am", "an", "and", "are", "as", "at", "be", "been", "being", "but", "by", "can", "could", "did",
    "do", "does", "for", "from", "had", "has", "have", "he", "her", "him", "his", "i", "if", "in", "into", "is", "it",
    "its", "may", "me", "might", "my", "of", "on", "or", "our", "shall", "she", "should", "so", "than", "that", "the",
    "their", "them", "then", "these", "they", "this", "those", "to", "us", "was", "we", "were", "will", "with",
    "would", "you", "your",
];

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
    NORMALIZE.call_typed(&Settings::default().with("column", text).with("form", format!("{form:?}").as_str()))
}

/// Each text without the given words, in any case, and the space after each. `None` is a short English list.
pub fn remove_stop_words(text: Expr, words: Option<&[String]>) -> Expr {
    let mut settings = Settings::default().with("column", text);
    if let Some(words) = words {
        settings.set("words", words.iter().map(String::as_str).collect::<Setting>());
    }
    REMOVE_STOP_WORDS.call_typed(&settings)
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

impl Operator for Clean {
    fn output_field(&self, inputs: &[FieldRef]) -> Result<Field> {
        let name = if matches!(self, Self::Normalize(_)) { NORMALIZE.name } else { REMOVE_STOP_WORDS.name };
        check_text(name, inputs).map(|()| plain_field(DataType::Utf8))
    }

    fn run(&self, inputs: &Inputs) -> Result<ArrayRef> {
        let texts = texts(&inputs.arrays[0])?;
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

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, StringArray};

    use super::*;
    use crate::ops::testing::{evaluate, input, plain};

    fn cleaned(expr: &Expr, text: &str) -> String {
        evaluate(expr, &plain(StringArray::from(vec![text]))).unwrap().1.as_string::<i32>().value(0).to_owned()
    }

    #[test]
    fn the_four_forms_are_those_of_unicode() {
        let forms = [Form::Nfc, Form::Nfd, Form::Nfkc, Form::Nfkd];
        let found = forms.map(|form| cleaned(&normalize(input(), form), "\u{fb01}\u{e9}"));
        assert_eq!(found, ["\u{fb01}\u{e9}", "\u{fb01}e\u{301}", "fi\u{e9}", "fie\u{301}"]);
    }

    #[test]
    fn stop_words_go_whole_and_in_any_case() {
        assert_eq!(cleaned(&remove_stop_words(input(), None), "The theme is not A-list"), "theme not A-list");
        assert_eq!(cleaned(&remove_stop_words(input(), Some(&["IT'S".to_owned()])), "it’s the end"), "the end");
    }
}
