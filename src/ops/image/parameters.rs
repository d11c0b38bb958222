//! The parameters of steps: what each accepts, and its value for a row.

use std::ops::Deref;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, UInt64Type};
use datafusion::logical_expr::Expr;

use super::sample::{Sample, Shape};
use super::setting::{Part, Setting};
use crate::base::error::{Error, Result};
use crate::ops::draws::{self, Draws};

const MOST_NUMBERS: usize = 12;
pub(super) const PROBABILITY: &str = "p";

#[derive(Clone, Copy)]
enum Fallback {
    Required,
    Absent,
    Numbers(&'static [f64]),
    Word(&'static str),
}

#[derive(Clone, Copy)]
pub(super) struct Parameter {
    pub(super) name: &'static str,
    /// How many numbers it takes.
    counts: &'static [usize],
    least: f64,
    most: f64,
    is_whole: bool,
    /// Whether each two numbers are a lower and an upper bound.
    is_range: bool,
    words: &'static [&'static str],
    fallback: Fallback,
}

impl Parameter {
    pub(super) const fn number(name: &'static str, least: f64, most: f64) -> Self {
        let fallback = Fallback::Required;
        Self { name, counts: &[1], least, most, is_whole: false, is_range: false, words: &[], fallback }
    }

    pub(super) const fn whole(name: &'static str, least: f64, most: f64) -> Self {
        Self { is_whole: true, ..Self::number(name, least, most) }
    }

    pub(super) const fn range(name: &'static str, least: f64, most: f64) -> Self {
        Self { is_range: true, counts: &[2], ..Self::number(name, least, most) }
    }

    pub(super) const fn flag(name: &'static str) -> Self {
        Self::whole(name, 0.0, 1.0).or(&[0.0])
    }

    /// The first word is the default.
    pub(super) const fn word(name: &'static str, words: &'static [&'static str]) -> Self {
        Self { counts: &[], words, fallback: Fallback::Word(words[0]), ..Self::number(name, 0.0, 0.0) }
    }

    pub(super) const fn counts(self, counts: &'static [usize]) -> Self {
        Self { counts, ..self }
    }

    pub(super) const fn also(self, words: &'static [&'static str]) -> Self {
        Self { words, ..self }
    }

    pub(super) const fn or(self, default: &'static [f64]) -> Self {
        Self { fallback: Fallback::Numbers(default), ..self }
    }

    pub(super) const fn optional(self) -> Self {
        Self { fallback: Fallback::Absent, ..self }
    }

    fn wanted(&self) -> String {
        let counts = self.counts.iter().map(usize::to_string).collect::<Vec<_>>().join(" or ");
        let numbers =
            (!self.counts.is_empty()).then(|| format!("{counts} number{}", if counts == "1" { "" } else { "s" }));
        numbers.into_iter().chain(self.words.iter().map(|word| format!("{word:?}"))).collect::<Vec<_>>().join(" or ")
    }

