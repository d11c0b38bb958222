//! The types that a function's parameters may have, and how their values travel as the arguments of a call.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, cast, lit};

use crate::base::error::{Error, Result};

/// The largest offset or count. DataFusion adds an offset to a count in 32 bits.
pub(super) const MAX_POSITION: i64 = 1 << 30;

/// What the bindings need to know of a parameter to check and convert its value.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    /// The name, for errors.
    pub name: &'static str,
    /// One of "operand", "flag", "integer", "number", "string" and "type".
    pub kind: &'static str,
    /// Whether it may be null.
    pub is_optional: bool,
    /// Whether it takes any number of arguments. A function has at most one such parameter.
    pub is_repeated: bool,
}

impl Parameter {
    pub(super) const fn of<'a, T: Argument<'a>>(name: &'static str) -> Self {
        Self { name, kind: T::KIND, is_optional: T::IS_OPTIONAL, is_repeated: T::IS_REPEATED }
    }
}

/// A type that a parameter may have.
pub(super) trait Argument<'a>: Sized {
    const KIND: &'static str;
    const IS_OPTIONAL: bool = false;
    const IS_REPEATED: bool = false;

    /// Adds the value to the arguments of a call.
    fn push_to(self, values: &mut Vec<Expr>);

    /// The value of the parameter `name`, from its arguments. That is exactly one unless it is repeated.
    fn from_values(name: &str, values: &'a [Expr]) -> Result<Self>;
}

/// Hands out the arguments of a call to its parameters, in order.
pub(super) struct Arguments<'a> {
    function: &'static str,
    parameters: &'static [Parameter],
    taken: usize,
    values: &'a [Expr],
}

impl<'a> Arguments<'a> {
    pub(super) fn new(function: &'static str, parameters: &'static [Parameter], values: &'a [Expr]) -> Self {
        Self { function, parameters, taken: 0, values }
    }

    /// The value of the next parameter.
    pub(super) fn take<T: Argument<'a>>(&mut self) -> Result<T> {
        let name = self.parameters[self.taken].name;
        self.taken += 1;
        let later = self.parameters.len() - self.taken;
        let count = if T::IS_REPEATED { self.values.len().saturating_sub(later) } else { 1 };
        let (values, rest) = self.values.split_at_checked(count).ok_or_else(|| self.usage())?;
        self.values = rest;
        T::from_values(name, values)
    }

    /// Fails if there are more arguments than parameters.
    pub(super) fn finish(&self) -> Result<()> {
        if self.values.is_empty() { Ok(()) } else { Err(self.usage()) }
    }

    fn usage(&self) -> Error {
        let names: Vec<_> = self.parameters.iter().map(|parameter| parameter.name).collect();
        Error::invalid(format!("{} takes the arguments ({}); give each of them", self.function, names.join(", ")))
    }
}

/// What the body of a function may give.
pub(super) trait IntoResult {
    fn into_result(self) -> Result<Expr>;
}

impl IntoResult for Expr {
    fn into_result(self) -> Result<Expr> {
        Ok(self)
    }
}

impl IntoResult for Result<Expr> {
    fn into_result(self) -> Result<Expr> {
        self
    }
}

/// The value of `expr`, if it is an integer literal that int64 holds.
pub(super) fn integer_literal(expr: &Expr) -> Option<i64> {
    let value = expr.as_literal().filter(|value| value.data_type().is_integer())?;
    value.cast_to(&DataType::Int64).ok()?.try_into().ok()
}

