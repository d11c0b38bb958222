//! From a URL to the objects that it names.

use std::sync::Arc;

use futures::TryStreamExt;
use object_store::ObjectMeta;

use super::hub;
use super::object::{Object, Version, key_of};
use super::runtime::{at_once, wait};
use super::store::{Storage, Store, StoreKind};
use super::upload::UNFINISHED;
use crate::base::error::{Error, ErrorKind, Result};

const WILDCARDS: [char; 3] = ['*', '?', '['];
const AS_ON_A_DISK: glob::MatchOptions =
    glob::MatchOptions { require_literal_separator: true, require_literal_leading_dot: true, case_sensitive: true };

pub(crate) struct Found {
    pub(crate) object: Arc<Object>,
    /// The object's path within the folder that was named. It is empty if the object itself was.
    pub(crate) within: String,
}

pub(super) fn literal_start(pattern: &str) -> &str {
    pattern.split(WILDCARDS).next().unwrap_or_default()
}

/// All that is in `folder`, however many pages that takes.
pub(super) fn under(store: &Arc<Store>, folder: &str) -> Result<Vec<Arc<Object>>> {
    let (shared, folder) = (Arc::clone(store), key_of(folder)?);
    let all: Vec<_> = wait(async move { Ok(shared.ask(|client| client.list(Some(&folder)).try_collect()).await?) })?;
    objects(store, &all)
}

fn objects(store: &Arc<Store>, all: &[ObjectMeta]) -> Result<Vec<Arc<Object>>> {
    all.iter().map(|meta| Object::new(store, meta.location.as_ref(), meta.size, Version::of(meta), true)).collect()
}

/// What may match a pattern with wildcards. Folders that its first such part rules out are not listed.
fn near(store: &Arc<Store>, pattern: &str) -> Result<Vec<Arc<Object>>> {
    let start = literal_start(pattern).rfind('/').map_or(0, |end| end + 1);
    let (folder, part) = (&pattern[..start], pattern[start..].split('/').next().unwrap_or_default());
    let Some(glob) = glob::Pattern::new(part).ok().filter(|_| !["*", "**"].contains(&part)) else {
        return under(store, folder);
    };
    let (shared, key) = (Arc::clone(store), key_of(folder)?);
    let top = wait(async move {
        let key = &key;
        Ok(shared.ask(|client| async move { client.list_with_delimiter(Some(key)).await }).await?)
    })?;
    let is_wanted = |name: &str| name == part || glob.matches_with(name, AS_ON_A_DISK);
    let wanted: Vec<_> = top.common_prefixes.iter().filter(|prefix| prefix.filename().is_some_and(is_wanted)).collect();
    if wanted.len() > 1 && wanted.len() == top.common_prefixes.len() {
        return under(store, folder);
    }
    Ok([objects(store, &top.objects)?, at_once(wanted, |prefix| under(store, prefix.as_ref()))?.concat()].concat())
}

/// The object with this key, or else what may match it as a folder or a pattern.
fn candidates(store: &Arc<Store>, pattern: &str) -> Result<Vec<Arc<Object>>> {
    if pattern.contains(WILDCARDS) {
        return near(store, pattern);
    }
    match (!pattern.is_empty()).then(|| Object::find(store, pattern)) {
        Some(Ok(object)) if object.size > 0 => Ok(vec![object]),
        Some(Ok(empty)) => Ok([vec![empty], under(store, pattern)?].concat()),
        // Whoever may list only some folders is denied a key that is not there, such as a folder's own.
        Some(Err(failure)) if failure.is_denial => {
            under(store, pattern).and_then(|all| if all.is_empty() { Err(failure.error) } else { Ok(all) })
        }
        Some(Err(failure)) if failure.error.kind() != ErrorKind::NotFound => Err(failure.error),
        _ => under(store, pattern),
    }
}

/// What is left of `key` after the file or folder that `pattern` names, if it is in one.
fn matching<'a>(key: &'a str, pattern: &str, glob: Option<&glob::Pattern>) -> Option<&'a str> {
    let is_named = |start: &str| start == pattern || glob.is_some_and(|glob| glob.matches_with(start, AS_ON_A_DISK));
    let mut ends = [key.len()]
        .into_iter()
        .chain(key.rmatch_indices('/').map(|(end, _)| end))
        .chain(pattern.is_empty().then_some(0));
    ends.find(|&end| is_named(&key[..end])).map(|end| key[end..].trim_start_matches('/'))
}

impl Storage {
    /// In sorted order. `url` names an object, a folder, or a pattern of those.
    pub(crate) fn list(&self, url: &str) -> Result<Vec<Found>> {
        let (mut all, pattern) = if url.starts_with("hf://") {
            hub::candidates(self, url)?
        } else {
            let (store, pattern) = self.locate(url)?;
            if store.kind != StoreKind::Web {
                (candidates(&store, &pattern)?, pattern)
            } else if pattern.contains('*') {
                return Err(Error::invalid(
                    "a web server cannot be listed; name the files, as in shard-{000..099}.tar",
                ));
            } else {
                return Ok(vec![Found { object: Object::find(&store, &pattern)?, within: String::new() }]);
            }
        };
        all.sort_by(|a, b| a.name.cmp(&b.name));
        // As on a disk, a name that exists is no pattern.
        let is_glob = pattern.contains(WILDCARDS)
            && !all.iter().any(|entry| matching(entry.key.as_ref(), &pattern, None).is_some());
        let glob = is_glob.then(|| glob::Pattern::new(&pattern).map_err(Error::invalid)).transpose()?;
        // Consoles make a folder as an empty object, and the client drops the slash at its end.
        let is_folder = |nth: usize| {
            let (entry, next) = (&all[nth], all.get(nth + 1));
            let is_bare = entry.key.extension().is_none() && entry.key.filename() != Some(UNFINISHED);
            entry.size == 0 && (is_bare || next.is_some_and(|next| next.name.starts_with(&entry.name)))
        };
        let found = |nth: usize| {
            let within = matching(all[nth].key.as_ref(), &pattern, glob.as_ref())?.to_owned();
            Some(Found { object: Arc::clone(&all[nth]), within })
        };
        let found: Vec<_> = (0..all.len()).filter(|&nth| !is_folder(nth)).filter_map(found).collect();
        let markers = all.iter().filter(|object| object.key.filename() == Some(UNFINISHED));
        let is_read = |folder: &&std::path::Path| found.iter().any(|entry| entry.object.name.starts_with(folder));
        match markers.filter_map(|marker| marker.name.parent()).find(is_read) {
            Some(folder) => {
                Err(Error::data("a write to this folder has not finished; wait for it, or write it again")
                    .in_file(folder))
            }
            None => Ok(found),
        }
    }
}
