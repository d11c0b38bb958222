//! The ways to get a dataset.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;

use super::{Call, Dataset, Recipe};
use crate::base::error::{Error, Result};
use crate::format::{self, MemorySource, OpenOptions};
use crate::plan;
use crate::storage::is_url;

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
        let (scan, mut options) = (plan::scan(source)?, Box::new(options.clone()));
        let plan = columns.map_or_else(|| Ok(scan.clone()), |names| plan::columns::select(&scan, &names))?;
        options.images = options.images.as_deref().map(anchored);
        let storage_options = std::mem::take(&mut options.storage.0).into_iter().map(|(name, _)| name).collect();
        let sources = sources.iter().map(|source| anchored(source)).collect();
        Ok(Self::new(plan, Recipe::source(Call::Open { sources, options, storage_options }, &scan)))
    }

    /// Uses record batches without a copy. Fails if one does not have `schema`.
    pub fn from_arrow(schema: SchemaRef, batches: impl IntoIterator<Item = RecordBatch>) -> Result<Self> {
        Self::of_rows(Arc::new(MemorySource::new(schema, batches.into_iter().collect())?))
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

    /// One dataset after another. Columns match by name, and are null where a dataset lacks them.
    ///
    /// Fails if no type can hold a column's values from all of them.
    pub fn concat<'a>(datasets: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        let datasets: Vec<_> = datasets.into_iter().collect();
        let plans = datasets.iter().map(|dataset| dataset.rows("concat").cloned()).collect::<Result<Vec<_>>>()?;
        Ok(Self::new(plan::concat::combine(plan::Verb::Concat, &plans)?, Recipe::new(Call::Concat, datasets)))
    }
}
