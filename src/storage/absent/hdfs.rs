//! Stands in for `hdfs` without the `hdfs` feature.

use super::store::{Client, Store};
use crate::base::error::{Error, Result};

pub(super) fn client(store: &Store) -> Result<Client> {
    Err(Error::needs_feature("hdfs", &store.name))
}

pub(super) fn explain(_: &object_store::Error) -> Option<(Error, bool)> {
    None
}
