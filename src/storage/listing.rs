//! From a URL to the objects that it names.

use std::sync::Arc;

use futures::TryStreamExt;

use super::hub;
use super::object::{Object, Version, key_of};
use super::runtime::wait;
use super::store::{Kind, Storage, Store};
use super::upload::UNFINISHED;
use crate::base::error::{Error, ErrorKind, Result};

const WILDCARDS: [char; 3] = ['*', '?', '['];

pub(crate) struct Found {
    pub(crate) object: Arc<Object>,
    /// Its path within the folder that was named. It is empty if the object itself was.
    pub(crate) within: String,
}

pub(super) fn literal_start(pattern: &str) -> &str {
    pattern.split(WILDCARDS).next().unwrap_or_default()
}

/// All that is in `folder`, however many pages that takes.
pub(super) fn under(store: &Arc<Store>, folder: &str) -> Result<Vec<Arc<Object>>> {
    let (own, folder) = (Arc::clone(store), key_of(folder)?);
    let all: Vec<_> = wait(async move { Ok(own.ask(|client| client.list(Some(&folder)).try_collect()).await?) })?;
    all.iter().map(|meta| Object::new(store, meta.location.as_ref(), meta.size, Version::of(meta), true)).collect()
}

/// What is left of `key` after the file or folder that `pattern` names, if it is in one.
fn matching<'a>(key: &'a str, pattern: &str, glob: Option<&glob::Pattern>) -> Option<&'a str> {
    let options =
        glob::MatchOptions { require_literal_separator: true, require_literal_leading_dot: true, case_sensitive: true };
    let is_named = |start: &str| start == pattern || glob.is_some_and(|glob| glob.matches_with(start, options));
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
            let (start, is_web) = (literal_start(&pattern), store.kind == Kind::Web);
            if is_web && pattern.contains('*') {
                return Err(Error::invalid(
                    "a web server cannot be listed; name the files, as in shard-{000..099}.tar",
                ));
            }
            let is_literal = start == pattern;
            match (is_web || (is_literal && !pattern.is_empty())).then(|| Object::find(&store, &pattern)) {
                Some(Ok(object)) if is_web || object.size > 0 => {
                    return Ok(vec![Found { object, within: String::new() }]);
                }
                Some(Err(error)) if is_web || error.kind() != ErrorKind::NotFound => return Err(error),
                _ => (
                    under(&store, if is_literal { start } else { start.rsplit_once('/').map_or("", |own| own.0) })?,
                    pattern,
                ),
            }
        };
        if let Some(marker) = all.iter().find(|object| object.key.filename() == Some(UNFINISHED)) {
            let message = "a write to this folder has not finished; wait for it, or write it again";
            return Err(Error::data(message).in_file(marker.name.parent().unwrap_or(&marker.name)));
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        let glob =
            pattern.contains(WILDCARDS).then(|| glob::Pattern::new(&pattern).map_err(Error::invalid)).transpose()?;
        // Consoles make a folder as an empty object.
        let is_folder = |nth: usize| {
            all[nth].size == 0 && all.get(nth + 1).is_some_and(|next| next.name.starts_with(&all[nth].name))
        };
        let found = |nth: usize| {
            let within = matching(all[nth].key.as_ref(), &pattern, glob.as_ref())?.to_owned();
            Some(Found { object: Arc::clone(&all[nth]), within })
        };
        Ok((0..all.len()).filter(|&nth| !is_folder(nth)).filter_map(found).collect())
    }
}
