//! The JSON file of a saved plan or a compiled function.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::credentials::Credentials;
use super::pickle::{Attached, Remake};
use crate::base::error::{Error, InFile, Result, catching};
use crate::base::interrupt::poll_if_due;
use crate::dataset::open::{OPEN, Open};
use crate::exec::nodes::stack_guard::with_stack;
use crate::expr::saved::{Expressions, Loading, Saving};
use crate::format::arrays;
use crate::format::embedded::Table;
use crate::format::write::atomic;
use crate::plan::call::{Arguments, Options, SavedAs, Written};
use crate::plan::verbs::{call_by_name, unknown};
use crate::plan::{Dataset, Plan, lower};
use crate::storage::{is_url, shown};

/// Raise this when a file could mean something else to an older release, and keep reading the older ones.
const VERSION: u64 = 2;
/// The whole file is held in memory, with its tables in Base64.
const MAX_TABLE_BYTES: usize = 256 << 20;
const TABLE: &str = "table";
/// Only in a pickle: the place of an object of the host's.
const HOST: &str = "host";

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
    verb: NamedOptions,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inputs: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tokenizers: Vec<(String, usize)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rows: Option<Table>,
}

/// A verb as `{"name": options}`, or as `"name"` if it has none.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
struct NamedOptions {
    name: String,
    options: Option<Box<RawValue>>,
}

impl Serialize for NamedOptions {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match &self.options {
            Some(options) => out.collect_map([(&self.name, options)]),
            None => self.name.serialize(out),
        }
    }
}

impl TryFrom<Box<RawValue>> for NamedOptions {
    type Error = &'static str;

    fn try_from(json: Box<RawValue>) -> Result<Self, Self::Error> {
        if let Ok(name) = serde_json::from_str(json.get()) {
            return Ok(Self { name, options: None });
        }
        let entries: HashMap<String, Box<RawValue>> = serde_json::from_str(json.get()).unwrap_or_default();
        let [(name, options)] = Vec::from_iter(entries).try_into().map_err(|_| "a step must name one verb")?;
        Ok(Self { name, options: Some(options) })
    }
}

impl NamedOptions {
    fn new(name: &str, options: Option<&dyn Options>) -> Result<Self> {
        let options = options.map(Options::to_json).transpose().map_err(unsaved)?;
        Ok(Self { name: name.to_owned(), options: options.filter(|json| json.get() != "null") })
    }

    fn options(&self) -> &str {
        self.options.as_deref().map_or("null", RawValue::get)
    }
}

fn unsaved(error: serde_json::Error) -> Error {
    Error::invalid(format!("this cannot be saved: {error}"))
}

#[derive(Default)]
struct Writer {
    steps: Vec<Step>,
    /// A dataset that is used twice is saved once.
    places: HashMap<*const Written, usize>,
    expressions: Saving,
    /// For a pickle, the host's objects so far.
    attached: Option<Vec<Attached>>,
}

fn table(plan: &Plan) -> Result<Table> {
    let (mut batches, mut bytes) = (Vec::new(), 0);
    for batch in lower::stream(plan, None, false)? {
        bytes += batch.as_ref().map_or(0, arrays::batch_bytes);
        if bytes > MAX_TABLE_BYTES {
            return Err(Error::invalid("a table in memory is over 256 MiB; write it to a file, and open that"));
        }
        batches.push(batch?);
    }
    Table::new(&plan.schema(), &batches)
}

impl Writer {
    /// Adds the call that `plan` ends in, after its inputs, and gives its place.
    fn add(&mut self, plan: &Plan) -> Result<usize> {
        let call = plan.call()?;
        if let Some(&known) = self.places.get(&std::ptr::from_ref(call)) {
            return Ok(known);
        }
        let attachment = call.attachment.as_ref().filter(|_| self.attached.is_some());
        let inputs = attachment.map_or(&call.inputs, |attachment| &attachment.inputs);
        let inputs = with_stack(|| inputs.iter().map(|input| self.add(input)).collect::<Result<_>>())?;
        let mut step = Step {
            verb: NamedOptions::new(TABLE, None)?,
            inputs,
            nodes: Vec::new(),
            tokenizers: Vec::new(),
            rows: None,
        };
        match (attachment.zip(self.attached.as_mut()), &call.saved_as) {
            (Some((attachment, attached)), _) => {
                step.verb = NamedOptions::new(HOST, Some(&attached.len()))?;
                attached.push(Arc::clone(&attachment.object));
            }
            (None, SavedAs::Verb { name, options, exprs, tokenizers }) => {
                step.verb = NamedOptions::new(name, Some(&**options))?;
                step.nodes = self.expressions.all(exprs)?;
                let saved =
                    tokenizers.iter().map(|(name, tokenizer)| (name.clone(), self.expressions.tokenizer(tokenizer)));
                step.tokenizers = saved.collect();
            }
            (None, SavedAs::Table) => step.rows = Some(table(plan)?),
            (None, SavedAs::Code(what)) => {
                return Err(Error::invalid(format!(
                    "{what} is code of your own, and a saved plan holds none; \
                     use expressions in its place, or add it after loading"
                )));
            }
        }
        self.steps.push(step);
        Ok(*self.places.entry(call).or_insert(self.steps.len() - 1))
    }

