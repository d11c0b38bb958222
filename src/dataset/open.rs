//! The ways to get a dataset.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::Dataset;
use crate::base::error::{Error, Result};
use crate::cache::Fingerprinter;
use crate::format::{self, MemorySource, OpenOptions, Source};
use crate::plan::Plan;
use crate::plan::call::SavedAs;
use crate::plan::verbs::project::select;
use crate::plan::verbs::scan::{Scan, scan};
use crate::storage::{is_url, shown};

pub(super) const OPEN: &str = "open";

/// The call as a saved plan holds it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Open {
    #[serde(serialize_with = "without_secrets")]
    pub(super) sources: Vec<PathBuf>,
    pub(super) options: OpenOptions,
    /// Their names, and never their values.
    pub(super) storage_options: Vec<String>,
}

fn without_secrets<S: serde::Serializer>(sources: &[PathBuf], out: S) -> Result<S::Ok, S::Error> {
    match sources.iter().find(|source| is_url(source) && shown(source) != **source) {
        Some(url) => Err(serde::ser::Error::custom(format!(
            "{} has a password or a query, which may be a secret; give those in storage_options",
            shown(url).display()
        ))),
        None => sources.serialize(out),
    }
}

/// A source that means the same from any working folder.
fn anchored(source: &Path) -> PathBuf {
    let Some(folder) = std::env::current_dir().ok().filter(|_| !is_url(source)) else { return source.to_owned() };
    match folder.to_str() {
        Some(text) if !source.exists() && source.to_string_lossy().contains(['*', '?', '[']) => {
            Path::new(&glob::Pattern::escape(text)).join(source)
        }
        _ => folder.join(source),
    }
}

impl Dataset {
    /// Opens a file, or the files of a folder or glob in sorted order, from a disk or a URL. CSV and JSON are parsed now, once.
    ///
    /// Fails if there is no such file, if one is damaged or cut short, or if their columns conflict.
    pub fn open(source: impl AsRef<Path>) -> Result<Self> {
        Self::open_with([source], &OpenOptions::default())
    }

    /// Like [`open`](Self::open), for several sources and with options.
    pub fn open_with(sources: impl IntoIterator<Item = impl AsRef<Path>>, options: &OpenOptions) -> Result<Self> {
        let sources: Vec<PathBuf> = sources.into_iter().map(|source| source.as_ref().to_owned()).collect();
        let mut columns = options.columns.clone();
        if columns.as_ref().is_some_and(|names| names.is_empty() || HashSet::<_>::from_iter(names).len() < names.len())
        {
            return Err(Error::invalid("columns= must name at least one column, and each only once"));
        }
        let mut source = format::open(&sources, options)?;
        if let Some(name) = &options.file_column {
            source = format::with_file_column(source, name.clone())?;
            columns.iter_mut().filter(|names| !names.contains(name)).for_each(|names| names.push(name.clone()));
        }
        let (scan, mut options) = (scan(source)?, options.clone());
        let plan = columns.map_or_else(|| Ok(scan.clone()), |names| select(&scan, &names))?;
        options.images = options.images.as_deref().map(anchored);
        let storage_options = std::mem::take(&mut options.storage.0).into_iter().map(|(name, _)| name).collect();
        let sources = sources.iter().map(|source| anchored(source)).collect();
        let options = Arc::new(Open { sources, options, storage_options });
        let saved_as = SavedAs::Verb { name: OPEN, options, exprs: Vec::new(), tokenizers: Default::default() };
        Self::written(&plan, saved_as, Vec::new())
    }

    /// Uses record batches without a copy. Fails if one does not have `schema`.
    pub fn from_arrow(schema: SchemaRef, batches: impl IntoIterator<Item = RecordBatch>) -> Result<Self> {
        Self::of_rows(Arc::new(MemorySource::new(schema, batches.into_iter().collect())?.translated()))
    }

    /// Uses named arrays without a copy. Fails if their lengths differ.
    pub fn from_dict(columns: impl IntoIterator<Item = (impl AsRef<str>, ArrayRef)>) -> Result<Self> {
        let batch =
            RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, array)| (name, array, true)))?;
        Self::from_arrow(batch.schema(), [batch])
    }

    /// Stores record batches in the cache as they come, so that they need not fit in memory.
    ///
    /// Their columns match by name, as in [`concat`](Self::concat). Fails with the first error among them.
    pub fn from_batches(batches: impl IntoIterator<Item = Result<RecordBatch>>) -> Result<Self> {
        Self::of_rows(format::stored::from_batches(batches.into_iter())?)
    }
}

/// The source of a step that ends a call of `open`.
fn opened(step: &Plan) -> Option<&Arc<dyn Source>> {
    let SavedAs::Verb { name: OPEN, .. } = step.written.as_ref()?.saved_as else { return None };
    // `columns=` puts a map above the scan.
    step.inputs.first().unwrap_or(step).downcast::<Scan>().map(|scan| &scan.source)
}

/// A text that changes when one of the dataset's files does.
pub fn source_fingerprint(dataset: &Dataset) -> String {
    let mut hasher = Fingerprinter::new("sources");
    dataset.plan().walk(|step| {
        opened(step).inspect(|source| _ = hasher.part(source.fingerprint()));
        true
    });
    hasher.finish().to_string()
}

/// What the files of a dataset that was just opened are, and their size.
pub(crate) fn stored(dataset: &Dataset) -> (String, u64) {
    opened(dataset.plan()).map(|source| (source.describe(), source.stored_bytes())).unwrap_or_default()
}
