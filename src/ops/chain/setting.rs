//! What a parameter of a step can be given.

use datafusion::logical_expr::Expr;

/// A number, a pair or array of numbers, or a word such as `"bicubic"`.
///
/// An expression may stand for any number, as in `rotate(random::uniform(lit(-10), lit(10)))`.
#[derive(Clone, Debug)]
pub struct Setting(pub(super) Vec<Part>);

#[derive(Clone, Debug)]
pub(crate) enum Part {
    Number(f64),
    Expr(Box<Expr>),
    Word(String),
}

impl Setting {
    pub(crate) fn parts(&self) -> &[Part] {
        &self.0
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
