//! The values that callers give to parameters.

use datafusion::logical_expr::Expr;

use crate::ops::Show;
use crate::ops::tokenizer::Tokenizer;

/// A number, a pair or array of numbers, or a word such as `"bicubic"`.
///
/// An expression may stand for any number, as in `rotate(random::uniform(lit(-10), lit(10)))`.
#[derive(Clone, Debug)]
pub struct Setting(Vec<Part>);

/// One item of a [`Setting`].
#[derive(Clone, Debug)]
pub(crate) enum Part {
    Number(f64),
    Expr(Box<Expr>),
    Word(String),
    Tokenizer(Box<Tokenizer>),
}

impl Setting {
    pub(crate) fn parts(&self) -> &[Part] {
        &self.0
    }

    pub(crate) fn tokenizer(tokenizer: &Tokenizer) -> Self {
        Self(vec![Part::Tokenizer(Box::new(tokenizer.clone()))])
    }
}

/// The settings of one call, by the names of their parameters.
#[derive(Clone, Debug, Default)]
pub struct Settings(Vec<(String, Setting)>);

impl Settings {
    /// Sets a parameter, in place of any earlier setting.
    pub fn with(mut self, name: &str, setting: impl Into<Setting>) -> Self {
        self.set(name, setting);
        self
    }

    /// Sets the parameter `tokenizer`.
    pub fn with_tokenizer(self, tokenizer: &Tokenizer) -> Self {
        self.with("tokenizer", Setting::tokenizer(tokenizer))
    }

    pub(crate) fn set(&mut self, name: &str, setting: impl Into<Setting>) {
        self.remove(name);
        self.0.push((name.to_owned(), setting.into()));
    }

    pub(crate) fn get(&self, name: &str) -> Option<&[Part]> {
        self.iter().find(|(stated, _)| stated == name).map(|(_, setting)| setting.parts())
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<Setting> {
        let place = self.iter().position(|(stated, _)| stated == name)?;
        Some(self.0.remove(place).1)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(String, Setting)> {
        self.0.iter()
    }

    /// Each as `name=value`, but for a tokenizer. Of many values, only the count is given.
    pub(crate) fn shown(&self, show: Show) -> impl Iterator<Item = String> {
        self.iter().filter_map(move |(name, setting)| {
            let values = setting.parts().iter().map(|part| match part {
                Part::Number(number) => Some(number.to_string()),
                Part::Expr(expr) => Some(show(expr)),
                Part::Word(word) => Some(format!("{:?}", format!("{word:.40}"))),
                Part::Tokenizer(_) => None,
            });
            Some(match &values.collect::<Option<Vec<_>>>()?[..] {
                [one] => format!("{name}={one}"),
                few if few.len() <= 4 => format!("{name}=[{}]", few.join(", ")),
                many => format!("{name}=[{} values]", many.len()),
            })
        })
    }
}

impl FromIterator<(String, Setting)> for Settings {
    fn from_iter<I: IntoIterator<Item = (String, Setting)>>(settings: I) -> Self {
        Self(settings.into_iter().collect())
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl From<$number> for Setting {
            fn from(number: $number) -> Self {
                Self(vec![Part::Number(number as f64)])
            }
        }
    )*};
}
numbers!(u8, i32, u32, i64, u64, usize, f32, f64);

impl From<bool> for Setting {
    fn from(flag: bool) -> Self {
        u8::from(flag).into()
    }
}

impl From<Expr> for Setting {
    fn from(expr: Expr) -> Self {
        Self(vec![Part::Expr(Box::new(expr))])
    }
}

impl From<&str> for Setting {
    fn from(word: &str) -> Self {
        Self(vec![Part::Word(word.to_owned())])
    }
}

impl<T: Into<Self>> FromIterator<T> for Setting {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().flat_map(|item| item.into().0).collect())
    }
}

impl<T: Into<Self>, const N: usize> From<[T; N]> for Setting {
    fn from(items: [T; N]) -> Self {
        items.into_iter().collect()
    }
}

impl<A: Into<Self>, B: Into<Self>> From<(A, B)> for Setting {
    fn from((first, second): (A, B)) -> Self {
        [first.into(), second.into()].into()
    }
}
