//! The JSON file of a saved plan or a compiled function.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};

use super::credentials::Credentials;
use super::recipe::{Call, Recipe};
use crate::base::error::{Error, InFile, Result, catching};
use crate::dataset::Dataset;
use crate::expr::operators::Tokenizers;
use crate::expr::saved::{Expressions, Loading, MOST_DEPTH, Saving};
use crate::format::embedded::Table;
use crate::format::write::atomic;
use crate::format::{OpenOptions, arrays};
use crate::storage::{is_url, shown};
use crate::{exec, plan};

/// Raise this when a file could mean something else to an older release, and keep reading the older ones.
const VERSION: u64 = 2;
/// A step that is used twice is walked twice, so a few dozen could otherwise take for ever.
const MOST_USES: usize = 1 << 20;
const MOST_TABLE_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::dataset) enum Kind {
    #[serde(rename = "arrowfeed plan")]
    Plan,
    #[serde(rename = "arrowfeed compiled function")]
    Compiled,
}

#[derive(Deserialize)]
struct Heading {
    format: Kind,
    version: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::dataset) struct Document {
    format: Kind,
    version: u64,
    /// That of a compiled function.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(in crate::dataset) seed: Option<u64>,
    /// Each comes after its inputs, and the last is the result.
    steps: Vec<Step>,
    expressions: Expressions,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    verb: Call,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inputs: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tokenizers: Vec<(String, usize)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rows: Option<Table>,
}

#[derive(Default)]
struct Writer {
    steps: Vec<Step>,
    /// A dataset that is used twice is saved once.
    places: HashMap<*const Recipe, usize>,
    expressions: Saving,
}

fn table(plan: &LogicalPlan) -> Result<Table> {
    let (mut batches, mut bytes) = (Vec::new(), 0);
    for batch in exec::stream(plan, None)? {
        bytes += batch.as_ref().map_or(0, arrays::batch_bytes);
        if bytes > MOST_TABLE_BYTES {
            return Err(Error::invalid("a table in memory is over 256 MiB; write it to a file, and open that"));
        }
        batches.push(batch?);
    }
    Table::new(&plan::schema_of(plan), &batches)
}

impl Writer {
    fn add(&mut self, recipe: &Arc<Recipe>, depth: usize) -> Result<usize> {
        if let Some(&known) = self.places.get(&Arc::as_ptr(recipe)) {
            return Ok(known);
        }
        match &recipe.call {
            _ if depth == MOST_DEPTH => {
                return Err(Error::invalid(format!("a saved plan holds {MOST_DEPTH} verbs in a row at most")));
            }
            Call::Code(what) => {
                return Err(Error::invalid(format!(
                    "{what} is code of your own, and a saved plan holds none; \
                     use expressions in its place, or add it after loading"
                )));
            }
            Call::Open { sources, .. }
                if let Some(url) = sources.iter().find(|own| is_url(own) && shown(own) != **own) =>
            {
                return Err(Error::invalid(
                    "this URL has a password or a query, which may be a secret; give those in storage_options",
                )
                .in_file(&shown(url)));
            }
            _ => {}
        }
        let step = Step {
            verb: recipe.call.clone(),
            inputs: recipe.inputs.iter().map(|input| self.add(input, depth + 1)).collect::<Result<_>>()?,
            nodes: self.expressions.all(&recipe.expressions)?,
            tokenizers: recipe
                .tokenizers
                .iter()
                .map(|(name, own)| (name.clone(), self.expressions.tokenizer(own)))
                .collect(),
            rows: recipe.rows.as_ref().filter(|_| matches!(recipe.call, Call::Table)).map(table).transpose()?,
        };
        self.steps.push(step);
        Ok(*self.places.entry(Arc::as_ptr(recipe)).or_insert(self.steps.len() - 1))
    }
}

pub(in crate::dataset) fn save(path: &Path, json: &str) -> Result<()> {
    if is_url(path) {
        return Err(Error::invalid("this is saved to a disk; name a path, and upload the file").in_file(&shown(path)));
    }
    atomic::file(path, |mut file| Ok(file.write_all(json.as_bytes())?))
}

/// Gives `load` the text of the file, in the encoding that an editor or a shell may have left it in.
pub(in crate::dataset) fn load<T>(path: &Path, load: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let bytes = std::fs::read(path).in_file(path)?;
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    if is_damaged {
        return Err(Error::data("this is not UTF-8 text, as a file that arrowfeed saved is").in_file(path));
    }
    load(&text).in_file(path)
}

