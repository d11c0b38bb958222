//! Repositories of the Hub: `hf://datasets/owner/name@revision/path`.
//!
//! One `open` fixes a revision to one commit, so a push changes nothing, and all its URLs share one listing.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Hub, HubAnswer, encoded};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::hub::is_offline;
use crate::base::interrupt;
use crate::storage::listing::literal_start;
use crate::storage::object::{Object, Version};
use crate::storage::store::{Storage, Store, StoreKind};

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct TreeEntry {
    r#type: String,
    path: String,
    oid: String,
    #[serde(default)]
    size: u64,
}

fn not_the_hub() -> Error {
    Error::new(ErrorKind::Io, "the answer is not the Hub's; check HF_ENDPOINT")
}

fn json<T: DeserializeOwned>(answer: &HubAnswer) -> Result<T> {
    serde_json::from_slice(answer.body()?).map_err(|_| not_the_hub())
}

/// The parts of an `hf://` URL.
struct Address {
    /// `datasets` or `spaces`; a model has none.
    kind: Option<&'static str>,
    owner: String,
    /// With its `@revision`, if it has one.
    name: String,
    path: String,
}

impl Address {
    fn parse(url: &str) -> Result<Self> {
        let rest = url.split_once("://").unwrap_or_default().1;
        let kind = ["datasets", "spaces"].into_iter().find(|kind| rest.split('/').next() == Some(kind));
        let mut parts = rest.splitn(3 + usize::from(kind.is_some()), '/').skip(kind.is_some().into());
        let (Some(owner), Some(name), path) = (parts.next(), parts.next(), parts.next().unwrap_or_default()) else {
            return Err(Error::invalid("a repository is named as in hf://datasets/owner/name/path"));
        };
        // The Hub's own branches, `refs/convert/parquet` and `refs/pr/1`, may be written with their slashes.
        let (name, path) = match path.splitn(3, '/').collect::<Vec<_>>()[..] {
            [group @ ("convert" | "pr"), branch, ref rest @ ..] if name.ends_with("@refs") => {
                (format!("{name}/{group}/{branch}"), rest.first().copied().unwrap_or_default())
            }
            _ => (name.to_owned(), path),
        };
        Ok(Self { kind, owner: owner.to_owned(), name, path: path.trim_end_matches('/').to_owned() })
    }
}

/// One commit, and as much of its listing as was needed so far.
pub(in crate::storage) struct Repository {
    hub: Hub,
    store: Arc<Store>,
    /// The path of the listing in the Hub's API.
    tree: String,
    files: BTreeMap<String, TreeEntry>,
    /// The next page of the listing of the whole repository, until that is complete.
    next_page: Option<String>,
    /// The folders that were listed by themselves, each with whether its subfolders were too.
    listed: HashSet<(String, bool)>,
}

impl Repository {
    fn open(storage: &Storage, address: &Address, store_name: String) -> Result<Self> {
        let hub = Hub::new(&storage.options)?;
        let (name, revision) = address.name.split_once('@').unwrap_or((&address.name, "main"));
        let id = format!("{}/{}", encoded(&address.owner), encoded(name));
        let api = format!("api/{}/{id}", address.kind.unwrap_or("models"));
        let revision = encoded(&percent_decode_str(revision).decode_utf8_lossy());
        let commit = encoded(&json::<Revision>(&hub.get(&format!("{api}/revision/{revision}"))?)?.sha);
        let prefix = address.kind.map_or(String::new(), |kind| format!("{kind}/"));
        let store =
            storage.store(StoreKind::Hub, format!("{}/{prefix}{id}/resolve/{commit}", hub.endpoint), store_name)?;
        store.retry.note_answer();
        let tree = format!("{api}/tree/{commit}");
        let next_page = Some(format!("{tree}?recursive=true"));
        Ok(Self { hub, store, tree, files: BTreeMap::new(), next_page, listed: HashSet::new() })
    }

