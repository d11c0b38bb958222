//! Planning `split` and `sample`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::{Expr, LogicalPlan, cast};

use super::rules::{beneath_order, draws_rows, pick};
use super::{Operation, Verb, columns, randomness, schema_of, step, view};
use crate::base::error::{Error, Result};
use crate::expr::{bind, index_of, pass_through};

pub(crate) fn split(
    plan: &LogicalPlan,
    fractions: &[f64],
    seed: u64,
    stratify: Option<&str>,
) -> Result<Vec<LogicalPlan>> {
    let total: f64 = fractions.iter().sum();
    if !(fractions.iter().all(|&fraction| fraction >= 0.0) && (total - 1.0).abs() <= 1e-6) {
        return Err(Error::invalid(format!(
            "the fractions {fractions:?} must be 0 or more and add up to 1, as [0.9, 0.1] do"
        )));
    }
    stratify.map_or(Ok(()), |name| randomness::refuse("split", &datafusion::prelude::ident(name), plan))?;
    let stratify = stratify.map(|name| index_of(&schema_of(plan), name)).transpose()?;
    let border =
        |part: usize| if part == fractions.len() { 1.0 } else { fractions[..part].iter().sum::<f64>() / total };
    let part = |part| {
        let verb = Verb::Split { share: border(part)..border(part + 1), seed, stratify };
        match draws_rows(plan) {
            Some(_) => refuse_copies(plan).and_then(|()| pick(plan, verb)),
            None => beneath_order(plan, "split", &mut |input| {
                refuse_copies(input).and_then(|()| step(verb.clone(), vec![input.clone()], None))
            }),
        }
    };
    (0..fractions.len()).map(part).collect()
}

fn refuse_copies(plan: &LogicalPlan) -> Result<()> {
    let verb = if let Operation::Step(step) = view(plan)? { Some(&step.verb) } else { None };
    match verb {
        Some(Verb::Mix { .. } | Verb::Sample { replace: true, .. } | Verb::Repeat(2..)) => Err(Error::invalid(
            "a mix, a repeat or a sample with replacement can repeat rows, which would leak between the parts; \
             split first",
        )),
        // Their rows are new ones.
        Some(Verb::Query(_) | Verb::FlatMap(_)) => Ok(()),
        _ => plan.inputs().into_iter().try_for_each(refuse_copies),
    }
}

/// The options of [`Dataset::sample`](crate::Dataset::sample). A plain number of rows converts to it.
#[derive(Clone, Debug)]
pub struct Sampling {
    pub(crate) count: u64,
    pub(crate) weights: Option<Expr>,
    pub(crate) replace: bool,
    pub(crate) seed: u64,
}

impl Sampling {
    /// `count` different rows, each as likely as any other.
    pub fn new(count: u64) -> Self {
        Self { count, weights: None, replace: false, seed: 0 }
    }

    /// Draws rows in proportion to a number, which must be finite and not negative.
    pub fn weights(self, weights: Expr) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// Lets a row be drawn more than once.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }
}

impl From<u64> for Sampling {
    fn from(count: u64) -> Self {
        Self::new(count)
    }
}

pub(crate) fn sample(plan: &LogicalPlan, Sampling { count, weights, replace, seed }: Sampling) -> Result<LogicalPlan> {
    let (verb, schema) = (Verb::Sample { count, seed, replace, weighted: weights.is_some() }, schema_of(plan));
    let Some(weights) = weights else { return step(verb, vec![plan.clone()], None) };
    randomness::refuse("sample", &weights, plan)?;
    let (weights, field) = bind(weights, &schema)?;
    if !(field.data_type().is_numeric() || field.data_type() == &DataType::Boolean) {
        return Err(Error::invalid(format!("weights must be numbers, not {}", field.data_type())));
    }
    // The weights of nested samples can meet in one projection, so their names differ.
    fn depth(plan: &LogicalPlan) -> usize {
        1 + plan.inputs().into_iter().map(depth).max().unwrap_or(0)
    }
    let mut outputs = pass_through(&schema);
    outputs.push((
        Arc::new(Field::new(format!("(weight {})", depth(plan)), DataType::Float64, true)),
        cast(weights, DataType::Float64),
    ));
    over_weights(verb, columns::project(plan, outputs)?)
}

/// A weighted sample of `input`, whose last column holds the weights.
pub(super) fn over_weights(verb: Verb, input: LogicalPlan) -> Result<LogicalPlan> {
    let fields = input.schema().fields();
    let schema = Schema::new(&fields[..fields.len() - 1]);
    step(verb, vec![input], Some(Arc::new(schema)))
}
