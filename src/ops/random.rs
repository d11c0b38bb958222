//! A draw for each row, new in each epoch. Use these in [`map`](crate::Dataset::map).
//!
//! A draw depends on the seed, the epoch and the row, and never on batches, ranks or threads. A null parameter gives a
//! null.
//!
//! ```
//! use arrowfeed::{Dataset, lit, random};
//!
//! let numbers = Dataset::sql("select * from range(100)", [])?;
//! let noisy = numbers.map("noise", random::normal(lit(0.0), lit(0.1)))?;
//! assert_eq!(noisy.to_arrow()?, noisy.to_arrow()?);
//! # Ok::<(), arrowfeed::Error>(())
//! ```

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, UInt64Array};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::logical_expr::Expr;

use super::draws::{Draws, key};
use super::operator::{Declaration, Inputs, Operator, plain_field};
use super::options::{Parameter, Settings};
use crate::base::error::{Error, Result};

pub(super) static RANDOM_UNIFORM: Declaration = Declaration {
    name: "random_uniform",
    parameters: &[Parameter::input("a").or(&[0.0]), Parameter::input("b").or(&[1.0])],
    is_random: true,
    build: |_| Ok(Box::new(Distribution::Uniform)),
};

pub(super) static RANDOM_NORMAL: Declaration = Declaration {
    name: "random_normal",
    parameters: &[Parameter::input("mean").or(&[0.0]), Parameter::input("std").or(&[1.0])],
    is_random: true,
    build: |_| Ok(Box::new(Distribution::Normal)),
};

pub(super) static RANDOM_COIN: Declaration = Declaration {
    name: "random_coin",
    parameters: &[Parameter::input("p").or(&[0.5])],
    is_random: true,
    build: |_| Ok(Box::new(Distribution::Coin)),
};

pub(super) static RANDOM_CHOICE: Declaration = Declaration {
    name: "random_choice",
    parameters: &[Parameter::input("values"), Parameter::input("weights").optional()],
    is_random: true,
    build: |_| Ok(Box::new(Choice)),
};

/// A `float64` from `low` up to `high`.
pub fn uniform(low: Expr, high: Expr) -> Expr {
    RANDOM_UNIFORM.call_typed(&Settings::default().with("a", low).with("b", high))
}

/// A `float64` from the normal distribution.
pub fn normal(mean: Expr, deviation: Expr) -> Expr {
    RANDOM_NORMAL.call_typed(&Settings::default().with("mean", mean).with("std", deviation))
}

/// True with this probability.
pub fn coin(probability: Expr) -> Expr {
    RANDOM_COIN.call_typed(&Settings::default().with("p", probability))
}

/// An item of a list, in proportion to a list of `weights` if there is one.
pub fn choice(items: Expr, weights: Option<Expr>) -> Expr {
    let mut settings = Settings::default().with("values", items);
    if let Some(weights) = weights {
        settings.set("weights", weights);
    }
    RANDOM_CHOICE.call_typed(&settings)
}

/// A `uint64`, to seed a generator of your own in a [`Function`](crate::Function).
pub fn bits() -> Expr {
    key()
}

#[derive(Clone, Copy)]
enum Distribution {
    Uniform,
    Normal,
    Coin,
}