/// The value of `expr`, if it is a text literal.
pub(super) fn text_literal(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

fn wrong_kind(name: &str, expected: &str, value: &Expr) -> Error {
    let given = value.as_literal().map_or_else(|| "an expression".to_owned(), ToString::to_string);
    Error::invalid(format!("{name} must be {expected}, not {given}"))
}

/// Fails unless the option `name` is from `min` to `max`.
pub(super) fn check_range(name: &str, value: i64, min: i64, max: i64) -> Result<()> {
    match value {
        _ if value < min => Err(Error::invalid(format!("{name} must be at least {min}, not {value}"))),
        _ if value > max => Err(Error::invalid(format!("{name} must be at most {max}, not {value}"))),
        _ => Ok(()),
    }
}

fn integer(name: &str, value: &Expr, min: i64) -> Result<i64> {
    let number = integer_literal(value).ok_or_else(|| wrong_kind(name, "an integer", value))?;
    check_range(name, number, min, MAX_POSITION).map(|()| number)
}

/// The one of `choices` whose word the option `name` is.
pub(super) fn choose<T: Copy>(name: &str, values: &[Expr], choices: &[(&str, T)]) -> Result<T> {
    let given = <&str>::from_values(name, values)?;
    choices.iter().find(|(word, _)| *word == given).map(|(_, choice)| *choice).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| format!("'{word}'")).collect();
        Error::invalid(format!("{name} must be one of {}, not '{given}'", words.join(", ")))
    })
}

/// Implements [`Argument`] for types that take one argument: the type, its kind, and the two conversions.
macro_rules! arguments {
    ($($type:ty, $kind:literal, $to_expr:expr, |$name:pat_param, $value:ident| $from_expr:expr;)*) => {$(
        impl<'a> Argument<'a> for $type {
            const KIND: &'static str = $kind;

            fn push_to(self, values: &mut Vec<Expr>) {
                let to_expr: fn(Self) -> Expr = $to_expr;
                values.push(to_expr(self));
            }

            fn from_values($name: &str, values: &'a [Expr]) -> Result<Self> {
                let $value = &values[0];
                $from_expr
            }
        }
    )*};
}

arguments! {
    Expr, "operand", |operand| operand, |_, value| Ok(value.clone());
    &'a str, "string", lit, |name, value| text_literal(value).ok_or_else(|| wrong_kind(name, "a string", value));
    i32, "integer", |offset| lit(i64::from(offset)), |name, value| Ok(integer(name, value, -MAX_POSITION)? as i32);
    u32, "integer", |count| lit(i64::from(count)), |name, value| Ok(integer(name, value, 0)? as u32);
    bool, "flag", lit, |name, value| match value.as_literal() {
        Some(ScalarValue::Boolean(Some(flag))) => Ok(*flag),
        _ => Err(wrong_kind(name, "true or false", value)),
    };
    f64, "number", lit, |name, value| match value.as_literal() {
        Some(ScalarValue::Float64(Some(number))) => Ok(*number),
        _ => integer_literal(value).map(|number| number as f64).ok_or_else(|| wrong_kind(name, "a number", value)),
    };
    char, "string", |character| lit(character.to_string()), |name, value| {
        text_literal(value).and_then(|text| text.parse().ok()).ok_or_else(|| wrong_kind(name, "one character", value))
    };
    DataType, "type", |to| cast(Expr::default(), to), |name, value| match value {
        Expr::Cast(null) => Ok(null.field.data_type().clone()),
        _ => Err(wrong_kind(name, "a type", value)),
    };
}

impl<'a, T: Argument<'a>> Argument<'a> for Option<T> {
    const KIND: &'static str = T::KIND;
    const IS_OPTIONAL: bool = true;

    fn push_to(self, values: &mut Vec<Expr>) {
        match self {
            Some(value) => value.push_to(values),
            None => values.push(lit(ScalarValue::Null)),
        }
    }

    fn from_values(name: &str, values: &'a [Expr]) -> Result<Self> {
        let is_null = values[0].as_literal().is_some_and(ScalarValue::is_null);
        if is_null { Ok(None) } else { T::from_values(name, values).map(Some) }
    }
}

impl<'a, T: Argument<'a>> Argument<'a> for Vec<T> {
    const KIND: &'static str = T::KIND;
    const IS_REPEATED: bool = true;

    fn push_to(self, values: &mut Vec<Expr>) {
        self.into_iter().for_each(|item| item.push_to(values));
    }

    fn from_values(name: &str, values: &'a [Expr]) -> Result<Self> {
        values.chunks(1).map(|value| T::from_values(name, value)).collect()
    }
}
