//! Saved plans.

mod credentials;
pub(super) mod document;
mod migration;
pub(super) mod pickle;

use std::path::Path;

use self::credentials::Credentials;
use self::document::{Document, Kind};
use super::Dataset;
use crate::base::error::Result;

impl Dataset {
    /// Saves the sources, verbs, operators and tokenizers as one JSON file, which Rust and Python both load.
    ///
    /// Files are saved by their absolute paths, and rows in memory as they are. Storage options are left out.
    /// Fails if the dataset has a [`Function`](crate::Function) or a UDF of your own, as the file holds no code.
    ///
    /// ```
    /// use arrowfeed::Dataset;
    ///
    /// let folder = tempfile::tempdir()?;
    /// let even = Dataset::sql("select * from range(100)", [])?.filter("value % 2 = 0")?.shuffle(7)?;
    /// even.save_plan(folder.path().join("even.json"))?;
    /// assert_eq!(Dataset::load_plan(folder.path().join("even.json"))?.take(&[0, 1])?, even.take(&[0, 1])?);
    /// # Ok::<(), arrowfeed::Error>(())
    /// ```
    pub fn save_plan(&self, path: impl AsRef<Path>) -> Result<()> {
        document::save(path.as_ref(), &Document::json(Kind::Plan, self, None)?)
    }

    /// Opens the sources of a saved plan, as they are now, and applies its verbs. It runs no code from the file.
    ///
    /// Fails if the file is not a plan, or if a source is gone or no longer fits the verbs.
    pub fn load_plan(path: impl AsRef<Path>) -> Result<Self> {
        document::load(path.as_ref(), |json| plan_from_json(json, None, &[]))
    }

    /// Like [`load_plan`](Self::load_plan), with the storage options for its URLs.
    ///
    /// Fails if they hold credentials, unless `endpoint_url` is among them and the URLs are of buckets. Otherwise
    /// use [`load_plan_for_hosts`](Self::load_plan_for_hosts).
    pub fn load_plan_with(
        path: impl AsRef<Path>,
        storage_options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        Self::load_plan_for_hosts(path, storage_options, [""; 0])
    }

    /// Like [`load_plan_with`](Self::load_plan_with), with the hosts that the credentials may be sent to, such as
    /// `"s3://bucket"` or `"https://example.org"`.
    pub fn load_plan_for_hosts(
        path: impl AsRef<Path>,
        storage_options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
        hosts: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self> {
        let options: Vec<_> = storage_options.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let hosts: Vec<_> = hosts.into_iter().map(Into::into).collect();
        document::load(path.as_ref(), |json| plan_from_json(json, Some(&options), &hosts))
    }
}

/// What [`Dataset::save_plan`] would write.
pub fn plan_to_json(dataset: &Dataset) -> Result<String> {
    Document::json(Kind::Plan, dataset, None)
}

/// [`Dataset::load_plan`] for the text of the file.
pub fn plan_from_json(json: &str, options: Option<&[(String, String)]>, hosts: &[String]) -> Result<Dataset> {
    Document::parse(Kind::Plan, json)?.into_dataset(options.map(|options| Credentials { options, hosts }), None)
}