fn open(
    sources: &[std::path::PathBuf],
    options: OpenOptions,
    wanted: &[String],
    given: Option<Credentials>,
    version: u64,
) -> Result<Dataset> {
    if given.is_none() && !wanted.is_empty() {
        return Err(Error::invalid(format!(
            "a source was opened with the storage options {wanted:?}, which are never saved; \
             give them again, or give an empty set to use the environment"
        )));
    }
    let given = given.map(|given| given.options_for(sources, wanted)).transpose()?.into_iter().flatten();
    let options = given.fold(options, |options, (name, value)| options.storage_option(name, value));
    if version == 1 {
        super::migration::open_as_version_1(sources, options)
    } else {
        Dataset::open_with(sources, &options)
    }
}

impl Document {
    pub(in crate::dataset) fn json(format: Kind, dataset: &Dataset, seed: Option<u64>) -> Result<String> {
        let mut writer = Writer::default();
        writer.add(&dataset.recipe, 0)?;
        let document =
            Self { format, version: VERSION, seed, steps: writer.steps, expressions: writer.expressions.finish() };
        serde_json::to_string(&document).map_err(|error| Error::invalid(format!("this cannot be saved: {error}")))
    }

    pub(in crate::dataset) fn parse(format: Kind, json: &str) -> Result<Self> {
        let foreign = |error| Error::data(format!("this is not a whole file that arrowfeed saved ({error})"));
        let heading: Heading = serde_json::from_str(json).map_err(foreign)?;
        let problem = match heading.format {
            _ if heading.version > VERSION => format!("this has format version {}; upgrade arrowfeed", heading.version),
            Kind::Plan if format != Kind::Plan => "this is the plan of a dataset; load it with load_plan".to_owned(),
            Kind::Compiled if format != Kind::Compiled => "this is a compiled function; load it as one".to_owned(),
            _ => {
                let unknown = |error| Error::data(format!("this is damaged, or needs a later arrowfeed ({error})"));
                return serde_json::from_str(json).map_err(unknown);
            }
        };
        Err(Error::invalid(problem))
    }

    /// Whether it is only a table, and verbs that a compiled function can have.
    pub(in crate::dataset) fn is_a_function(&self) -> bool {
        let changes_columns =
            |step: &Step| matches!(step.verb, Call::Map(_) | Call::Select(_) | Call::Unnest { .. } | Call::Batch(_));
        self.steps.iter().skip(1).all(changes_columns)
            && self.steps.first().is_some_and(|own| matches!(own.verb, Call::Table))
    }

    pub(in crate::dataset) fn into_dataset(self, secrets: Option<Credentials>) -> Result<Dataset> {
        catching(|why| Error::data(format!("this is damaged ({why})")), || self.replay(secrets))
    }

    fn replay(self, secrets: Option<Credentials>) -> Result<Dataset> {
        let (mut expressions, mut made) = (Loading::new(self.expressions)?, Vec::<(Dataset, usize, usize)>::new());
        for Step { verb, inputs, nodes, tokenizers, rows } in self.steps {
            let inputs = inputs.iter().map(|&place| made.get(place).filter(|(_, depth, _)| *depth < MOST_DEPTH));
            let inputs: Vec<_> = inputs.collect::<Option<_>>().ok_or_else(|| Error::data("a step lacks its input"))?;
            let depth = inputs.iter().map(|(_, depth, _)| depth + 1).max().unwrap_or(1);
            let uses = 1 + inputs.iter().map(|(.., uses)| uses).sum::<usize>();
            if uses > MOST_USES {
                return Err(Error::data("this uses its steps over a million times, and could never be read"));
            }
            let dataset = match (verb, rows) {
                (Call::Open { sources, options, storage_options }, _) => {
                    open(&sources, *options, &storage_options, secrets, self.version)
                }
                (Call::Table, Some(rows)) => {
                    rows.open().and_then(|(schema, batches)| Dataset::from_arrow(schema, batches))
                }
                (verb, _) => {
                    let named = tokenizers.into_iter().map(|(name, place)| Ok((name, expressions.tokenizer(place)?)));
                    let tokenizers = named.collect::<Result<Tokenizers>>()?;
                    verb.apply(
                        &inputs.iter().map(|(input, ..)| input).collect::<Vec<_>>(),
                        expressions.all(&nodes)?,
                        tokenizers,
                    )
                }
            };
            made.push((dataset?, depth, uses));
        }
        made.pop().map(|(dataset, ..)| dataset).ok_or_else(|| Error::data("this has no steps"))
    }
}
