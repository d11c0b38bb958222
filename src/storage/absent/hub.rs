//! Stands in for `hub` without the `cloud` feature.

use std::sync::Arc;

use super::object::Object;
use super::store::Storage;
use crate::base::error::{Error, Result};

pub(super) fn candidates(_: &Storage, _: &str) -> Result<(Vec<Arc<Object>>, String)> {
    Err(Error::needs_feature("cloud", "hf://"))
}
