//! The parts that functions expand to, where DataFusion has none of the right meaning.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray, downcast_integer};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, FieldRef, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Case, Expr, cast, lit};

use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::expr::cast::cast_unchanged;
use crate::ops::{FieldKernel, call};

/// `value` where `condition` is true, and elsewhere `otherwise` or null. Each is computed only for its rows.
pub(super) fn choose(condition: Expr, value: Expr, otherwise: Option<Expr>) -> Expr {
    Expr::Case(Case::new(None, vec![(condition.into(), value.into())], otherwise.map(Box::new)))
}

/// `value`, but null where `operand` is.
pub(super) fn unless_null(operand: Expr, value: Expr) -> Expr {
    choose(operand.is_not_null(), value, None)
}

/// `value`, but an error with this message for a row where `is_wrong` is true.
pub(super) fn fail_where(is_wrong: Expr, message: String, value: Expr) -> Expr {
    call(Helper::FailWhere(message), vec![value, is_wrong])
}

/// `value` as the type `to`. A float may be rounded, and any other change is an error that names `what`.
pub(super) fn fit(value: Expr, to: &DataType, what: &str) -> Result<Expr> {
    let message = format!("{what} does not fit the type of the values; round it, or cast them to float64");
    match value.as_literal() {
        Some(constant) => {
            let fitted = cast_unchanged(&constant.to_array()?, to).map_err(|_| Error::invalid(message))?;
            Ok(lit(ScalarValue::try_from_array(&fitted, 0)?))
        }
        None => Ok(call(Helper::Fit(to.clone(), message), vec![value])),
    }
}

/// A kernel of one of the functions.
#[derive(Debug)]
pub(super) enum Helper {
    FailWhere(String),
    Fit(DataType, String),
    /// Python's `//` of two integers of one type. It is null where the divisor is 0.
    FloorDivide,
    /// Python's `%` of two integers of one type. It is null where the divisor is 0.
    Modulo,
    /// Rounds a float64 to a multiple of `1 / scale`, which is a literal and the second argument.
    Round {
        ties_to_even: bool,
    },
    /// The square root of a float64. DataFusion's fails below 0, where this gives NaN.
    Sqrt,
}

impl Helper {
    /// The call on `operands`, each cast to the type `to`.
    pub(super) fn call<const N: usize>(self, operands: [Expr; N], to: &DataType) -> Expr {
        call(self, operands.into_iter().map(|operand| cast(operand, to.clone())).collect())
    }

    fn divide<T: ArrowPrimitiveType>(&self, arguments: &[ArrayRef]) -> Result<ArrayRef> {
        let zero = T::Native::ZERO;
        let pairs = arguments[0].as_primitive::<T>().iter().zip(arguments[1].as_primitive::<T>());
        let results = pairs.map(|pair| {
            let (Some(dividend), Some(divisor)) = pair else { return Ok(None) };
            if divisor.is_zero() {
                return Ok(None);
            }
            // Rust's division rounds towards zero, which is up where the signs differ.
            let remainder = dividend.mod_wrapping(divisor);
            let is_rounded_up = !remainder.is_zero() && remainder.is_lt(zero) != divisor.is_lt(zero);
            Ok(Some(match (self, is_rounded_up) {
                (Self::Modulo, true) => remainder.add_wrapping(divisor),
                (Self::Modulo, false) => remainder,
                (_, true) => dividend.div_checked(divisor)?.sub_wrapping(T::Native::ONE),
                (_, false) => dividend.div_checked(divisor)?,
            }))
        });
        Ok(Arc::new(results.collect::<Result<PrimitiveArray<T>, ArrowError>>()?))
    }
}

fn map_floats(values: &ArrayRef, function: impl Fn(f64) -> f64) -> ArrayRef {
    Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(function))
}

fn round(value: f64, scale: f64, ties_to_even: bool) -> f64 {
    // A larger float has no fraction left to round, and scaling it may have overflowed.
    const MIN_WITHOUT_FRACTION: f64 = (1_u64 << 52) as f64;
    match value * scale {
        scaled if scaled.abs() >= MIN_WITHOUT_FRACTION => value,
        scaled if ties_to_even => scaled.round_ties_even() / scale,
        scaled => scaled.round() / scale,
    }
}

impl FieldKernel for Helper {
    fn name(&self) -> &str {
        match self {
            Self::FailWhere(_) => "fail_where",
            Self::Fit(..) => "fit",
            Self::FloorDivide => "floor_divide",
            Self::Modulo => "modulo",
            Self::Round { ties_to_even: true } => "round_half_to_even",
            Self::Round { .. } => "round_half_away_from_zero",
            Self::Sqrt => "square_root",
        }
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(self).finish()
    }

    fn is_foldable(&self) -> bool {
        true
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        Ok(match self {
            Self::FailWhere(_) => Field::clone(&arguments[0]),
            Self::Fit(to, _) => Field::new("", to.clone(), true),
            _ => Field::new("", arguments[0].data_type().clone(), true),
        })
    }

    fn run_on(&self, _: &[FieldRef], arguments: &[ArrayRef], _: &Field, _: usize) -> Result<ArrayRef> {
        macro_rules! divide {
            ($integer:ty) => {
                self.divide::<$integer>(arguments)
            };
        }
        let values = &arguments[0];
        match self {
            Self::FailWhere(message) => match arguments[1].as_boolean_opt().is_some_and(|wrong| wrong.true_count() > 0)
            {
                true => Err(Error::data(message)),
                false => Ok(Arc::clone(values)),
            },
            Self::Fit(to, message) => cast_unchanged(values, to).map_err(|_| Error::data(message)),
            Self::FloorDivide | Self::Modulo => downcast_integer! {
                values.data_type() => (divide),
                other => Err(Error::internal(format!("{other} is not an integer type"))),
            },
            Self::Round { ties_to_even } => {
                let scale = arguments[1].as_primitive::<Float64Type>().values().first().copied().unwrap_or(1.0);
                Ok(map_floats(values, |value| round(value, scale, *ties_to_even)))
            }
            Self::Sqrt => Ok(map_floats(values, |value| if value < 0.0 { f64::NAN } else { value.sqrt() })),
        }
    }
}
