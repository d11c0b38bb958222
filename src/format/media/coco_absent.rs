//! Stands in for `coco` without the `image` feature.

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::format::listing::Listed;
use crate::format::{OpenOptions, Source};

pub(in crate::format) fn open(_: Vec<Listed>, _: &OpenOptions) -> Result<Arc<dyn Source>> {
    Err(Error::needs_feature("image", "COCO"))
}
