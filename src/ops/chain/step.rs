//! A kind of step, and one step with the values of its parameters.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef};
use arrow::datatypes::{Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};

use super::call::Call;
use super::parameters::{Fallback, Numbers, PROBABILITY, Parameter, Takes};
use super::setting::{Part, Setting};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::draws;
use crate::ops::spelling::Settings;

/// What the steps of one family work on.
pub(crate) trait Medium: Sized + 'static {
    /// What is known of all rows before any is read.
    type Shape;
    /// One row on its way through a chain.
    type Sample<'a>;
}

/// One kind of step.
pub(crate) struct Spec<M: Medium> {
    pub(crate) name: &'static str,
    pub(crate) parameters: &'static [Parameter],
    /// The default of `p`. Steps that must always apply have none.
    pub(crate) probability: Option<f64>,
    /// Whether its parameters may differ by row.
    pub(crate) takes_expressions: bool,
    pub(crate) draws: fn(&Step<M>) -> bool,
    /// What is known of the result before any row is read, or why the step cannot apply.
    pub(crate) plan: fn(&Step<M>, M::Shape) -> Result<M::Shape>,
    pub(crate) apply: for<'a> fn(&mut M::Sample<'a>, &mut Call<M>) -> Result<()>,
}

impl<M: Medium> Spec<M> {
    pub(crate) const PLAIN: Self = Self {
        name: "",
        parameters: &[],
        probability: Some(1.0),
        takes_expressions: true,
        draws: |_| false,
        plan: |_, shape| Ok(shape),
        apply: |_, _| Ok(()),
    };
    pub(crate) const RANDOM: Self = Self { draws: |_| true, ..Self::PLAIN };
    pub(crate) const ALWAYS: Self = Self { probability: None, ..Self::PLAIN };
    /// A step that is the same for all rows, as it decides the type of the result.
    pub(crate) const FIXED: Self = Self { takes_expressions: false, ..Self::ALWAYS };

    pub(crate) fn all_parameters(&self) -> impl Iterator<Item = Parameter> {
        let probability = self.probability.map(|_| Parameter::number(PROBABILITY, 0.0, 1.0).optional());
        self.parameters.iter().copied().chain(probability)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Constant(f64),
    /// The place among the function's arguments.
    Argument(usize),
}

#[derive(Clone)]
pub(super) enum Other {
    None,
    Text(String),
    /// The place among the function's arguments.
    Column(usize),
    /// A literal, as one row. As an argument, it would be copied for each row.
    Held(FieldRef, ArrayRef, Fingerprint),
}

#[derive(Clone)]
pub(super) struct Bound {
    pub(super) parameter: Parameter,
    pub(super) numbers: Vec<Number>,
    word: &'static str,
    pub(super) other: Other,
    is_stated: bool,
}

/// A step with its parameters.
pub(crate) struct Step<M: Medium> {
    pub(crate) spec: &'static Spec<M>,
    pub(super) bound: Vec<Bound>,
    /// The place of its random key among the function's arguments.
    pub(super) key: Option<usize>,
    pub(super) varies: bool,
}

impl<M: Medium> Clone for Step<M> {
    fn clone(&self) -> Self {
        Self { bound: self.bound.clone(), ..*self }
    }
}

impl<M: Medium> Step<M> {
    /// Adds to `arguments` the expressions among `settings`, and a key if the step draws.
    pub(crate) fn new(
        spec: &'static Spec<M>,
        settings: &[(String, Setting)],
        arguments: &mut Vec<Expr>,
    ) -> Result<Self> {
        let names: Vec<_> = spec.all_parameters().map(|parameter| parameter.name).collect();
        if let Some((name, _)) = settings.iter().find(|(name, _)| !names.contains(&name.as_str())) {
            let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            return Err(Error::invalid(format!("{} has no option {name}; it has {known}", spec.name)));
        }
        let first = arguments.len();
        let bind = |parameter: Parameter| {
            let stated = settings.iter().rfind(|(name, _)| name == parameter.name).map(|(_, setting)| &setting.0[..]);
            Bound::new(parameter, stated, arguments)
                .map_err(|rule| Error::invalid(format!("{} of {} {rule}", parameter.name, spec.name)))
        };
        let bound = spec.all_parameters().map(bind).collect::<Result<_>>()?;
        let mut step = Self { spec, bound, key: None, varies: arguments.len() > first };
        if !spec.takes_expressions && step.arguments().next().is_some() {
            return Err(Error::invalid(format!("the parameters of {} must be constants", spec.name)));
        }
        if (spec.draws)(&step) || !step.always_applies() {
            step.key = Some(arguments.len());
            arguments.push(draws::key());
        }
        Ok(step)
    }

