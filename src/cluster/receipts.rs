//! The proof that a part is finished, and the manifest of all parts.

use std::collections::HashSet;
use std::io::Write;

use serde::{Deserialize, Serialize};

use super::stage::json;
use crate::base::error::Result;
use crate::exec::Tally;
use crate::format::manifest::{MANIFEST, Manifest, Written};
use crate::format::write::Place;
use crate::storage::at_once;

#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    pub(super) files: Vec<Written>,
    pub(super) skipped: Tally,
}

/// Readers pass over names that start like this.
fn name(part: usize) -> String {
    format!("_{part:05}.json")
}

fn put(folder: &Place, name: &str, value: &impl Serialize) -> Result<()> {
    let text = json(value)?;
    folder.put(name, |mut file| Ok(file.write_all(text.as_bytes())?)).map(drop)
}

impl Receipt {
    pub(super) fn put(&self, folder: &Place, part: usize) -> Result<()> {
        put(folder, &name(part), self)
    }

    /// That of each part, if it has one and all its files are in `output`.
    pub(super) fn all(folder: &Place, output: &Place, parts: usize) -> Result<Vec<Option<Self>>> {
        let [receipts, files] = [folder, output].map(|place| place.names().map(HashSet::<String>::from_iter));
        let (receipts, files) = (receipts?, files?);
        let read = |part| {
            let file = folder.open(&name(part))?;
            let receipt = serde_json::from_slice::<Self>(&file.read(0..file.size()?)?).ok();
            Ok((part, receipt.filter(|found| found.files.iter().all(|file| files.contains(&file.name)))))
        };
        let mut all: Vec<_> = (0..parts).map(|_| None).collect();
        let present = (0..parts).filter(|&part| receipts.contains(&name(part))).collect();
        at_once(present, read)?.into_iter().for_each(|(part, receipt)| all[part] = receipt);
        Ok(all)
    }
}

pub(super) fn put_manifest(folder: &Place, manifest: &Manifest) -> Result<()> {
    put(folder, MANIFEST, manifest)
}
