//! The list of the parts that a cluster wrote to a folder. Its fields are part of the stored format.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};

pub(crate) const MANIFEST: &str = "_manifest.json";
const FORMAT: &str = "arrowfeed manifest";
const VERSION: u64 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Written {
    pub(crate) name: String,
    pub(crate) rows: u64,
    pub(crate) bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: String,
    version: u64,
    pub(crate) rows: u64,
    pub(crate) files: Vec<Written>,
}

#[derive(Deserialize)]
struct Heading {
    format: String,
    version: u64,
}

impl Manifest {
    pub(crate) fn new(files: Vec<Written>) -> Self {
        Self { format: FORMAT.to_owned(), version: VERSION, rows: files.iter().map(|file| file.rows).sum(), files }
    }
}

/// Fails if `json` is a manifest of ours, and the files in its folder, each with its size, are not those that it lists.
pub(crate) fn check(folder: &Path, json: &[u8], mut present: HashMap<String, u64>) -> Result<()> {
    let Some(Heading { version, .. }) =
        serde_json::from_slice::<Heading>(json).ok().filter(|heading| heading.format == FORMAT)
    else {
        return Ok(());
    };
    let refused = |message: String| Error::data(message).in_file(&folder.join(MANIFEST));
    if version > VERSION {
        return Err(refused(format!("this has version {version}, from a later arrowfeed; upgrade to read the folder")));
    }
    let manifest: Manifest = serde_json::from_slice(json)
        .map_err(|error| refused(format!("this is damaged ({error}); copy or write the folder again, or remove it")))?;
    let fault = manifest.files.into_iter().find_map(|file| match present.remove(&file.name) {
        None => Some((file.name, "is missing")),
        Some(bytes) => (bytes != file.bytes).then_some((file.name, "has another size than it was written with")),
    });
    let stranger = || present.into_keys().filter(|name| name.starts_with("part-")).min();
    let fault = fault.or_else(|| Some((stranger()?, "was not written with the others")));
    fault.map_or(Ok(()), |(name, what)| {
        let message = format!("this part {what}; copy or write the folder again, or remove its {MANIFEST}");
        Err(Error::data(message).in_file(&folder.join(name)))
    })
}