    pub(super) fn bound(&self, name: &str) -> Option<&Bound> {
        self.bound.iter().find(|bound| bound.parameter.name == name)
    }

    /// `None` if the parameter differs by row. It has no numbers if it was left out.
    pub(crate) fn constant(&self, name: &str) -> Option<Numbers> {
        self.bound(name).map_or(Some(Numbers::default()), Bound::constant)
    }

    /// `None` if the parameter differs by row, or was left out.
    pub(crate) fn number(&self, name: &str) -> Option<f64> {
        self.constant(name)?.first().copied()
    }

    /// Like [`number`](Self::number), for a parameter that must be the same for all rows.
    pub(crate) fn fixed(&self, name: &str) -> Result<Numbers> {
        self.constant(name).ok_or_else(|| Error::invalid(format!("{name} of {} must be a constant", self.spec.name)))
    }

    /// How many numbers a parameter has.
    pub(crate) fn count(&self, name: &str) -> usize {
        self.bound(name).map_or(0, |bound| bound.numbers.len())
    }

    pub(crate) fn is_on(&self, flag: &str) -> bool {
        self.number(flag) == Some(1.0)
    }

    pub(crate) fn is_stated(&self, name: &str) -> bool {
        self.bound(name).is_some_and(|bound| bound.is_stated)
    }

    pub(crate) fn word(&self, name: &str) -> &'static str {
        self.bound(name).map_or("", |bound| bound.word)
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        if let Other::Text(text) = &self.bound(name)?.other { Some(text) } else { None }
    }

    /// The field of a parameter that is a column. `fields` are those of the function's arguments.
    pub(crate) fn field<'a>(&'a self, name: &str, fields: &'a [FieldRef]) -> Option<&'a FieldRef> {
        match &self.bound(name)?.other {
            Other::Column(place) => Some(&fields[*place]),
            Other::Held(field, ..) => Some(field),
            _ => None,
        }
    }

    pub(crate) fn always_applies(&self) -> bool {
        let is_certain =
            |usual| self.constant(PROBABILITY).is_some_and(|stated| *stated.first().unwrap_or(&usual) == 1.0);
        self.spec.probability.is_none_or(is_certain)
    }

    /// The places of the arguments that give it numbers, each with the parameter's name.
    pub(super) fn arguments(&self) -> impl Iterator<Item = (&'static str, usize)> {
        self.bound.iter().flat_map(|bound| {
            bound.numbers.iter().filter_map(|number| match number {
                Number::Argument(place) => Some((bound.parameter.name, *place)),
                Number::Constant(_) => None,
            })
        })
    }

    /// The places of its numbers and its key.
    pub(crate) fn places(&self) -> impl Iterator<Item = usize> {
        self.arguments().map(|(_, place)| place).chain(self.key)
    }

