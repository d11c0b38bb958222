//! Functions of numbers, and the operators whose meaning in Python is not the one in SQL.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions::expr_fn as sql;
use datafusion::logical_expr::{Expr, cast, lit};

use super::deferred::type_of;
use super::kernels::{Helper, choose, fail_where, fit};
use super::parameters::{check_range, integer_literal};
use crate::base::error::{Error, Result};

const PREFIX: &str = "";

/// The largest power of ten that a float64 holds exactly.
const MAX_DECIMALS: i64 = 22;

/// From here on, a float64 does not hold every integer.
pub(super) const MIN_INEXACT: f64 = (1_u64 << 53) as f64;

choice! {
    /// Where [`round`] takes a value that lies halfway.
    pub enum RoundMode {
        /// 2.5 gives 2, and 3.5 gives 4.
        HalfToEven = "half_to_even",
        /// 2.5 gives 3, and -2.5 gives -3.
        HalfAwayFromZero = "half_away_from_zero",
    }
}

deferred!(
    /// Python's `/`: the quotient of two integers keeps its fraction.
    pub fn divide(dividend: Expr, divisor: Expr) -> Result<Expr> {
        let are_integers = type_of(&dividend).is_integer() && type_of(&divisor).is_integer();
        Ok(if are_integers { cast(dividend, DataType::Float64) / divisor } else { dividend / divisor })
    }

    /// Python's `//`: the quotient, rounded down. An integer divided by 0 is null.
    pub fn floor_divide(dividend: Expr, divisor: Expr) -> Result<Expr> {
        let common = type_of(&(dividend.clone() * narrow(divisor.clone())));
        Ok(match common.is_integer() {
            true => Helper::FloorDivide.call([dividend, divisor], &common),
            false => cast(sql::floor(divide(dividend, divisor)), common),
        })
    }

    /// Python's `%`: the remainder has the sign of the divisor. That of an integer divided by 0 is null.
    pub fn modulo(dividend: Expr, divisor: Expr) -> Result<Expr> {
        let common = type_of(&(dividend.clone() * narrow(divisor.clone())));
        if common.is_integer() {
            return Ok(Helper::Modulo.call([dividend, divisor], &common));
        }
        if common.is_floating() {
            // This agrees with `//`, for which 1.0 holds 0.1 ten times. SQL's remainder would be almost 0.1.
            return Ok(cast(dividend.clone() - divisor.clone() * sql::floor(dividend / divisor), common));
        }
        let rest = dividend % narrow(divisor.clone());
        let signs_differ = rest.clone().lt(lit(0)).not_eq(divisor.clone().lt(lit(0)));
        let needs_divisor = rest.clone().not_eq(lit(0)).and(signs_differ);
        Ok(cast(choose(needs_divisor, rest.clone() + divisor, Some(rest)), common))
    }

    /// Python's `**`. A power of integers is an integer, and an error where that could not be exact.
    pub fn pow(base: Expr, exponent: Expr) -> Result<Expr> {
        let constant = match exponent.as_literal() {
            Some(ScalarValue::Int64(Some(2))) => return Ok(base.clone() * base),
            Some(ScalarValue::Int64(Some(3))) => return Ok(base.clone() * base.clone() * base),
            Some(ScalarValue::Float64(constant)) => *constant,
            _ => integer_literal(&exponent).map(|constant| constant as f64),
        };
        let power = |exponent: Expr| match constant {
            Some(0.0..) => sql::power(base.clone(), exponent),
            // DataFusion refuses a negative power of zero.
            _ => {
                let is_infinite = base.clone().eq(lit(0_i64)).and(exponent.clone().lt(lit(0_i64)));
                choose(is_infinite, lit(f64::INFINITY), Some(sql::power(base.clone(), exponent)))
            }
        };
        let is_float_literal = |operand: &Expr| matches!(operand.as_literal(), Some(ScalarValue::Float64(_)));
        if is_float_literal(&base) || is_float_literal(&exponent) || constant.is_some_and(|constant| constant < 0.0) {
            return Ok(power(exponent));
        }
        let common = type_of(&(base.clone() * exponent.clone()));
        if !is_whole(&common) || constant.is_some() {
            return from_float(power(exponent), common, "a power");
        }
        let advice = "an integer has no negative power; cast the base to float64".to_owned();
        let exponent = fail_where(exponent.clone().lt(lit(0_i64)), advice, exponent);
        from_float(sql::power(base, exponent), common, "a power")
    }

    /// The value without its sign.
    pub fn abs(value: Expr) -> Result<Expr> {
        Ok(sql::abs(value))
    }

    /// -1, 0 or 1, in the value's type.
    pub fn sign(value: Expr) -> Result<Expr> {
        let (value, data_type) = number(value, "sign")?;
        Ok(cast(sql::signum(value), data_type))
    }

    /// Rounds down, and keeps the type.
    pub fn floor(value: Expr) -> Result<Expr> {
        let (value, data_type) = number(value, "floor")?;
        Ok(if data_type.is_integer() { value } else { cast(sql::floor(value), data_type) })
    }

    /// Rounds up, and keeps the type.
    pub fn ceil(value: Expr) -> Result<Expr> {
        let (value, data_type) = number(value, "ceil")?;
        Ok(if data_type.is_integer() { value } else { cast(sql::ceil(value), data_type) })
    }

    /// Rounds to so many digits after the point, at most 22, and keeps the type.
    pub fn round(value: Expr, decimals: u32, mode: RoundMode) -> Result<Expr> {
        check_range("decimals", decimals.into(), 0, MAX_DECIMALS)?;
        let (value, data_type) = number(value, "round")?;
        let ties_to_even = mode == RoundMode::HalfToEven;
        let scale = 10_i128.pow(decimals);
        if data_type.is_integer() {
            return Ok(value);
        }
        if data_type.is_floating() {
            let rounded = Helper::Round { ties_to_even }.call([value, lit(scale as f64)], &DataType::Float64);
            return Ok(cast(rounded, data_type));
        }
        let scaled = value * decimal(scale, decimals + 1, 0);
        let half = || decimal(5, 1, 1);
        let whole = match ties_to_even {
            true => sql::floor((scaled.clone() + half()) * half()) + sql::ceil((scaled - half()) * half()),
            false => sql::round(vec![scaled]),
        };
        Ok(cast(whole * decimal(1, decimals.max(1), decimals), data_type))
    }

    /// Moves numbers outside the bounds onto them, and keeps the type. A bound that the type cannot hold is an error.
    pub fn clip(value: Expr, lower_bound: Option<Expr>, upper_bound: Option<Expr>) -> Result<Expr> {
        let (value, data_type) = number(value, "clip")?;
        let mut within = value.clone();
        if let Some(bound) = lower_bound {
            within = sql::greatest(vec![within, fit(bound, &data_type, "a bound of clip()")?]);
        }
        if let Some(bound) = upper_bound {
            within = sql::least(vec![within, fit(bound, &data_type, "a bound of clip()")?]);
        }
        // `greatest` and `least` would replace a null or a NaN.
        Ok(choose(!sql::isnan(value.clone()), within, Some(value)))
    }

    /// The square root as float64, which is NaN below zero.
    pub fn sqrt(value: Expr) -> Result<Expr> {
        Ok(Helper::Sqrt.call([number(value, "sqrt")?.0], &DataType::Float64))
    }

    /// e to the power of the value, as float64.
    pub fn exp(value: Expr) -> Result<Expr> {
        float(value, "exp").map(sql::exp)
    }

    /// The logarithm as float64, which is -inf at zero and NaN below.
    pub fn log(value: Expr, base: f64) -> Result<Expr> {
        let natural = sql::ln(float(value, "log")?);
        Ok(if base == std::f64::consts::E { natural } else { natural / lit(base.ln()) })
    }

    /// The logarithm to the base 10, as float64.
    pub fn log10(value: Expr) -> Result<Expr> {
        float(value, "log10").map(sql::log10)
    }

    /// The sine of an angle in radians, as float64.
    pub fn sin(value: Expr) -> Result<Expr> {
        float(value, "sin").map(sql::sin)
    }

    /// The cosine of an angle in radians, as float64.
    pub fn cos(value: Expr) -> Result<Expr> {
        float(value, "cos").map(sql::cos)
    }

    /// The hyperbolic tangent, as float64.
    pub fn tanh(value: Expr) -> Result<Expr> {
        float(value, "tanh").map(sql::tanh)
    }

    /// Whether the value is NaN.
    pub fn is_nan(value: Expr) -> Result<Expr> {
        Ok(sql::isnan(value))
    }

    /// Whether the value is not NaN.
    pub fn is_not_nan(value: Expr) -> Result<Expr> {
        Ok(!sql::isnan(value))
    }

    /// Whether the value is neither infinite nor NaN.
    pub fn is_finite(value: Expr) -> Result<Expr> {
        Ok(sql::abs(float(value, "is_finite")?).lt(lit(f64::INFINITY)))
    }

    /// Whether the value is inf or -inf.
    pub fn is_infinite(value: Expr) -> Result<Expr> {
        Ok(sql::abs(float(value, "is_infinite")?).eq(lit(f64::INFINITY)))
    }

    /// Puts `filling`, which may be null, in place of NaN, and keeps the type.
    pub fn fill_nan(value: Expr, filling: Expr) -> Result<Expr> {
        let (value, data_type) = number(value, "fill_nan")?;
        if !data_type.is_floating() {
            return Ok(value);
        }
        Ok(choose(sql::isnan(value.clone()), fit(filling, &data_type, "the value of fill_nan()")?, Some(value)))
    }
);

