//! `cast`: gives columns other types.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::prelude::ident;
use serde::{Deserialize, Serialize};

use super::project::{pass_through, project};
use crate::base::error::Result;
use crate::expr::cast::{cast_field, checked_cast};
use crate::plan::call::{Arguments, Call};
use crate::plan::{Dataset, Plan};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cast(#[serde(with = "crate::format::embedded::fields")] Vec<Field>);

impl Dataset {
    /// Gives columns the types of `fields`. A value that does not fit fails when it is read.
    pub fn cast(&self, fields: impl IntoIterator<Item = Field>) -> Result<Self> {
        self.then(Cast(fields.into_iter().collect()))
    }
}

impl Call for Cast {
    const NAME: &str = "cast";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        cast(arguments.input()?, &self.0)
    }
}

pub(super) fn cast(input: &Plan, fields: &[Field]) -> Result<Plan> {
    let mut outputs = pass_through(input);
    for asked in fields {
        let (name, place) = (asked.name(), input.columns.index_of(asked.name())?);
        let mut field = cast_field(&input.fields()[place], asked.data_type()).map_err(|error| error.in_column(name))?;
        if !asked.metadata().is_empty() {
            field = field.with_metadata(asked.metadata().clone());
        }
        let expr = checked_cast(ident(name), field.data_type().clone());
        outputs[place] = (Arc::new(field), expr);
    }
    project(input, outputs)
}
