//! Stands in for `audio` without the `audio` feature. No expression is then an audio operator.

pub(crate) mod framing;
pub(crate) mod gpu;
pub(crate) mod masks;

use datafusion::logical_expr::Expr;

use self::gpu::FeatureChain;
use super::image::gpu::{Cut, FieldOf};
use crate::base::error::Result;

pub(crate) fn feature_chain(_: &Expr, _: Cut, _: FieldOf) -> Result<Option<FeatureChain>> {
    Ok(None)
}
