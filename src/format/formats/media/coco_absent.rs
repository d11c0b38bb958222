//! Stands in for `coco` without the `image` feature.

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::format::open::listing::Listed;
use crate::format::{OpenOptions, Source};

pub(crate) fn open(_: Vec<Listed>, _: &[Listed], _: &OpenOptions) -> Result<Arc<dyn Source>> {
    Err(Error::needs_feature("image", "COCO"))
}
