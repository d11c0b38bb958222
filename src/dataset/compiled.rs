//! Training's expressions as a function of a batch.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::saved::document::{self, Document, Kind};
use super::{Dataset, IntoExpr};
use crate::base::error::{Error, Result};
use crate::exec::Applied;
use crate::exec::batching::Batching;
use crate::format::Demand;
use crate::loader::Batch;
use crate::plan::lower::lower_seeded;
use crate::plan::randomness;

/// Expressions that are planned once and then applied to any batch, for inference. It gives the tensors that a loader
/// would, and any number of threads may call it at once. Cheap to clone.
///
/// ```
/// use std::sync::Arc;
/// use arrowfeed::Compiled;
/// use arrowfeed::arrow::array::{ArrayRef, RecordBatch, StringArray};
///
/// let request = RecordBatch::try_from_iter([("text", Arc::new(StringArray::from(vec!["one two"])) as ArrayRef)])?;
/// let features = Compiled::new(request.schema(), [("letters", "length(replace(text, ' ', ''))")])?;
/// assert_eq!(features.run(&request)?.tensor::<i64>("letters")?.0, [6]);
/// # Ok::<(), arrowfeed::Error>(())
/// ```
#[derive(Clone)]
pub struct Compiled {
    /// The verbs, over a table of no rows.
    verbs: Dataset,
    seed: Option<u64>,
    applied: Arc<Applied>,
}

impl Compiled {
    /// A function from rows of `schema` to these columns. Fails if one is wrong, or is random.
    pub fn new(
        schema: SchemaRef,
        columns: impl IntoIterator<Item = (impl Into<String>, impl IntoExpr)>,
    ) -> Result<Self> {
        Self::of(mapped(schema, columns)?, None)
    }

    /// Like [`new`](Self::new), with random operators. Row `i` of each call draws as row `i` of a table does in epoch
    /// 0 of a loader with this seed.
    pub fn seeded(
        schema: SchemaRef,
        seed: u64,
        columns: impl IntoIterator<Item = (impl Into<String>, impl IntoExpr)>,
    ) -> Result<Self> {
        Self::of(mapped(schema, columns)?, Some(seed))
    }

    fn of(verbs: Dataset, seed: Option<u64>) -> Result<Self> {
        if let Some(column) = randomness::first_random(verbs.plan()).filter(|_| seed.is_none()) {
            let remedy = "use steps that draw nothing, such as center_crop, or give a seed";
            return Err(
                Error::invalid(format!("this is random, which inference seldom wants; {remedy}")).in_column(column)
            );
        }
        let applied = Applied::new(lower_seeded(verbs.placed()?, seed.unwrap_or(0), Demand::ALL)?)?;
        Ok(Self { applied: Arc::new(applied), verbs, seed })
    }

    /// Replaces a struct among the results by its fields, as [`Dataset::unnest`] does.
    pub fn unnest(&self, name: &str, prefix: &str) -> Result<Self> {
        Self::of(self.verbs.unnest(name, prefix)?, self.seed)
    }

    /// Pads and masks the results as [`Dataset::batch`] does. The size is ignored, as each call is one batch.
    pub fn pad(&self, batching: Batching) -> Result<Self> {
        if self.verbs.batch_size().is_some() || batching.by_tokens.is_some() {
            return Err(Error::invalid("each call is one batch; call pad once, and with no budget of tokens"));
        }
        Self::of(self.verbs.batch(batching)?, self.seed)
    }

    /// The columns that it reads.
    pub fn input_schema(&self) -> SchemaRef {
        Arc::clone(self.applied.input_schema())
    }

    /// The columns that it gives.
    pub fn schema(&self) -> SchemaRef {
        self.verbs.schema()
    }

    /// The results for the rows of `batch`, whose columns are found by name.
    ///
    /// Fails if a column is missing or of another kind, or names the row on which an operator fails.
    pub fn run(&self, batch: &RecordBatch) -> Result<Batch> {
        self.applied.run(batch).map(Batch::on_host)
    }

    /// Saves it, with its tokenizers, as one JSON file that Rust and Python both load.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        document::save(path.as_ref(), &compiled_to_json(self)?)
    }

    /// Loads what [`save`](Self::save) wrote. It runs no code from the file, and opens no source.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        document::load(path.as_ref(), compiled_from_json)
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = |schema: SchemaRef| schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
        write!(f, "Compiled({:?} -> {:?})", names(self.input_schema()), names(self.schema()))
    }
}

fn mapped(schema: SchemaRef, columns: impl IntoIterator<Item = (impl Into<String>, impl IntoExpr)>) -> Result<Dataset> {
    let input = Dataset::from_arrow(schema, [])?;
    let columns = input.named_exprs(columns)?;
    if columns.is_empty() {
        return Err(Error::invalid("name at least one column to compute"));
    }
    input.map_all(columns.clone())?.select(columns.into_iter().map(|(name, _)| name))
}

/// What [`Compiled::save`] would write.
pub fn compiled_to_json(compiled: &Compiled) -> Result<String> {
    Document::json(Kind::Compiled, &compiled.verbs, compiled.seed)
}

/// [`Compiled::load`] for the text of the file.
pub fn compiled_from_json(json: &str) -> Result<Compiled> {
    let document = Document::parse(Kind::Compiled, json)?;
    if !document.is_a_function() {
        return Err(Error::data("this has a verb that no compiled function has"));
    }
    let seed = document.seed;
    Compiled::of(document.into_dataset(None, None)?, seed)
}