fn floats(array: &dyn Array) -> Result<Float64Array> {
    Ok(arrow::compute::cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

impl Distribution {
    fn name(self) -> &'static str {
        match self {
            Self::Uniform => RANDOM_UNIFORM.name,
            Self::Normal => RANDOM_NORMAL.name,
            Self::Coin => RANDOM_COIN.name,
        }
    }
}

impl Operator for Distribution {
    fn output_field(&self, inputs: &[FieldRef]) -> Result<Field> {
        match (inputs.iter().map(|input| input.data_type()).find(|found| !found.is_numeric()), self) {
            (Some(other), _) => Err(Error::invalid(format!("{} needs numbers, not {other}", self.name()))),
            (None, Self::Coin) => Ok(plain_field(DataType::Boolean)),
            (None, _) => Ok(plain_field(DataType::Float64)),
        }
    }

    fn run(&self, &Inputs { arrays: arguments, rows, .. }: &Inputs) -> Result<ArrayRef> {
        // A coin has one parameter, which is then both of these.
        let (first, second) = (floats(&arguments[0])?, floats(&arguments[arguments.len() - 2])?);
        let draw = |(row, mut draws): (usize, Draws)| {
            if first.is_null(row) || second.is_null(row) {
                return Ok(None);
            }
            let (a, b) = (first.value(row), second.value(row));
            let rule = match self {
                _ if !(a.is_finite() && b.is_finite()) => "finite numbers".to_owned(),
                Self::Uniform if a <= b => return Ok(Some(a + (b - a) * draws.unit())),
                Self::Normal if b >= 0.0 => return Ok(Some(a + b * draws.normal())),
                Self::Coin if (0.0..=1.0).contains(&a) => return Ok(Some(f64::from(draws.unit() < a))),
                Self::Uniform => format!("the lower bound first, but {a} is above {b}"),
                Self::Normal => format!("a standard deviation of 0 or more, not {b}"),
                Self::Coin => format!("a probability from 0 to 1, not {a}"),
            };
            Err(Error::data(format!("{} needs {rule}", self.name())).at_element(row, rows))
        };
        let values: Float64Array = Draws::of(arguments).enumerate().map(draw).collect::<Result<_>>()?;
        Ok(match self {
            Self::Coin => Arc::new(BooleanArray::from_unary(&values, |value| value > 0.0)),
            _ => Arc::new(values),
        })
    }
}

struct Choice;

fn item_type(lists: &DataType) -> Result<&DataType> {
    match lists {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Ok(item.data_type()),
        other => Err(Error::invalid(format!("choice needs a list, not {other}"))),
    }
}

impl Operator for Choice {
    fn output_field(&self, inputs: &[FieldRef]) -> Result<Field> {
        match inputs {
            [_, weights, _key] if !item_type(weights.data_type())?.is_numeric() => {
                Err(Error::invalid("the weights of choice must be numbers"))
            }
            _ => item_type(inputs[0].data_type()).cloned().map(plain_field),
        }
    }

    fn run(&self, &Inputs { arrays: arguments, rows, .. }: &Inputs) -> Result<ArrayRef> {
        let as_lists = |array: &ArrayRef, item: &DataType| {
            arrow::compute::cast(array, &DataType::new_large_list(item.clone(), true))
        };
        let items = as_lists(&arguments[0], item_type(arguments[0].data_type())?)?;
        let weights = (arguments.len() == 3).then(|| as_lists(&arguments[1], &DataType::Float64)).transpose()?;
        let items = items.as_list::<i64>();
        let pick = |(row, mut draws): (usize, Draws)| {
            let (start, count) = (items.offsets()[row] as usize, items.value_length(row) as usize);
            if count == 0 || items.is_null(row) || weights.as_ref().is_some_and(|weights| weights.is_null(row)) {
                return Ok(None);
            }
            let Some(weights) = &weights else { return Ok(Some((start + draws.below(count)) as u64)) };
            let weights = floats(&weights.as_list::<i64>().value(row))?;
            let total: f64 =
                weights.iter().map(|weight| weight.filter(|&weight| weight >= 0.0).unwrap_or(f64::NAN)).sum();
            if weights.len() != count || !total.is_normal() {
                return Err(Error::data("choice needs a weight of 0 or more for each item, and one above 0")
                    .at_element(row, rows));
            }
            let point = draws.unit() * total;
            let mut sum = 0.0;
            let place = weights.values().iter().position(|weight| {
                sum += weight;
                sum > point
            });
            Ok(Some((start + place.unwrap_or(count - 1)) as u64))
        };
        let places = Draws::of(arguments).enumerate().map(pick).collect::<Result<UInt64Array>>()?;
        Ok(arrow::compute::take(items.values(), &places, None)?)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::ListArray;
    use datafusion::logical_expr::lit;

    use super::*;
    use crate::ops::testing::{evaluate, failure, input, plain};

    const ROWS: usize = 20_000;

    /// The mean and the variance of many draws.
    fn moments(expr: &Expr) -> (f64, f64) {
        let weights = ListArray::from_iter_primitive::<Float64Type, _, _>(vec![Some([0.0, 1.0, 3.0].map(Some)); ROWS]);
        let drawn = floats(&evaluate(expr, &plain(weights)).unwrap().1).unwrap();
        let mean = drawn.values().iter().sum::<f64>() / ROWS as f64;
        (mean, drawn.values().iter().map(|value| (value - mean).powi(2)).sum::<f64>() / ROWS as f64)
    }

    #[test]
    fn draws_have_the_moments_of_their_distributions() {
        for (expr, mean, variance) in [
            (uniform(lit(2), lit(5)), 3.5, 0.75),
            (normal(lit(-1), lit(0.5)), -1.0, 0.25),
            (coin(lit(0.2)), 0.2, 0.16),
            // The items 0, 1 and 3, each with itself as its weight.
            (choice(input(), Some(input())), 2.5, 0.75),
        ] {
            let found = moments(&expr);
            assert!((found.0 - mean).abs() < 0.05 && (found.1 - variance).abs() < 0.05, "{expr}: {found:?}");
        }
    }

    #[test]
    fn a_null_parameter_gives_a_null_and_a_wrong_one_an_error() {
        let chances = plain(Float64Array::from(vec![Some(1.0), None, Some(0.0)]));
        let drawn = evaluate(&coin(input()), &chances).unwrap().1;
        assert_eq!(drawn.as_boolean().iter().collect::<Vec<_>>(), [Some(true), None, Some(false)]);
        assert!(failure(&uniform(lit(0.5), input()), &chances).contains("0.5 is above 0"));
    }
}