    /// The rule that `numbers` break.
    fn fault(&self, numbers: &[f64]) -> Option<String> {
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

/// One kind of step.
pub(super) struct Spec {
    pub(super) name: &'static str,
    pub(super) parameters: &'static [Parameter],
    /// The default of `p`. Steps that end a chain have none.
    pub(super) probability: Option<f64>,
    pub(super) draws: fn(&Step) -> bool,
    /// What is known of the result before any row is read, or why the step cannot apply.
    pub(super) plan: fn(&Step, Shape) -> Result<Shape>,
    pub(super) apply: fn(&mut Sample, &mut Call) -> Result<()>,
}

impl Spec {
    pub(super) const PLAIN: Self = Self {
        name: "",
        parameters: &[],
        probability: Some(1.0),
        draws: |_| false,
        plan: |_, shape| Ok(shape),
        apply: |_, _| Ok(()),
    };
    pub(super) const RANDOM: Self = Self { draws: |_| true, ..Self::PLAIN };

    pub(super) fn all_parameters(&self) -> impl Iterator<Item = Parameter> {
        let probability = self.probability.map(|_| Parameter::number(PROBABILITY, 0.0, 1.0).optional());
        self.parameters.iter().copied().chain(probability)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Numbers {
    values: [f64; MOST_NUMBERS],
    len: usize,
}

impl Numbers {
    /// One number stands for all.
    pub(super) fn at(&self, index: usize) -> f64 {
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

#[derive(Clone, Copy, Debug)]
enum Number {
    Constant(f64),
    /// The place among the function's arguments.
    Argument(usize),
}

#[derive(Clone)]
struct Bound {
    parameter: Parameter,
    numbers: Vec<Number>,
    word: &'static str,
}

/// A step with its parameters.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) spec: &'static Spec,
    bound: Vec<Bound>,
    /// The place of its random key among the function's arguments.
    pub(super) key: Option<usize>,
    varies: bool,
}

impl Step {
    /// Adds to `arguments` the expressions among `settings`, and a key if the step draws.
    pub(super) fn new(spec: &'static Spec, settings: &[(String, Setting)], arguments: &mut Vec<Expr>) -> Result<Self> {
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
        if step.varies && spec.probability.is_none() {
            return Err(Error::invalid(format!("the parameters of {} must be constants", spec.name)));
        }
        if (spec.draws)(&step) || !step.always_applies() {
            step.key = Some(arguments.len());
            arguments.push(draws::key());
        }
        Ok(step)
    }

    fn bound(&self, name: &str) -> Option<&Bound> {
        self.bound.iter().find(|bound| bound.parameter.name == name)
    }

    /// `None` if the parameter differs by row. It has no numbers if it was left out.
    pub(super) fn constant(&self, name: &str) -> Option<Numbers> {
        self.bound(name).map_or(Some(Numbers::default()), Bound::constant)
    }

    pub(super) fn word(&self, name: &str) -> &'static str {
        self.bound(name).map_or("", |bound| bound.word)
    }

    pub(super) fn always_applies(&self) -> bool {
        let chance = |stated: Numbers| stated.first().copied().or(self.spec.probability).unwrap_or(1.0);
        self.constant(PROBABILITY).is_some_and(|stated| chance(stated) == 1.0)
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

    /// The places of all its arguments, which follow one another.
    pub(super) fn places(&self) -> impl Iterator<Item = usize> {
        self.arguments().map(|(_, place)| place).chain(self.key)
    }

    pub(super) fn identity(&self) -> impl std::fmt::Debug {
        (self.spec.name, self.key, self.bound.iter().map(|bound| (&bound.numbers, bound.word)).collect::<Vec<_>>())
    }
}

impl Bound {
    fn new(parameter: Parameter, stated: Option<&[Part]>, arguments: &mut Vec<Expr>) -> Result<Self, String> {
        let unfit = |found: String| format!("must be {}, not {found}", parameter.wanted());
        let mut bound = Self { parameter, numbers: Vec::new(), word: "" };
        match (stated, parameter.fallback) {
            (None, Fallback::Required) => return Err("is missing".to_owned()),
            (None, Fallback::Absent) => {}
            (None, Fallback::Word(word)) => bound.word = word,
            (None, Fallback::Numbers(numbers)) => bound.numbers.extend(numbers.iter().copied().map(Number::Constant)),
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

/// A step for one row.
pub(super) struct Call<'a> {
    pub(super) step: &'a Step,
    /// By the place of the argument.
    pub(super) columns: &'a [Option<Float64Array>],
    pub(super) row: usize,
    pub(super) draws: Draws,
}

/// The arguments that give `steps` numbers, each at its place.
pub(super) fn number_columns(steps: &[Step], arguments: &[ArrayRef]) -> Result<Vec<Option<Float64Array>>> {
    let mut columns = vec![None; arguments.len()];
    for (_, place) in steps.iter().flat_map(Step::arguments) {
        columns[place] = Some(arrow::compute::cast(&arguments[place], &DataType::Float64)?.as_primitive().clone());
    }
    Ok(columns)
}

impl<'a> Call<'a> {
    pub(super) fn new(step: &'a Step, arguments: &[ArrayRef], columns: &'a [Option<Float64Array>], row: usize) -> Self {
        let key = step.key.map_or(0, |place| arguments[place].as_primitive::<UInt64Type>().value(row));
        Self { step, columns, row, draws: Draws::new(key) }
    }

    pub(super) fn run(mut self, sample: &mut Sample) -> Result<()> {
        let Step { spec, bound, key, varies } = self.step;
        for Bound { parameter, .. } in bound.iter().filter(|_| *varies) {
            if let Some(rule) = parameter.fault(&self.numbers(parameter.name)) {
                let rule = rule.replace("NaN", "null or NaN");
                return Err(Error::data(format!("{} of {} {rule}", parameter.name, spec.name)));
            }
        }
        if key.is_some() {
            let chance = self.numbers(PROBABILITY).first().copied().or(spec.probability).unwrap_or(1.0);
            if self.draws.unit() >= chance {
                return Ok(());
            }
        }
        (spec.apply)(sample, &mut self)
    }

    pub(super) fn numbers(&self, name: &str) -> Numbers {
        let value = |number: &Number| match *number {
            Number::Constant(value) => value,
            Number::Argument(place) => match &self.columns[place] {
                Some(column) if column.is_valid(self.row) => column.value(self.row),
                _ => f64::NAN,
            },
        };
        self.step.bound(name).iter().flat_map(|bound| &bound.numbers).map(value).collect()
    }

    pub(super) fn number(&self, name: &str) -> f64 {
        self.numbers(name).at(0)
    }

    pub(super) fn word(&self, name: &str) -> &'static str {
        self.step.word(name)
    }

    /// A draw from the range that a parameter gives.
    pub(super) fn within(&mut self, name: &str) -> f64 {
        let range = self.numbers(name);
        self.draws.between(range.at(0), range.at(1))
    }
}
