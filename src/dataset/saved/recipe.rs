//! How a dataset was made: the verbs as they were called. The names here are part of the stored format.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::on_error::OnError;
use crate::cache::Fingerprinter;
use crate::dataset::Dataset;
use crate::exec::query::relational::Join;
use crate::expr::operators::Tokenizers;
use crate::format::{OpenOptions, embedded};
use crate::plan::batch::Batching;
use crate::plan::device::Placement;
use crate::plan::pack::{PackedRows, Packing};
use crate::plan::subsets::Sampling;
use crate::plan::{Operation, view};

/// A verb, without its inputs and its expressions.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(in crate::dataset) enum Call {
    /// The names of the storage options are kept, and never their values.
    Open {
        sources: Vec<PathBuf>,
        options: Box<OpenOptions>,
        storage_options: Vec<String>,
    },
    /// Rows that were in memory.
    Table,
    Sql {
        query: String,
        tables: Vec<String>,
    },
    Concat,
    Mix {
        weights: Vec<f64>,
        rows: Option<u64>,
    },
    Filter {
        on_error: OnError,
    },
    Map(Vec<String>),
    Select(Vec<String>),
    Drop(Vec<String>),
    Rename(Vec<(String, String)>),
    Cast(#[serde(with = "embedded::fields")] Vec<Field>),
    Unnest {
        column: String,
        prefix: String,
    },
    EncodeLabels {
        column: String,
        names: Vec<String>,
    },
    Shuffle {
        seed: u64,
        window: Option<u64>,
    },
    Limit(u64),
    Skip(u64),
    Gather(Vec<u64>),
    Repeat(u64),
    Shard {
        index: u64,
        count: u64,
    },
    Split {
        fractions: Vec<f64>,
        seed: u64,
        stratify: Option<String>,
        part: usize,
    },
    Sample {
        count: u64,
        replace: bool,
        seed: u64,
    },
    /// For each key, whether it ascends and whether nulls come first.
    Sort(Vec<(bool, bool)>),
    Distinct(Option<Vec<String>>),
    Join {
        on: Vec<(String, String)>,
        how: Join,
    },
    Aggregate {
        keys: Vec<String>,
        names: Vec<String>,
    },
    Explode(String),
    Pack {
        packing: PackedRows,
        counts: Option<String>,
    },
    Batch(Batching),
    ToDevice(Placement),
    Cache {
        key: Option<String>,
        on_error: OnError,
    },
    /// The user's own code, in words.
    #[serde(skip)]
    Code(String),
}

pub(in crate::dataset) struct Recipe {
    pub(super) call: Call,
    pub(super) inputs: Vec<Arc<Self>>,
    pub(super) expressions: Vec<Expr>,
    /// Those that a query names.
    pub(super) tokenizers: Tokenizers,
    /// The result of a call that has no inputs.
    pub(super) rows: Option<LogicalPlan>,
}

impl Recipe {
    pub(in crate::dataset) fn new<'a>(call: Call, inputs: impl IntoIterator<Item = &'a Dataset>) -> Self {
        let inputs = inputs.into_iter().map(|input| Arc::clone(&input.recipe)).collect();
        Self { call, inputs, expressions: Vec::new(), tokenizers: Tokenizers::default(), rows: None }
    }

    pub(in crate::dataset) fn source(call: Call, rows: &LogicalPlan) -> Self {
        Self { rows: Some(rows.clone()), ..Self::new(call, []) }
    }

    /// Adds the fingerprint of each source that was opened.
    pub(in crate::dataset) fn add_files(&self, hasher: &mut Fingerprinter) {
        if let (Call::Open { .. }, Some(Ok(Operation::Scan(source)))) = (&self.call, self.rows.as_ref().map(view)) {
            hasher.part(source.fingerprint());
        }
        self.inputs.iter().for_each(|input| input.add_files(hasher));
    }

    pub(in crate::dataset) fn expressions(self, expressions: Vec<Expr>) -> Self {
        Self { expressions, ..self }
    }

    pub(in crate::dataset) fn tokenizers(self, tokenizers: Tokenizers) -> Self {
        Self { tokenizers, ..self }
    }
}

impl Call {
    /// Calls a verb that has inputs again.
    pub(super) fn apply(self, inputs: &[&Dataset], exprs: Vec<Expr>, tokenizers: Tokenizers) -> Result<Dataset> {
        let unfit = || Error::data("a step does not fit its inputs or its expressions");
        let (all, count) = (inputs.iter().copied(), exprs.len());
        match (self, inputs) {
            (Self::Sql { query, tables }, _) if tables.len() == inputs.len() => {
                Dataset::sql_with(&query, tables.iter().map(String::as_str).zip(all).collect(), tokenizers)
            }
            (Self::Concat, _) => Dataset::concat(all),
            (Self::Mix { weights, rows }, _) if weights.len() == inputs.len() => Dataset::mix(all.zip(weights), rows),
            (Self::Join { on, how }, [left, right]) => left.join(right, on, how),
            (Self::Filter { on_error }, [input]) if let [only] = &exprs[..] => {
                input.filter_as_saved(only.clone(), on_error)
            }
            (Self::Map(names), [input]) if names.len() == count => input.map_all(names.into_iter().zip(exprs)),
            (Self::Select(names), [input]) => input.select(names),
            (Self::Drop(names), [input]) => Dataset::drop(input, names),
            (Self::Rename(pairs), [input]) => input.rename(pairs),
            (Self::Cast(fields), [input]) => input.cast(fields),
            (Self::Unnest { column, prefix }, [input]) => input.unnest(&column, &prefix),
            (Self::EncodeLabels { column, names }, [input]) => input.encode_labels_as(&column, names),
            (Self::Shuffle { seed, window: None }, [input]) => input.shuffle(seed),
            (Self::Shuffle { seed, window: Some(bytes) }, [input]) => input.shuffle_within(seed, bytes),
            (Self::Limit(count), [input]) => input.limit(count),
            (Self::Skip(count), [input]) => input.skip(count),
            (Self::Gather(indices), [input]) => input.gather(indices),
            (Self::Repeat(count), [input]) => input.repeat(count),
            (Self::Shard { index, count }, [input]) => input.shard_as_saved(index, count),
            (Self::Split { fractions, seed, stratify, part }, [input]) => {
                input.parts(&fractions, seed, stratify.as_deref())?.into_iter().nth(part).ok_or_else(unfit)
            }
            (Self::Sample { count, replace, seed }, [input]) => input
                .sample(exprs.into_iter().fold(Sampling::new(count).replace(replace).seed(seed), Sampling::weights)),
            (Self::Sort(ways), [input]) if ways.len() == count => input
                .sort(exprs.into_iter().zip(ways).map(|(key, (ascends, nulls))| SortExpr::new(key, ascends, nulls))),
            (Self::Distinct(None), [input]) => input.distinct(),
            (Self::Distinct(Some(names)), [input]) => input.distinct_on(names),
            (Self::Aggregate { keys, names }, [input]) if names.len() == count => {
                input.group_by(keys).agg(names.into_iter().zip(exprs))
            }
            (Self::Explode(column), [input]) => input.explode(&column),
            (Self::Pack { packing, counts }, [input]) => input.pack_as_saved(Packing { rows: packing, counts }),
            (Self::Batch(batching), [input]) => input.batch_as_saved(batching),
            (Self::ToDevice(placement), [input]) => input.to_device(placement),
            (Self::Cache { key, on_error }, [input]) => input.cache_as_saved(key.as_deref(), on_error),
            _ => Err(unfit()),
        }
    }
}
