//! One object, as it was when it was opened, and the requests for its bytes.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta};

use super::failure::Failure;
use super::runtime::wait;
use super::store::{Store, StoreKind};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::cache::{Blocks, Fingerprint, Fingerprinter};

/// What a server without ranges sends is held in memory.
const MAX_WHOLE_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Version {
    /// What every answer must state again: its tag, or else its time.
    Stated(String),
    /// The version of an object that cannot change.
    Pinned(String),
    Unknown,
}

impl Version {
    pub(super) fn of(meta: &ObjectMeta) -> Self {
        match (&meta.e_tag, meta.last_modified.timestamp()) {
            (Some(tag), _) => Self::Stated(tag.trim_start_matches("W/").trim_matches('"').to_owned()),
            (None, 0) => Self::Unknown,
            (None, time) => Self::Stated(time.to_string()),
        }
    }
}

pub(crate) struct Object {
    /// The object's URL, without secrets.
    pub(crate) name: PathBuf,
    pub(crate) size: u64,
    pub(crate) fingerprint: Fingerprint,
    pub(super) store: Arc<Store>,
    pub(super) key: Key,
    pub(super) has_ranges: bool,
    pub(super) blocks: Blocks,
    version: Version,
}

pub(super) fn key_of(text: &str) -> Result<Key> {
    Key::parse(text).map_err(|_| Error::invalid("a part of this path is empty or is . or .., which a key cannot have"))
}

impl Object {
    pub(super) fn new(
        store: &Arc<Store>,
        key: &str,
        size: u64,
        version: Version,
        has_ranges: bool,
    ) -> Result<Arc<Self>> {
        let name = if key.is_empty() { store.name.clone() } else { format!("{}/{key}", store.name) };
        let fingerprint = match &version {
            // Nothing would show that it has changed.
            Version::Unknown => Fingerprint::unique(),
            version => {
                Fingerprinter::new("object").bytes(&name).number(size).debug((version, store.selectors())).finish()
            }
        };
        let (blocks, key, store) = (store.blocks.of(fingerprint), key_of(key)?, Arc::clone(store));
        Ok(Arc::new(Self { name: name.into(), size, fingerprint, store, key, has_ranges, blocks, version }))
    }

    pub(super) fn find(store: &Arc<Store>, key: &str) -> Result<Arc<Self>, Failure> {
        let (shared, path) = (Arc::clone(store), key_of(key)?);
        let (meta, has_ranges) = wait(async move {
            let path = &path;
            let ask = |options: GetOptions| {
                shared.ask(move |client| {
                    let options = options.clone();
                    async move { client.get_opts(path, options).await.map(|answer| answer.meta) }
                })
            };
            // A signed URL allows only GET.
            let is_web = matches!(shared.kind, StoreKind::Web | StoreKind::Hub);
            match ask(GetOptions { head: !is_web, range: is_web.then(|| (0..1).into()), ..Default::default() }).await {
                Err(failure) if failure.lacks_ranges => Ok(ask(GetOptions::default()).await.map(|meta| (meta, false))),
                found => Ok(found.map(|meta| (meta, true))),
            }
        })??;
        if !has_ranges && meta.size > MAX_WHOLE_BYTES {
            return Err(Error::invalid(
                "this server sends only whole files, and this is over 1 GiB; download it first",
            )
            .into());
        }
        let version =
            if store.kind == StoreKind::Hub { Version::Pinned(store.root.clone()) } else { Version::of(&meta) };
        Ok(Self::new(store, key, meta.size, version, has_ranges)?)
    }

    /// The object at this path from its folder, if there is one.
    pub(crate) fn beside(&self, path: &str) -> Result<Option<Arc<Self>>> {
        let key = self.key.as_ref().rsplit_once('/').map_or(path.to_owned(), |(folder, _)| format!("{folder}/{path}"));
        match Self::find(&self.store, &key) {
            Err(failure) if failure.error.kind() == ErrorKind::NotFound => Ok(None),
            // A signature is for one object, and a bucket that hides its listing denies what it lacks.
            Err(failure) if failure.is_denial && self.store.kind == StoreKind::Web => Ok(None),
            found => found.map(Some).map_err(Error::from).in_file(&self.name.with_file_name(path)),
        }
    }

    /// Adds to `parts` what one request brings of `left`, and takes that off it.
    async fn receive(&self, left: &mut Range<u64>, parts: &mut Vec<Bytes>) -> Result<(), Failure> {
        let options = GetOptions { range: self.has_ranges.then(|| left.clone().into()), ..Default::default() };
        let answer = self.store.ask(|client| {
            let options = options.clone();
            async move { client.get_opts(&self.key, options).await }
        });
        let changed =
            || Error::new(ErrorKind::Io, "the object has changed since it was opened; open the dataset again");
        let answer = match answer.await {
            Err(failure) if failure.lacks_ranges || failure.error.kind() == ErrorKind::NotFound => Err(changed())?,
            answer => answer?,
        };
        if answer.meta.size != self.size
            || (matches!(self.version, Version::Stated(_)) && Version::of(&answer.meta) != self.version)
        {
            return Err(changed().into());
        }
        let (mut at, mut body) = (answer.range.start, answer.into_stream());
        while let Some(part) = body.next().await {
            let part = part.map_err(|error| Failure { is_transient: true, ..error.into() })?;
            let within = |place: u64| place.saturating_sub(at).min(part.len() as u64) as usize;
            let wanted = part.slice(within(left.start)..within(left.end));
            (at, left.start) = (at + part.len() as u64, left.start + wanted.len() as u64);
            parts.push(wanted);
        }
        if left.is_empty() {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Io, "the transfer keeps ending early; check the network").into())
        }
    }

    /// Fills `out` from `start` on, and keeps nothing in the cache.
    pub(crate) fn read_uncached(self: &Arc<Self>, start: u64, mut out: &mut [u8]) -> Result<()> {
        let (object, range) = (Arc::clone(self), start..start + out.len() as u64);
        let parts = if range.is_empty() { Vec::new() } else { wait(async move { object.get(range).await })? };
        parts.iter().try_for_each(|part| Ok(std::io::Write::write_all(&mut out, part)?))
    }

    /// The bytes, in the pieces that they came in. A transfer that breaks goes on from its last byte.
    pub(super) async fn get(&self, mut left: Range<u64>) -> Result<Vec<Bytes>> {
        let retry = &self.store.retry;
        let (mut parts, mut attempts, mut rounds) = (Vec::new(), retry.attempts(), 0);
        loop {
            let before = left.start;
            let Err(failure) = self.receive(&mut left, &mut parts).await else { return Ok(parts) };
            let has_moved = left.start > before;
            if has_moved && left.is_empty() {
                return Ok(parts);
            }
            if has_moved && retry.limit.is_none_or(|limit| rounds < limit) {
                (attempts, rounds) = (retry.attempts(), rounds + 1);
            } else if !(failure.is_transient && attempts.pause(failure.cause(), None).await) {
                return Err(failure.error.in_file(&self.name));
            }
        }
    }
}
