//! A step for one row: the values of its parameters there, and its draws.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, FieldRef, UInt64Type};

use super::parameters::{Numbers, PROBABILITY};
use super::step::{Bound, Medium, Number, Other, Step};
use crate::base::error::{Error, Result};
use crate::ops::draws::Draws;

/// Fails unless the arguments that give `steps` numbers have a type for that.
pub(crate) fn check_numbers<M: Medium>(steps: &[Step<M>], fields: &[FieldRef]) -> Result<()> {
    for step in steps {
        let mut types = step.arguments().map(|(name, place)| (name, fields[place].data_type()));
        if let Some((name, other)) = types.find(|(_, own)| !own.is_numeric() && **own != DataType::Boolean) {
            return Err(Error::invalid(format!("{name} of {} must be a number, not {other}", step.spec.name)));
        }
    }
    Ok(())
}

/// The arguments of a chain's function, for one batch.
pub(crate) struct Arguments<'a> {
    fields: &'a [FieldRef],
    arrays: &'a [ArrayRef],
    /// By the place of the argument.
    numbers: Vec<Option<Float64Array>>,
}

impl<'a> Arguments<'a> {
    pub(crate) fn new<M: Medium>(steps: &[Step<M>], fields: &'a [FieldRef], arrays: &'a [ArrayRef]) -> Result<Self> {
        let mut numbers = vec![None; arrays.len()];
        for (_, place) in steps.iter().flat_map(Step::arguments) {
            numbers[place] = Some(arrow::compute::cast(&arrays[place], &DataType::Float64)?.as_primitive().clone());
        }
        Ok(Self { fields, arrays, numbers })
    }

    pub(crate) fn call<M: Medium>(&'a self, step: &'a Step<M>, row: usize) -> Call<'a, M> {
        let key = step.key.map_or(0, |place| self.arrays[place].as_primitive::<UInt64Type>().value(row));
        Call { step, arguments: self, row, draws: Draws::new(key) }
    }
}

pub(crate) struct Call<'a, M: Medium> {
    pub(crate) step: &'a Step<M>,
    arguments: &'a Arguments<'a>,
    row: usize,
    pub(crate) draws: Draws,
}

impl<M: Medium> Call<'_, M> {
    /// Fails if an expression gives this row a value that its parameter does not take.
    pub(crate) fn checked(self) -> Result<Self> {
        for Bound { parameter, .. } in self.step.bound.iter().filter(|_| self.step.varies) {
            if let Some(rule) = parameter.fault(&self.numbers(parameter.name)) {
                let rule = rule.replace("NaN", "null or NaN");
                return Err(Error::data(format!("{} of {} {rule}", parameter.name, self.step.spec.name)));
            }
        }
        Ok(self)
    }

    /// `None` if this row's draw passes the step over.
    pub(crate) fn if_applied(self) -> Result<Option<Self>> {
        let mut call = self.checked()?;
        let usual = call.step.spec.probability.filter(|_| call.step.key.is_some());
        let is_skipped = usual.is_some_and(|usual| call.draws.unit() >= call.stated(PROBABILITY).unwrap_or(usual));
        Ok((!is_skipped).then_some(call))
    }

    pub(crate) fn run(self, sample: &mut M::Sample<'_>) -> Result<()> {
        self.if_applied()?.map_or(Ok(()), |mut call| (call.step.spec.apply)(sample, &mut call))
    }

    pub(crate) fn numbers(&self, name: &str) -> Numbers {
        let value = |number: &Number| match *number {
            Number::Constant(value) => value,
            Number::Argument(place) => match &self.arguments.numbers[place] {
                Some(column) if column.is_valid(self.row) => column.value(self.row),
                _ => f64::NAN,
            },
        };
        self.step.bound(name).iter().flat_map(|bound| &bound.numbers).map(value).collect()
    }

    pub(crate) fn number(&self, name: &str) -> f64 {
        self.numbers(name).at(0)
    }

    pub(crate) fn whole(&self, name: &str) -> usize {
        self.number(name) as usize
    }

    /// `None` if the parameter was left out.
    pub(crate) fn stated(&self, name: &str) -> Option<f64> {
        self.numbers(name).first().copied()
    }

    pub(crate) fn word(&self, name: &str) -> &'static str {
        self.step.word(name)
    }

    /// This row of a parameter that is a column.
    pub(crate) fn column(&self, name: &str) -> Option<(&FieldRef, ArrayRef)> {
        match &self.step.bound(name)?.other {
            Other::Column(at) => Some((&self.arguments.fields[*at], self.arguments.arrays[*at].slice(self.row, 1))),
            Other::Held(field, array, _) => Some((field, Arc::clone(array))),
            _ => None,
        }
    }

    /// A draw from the range that a parameter gives.
    pub(crate) fn within(&mut self, name: &str) -> f64 {
        let range = self.numbers(name);
        self.draws.between(range.at(0), range.at(1))
    }
}
