//! The declaration of a step, and one step with its options.

use std::ops::Deref;

use datafusion::logical_expr::Expr;

use super::call::Call;
use crate::base::error::Result;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::draws;
use crate::ops::options::{Options, Parameter, Settings};

/// The step that starts a chain from files.
pub(crate) const DECODE: &str = "decode";
/// The step that starts a chain from values that are decoded already.
pub(crate) const FROM_ARRAY: &str = "from_array";
/// The parameter that gives the chance that a step applies to a row.
pub(super) const PROBABILITY: &str = "p";

pub(crate) fn is_start(name: &str) -> bool {
    [DECODE, FROM_ARRAY].contains(&name)
}

/// What steps work on: images, audio or volumes.
pub(crate) trait Medium: Sized + 'static {
    /// What is known of all rows before any is read.
    type Shape: Clone;
    /// One row on its way through a chain.
    type Sample<'a>;

    /// The shape after `step`, where it applies.
    fn plan(step: &Step<Self>, before: Self::Shape) -> Result<Self::Shape> {
        (step.spec.plan)(step, before)
    }

    /// What is still known when a step changes only some rows from `before` to `after`.
    fn either(before: Self::Shape, after: Self::Shape) -> Self::Shape;
}

/// The declaration of a step.
pub(crate) struct Spec<M: Medium> {
    pub(crate) name: &'static str,
    pub(crate) parameters: &'static [Parameter],
    /// The default of the parameter `p`. A step that must always apply has none.
    pub(crate) probability: Option<f64>,
    /// Whether the step's numbers may differ by row.
    pub(crate) takes_expressions: bool,
    /// Whether the step needs a random key even if it always applies.
    pub(crate) draws: fn(&Step<M>) -> bool,
    /// What is known of the result before any row is read, or why the step cannot apply.
    pub(crate) plan: fn(&Step<M>, M::Shape) -> Result<M::Shape>,
    /// Changes one row.
    pub(crate) apply: for<'a> fn(&mut M::Sample<'a>, &mut Call<M>) -> Result<()>,
}

impl<M: Medium> Spec<M> {
    /// The base of a step that takes `p` and expressions, and keeps the shape.
    pub(crate) const PLAIN: Self = Self {
        name: "",
        parameters: &[],
        probability: Some(1.0),
        takes_expressions: true,
        draws: |_| false,
        plan: |_, shape| Ok(shape),
        apply: |_, _| Ok(()),
    };
    /// The base of a step that draws.
    pub(crate) const RANDOM: Self = Self { draws: |_| true, ..Self::PLAIN };
    /// The base of a step without `p`.
    pub(crate) const ALWAYS: Self = Self { probability: None, ..Self::PLAIN };
    /// The base of a step that is the same for all rows, as it decides the type of the result.
    pub(crate) const FIXED: Self = Self { takes_expressions: false, ..Self::ALWAYS };

    /// The step's parameters, with `p` last.
    pub(crate) fn all_parameters(&'static self) -> Vec<Parameter> {
        let probability = self.probability.as_ref().map(std::slice::from_ref);
        let probability = probability.map(|default| Parameter::number(PROBABILITY, 0.0, 1.0).or(default));
        self.parameters.iter().copied().chain(probability).collect()
    }
}

/// A step of a chain. It dereferences to its options.
pub(crate) struct Step<M: Medium> {
    pub(crate) spec: &'static Spec<M>,
    pub(crate) options: Options,
    /// The place of the step's random key among the chain's arguments.
    pub(super) key: Option<usize>,
    /// Whether an expression stands for any of the step's numbers.
    pub(super) varies: bool,
}

impl<M: Medium> Clone for Step<M> {
    fn clone(&self) -> Self {
        Self { options: self.options.clone(), ..*self }
    }
}

impl<M: Medium> Deref for Step<M> {
    type Target = Options;

    fn deref(&self) -> &Options {
        &self.options
    }
}

impl<M: Medium> Step<M> {
    /// Adds to `arguments` the expressions among `settings`, and then a key if the step draws.
    pub(super) fn new(spec: &'static Spec<M>, settings: &Settings, arguments: &mut Vec<Expr>) -> Result<Self> {
        let options = Options::bind(spec.name, &spec.all_parameters(), settings, arguments)?;
        if !spec.takes_expressions {
            options.check_constant()?;
        }
        let varies = options.number_arguments().next().is_some();
        let mut step = Self { spec, options, key: None, varies };
        if (spec.draws)(&step) || !step.always_applies() {
            step.key = Some(arguments.len());
            arguments.push(draws::key());
        }
        Ok(step)
    }

    fn always_applies(&self) -> bool {
        self.spec.probability.is_none() || self.number(PROBABILITY) == Some(1.0)
    }

    /// The places of the arguments that give the step its numbers and its key.
    pub(crate) fn places(&self) -> impl Iterator<Item = usize> {
        self.number_arguments().map(|(_, place)| place).chain(self.key)
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new("step").part(self.options.fingerprint()).debug(self.key).finish()
    }
}

/// What is known of the rows after `steps`, or why one of those cannot apply.
pub(crate) fn shape_after<M: Medium>(steps: &[Step<M>], first: M::Shape) -> Result<M::Shape> {
    steps.iter().try_fold(first, |before, step| {
        let after = M::plan(step, before.clone())?;
        Ok(if step.always_applies() { after } else { M::either(before, after) })
    })
}
