//! What may be done about a bad row.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};

/// What happens to a row that is damaged, or on which an operator or a function fails.
///
/// A failure of the disk or the network is always an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnError {
    /// A bad row is an error.
    #[default]
    Raise,
    /// A bad row is left out, with a warning. For filters, caches and writers.
    Skip,
    /// Another row stands in for it. For loaders.
    Replace,
}

impl OnError {
    pub(crate) fn skips(self) -> Result<bool> {
        match self {
            Self::Replace => Err(Error::invalid("only a loader can replace rows; use on_error=\"skip\"")),
            other => Ok(other == Self::Skip),
        }
    }
}

impl FromStr for OnError {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "raise" => Ok(Self::Raise),
            "skip" => Ok(Self::Skip),
            "replace" => Ok(Self::Replace),
            _ => Err(Error::invalid(format!("{name:?} is not one of raise, skip and replace"))),
        }
    }
}