/// `value` as plain numbers, with their type. Fails if it is anything else, which `function` does not take.
fn number(value: Expr, function: &str) -> Result<(Expr, DataType)> {
    match type_of(&value) {
        DataType::Null => Ok((cast(value, DataType::Float64), DataType::Float64)),
        DataType::Dictionary(_, values) if values.is_numeric() => Ok((cast(value, DataType::clone(&values)), *values)),
        numeric if numeric.is_numeric() => Ok((value, numeric)),
        other => Err(Error::invalid(format!("{function}() needs numbers, not {other}; cast them"))),
    }
}

/// The numbers of `value` as float64. Left to itself, DataFusion may take integers as float32.
pub(super) fn float(value: Expr, function: &str) -> Result<Expr> {
    Ok(cast(number(value, function)?.0, DataType::Float64))
}

fn decimal(digits: i128, precision: u32, scale: u32) -> Expr {
    lit(ScalarValue::Decimal128(Some(digits), precision as u8, scale as i8))
}

/// Makes an int64 literal as small and unsigned as it can be. As it is, it would widen int32 and make uint64 a decimal.
pub(super) fn narrow(operand: Expr) -> Expr {
    let Some(&ScalarValue::Int64(Some(value))) = operand.as_literal() else { return operand };
    let narrowed = u8::try_from(value).map(lit).or_else(|_| u16::try_from(value).map(lit));
    narrowed.or_else(|_| u32::try_from(value).map(lit)).unwrap_or(operand)
}