    /// Its name and the settings that were stated. `arguments` are those of the function.
    pub(crate) fn spelling(&self, arguments: &[Expr]) -> Option<(String, Settings)> {
        let number = |number: &Number| match *number {
            Number::Constant(value) => Setting::from(value),
            Number::Argument(place) => arguments[place].clone().into(),
        };
        let setting = |bound: &Bound| {
            let setting = match &bound.other {
                Other::Text(text) => text.as_str().into(),
                Other::Column(place) => arguments[*place].clone().into(),
                Other::Held(_, array, _) => lit(ScalarValue::try_from_array(array, 0).ok()?).into(),
                Other::None if bound.word.is_empty() => bound.numbers.iter().map(number).collect(),
                Other::None => bound.word.into(),
            };
            Some((bound.parameter.name.to_owned(), setting))
        };
        let stated = self.bound.iter().filter(|bound| bound.is_stated);
        Some((self.spec.name.to_owned(), stated.map(setting).collect::<Option<_>>()?))
    }

    pub(crate) fn identity(&self) -> impl std::fmt::Debug {
        let other = |bound: &Bound| match &bound.other {
            Other::None => bound.word.to_owned(),
            Other::Text(text) => format!("{text:?}"),
            Other::Column(place) => place.to_string(),
            Other::Held(.., content) => format!("{content:?}"),
        };
        (self.spec.name, self.key, self.bound.iter().map(|bound| (&bound.numbers, other(bound))).collect::<Vec<_>>())
    }
}

fn add_content(data: &ArrayData, content: &mut Fingerprinter) {
    content.debug((data.data_type(), data.offset(), data.len(), data.nulls()));
    data.buffers().iter().for_each(|buffer| _ = content.bytes(buffer.as_slice()));
    data.child_data().iter().for_each(|child| add_content(child, content));
}

fn column(expr: &Expr, arguments: &mut Vec<Expr>) -> Other {
    if let Expr::Literal(value, _) = expr
        && let Ok(array) = value.to_array()
    {
        let mut content = Fingerprinter::new("literal");
        add_content(&array.to_data(), &mut content);
        return Other::Held(Arc::new(Field::new("", value.data_type(), true)), array, content.finish());
    }
    arguments.push(expr.clone());
    Other::Column(arguments.len() - 1)
}

impl Bound {
    fn new(parameter: Parameter, stated: Option<&[Part]>, arguments: &mut Vec<Expr>) -> Result<Self, String> {
        let unfit = |found: String| format!("must be {}, not {found}", parameter.wanted());
        let mut bound =
            Self { parameter, numbers: Vec::new(), word: "", other: Other::None, is_stated: stated.is_some() };
        match (stated, parameter.fallback) {
            (None, Fallback::Required) => return Err("is missing".to_owned()),
            (None, Fallback::Absent) => {}
            (None, Fallback::Word(word)) => bound.word = word,
            (None, Fallback::Numbers(numbers)) => bound.numbers.extend(numbers.iter().copied().map(Number::Constant)),
            (Some([Part::Word(text)]), _) if parameter.takes == Takes::Text => bound.other = Other::Text(text.clone()),
            (Some([Part::Expr(expr)]), _) if parameter.takes == Takes::Column => bound.other = column(expr, arguments),
            (Some([Part::Word(word)]), _) => {
                let known = parameter.words.iter().find(|known| known.eq_ignore_ascii_case(&word.replace('-', "_")));
                bound.word = known.ok_or_else(|| unfit(format!("{word:?}")))?;
            }
            (Some(parts), _) if !parameter.counts.contains(&parts.len()) => {
                return Err(unfit(crate::base::size::counted(parts.len() as u64, "number")));
            }
            (Some(parts), _) => {
                for part in parts {
                    bound.numbers.push(match part {
                        Part::Word(word) => return Err(unfit(format!("{word:?}"))),
                        Part::Number(number) => Number::Constant(*number),
                        Part::Expr(expr) => {
                            arguments.push(Expr::clone(expr));
                            Number::Argument(arguments.len() - 1)
                        }
                    });
                }
            }
        }
        bound.constant().and_then(|numbers| parameter.fault(&numbers)).map_or(Ok(bound), Err)
    }

    fn constant(&self) -> Option<Numbers> {
        self.numbers
            .iter()
            .map(|number| if let Number::Constant(value) = number { Some(*value) } else { None })
            .collect()
    }
}
