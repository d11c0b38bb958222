//! A table whose columns are known, but whose rows are only found when somebody needs them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use datafusion::physical_optimizer::pruning::PruningPredicate;

use crate::base::error::{Error, Result};
use crate::cache::Fingerprint;
use crate::format::{Demand, Origin, Reader, Source, Watch};
use crate::order::Starts;

/// Gives a table that starts with at least this many of the rows, or with `None` the whole table.
type Load = dyn Fn(Option<u64>) -> Result<Arc<dyn Source>> + Send + Sync;

pub(crate) struct Deferred {
    /// The first few rows, which answer for the columns and the files.
    sample: Arc<dyn Source>,
    whole: OnceLock<Arc<dyn Source>>,
    load: Box<Load>,
}

impl Deferred {
    pub(crate) fn source(
        load: impl Fn(Option<u64>) -> Result<Arc<dyn Source>> + Send + Sync + 'static,
    ) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(Self { sample: load(Some(0))?, whole: OnceLock::new(), load: Box::new(load) }))
    }

    /// What `wrap` makes of `source`, which stays deferred if it is.
    pub(crate) fn map(
        source: Arc<dyn Source>,
        wrap: impl Fn(Arc<dyn Source>) -> Result<Arc<dyn Source>> + Send + Sync + 'static,
    ) -> Result<Arc<dyn Source>> {
        match source.is_deferred() {
            true => Self::source(move |rows| wrap(source.load(rows)?.unwrap_or_else(|| Arc::clone(&source)))),
            false => wrap(source),
        }
    }

    fn whole(&self) -> Result<&Arc<dyn Source>> {
        if let Some(whole) = self.whole.get() {
            return Ok(whole);
        }
        let whole = (self.load)(None)?;
        match whole.schema().fields() == self.schema().fields() {
            true => Ok(self.whole.get_or_init(|| whole)),
            false => {
                Err(Error::data("later rows have other columns than the first ones; open the files without types="))
            }
        }
    }

    fn known(&self) -> &dyn Source {
        &**self.whole.get().unwrap_or(&self.sample)
    }
}

impl Source for Deferred {
    fn is_deferred(&self) -> bool {
        self.whole.get().is_none()
    }

    fn load(&self, first_rows: Option<u64>) -> Result<Option<Arc<dyn Source>>> {
        match first_rows {
            Some(_) if self.is_deferred() => (self.load)(first_rows).map(Some),
            _ => self.whole().cloned().map(Some),
        }
    }

    fn schema(&self) -> &SchemaRef {
        self.sample.schema()
    }

    fn len(&self) -> u64 {
        debug_assert!(!self.is_deferred());
        self.known().len()
    }

    fn rows_by_file(&self) -> Starts {
        self.known().rows_by_file()
    }

    fn fingerprint(&self) -> Fingerprint {
        self.sample.fingerprint()
    }

    fn describe(&self) -> String {
        self.sample.describe()
    }

    fn stored_bytes(&self) -> u64 {
        self.sample.stored_bytes()
    }

    fn column_bytes(&self, column: usize) -> u64 {
        self.known().column_bytes(column)
    }

    fn origin(&self, row: u64) -> Origin<'_> {
        self.known().origin(row)
    }

    fn watch(&self) -> Option<&Arc<Watch>> {
        None
    }

    fn explain(&self, columns: &[usize], demand: Demand) -> Result<Vec<String>> {
        match self.whole.get() {
            Some(whole) => whole.explain(columns, demand),
            None => Ok(vec!["parsed once, when its rows are first needed".to_owned(); columns.len()]),
        }
    }

    fn readers(self: Arc<Self>, columns: &[usize], demand: Demand) -> Result<Vec<Arc<dyn Reader>>> {
        Arc::clone(self.whole()?).readers(columns, demand)
    }

    fn candidates(&self, predicate: &PruningPredicate) -> Result<Vec<Range<u64>>> {
        self.whole()?.candidates(predicate)
    }
}
