//! What the parameters of steps accept.

use std::ops::Deref;

const MOST_NUMBERS: usize = 16;
const ANY_COUNT: &[usize] = &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, MOST_NUMBERS];
pub(crate) const PROBABILITY: &str = "p";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Takes {
    /// Or one of the parameter's words.
    Numbers,
    Text,
    /// An expression of any type, which the step checks.
    Column,
}

#[derive(Clone, Copy)]
pub(super) enum Fallback {
    Required,
    Absent,
    Numbers(&'static [f64]),
    Word(&'static str),
}

#[derive(Clone, Copy)]
pub(crate) struct Parameter {
    pub(crate) name: &'static str,
    /// How many numbers it takes.
    pub(super) counts: &'static [usize],
    least: f64,
    most: f64,
    is_whole: bool,
    /// Whether each two numbers are a lower and an upper bound.
    is_range: bool,
    pub(super) words: &'static [&'static str],
    pub(super) fallback: Fallback,
    pub(super) takes: Takes,
}

impl Parameter {
    pub(crate) const fn number(name: &'static str, least: f64, most: f64) -> Self {
        let fallback = Fallback::Required;
        Self {
            name,
            counts: &[1],
            least,
            most,
            is_whole: false,
            is_range: false,
            words: &[],
            fallback,
            takes: Takes::Numbers,
        }
    }

    pub(crate) const fn whole(name: &'static str, least: f64, most: f64) -> Self {
        Self { is_whole: true, ..Self::number(name, least, most) }
    }

    pub(crate) const fn range(name: &'static str, least: f64, most: f64) -> Self {
        Self { is_range: true, counts: &[2], ..Self::number(name, least, most) }
    }

    pub(crate) const fn flag(name: &'static str) -> Self {
        Self::whole(name, 0.0, 1.0).or(&[0.0])
    }

    /// The first word is the default.
    pub(crate) const fn word(name: &'static str, words: &'static [&'static str]) -> Self {
        Self { counts: &[], words, fallback: Fallback::Word(words[0]), ..Self::number(name, 0.0, 0.0) }
    }

    pub(crate) const fn text(name: &'static str) -> Self {
        Self { counts: &[], takes: Takes::Text, ..Self::number(name, 0.0, 0.0) }.optional()
    }

    pub(crate) const fn column(name: &'static str) -> Self {
        Self { counts: &[], takes: Takes::Column, ..Self::number(name, 0.0, 0.0) }
    }

    /// Any count of numbers.
    pub(crate) const fn several(self) -> Self {
        self.counts(ANY_COUNT)
    }

    pub(crate) const fn counts(self, counts: &'static [usize]) -> Self {
        Self { counts, ..self }
    }

    pub(crate) const fn also(self, words: &'static [&'static str]) -> Self {
        Self { words, ..self }
    }

    pub(crate) const fn or(self, default: &'static [f64]) -> Self {
        Self { fallback: Fallback::Numbers(default), ..self }
    }

    pub(crate) const fn optional(self) -> Self {
        Self { fallback: Fallback::Absent, ..self }
    }

    pub(super) fn wanted(&self) -> String {
        let counts = match self.takes {
            Takes::Text => return "a name".to_owned(),
            Takes::Column => return "a column or an expression".to_owned(),
            Takes::Numbers if self.counts == ANY_COUNT => format!("1 to {MOST_NUMBERS}"),
            Takes::Numbers => self.counts.iter().map(usize::to_string).collect::<Vec<_>>().join(" or "),
        };
        let numbers =
            (!self.counts.is_empty()).then(|| format!("{counts} number{}", if counts == "1" { "" } else { "s" }));
        numbers.into_iter().chain(self.words.iter().map(|word| format!("{word:?}"))).collect::<Vec<_>>().join(" or ")
    }

    /// The rule that `numbers` break.
    pub(super) fn fault(&self, numbers: &[f64]) -> Option<String> {
        let Self { least, most, .. } = *self;
        let is_unfit = |number: &&f64| !(least..=most).contains(*number) || (self.is_whole && number.fract() != 0.0);
        if let Some(number) = numbers.iter().find(is_unfit) {
            let kind = if self.is_whole { "a whole number" } else { "a number" };
            return Some(format!("must be {kind} from {least} to {most}, not {number}"));
        }
        let backwards = numbers.chunks_exact(2).find(|pair| self.is_range && pair[0] > pair[1]);
        backwards.map(|pair| format!("must have the lower bound first, but {} is above {}", pair[0], pair[1]))
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Numbers {
    values: [f64; MOST_NUMBERS],
    len: usize,
}

impl Numbers {
    /// One number stands for all.
    pub(crate) fn at(&self, index: usize) -> f64 {
        self.values[if self.len == 1 { 0 } else { index }]
    }
}

impl Deref for Numbers {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        &self.values[..self.len]
    }
}

impl FromIterator<f64> for Numbers {
    fn from_iter<I: IntoIterator<Item = f64>>(numbers: I) -> Self {
        let mut all = Self::default();
        for (slot, number) in all.values.iter_mut().zip(numbers) {
            (*slot, all.len) = (number, all.len + 1);
        }
        all
    }
}
