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
use arrow::datatypes::{DataType, Float64Type};
use datafusion::logical_expr::Expr;

use super::draws::{Draws, key};
use super::{Kernel, call};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::spelling::Spelling;

/// A `float64` from `low` up to `high`.
pub fn uniform(low: Expr, high: Expr) -> Expr {
    call(Distribution::Uniform, vec![low, high, key()])
}

/// A `float64` from the normal distribution.
pub fn normal(mean: Expr, deviation: Expr) -> Expr {
    call(Distribution::Normal, vec![mean, deviation, key()])
}

/// True with this probability.
pub fn coin(probability: Expr) -> Expr {
    call(Distribution::Coin, vec![probability, key()])
}

/// An item of a list, in proportion to a list of `weights` if there is one.
pub fn choice(items: Expr, weights: Option<Expr>) -> Expr {
    call(Choice, [items].into_iter().chain(weights).chain([key()]).collect())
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

impl Kernel for Distribution {
    fn name(&self) -> &str {
        match self {
            Self::Uniform => "random_uniform",
            Self::Normal => "random_normal",
            Self::Coin => "random_coin",
        }
    }

    fn spelling(&self, arguments: &[Expr]) -> Option<Spelling> {
        Some(Spelling::keyed(self.name(), arguments))
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match (arguments.iter().find(|own| !own.is_numeric()), self) {
            (Some(other), _) => Err(Error::invalid(format!("{} needs numbers, not {other}", self.name()))),
            (None, Self::Coin) => Ok(DataType::Boolean),
            (None, _) => Ok(DataType::Float64),
        }
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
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

impl Kernel for Choice {
    fn name(&self) -> &str {
        "random_choice"
    }

    fn spelling(&self, arguments: &[Expr]) -> Option<Spelling> {
        Some(Spelling::keyed(self.name(), arguments))
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match arguments {
            [_, weights, _] if !item_type(weights)?.is_numeric() => {
                Err(Error::invalid("the weights of choice must be numbers"))
            }
            _ => item_type(&arguments[0]).cloned(),
        }
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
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
            let own = floats(&weights.as_list::<i64>().value(row))?;
            let total: f64 = own.iter().map(|weight| weight.filter(|&weight| weight >= 0.0).unwrap_or(f64::NAN)).sum();
            if own.len() != count || !total.is_normal() {
                return Err(Error::data("choice needs a weight of 0 or more for each item, and one above 0")
                    .at_element(row, rows));
            }
            let (point, mut sum) = (draws.unit() * total, 0.0);
            let place = own.values().iter().position(|weight| {
                sum += weight;
                sum > point
            });
            Ok(Some((start + place.unwrap_or(count - 1)) as u64))
        };
        let places = Draws::of(arguments).enumerate().map(pick).collect::<Result<UInt64Array>>()?;
        Ok(arrow::compute::take(items.values(), &places, None)?)
    }
}
