//! `drop`: removes some columns.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::project::select;
use super::strings;
use crate::base::error::Result;
use crate::plan::call::{Arguments, Call};
use crate::plan::{Dataset, Plan};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct DropColumns(Vec<String>);

impl Dataset {
    /// Removes these columns.
    pub fn drop(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        self.then(DropColumns(strings(names)))
    }
}

impl Call for DropColumns {
    const NAME: &str = "drop";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        without(arguments.input()?, &self.0)
    }
}

pub(super) fn without(input: &Plan, names: &[String]) -> Result<Plan> {
    let dropped = names.iter().map(|name| input.field(name).map(|_| name)).collect::<Result<HashSet<_>>>()?;
    select(input, input.names().filter(|name| !dropped.contains(name)))
}
