//! Stands in for `clients` without the `cloud` feature.

use std::sync::Arc;

use super::store::{Client, Store};
use crate::base::error::{Error, Result};

pub(super) async fn build(store: Arc<Store>) -> Result<Client> {
    Err(Error::needs_feature("cloud", &store.name))
}
