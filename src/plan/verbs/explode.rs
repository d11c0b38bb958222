//! `explode`: a row for each item of a list.

use datafusion::common::{Column, UnnestOptions};
use serde::{Deserialize, Serialize};

use super::flat_map::refuse_mix;
use super::query::{finish, table};
use super::shuffle::reshuffled;
use crate::base::error::{Error, Result};
use crate::ops::tensor::item_of;
use crate::plan::call::{Arguments, Call};
use crate::plan::{Dataset, Plan, randomness};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Explode(String);

impl Dataset {
    /// A row for each item of a list column, with the other columns. An empty or null list gives no row.
    pub fn explode(&self, name: &str) -> Result<Self> {
        self.then(Explode(name.to_owned()))
    }
}

impl Call for Explode {
    const NAME: &str = "explode";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let (input, name) = (arguments.rows("explode")?, &self.0);
        refuse_mix(input, "explode")?;
        let field = input.field(name)?;
        if item_of(field.data_type()).is_none() {
            return Err(Error::invalid(format!("explode needs lists, not {}", field.data_type())).in_column(name));
        }
        randomness::refuse_any("explode", input)?;
        let options = UnnestOptions::new().with_preserve_nulls(false);
        let exploded = table("rows", input)?.unnest_column_with_options(Column::new(Some("rows"), name), options)?;
        reshuffled(finish(exploded, &format!("explode {name:?}"), &arguments.inputs)?)
    }
}
