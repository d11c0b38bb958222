//! Stands in for `image` without the `image` feature. No expression is then an image operator.

pub(crate) mod gpu;

use datafusion::logical_expr::Expr;

use self::gpu::{Cut, Decoding, FieldOf, Mixed, Tail};
use crate::base::error::Result;

pub(crate) fn before_normalize(_: &Expr, _: Expr) -> Option<(Expr, Expr)> {
    None
}

pub(crate) fn decodes_on_gpu(_: &Expr) -> bool {
    false
}

pub(crate) fn decoding(_: &Expr) -> Result<Option<(Decoding, Expr)>> {
    Ok(None)
}

pub(crate) fn mixed(_: &Expr, _: FieldOf) -> Result<Option<Mixed>> {
    Ok(None)
}

pub(crate) fn tail(_: &Expr, _: Cut, _: FieldOf) -> Result<Option<Tail>> {
    Ok(None)
}
