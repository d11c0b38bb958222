//! `unnest`: spreads the fields of a struct.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::prelude::ident;
use serde::{Deserialize, Serialize};

use super::project::{pass_through, project};
use crate::base::error::{Error, Result};
use crate::plan::call::{Arguments, Call};
use crate::plan::{Dataset, Plan};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Unnest {
    column: String,
    prefix: String,
}

impl Dataset {
    /// Replaces a struct column by its fields, with `prefix` before their names.
    pub fn unnest(&self, name: &str, prefix: &str) -> Result<Self> {
        self.then(Unnest { column: name.to_owned(), prefix: prefix.to_owned() })
    }
}

impl Call for Unnest {
    const NAME: &str = "unnest";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let (input, Self { column, prefix }) = (arguments.input()?, self);
        let place = input.columns.index_of(column)?;
        let fields = match input.fields()[place].data_type() {
            DataType::Struct(fields) => fields,
            other => return Err(Error::invalid(format!("unnest needs a struct, not {other}")).in_column(column)),
        };
        let spread = fields.iter().map(|field| {
            let renamed = Field::clone(field).with_name(format!("{prefix}{}", field.name())).with_nullable(true);
            (Arc::new(renamed), get_field(ident(column), field.name().as_str()))
        });
        let mut outputs = pass_through(input);
        outputs.splice(place..=place, spread);
        project(input, outputs)
    }
}
