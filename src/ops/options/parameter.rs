//! The declaration of a parameter: its name, what it accepts and its default.

use std::ops::Deref;

use serde::Serialize;
use serde_json::json;

/// The numbers of one parameter are copied for each row, so they lie in an array. This pads eight axes at both ends.
const MAX_NUMBERS: usize = 16;
const ANY_COUNT: &[usize] = &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, MAX_NUMBERS];

/// What a parameter accepts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// Numbers within a range, or one of the parameter's words. A step may take an expression for any of the numbers.
    Numbers,
    /// True or false, held as the number 1 or 0.
    Flag,
    /// One of the parameter's words.
    Word,
    Text,
    Texts,
    /// An expression, which becomes an argument of the call.
    Input,
    /// An expression of which a step reads one row at a time. A literal is held once, and not copied for each row.
    Column,
    /// The names of columns, each of which becomes an argument of the call.
    ColumnNames,
    Tokenizer,
}

/// The value of a parameter that is left out.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fallback {
    Required,
    Absent,
    Numbers(&'static [f64]),
    Word(&'static str),
    Texts(&'static [&'static str]),
}

/// A parameter of an operator or a step. It is required unless its constructor or a later method gives a default.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parameter {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    /// How many numbers the parameter may have.
    pub(super) counts: &'static [usize],
    min: f64,
    max: f64,
    is_whole: bool,
    /// Whether each two numbers are a lower and an upper bound.
    is_range: bool,
    pub(super) words: &'static [&'static str],
    pub(super) fallback: Fallback,
    /// Ends the message about a value of the wrong kind.
    hint: Option<&'static str>,
}

impl Parameter {
    pub(crate) const fn new(name: &'static str, kind: Kind) -> Self {
        Self {
            name,
            kind,
            counts: &[],
            min: 0.0,
            max: 0.0,
            is_whole: false,
            is_range: false,
            words: &[],
            fallback: Fallback::Required,
            hint: None,
        }
    }

    pub(crate) const fn input(name: &'static str) -> Self {
        Self::new(name, Kind::Input)
    }

    pub(crate) const fn column(name: &'static str) -> Self {
        Self::new(name, Kind::Column)
    }

    pub(crate) const fn number(name: &'static str, min: f64, max: f64) -> Self {
        Self { counts: &[1], min, max, ..Self::new(name, Kind::Numbers) }
    }

    pub(crate) const fn whole(name: &'static str, min: f64, max: f64) -> Self {
        Self { is_whole: true, ..Self::number(name, min, max) }
    }

    /// A lower and an upper bound.
    pub(crate) const fn range(name: &'static str, min: f64, max: f64) -> Self {
        Self { is_range: true, counts: &[2], ..Self::number(name, min, max) }
    }

    /// A flag that is off by default.
    pub(crate) const fn flag(name: &'static str) -> Self {
        Self { kind: Kind::Flag, ..Self::whole(name, 0.0, 1.0).or(&[0.0]) }
    }

    /// One of `words`, of which the first is the default.
    pub(crate) const fn word(name: &'static str, words: &'static [&'static str]) -> Self {
        Self { words, fallback: Fallback::Word(words[0]), ..Self::new(name, Kind::Word) }
    }

    /// Any text, which may be left out.
    pub(crate) const fn text(name: &'static str) -> Self {
        Self::new(name, Kind::Text).optional()
    }

    pub(crate) const fn texts(name: &'static str, default: &'static [&'static str]) -> Self {
        Self { fallback: Fallback::Texts(default), ..Self::new(name, Kind::Texts) }
    }

    /// The names of columns, which are none by default.
    pub(crate) const fn column_names(name: &'static str) -> Self {
        Self { kind: Kind::ColumnNames, ..Self::texts(name, &[]) }
    }

    /// Accepts any count of numbers.
    pub(crate) const fn several(self) -> Self {
        self.counts(ANY_COUNT)
    }

    /// Accepts these counts of numbers.
    pub(crate) const fn counts(self, counts: &'static [usize]) -> Self {
        Self { counts, ..self }
    }

    /// Accepts one of these words in place of the numbers.
    pub(crate) const fn also(self, words: &'static [&'static str]) -> Self {
        Self { words, ..self }
    }

    /// Sets the default of numbers, a flag or an input.
    pub(crate) const fn or(self, default: &'static [f64]) -> Self {
        Self { fallback: Fallback::Numbers(default), ..self }
    }

    pub(crate) const fn optional(self) -> Self {
        Self { fallback: Fallback::Absent, ..self }
    }

    pub(crate) const fn hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    /// Whether the parameter has no value when it is left out.
    pub(crate) fn is_optional(&self) -> bool {
        matches!(self.fallback, Fallback::Absent)
    }

    /// The declaration, for the bindings to other languages. A required parameter has no `default`.
    pub(crate) fn to_json(self) -> serde_json::Value {
        let mut described = json!({"kind": self.kind, "words": self.words});
        described["default"] = match self.fallback {
            Fallback::Required => return described,
            Fallback::Absent => json!(null),
            Fallback::Numbers(numbers) => json!(numbers),
            Fallback::Word(word) => json!(word),
            Fallback::Texts(texts) => json!(texts),
        };
        described
    }

    /// The rule that is broken by a value of the wrong kind, which `found` describes.
    pub(super) fn refusal(&self, found: &str) -> String {
        let counts = self.counts.iter().map(usize::to_string).collect::<Vec<_>>().join(" or ");
        let wanted = match self.kind {
            Kind::Numbers if self.counts == ANY_COUNT => Some(format!("1 to {MAX_NUMBERS} numbers")),
            Kind::Numbers => Some(format!("{counts} number{}", if counts == "1" { "" } else { "s" })),
            Kind::Flag => Some("true or false".to_owned()),
            Kind::Word => None,
            Kind::Text => Some("text".to_owned()),
            Kind::Texts | Kind::ColumnNames => Some("a list of strings".to_owned()),
            Kind::Input | Kind::Column => Some("a column or an expression".to_owned()),
            Kind::Tokenizer => Some("a tokenizer".to_owned()),
        };
        let wanted: Vec<_> = wanted.into_iter().chain(self.words.iter().map(|word| format!("{word:?}"))).collect();
        let hint = self.hint.map(|hint| format!("; {hint}")).unwrap_or_default();
        format!("must be {}, not {found}{hint}", wanted.join(" or "))
    }

    /// The rule that `numbers` break, if any.
    pub(super) fn fault(&self, numbers: &[f64]) -> Option<String> {
        let Self { min, max, .. } = *self;
        let is_unfit = |number: &&f64| !(min..=max).contains(*number) || (self.is_whole && number.fract() != 0.0);
        if let Some(number) = numbers.iter().find(is_unfit) {
            let kind = if self.is_whole { "a whole number" } else { "a number" };
            let bounds = if max.is_finite() { format!("from {min} to {max}") } else { format!("of at least {min}") };
            return Some(format!("must be {kind} {bounds}, not {number}"));
        }
        let backwards = numbers.chunks_exact(2).find(|pair| self.is_range && pair[0] > pair[1]);
        backwards.map(|pair| format!("must have the lower bound first, but {} is above {}", pair[0], pair[1]))
    }
}

/// The numbers of one parameter.
#[derive(Clone, Copy, Default)]
pub(crate) struct Numbers {
    values: [f64; MAX_NUMBERS],
    len: usize,
}

impl Numbers {
    /// The number at `index`. A single number stands for all.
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
            *slot = number;
            all.len += 1;
        }
        all
    }
}
