//! `select`: keeps some columns.

use serde::{Deserialize, Serialize};

use super::project::select;
use super::strings;
use crate::base::error::Result;
use crate::plan::call::{Arguments, Call};
use crate::plan::{Dataset, Plan};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Select(Vec<String>);

impl Dataset {
    /// Keeps these columns, in this order.
    pub fn select(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        self.then(Select(strings(names)))
    }
}

impl Call for Select {
    const NAME: &str = "select";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        select(arguments.input()?, &self.0)
    }
}
