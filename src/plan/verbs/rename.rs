//! `rename`: gives columns other names.

use std::sync::Arc;

use arrow::datatypes::Field;
use serde::{Deserialize, Serialize};

use super::project::{pass_through, project};
use crate::base::error::Result;
use crate::plan::call::{Arguments, Call};
use crate::plan::{Dataset, Plan};

/// The old and the new name of each.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Rename(Vec<(String, String)>);

impl Dataset {
    /// Renames columns, from pairs of the old and the new name.
    pub fn rename(&self, pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Result<Self> {
        self.then(Rename(pairs.into_iter().map(|(old, new)| (old.into(), new.into())).collect()))
    }
}

impl Call for Rename {
    const NAME: &str = "rename";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let input = arguments.input()?;
        let mut outputs = pass_through(input);
        for (old, new) in &self.0 {
            let place = input.columns.index_of(old)?;
            outputs[place].0 = Arc::new(Field::clone(&input.fields()[place]).with_name(new));
        }
        project(input, outputs)
    }
}
