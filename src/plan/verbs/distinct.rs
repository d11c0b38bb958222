//! `distinct`: the first of equal rows.

use serde::{Deserialize, Serialize};

use super::query::{columns, finish, table};
use super::shuffle::reshuffled;
use super::strings;
use crate::base::error::{Error, Result};
use crate::plan::call::{Arguments, Call};
use crate::plan::{Dataset, Plan, randomness};

/// The columns to compare, if not all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Distinct(Option<Vec<String>>);

impl Dataset {
    /// Keeps the first of equal rows.
    pub fn distinct(&self) -> Result<Self> {
        self.then(Distinct(None))
    }

    /// Keeps the first of the rows that are equal in these columns.
    pub fn distinct_on(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        self.then(Distinct(Some(strings(names))))
    }
}

impl Call for Distinct {
    const NAME: &str = "distinct";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let input = arguments.rows("distinct")?;
        randomness::refuse_any("distinct", input)?;
        let rows = table("rows", input)?;
        let (query, text) = match self.0.as_deref() {
            None => (rows.distinct()?, "distinct rows".to_owned()),
            Some([]) => return Err(Error::invalid("distinct needs at least one column to compare")),
            Some(on) => (
                rows.distinct_on(columns(input, on)?, columns(input, input.names())?, None)?,
                format!("distinct {on:?}"),
            ),
        };
        reshuffled(finish(query, &text, &arguments.inputs)?)
    }
}