    fn finish(mut self, format: Kind, dataset: &Dataset, seed: Option<u64>) -> Result<(String, Vec<Attached>)> {
        self.add(dataset.plan())?;
        let document =
            Document { format, version: VERSION, seed, steps: self.steps, expressions: self.expressions.finish() };
        Ok((serde_json::to_string(&document).map_err(unsaved)?, self.attached.unwrap_or_default()))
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
    Open { sources, options, storage_options: wanted }: Open,
    given: Option<Credentials>,
    version: u64,
) -> Result<Dataset> {
    if given.is_none() && !wanted.is_empty() {
        return Err(Error::invalid(format!(
            "a source was opened with the storage options {wanted:?}, which are never saved; \
             give them again, or give an empty set to use the environment"
        )));
    }
    let given = given.map(|given| given.options_for(&sources, &wanted)).transpose()?.into_iter().flatten();
    let options = given.fold(options, |options, (name, value)| options.storage_option(name, value));
    if version == 1 {
        super::migration::open_as_version_1(&sources, options)
    } else {
        Dataset::open_with(sources, &options)
    }
}

impl Document {
    pub(in crate::dataset) fn json(format: Kind, dataset: &Dataset, seed: Option<u64>) -> Result<String> {
        Writer::default().finish(format, dataset, seed).map(|(json, _)| json)
    }

    pub(super) fn pickle(dataset: &Dataset) -> Result<(String, Vec<Attached>)> {
        Writer { attached: Some(Vec::new()), ..Writer::default() }.finish(Kind::Plan, dataset, None)
    }

    pub(in crate::dataset) fn parse(format: Kind, json: &str) -> Result<Self> {
        let foreign = |error| Error::data(format!("this is not a whole file that arrowfeed saved ({error})"));
        let heading: Heading = serde_json::from_str(json).map_err(foreign)?;
        let problem = match heading.format {
            _ if heading.version > VERSION => format!("this has format version {}; upgrade arrowfeed", heading.version),
            Kind::Plan if format != Kind::Plan => "this is the plan of a dataset; load it with load_plan".to_owned(),
            Kind::Compiled if format != Kind::Compiled => "this is a compiled function; load it as one".to_owned(),
            _ => return serde_json::from_str(json).map_err(unknown),
        };
        Err(Error::invalid(problem))
    }

    /// Whether it is only a table, and verbs that a compiled function can have.
    pub(in crate::dataset) fn is_a_function(&self) -> bool {
        let changes_columns = |step: &Step| ["map", "select", "unnest", "batch"].contains(&&*step.verb.name);
        self.steps
            .split_first()
            .is_some_and(|(first, rest)| first.verb.name == TABLE && rest.iter().all(changes_columns))
    }

    /// Makes the calls again. Only a pickle has calls for `remake`.
    pub(in crate::dataset) fn into_dataset(
        self,
        secrets: Option<Credentials>,
        remake: Option<Remake>,
    ) -> Result<Dataset> {
        catching(|why| Error::data(format!("this is damaged ({why})")), || self.replay(secrets, remake))
    }

    fn replay(self, secrets: Option<Credentials>, mut remake: Option<Remake>) -> Result<Dataset> {
        let (mut expressions, mut made) = (Loading::new(self.expressions)?, Vec::<Dataset>::new());
        for Step { verb, inputs, nodes, tokenizers, rows } in self.steps {
            let inputs = inputs.iter().map(|&place| made.get(place).cloned()).collect::<Option<Vec<_>>>();
            let inputs = inputs.ok_or_else(|| Error::data("a step lacks its input"))?;
            let dataset = match (&*verb.name, rows, &mut remake) {
                (OPEN, ..) => open(serde_json::from_str(verb.options()).map_err(unknown)?, secrets, self.version),
                (TABLE, Some(rows), _) => {
                    rows.open().and_then(|(schema, batches)| Dataset::from_arrow(schema, batches))
                }
                (HOST, _, Some(remake)) => remake(verb.options().parse().map_err(unknown)?, inputs),
                (name, ..) => {
                    let named = tokenizers.into_iter().map(|(name, place)| Ok((name, expressions.tokenizer(place)?)));
                    let tokenizers = named.collect::<Result<_>>()?;
                    let arguments = Arguments::new(&inputs, expressions.all(&nodes)?);
                    call_by_name(name, verb.options(), Arguments { tokenizers, is_loaded: true, ..arguments })
                }
            }?;
            poll_if_due()?;
            made.push(dataset);
        }
        made.pop().ok_or_else(|| Error::data("this has no steps"))
    }
}