    /// Adds the files of one page, and gives the next page.
    fn read_page(&mut self, page: &str) -> Result<Option<String>> {
        let answer = self.hub.get(page)?;
        // The commit exists, so it is the folder that does not.
        if answer.status() == 404 && !page.contains("cursor=") {
            return Ok(None);
        }
        let files = json::<Vec<TreeEntry>>(&answer)?.into_iter().filter(|item| item.r#type == "file");
        self.files.extend(files.map(|item| (item.path.clone(), item)));
        let link = answer.header("link").and_then(|all| all.split(',').find(|link| link.contains("rel=\"next\"")));
        let Some(link) = link else { return Ok(None) };
        // Only the query is taken, since a mirror's links may name the Hub itself, or lack the mirror's own path.
        let query = link.split_once('?').and_then(|(_, rest)| rest.split_once('>')).ok_or_else(not_the_hub)?.0;
        let next = format!("{}?{query}", page.split('?').next().unwrap_or_default());
        if next == page { Err(not_the_hub()) } else { Ok(Some(next)) }
    }

    /// Makes sure that `files` has those in `folder`.
    ///
    /// Most repositories fit on a page, and some take a thousand. So each new folder first buys one more page of the
    /// whole listing, which keeps the calls within about twice those of the better choice.
    fn list(&mut self, folder: &str, is_recursive: bool) -> Result<()> {
        let mut ancestors = folder.match_indices('/').map(|(end, _)| &folder[..end]).chain([folder]);
        if ancestors.any(|ancestor| self.listed.contains(&(ancestor.to_owned(), true)))
            || self.listed.contains(&(folder.to_owned(), is_recursive))
        {
            return Ok(());
        }
        while let Some(page) = self.next_page.clone() {
            self.next_page = self.read_page(&page)?;
            if !(folder.is_empty() && is_recursive) {
                break;
            }
        }
        let parts = folder.split('/').filter(|part| !part.is_empty());
        let path: String = parts.map(|part| format!("/{}", encoded(part))).collect();
        let mut next = self.next_page.is_some().then(|| format!("{}{path}?recursive={is_recursive}", self.tree));
        while let Some(page) = next {
            next = self.read_page(&page)?;
        }
        self.listed.insert((folder.to_owned(), is_recursive));
        Ok(())
    }

    fn starting_with<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a TreeEntry> {
        self.files.range(start.to_owned()..).map(|(_, item)| item).take_while(move |item| item.path.starts_with(start))
    }

    /// The file at `path`, or else those that may match it as a folder or a pattern.
    fn candidates(&mut self, path: &str) -> Result<Vec<Arc<Object>>> {
        let start = literal_start(path);
        let parent = start.rsplit_once('/').map_or("", |(folder, _)| folder);
        if start != path {
            self.list(parent, true)?;
        } else if !self.files.contains_key(path) {
            self.list(path, true)?;
            // A file is listed with its neighbours.
            if !self.files.contains_key(path) && self.starting_with(&format!("{path}/")).next().is_none() {
                self.list(parent, false)?;
            }
        }
        let count = if self.files.contains_key(start) && start == path { 1 } else { usize::MAX };
        let object =
            |item: &TreeEntry| Object::new(&self.store, &item.path, item.size, Version::Pinned(item.oid.clone()), true);
        self.starting_with(start).take(count).map(object).collect()
    }
}

/// The files of the repository that may match the rest of `url`, and that rest.
pub(in crate::storage) fn candidates(storage: &Storage, url: &str) -> Result<(Vec<Arc<Object>>, String)> {
    if cfg!(not(feature = "cloud")) {
        return Err(Error::needs_feature("cloud", "hf://"));
    }
    if is_offline() {
        let message =
            "the Hub is needed to list the files, but HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set; unset it";
        return Err(Error::new(ErrorKind::Io, message));
    }
    let address = Address::parse(url)?;
    let prefix = address.kind.map_or(String::new(), |kind| format!("{kind}/"));
    let name = format!("hf://{prefix}{}/{}", address.owner, address.name);
    // The URLs of one call are listed side by side, and the first one's requests serve the others.
    let mut repositories = storage.repositories.lock();
    interrupt::check_cancelled()?;
    let repository = match repositories.entry(name.clone()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => new.insert(Repository::open(storage, &address, name)?),
    };
    Ok((repository.candidates(&address.path)?, address.path))
}
