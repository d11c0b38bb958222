//! Where a loader is, in a form that any number of ranks can go on from.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::size::counted;
use crate::plan::identity::Identity;

/// Version 1 has the same fields, with [another digest](crate::plan::identity::Digest) of the data.
const VERSION: u64 = 2;

/// An epoch, and how many of its rows all ranks together have been given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) epoch: u64,
    pub(super) position: u64,
}

/// A loader's place, the same on every rank. It prints as JSON, and parses from it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    version: u64,
    #[serde(flatten)]
    pub(super) at: Position,
    seed: u64,
    #[serde(flatten)]
    identity: Identity,
}

impl State {
    pub(super) fn new(at: Position, seed: u64, identity: Identity) -> Self {
        Self { version: VERSION, at, seed, identity }
    }

    /// The epoch that a loader resumes in.
    pub fn epoch(&self) -> u64 {
        self.at.epoch
    }

    /// The rows of that epoch that were delivered, to all ranks together. After `batch_by_tokens`, the batches.
    pub fn position(&self) -> u64 {
        self.at.position
    }

    /// The first way in which this was saved from another loader than the one that is in the state `current`.
    pub(super) fn difference(&self, current: &Self) -> Option<String> {
        let saved = &self.identity;
        let now = &current.identity;
        let verbs = |order: &[String]| format!("[{}]", order.join(", "));
        let differs =
            |saved: &(u64, String), now: &(u64, String)| saved.0 != now.0 || (saved.1 != now.1 && !now.1.is_empty());
        let other_source = (1..).zip(saved.data.iter().zip(&now.data)).find(|(_, (saved, now))| differs(saved, now));
        Some(match other_source {
            _ if saved.data.len() != now.data.len() => {
                format!("it had {}, and now there are {}", counted(saved.data.len() as u64, "source"), now.data.len())
            }
            Some((nth, (saved, now))) if saved.0 != now.0 => {
                format!("the data of source {nth} had {} rows, and now has {}", saved.0, now.0)
            }
            Some((nth, _)) => {
                format!("the data of source {nth} had other values or columns, or its files came in another order")
            }
            None if saved.order != now.order => {
                format!("its order was {}, and now is {}", verbs(&saved.order), verbs(&now.order))
            }
            None if saved.rows != now.rows => format!(
                "its epochs had {} rows, and now have {}, so a filter or a length differs",
                saved.rows, now.rows
            ),
            None if saved.probe != now.probe => {
                "its order had other rows, so a filter, a weight or a length differs".to_owned()
            }
            None if self.seed != current.seed => format!("its seed was {}, and now is {}", self.seed, current.seed),
            None => return None,
        })
    }

    pub(super) fn check_version(version: Option<u64>) -> Result<()> {
        match version {
            Some(later) if later > VERSION => {
                Err(Error::invalid(format!("this state has version {later}; upgrade arrowfeed to load it")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn version(&self) -> u64 {
        self.version
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for State {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self> {
        let wrong = |error| {
            Error::invalid(format!("this is not a loader's state ({error}); pass what state_dict gave, unchanged"))
        };
        let fields: serde_json::Value = serde_json::from_str(json).map_err(wrong)?;
        Self::check_version(fields["version"].as_u64())?;
        serde_json::from_value(fields).map_err(wrong)
    }
}
