//! A step for one row: the values of its parameters there, and its draws.

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, FieldRef, UInt64Type};

use super::step::{Medium, PROBABILITY, Step};
use crate::base::error::Result;
use crate::ops::draws::Draws;
use crate::ops::options::Numbers;

/// The arguments of a chain, for one batch. The first is the column that the chain starts from.
pub(crate) struct Arguments<'a> {
    pub(crate) fields: &'a [FieldRef],
    pub(crate) arrays: &'a [ArrayRef],
    /// The arguments that stand for numbers, as floats, each at its place.
    numbers: Vec<Option<Float64Array>>,
}

impl<'a> Arguments<'a> {
    pub(crate) fn new<M: Medium>(steps: &[Step<M>], fields: &'a [FieldRef], arrays: &'a [ArrayRef]) -> Result<Self> {
        let mut numbers = vec![None; arrays.len()];
        for (_, place) in steps.iter().flat_map(|step| step.number_arguments()) {
            numbers[place] = Some(arrow::compute::cast(&arrays[place], &DataType::Float64)?.as_primitive().clone());
        }
        Ok(Self { fields, arrays, numbers })
    }

    pub(crate) fn rows(&self) -> usize {
        self.arrays[0].len()
    }

    pub(crate) fn call<M: Medium>(&'a self, step: &'a Step<M>, row: usize) -> Call<'a, M> {
        let key = step.key.map_or(0, |place| self.arrays[place].as_primitive::<UInt64Type>().value(row));
        Call { step, arguments: self, row, draws: Draws::new(key) }
    }

    /// Runs `steps` on the sample of one row.
    pub(crate) fn apply<M: Medium>(&self, steps: &[Step<M>], row: usize, sample: &mut M::Sample<'_>) -> Result<()> {
        steps.iter().try_for_each(|step| self.call(step, row).run(sample))
    }

    /// The value of the argument at `place`, with NaN for a null.
    fn number(&self, place: usize, row: usize) -> f64 {
        match &self.numbers[place] {
            Some(column) if column.is_valid(row) => column.value(row),
            _ => f64::NAN,
        }
    }
}

/// One step, as it applies to one row.
pub(crate) struct Call<'a, M: Medium> {
    pub(crate) step: &'a Step<M>,
    arguments: &'a Arguments<'a>,
    row: usize,
    pub(crate) draws: Draws,
}

impl<M: Medium> Call<'_, M> {
    /// Fails if an expression gives this row a value that its parameter does not take.
    pub(crate) fn checked(self) -> Result<Self> {
        if self.step.varies {
            self.step.check_row(|place| self.arguments.number(place, self.row))?;
        }
        Ok(self)
    }

    /// `None` if this row's first draw skips the step.
    pub(crate) fn if_applied(self) -> Result<Option<Self>> {
        let mut call = self.checked()?;
        let may_skip = call.step.spec.probability.is_some() && call.step.key.is_some();
        let is_skipped = may_skip && call.draws.unit() >= call.number(PROBABILITY);
        Ok((!is_skipped).then_some(call))
    }

    pub(crate) fn run(self, sample: &mut M::Sample<'_>) -> Result<()> {
        self.if_applied()?.map_or(Ok(()), |mut call| (call.step.spec.apply)(sample, &mut call))
    }

    pub(crate) fn numbers(&self, name: &str) -> Numbers {
        self.step.numbers_in_row(name, |place| self.arguments.number(place, self.row))
    }

    pub(crate) fn number(&self, name: &str) -> f64 {
        self.numbers(name).at(0)
    }

    pub(crate) fn whole(&self, name: &str) -> usize {
        self.number(name) as usize
    }

    /// The number of an optional parameter. `None` if it was left out.
    pub(crate) fn stated(&self, name: &str) -> Option<f64> {
        self.numbers(name).first().copied()
    }

    pub(crate) fn word(&self, name: &str) -> &'static str {
        self.step.word(name)
    }

    /// This row of a parameter that is a column.
    pub(crate) fn column(&self, name: &str) -> Option<(&FieldRef, ArrayRef)> {
        self.step.field(name, self.arguments.fields).zip(self.step.row(name, self.arguments.arrays, self.row))
    }

    /// A draw from the range that a parameter gives.
    pub(crate) fn within(&mut self, name: &str) -> f64 {
        let range = self.numbers(name);
        self.draws.between(range.at(0), range.at(1))
    }
}
