//! Writing to a store. An object appears whole. A folder cannot, so it has a marker in it until it is.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek};
use std::iter::successors;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path as Key;
use object_store::{ObjectStoreExt, PutPayload};
use tokio::sync::Mutex;

use super::failure::Failure;
use super::listing::under;
use super::object::{Object, key_of};
use super::runtime::wait;
use super::store::{Storage, Store, StoreKind};
use crate::base::error::{Error, ErrorKind, Result};

pub(super) const UNFINISHED: &str = "_UNFINISHED";
/// S3 takes no part under 5 MiB but the last.
const MIN_PART_BYTES: u64 = 8 << 20;
/// S3 takes no more parts.
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 8;
const MAX_RESTARTS: usize = 3;

/// An object or a folder to write.
#[derive(Clone)]
pub(crate) struct Destination {
    store: Arc<Store>,
    key: Key,
}

impl Destination {
    pub(crate) fn new(storage: &Storage, url: &str) -> Result<Self> {
        let refusal = || {
            Error::invalid("only s3://, gs://, az:// and hdfs:// can be written to; write elsewhere, and upload that")
        };
        let (store, key) = if url.starts_with("hf://") { Err(refusal()) } else { storage.locate(url) }?;
        match store.kind {
            StoreKind::Web => Err(refusal()),
            _ if key.is_empty() => Err(Error::invalid("this is a whole bucket; name a file or a folder in it")),
            _ => {
                let destination = Self { store, key: key_of(&key)? };
                // Wrong settings should show before the work, not after it.
                let (store, key) = (Arc::clone(&destination.store), destination.key.clone());
                wait(async move {
                    let key = &key;
                    match store.ask(|client| async move { client.list(Some(key)).try_next().await }).await {
                        // The right to write may come without the right to list.
                        Err(failure) if !failure.is_denial => Err(failure.error),
                        _ => Ok(destination),
                    }
                })
            }
        }
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        Self { store: Arc::clone(&self.store), key: self.key.clone().join(name) }
    }

    pub(crate) fn object(&self) -> Result<Arc<Object>> {
        Ok(Object::find(&self.store, self.key.as_ref())?)
    }

    /// The path of each object within this folder.
    pub(crate) fn contents(&self) -> Result<Vec<String>> {
        let within = |object: &Arc<Object>| {
            Some(object.key.as_ref().strip_prefix(self.key.as_ref())?.strip_prefix('/')?.to_owned())
        };
        Ok(under(&self.store, self.key.as_ref())?.iter().filter_map(within).collect())
    }

    fn put_bytes(&self, bytes: Vec<u8>) -> Result<()> {
        let (store, key, payload) = (Arc::clone(&self.store), self.key.clone(), PutPayload::from(bytes));
        wait(async move {
            let (key, payload) = (&key, &payload);
            store.ask(|client| async move { client.put(key, payload.clone()).await }).await?;
            Ok(())
        })
    }

    pub(crate) fn put(&self, file: &File) -> Result<()> {
        // HDFS takes a file as one stream, so a part cannot be sent again. Each new start waits out an outage.
        let restarts =
            if self.store.kind == StoreKind::Hdfs { self.store.retry.limit.unwrap_or(MAX_RESTARTS) } else { 0 };
        for _ in 0..restarts {
            match self.put_once(file) {
                Err(failure) if failure.is_transient => {}
                outcome => return Ok(outcome?),
            }
        }
        Ok(self.put_once(file)?)
    }

    fn put_once(&self, mut file: &File) -> Result<(), Failure> {
        let size = file.metadata().map_err(Error::from)?.len();
        let part_bytes = MIN_PART_BYTES.max(size.div_ceil(MAX_PARTS));
        file.rewind().map_err(Error::from)?;
        let next_part = || {
            let mut part = Vec::new();
            file.take(part_bytes).read_to_end(&mut part).map(|_| part).map_err(Error::from)
        };
        if size <= part_bytes {
            return Ok(self.put_bytes(next_part()?)?);
        }
        let (store, key) = (Arc::clone(&self.store), self.key.clone());
        let upload = wait(async move {
            let key = &key;
            Ok(Arc::new(Mutex::new(store.ask(|client| async move { client.put_multipart(key).await }).await?)))
        })?;
        let send = || loop {
            let parts = std::iter::repeat_with(next_part).take(PARTS_AT_ONCE).collect::<Result<Vec<_>, _>>()?;
            let (upload, is_last) = (Arc::clone(&upload), parts.iter().any(Vec::is_empty));
            let round = async move {
                let mut upload = upload.lock().await;
                let sent: Vec<_> = parts
                    .into_iter()
                    .filter(|part| !part.is_empty())
                    .map(|part| upload.put_part(part.into()))
                    .collect();
                futures::future::try_join_all(sent).await?;
                if is_last {
                    upload.complete().await?;
                }
                Ok::<(), Failure>(())
            };
            wait(async move { Ok(round.await) })??;
            if is_last {
                return Ok(());
            }
        };
        // Parts that are left behind cost money, but never show as an object.
        send().inspect_err(|_: &Failure| drop(wait(async move { Ok(upload.lock_owned().await.abort().await) })))
    }