/// Whether this is an integer type or a decimal without places, which arithmetic makes of uint64.
pub(super) fn is_whole(data_type: &DataType) -> bool {
    use DataType::*;
    data_type.is_integer()
        || matches!(data_type, Decimal32(_, 0) | Decimal64(_, 0) | Decimal128(_, 0) | Decimal256(_, 0))
}

/// The advice for integers that float64 would round.
pub(super) fn inexact_advice(what: &str) -> String {
    format!("{what} of integers is exact only below 2**53; cast to float64")
}

/// A `result` that DataFusion computes in float64, as the type `to`. Only a float is ever rounded.
pub(super) fn from_float(result: Expr, to: DataType, what: &str) -> Result<Expr> {
    if is_whole(&to) {
        let is_inexact = sql::abs(result.clone()).gt_eq(lit(MIN_INEXACT));
        return Ok(cast(fail_where(is_inexact, inexact_advice(what), result), to));
    }
    if to.is_decimal() {
        return Err(Error::invalid(format!("{what} of decimals would be rounded; cast to float64")));
    }
    Ok(cast(result, to))
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int8Array, Int64Array, StringArray};

    use super::super::testing::{evaluate, shown, x};
    use super::*;

    #[test]
    fn integer_division_rounds_down_as_in_python() {
        let values = || Int64Array::from(vec![Some(7), Some(-7), Some(0), None]);
        assert_eq!(shown(floor_divide(x(), lit(-2_i64)), values()), ["-4", "3", "0", "null"]);
        assert_eq!(shown(modulo(x(), lit(-2_i64)), values()), ["-1", "-1", "0", "null"]);
        assert_eq!(shown(modulo(lit(9_i64), x()), values()), ["2", "-5", "null", "null"]);
        assert_eq!(shown(divide(x(), lit(2_i64)), values()), ["3.5", "-3.5", "0.0", "null"]);
    }

    #[test]
    fn the_one_quotient_that_overflows_is_an_error() {
        assert!(evaluate(floor_divide(x(), lit(-1_i64)), Int64Array::from(vec![i64::MIN])).is_err());
        assert_eq!(shown(modulo(x(), lit(-1_i64)), Int64Array::from(vec![i64::MIN])), ["0"]);
    }

    #[test]
    fn ties_go_where_the_mode_says() {
        let values = || Float64Array::from(vec![0.25, 0.75, -0.25]);
        assert_eq!(shown(round(x(), 1, RoundMode::HalfToEven), values()), ["0.2", "0.8", "-0.2"]);
        assert_eq!(shown(round(x(), 1, RoundMode::HalfAwayFromZero), values()), ["0.3", "0.8", "-0.3"]);
    }

    #[test]
    fn clipping_keeps_the_type_or_fails() {
        let values = || Int8Array::from(vec![Some(-3), Some(9), None]);
        let clipped = evaluate(clip(x(), Some(lit(0_i64)), Some(lit(5_i64))), values()).unwrap();
        assert_eq!(&*clipped, &Int8Array::from(vec![Some(0), Some(5), None]));
        assert!(evaluate(clip(x(), Some(lit(0.5)), None), values()).unwrap_err().to_string().contains("bound of clip"));
    }

    #[test]
    fn a_power_of_integers_is_exact_or_an_error() {
        assert_eq!(shown(pow(lit(3_i64), x()), Int64Array::from(vec![0, 20])), ["1", "3486784401"]);
        for (exponent, message) in [(39, "2**53"), (-1, "negative power")] {
            let error = evaluate(pow(lit(3_i64), x()), Int64Array::from(vec![exponent])).unwrap_err();
            assert!(error.to_string().contains(message), "{error}");
        }
    }

    #[test]
    fn text_is_not_a_number() {
        let error = evaluate(sqrt(x()), StringArray::from(vec!["4"])).unwrap_err();
        assert_eq!(error.to_string(), "sqrt() needs numbers, not Utf8; cast them");
    }
}