    fn delete(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let keys = names.into_iter().map(|name| key_of(&format!("{}/{name}", self.key))).collect::<Result<Vec<_>>>()?;
        if keys.is_empty() {
            return Ok(());
        }
        let (store, root) = (Arc::clone(&self.store), self.key.clone());
        wait(async move {
            let delete = |client: super::store::Client| {
                client.delete_stream(futures::stream::iter(keys.clone()).map(Ok).boxed()).try_collect::<Vec<_>>()
            };
            let deleted = store.ask(delete).await?;
            if store.kind == StoreKind::Hdfs {
                // HDFS has real folders. It refuses to remove one that is not empty, and the deepest go first.
                let folders: BTreeSet<_> = deleted
                    .iter()
                    .flat_map(|key| successors(key.parent(), Key::parent))
                    .filter(|folder| folder.as_ref().len() > root.as_ref().len())
                    .collect();
                for folder in folders.into_iter().rev() {
                    let folder = &folder;
                    let _ = store.ask(|client| async move { client.delete(folder).await }).await;
                }
            }
            Ok(())
        })
    }

    /// Removes what an unfinished write left, and gives whether anything else is there.
    fn clear(&self, is_ours: fn(&str) -> bool) -> Result<bool> {
        let (markers, others): (Vec<_>, Vec<_>) = self.contents()?.into_iter().partition(|name| name == UNFINISHED);
        match !markers.is_empty() && others.iter().all(|name| is_ours(name)) {
            true => self.delete(others).map(|()| false),
            false => Ok(markers.len() + others.len() > 0),
        }
    }

    /// Marks a folder as unfinished. Nothing that was whole is replaced, as a failure could not bring it back.
    pub(crate) fn begin_folder(&self, is_ours: fn(&str) -> bool) -> Result<()> {
        // A reader would find the object, and never the folder.
        match self.object() {
            Ok(object) if object.size > 0 => return Err(Error::invalid("a file has this name; name a new folder")),
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        if self.clear(is_ours)? {
            return Err(Error::invalid(
                "this folder exists, and a store cannot replace one at once; name a new folder, \
                 or pass overwrite=True without engine=\"ray\"",
            ));
        }
        self.child(UNFINISHED).put_bytes(b"This folder is being written.\n".to_vec())
    }

    /// Removes what `is_left_over` and the mark. Subfolders go last, as a rerun needs them while the mark is there.
    pub(crate) fn end_folder(&self, is_left_over: impl Fn(&str) -> bool) -> Result<()> {
        let (nested, parts): (Vec<_>, Vec<_>) =
            self.contents()?.into_iter().filter(|name| is_left_over(name)).partition(|name| name.contains('/'));
        self.delete(parts)?;
        self.unmark()?;
        self.delete(nested).map_err(|error| error.noting("the output is whole, but its subfolder is left to remove"))
    }

    fn unmark(&self) -> Result<()> {
        self.delete([UNFINISHED.to_owned()])
    }

    /// `write` puts parts whose names start with the stem that it is given. The earlier files stay until those are whole,
    /// since they may be what is being read.
    pub(crate) fn replace_folder(&self, write: impl FnOnce(&str) -> Result<()>) -> Result<()> {
        if self.key.as_ref().is_empty() {
            return Err(Error::invalid("overwrite would remove all that is in the bucket; name a folder within it"));
        }
        let earlier = self.contents()?;
        let is_free = |stem: &String| !earlier.iter().any(|name| name.starts_with(&format!("{stem}-")));
        let mut stems = ["part".to_owned()].into_iter().chain((1..).map(|nth| format!("part-{nth}")));
        let stem = stems.find(is_free).unwrap_or_default();
        self.child(UNFINISHED).put_bytes(b"This folder is being written.\n".to_vec())?;
        let written = write(&stem);
        let is_new = |name: &str| name.starts_with(&format!("{stem}-"));
        // A mark that an earlier write left still applies to what it left.
        if written.is_err() && earlier.iter().any(|name| name == UNFINISHED) {
            return written;
        }
        let cleared = self.end_folder(|name| name != UNFINISHED && is_new(name) == written.is_err());
        written.and(cleared)
    }

    /// `write` puts the parts.
    pub(crate) fn folder(&self, is_ours: fn(&str) -> bool, write: impl FnOnce() -> Result<()>) -> Result<()> {
        self.begin_folder(is_ours)?;
        let written = write();
        if written.is_err() && !matches!(self.clear(is_ours), Ok(false)) {
            return written;
        }
        written.and(self.unmark())
    }
}
