//! HDFS, through `hdfs-native`. This adds what that client lacks: timeouts, safety across forks, and our messages.

mod errors;
mod fork;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use hdfs_native_object_store::{HdfsObjectStore, HdfsObjectStoreBuilder};
use object_store::path::Path as Key;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result as StoreResult, UploadPart,
};
use parking_lot::Mutex;

pub(super) use self::errors::explain;
use self::errors::{is_transient, tagged};
use super::clients::{OURS, variables};
use super::store::{Client, Store};
use crate::base::error::{Error, Result};
use crate::base::process::PerProcess;

const DEFAULT_PORT: u16 = 8020;
/// A read may sit out a timeout at each of a block's three replicas before it fails.
const TIMEOUTS_PER_READ: u32 = 4;

/// The URL, and the settings and environment variables that a client was made with.
type ClientId = (String, BTreeMap<String, String>);

/// Clients are shared, because one that has written never closes its connection to the NameNode.
static CLIENTS: PerProcess<Mutex<HashMap<ClientId, HdfsObjectStore>>> = PerProcess::new(Mutex::default);

/// Reads Hadoop's files of settings, so it blocks. It must run within the I/O runtime.
pub(super) fn client(store: &Store) -> Result<Client> {
    let settings = settings(store)?;
    let variables = variables().filter(|(name, _)| name.starts_with("HADOOP_") || name.starts_with("KRB5"));
    let id: ClientId = (store.root.clone(), variables.chain(settings.clone()).collect());
    let known = CLIENTS.get().lock().get(&id).cloned();
    let inner = match known {
        Some(inner) => inner,
        None => {
            let inner = build(&store.root, &settings)?;
            CLIENTS.get().lock().entry(id.clone()).or_insert(inner).clone()
        }
    };
    Ok(Arc::new(Hdfs { inner, id: Arc::new(id), timeout: store.patience }))
}

/// Our defaults, and over them the user's options. Both outrank Hadoop's files.
fn settings(store: &Store) -> Result<BTreeMap<String, String>> {
    let authority = store.root.split_once("://").unwrap_or_default().1;
    if authority.contains('@') {
        return Err(Error::invalid("a user cannot be named in the URL; set HADOOP_USER_NAME, or run kinit"));
    }
    let mut settings = BTreeMap::from([
        ("dfs.client.socket-timeout".to_owned(), store.patience.as_millis().to_string()),
        // One quick round of the NameNodes. The caller waits out an outage, and says so.
        ("dfs.client.failover.max.attempts".to_owned(), "5".to_owned()),
        ("dfs.client.failover.sleep.base.millis".to_owned(), "1".to_owned()),
        // Otherwise each new client would wait on the same silent NameNode, and never reach the other.
        (format!("dfs.client.failover.random.order.{authority}"), "true".to_owned()),
    ]);
    for (name, value) in &store.options.0 {
        if name.contains('.') {
            settings.insert(name.clone(), value.clone());
        } else if !OURS.iter().any(|ours| ours.eq_ignore_ascii_case(name)) {
            return Err(Error::invalid(format!(
                "{name:?} in storage_options is no option of HDFS, which takes Hadoop's settings, such as \
                 dfs.client.use.datanode.hostname; the user is set by HADOOP_USER_NAME"
            )));
        }
    }
    Ok(settings)
}

fn build(root: &str, settings: &BTreeMap<String, String>) -> Result<HdfsObjectStore> {
    let at = |url: &str| HdfsObjectStoreBuilder::new().with_url(url).with_config(settings.clone()).build();
    let built = match at(root) {
        // As in Hadoop, a name that is no name service is a host.
        Err(error) if error.to_string().contains("No NameNode hosts") && !root.ends_with('/') => {
            at(&format!("{root}:{DEFAULT_PORT}"))
        }
        built => built,
    };
    built.map_err(|error| {
        Error::invalid(format!(
            "no NameNode is known ({}); write hdfs://host:port/path, or check the files in HADOOP_CONF_DIR",
            errors::cause(&error)
        ))
    })
}

/// Whether this is `.NAME.tmp.N`, which the client writes and then renames. A killed writer leaves one behind.
fn is_temporary(file: &ObjectMeta) -> bool {
    let parts = file.location.filename().and_then(|name| name.strip_prefix('.')?.rsplit_once(".tmp."));
    parts.is_some_and(|(_, number)| number.parse::<u32>().is_ok())
}

#[derive(Clone)]
struct Hdfs {
    inner: HdfsObjectStore,
    id: Arc<ClientId>,
    timeout: Duration,
}

impl Hdfs {
    async fn timed<T>(&self, request: impl Future<Output = StoreResult<T>>) -> StoreResult<T> {
        match tokio::time::timeout(self.timeout, request).await {
            Ok(outcome) => outcome.map_err(tagged),
            Err(_) => {
                // The connection may be dead without having closed, so the next try must make a new one.
                CLIENTS.get().lock().remove(&*self.id);
                Err(errors::timed_out(self.timeout))
            }
        }
    }

    /// The timeout is for each item.
    fn timed_stream<T: Send + 'static>(
        self,
        items: BoxStream<'static, StoreResult<T>>,
    ) -> BoxStream<'static, StoreResult<T>> {
        let next = |(hdfs, mut items): (Self, BoxStream<'static, StoreResult<T>>)| async move {
            let item = hdfs.timed(items.try_next()).await?;
            StoreResult::Ok(item.map(|item| (item, (hdfs, items))))
        };
        stream::try_unfold((self, items), next).boxed()
    }

    async fn read(self, key: Key, options: GetOptions) -> StoreResult<GetResult> {
        let answer = self.timed(self.inner.get_opts(&key, options)).await?;
        let range = answer.range.clone();
        let patient = Self { timeout: self.timeout * TIMEOUTS_PER_READ, ..self.clone() };
        let parts: Vec<_> = patient.timed_stream(answer.into_stream()).try_collect().await?;
        // The client asks for a file's version before it asks for its blocks, which may by then be another file's.
        let head = self.timed(self.inner.get_opts(&key, GetOptions::new().with_head(true))).await?;
        let payload = GetResultPayload::Stream(stream::iter(parts).map(Ok).boxed());
        Ok(GetResult { payload, range, ..head })
    }

    /// Runs the last step of a write. If the cluster refuses it, the client would leave its temporary file.
    async fn commit(&self, key: &Key, step: impl Future<Output = StoreResult<PutResult>>) -> StoreResult<PutResult> {
        let outcome = self.timed(step).await;
        if outcome.as_ref().is_err_and(|error| !is_transient(error)) {
            let (folder, name) = key.as_ref().rsplit_once('/').unwrap_or(("", key.as_ref()));
            let temporary = Key::parse(format!("{folder}/.{name}.tmp.1"))?;
            let _ = self.timed(self.inner.delete(&temporary)).await;
        }
        outcome
    }
}

impl fmt::Display for Hdfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id.0)
    }
}

/// The settings may hold secrets.
impl fmt::Debug for Hdfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[async_trait]
impl ObjectStore for Hdfs {
    async fn put_opts(&self, key: &Key, payload: PutPayload, options: PutOptions) -> StoreResult<PutResult> {
        self.commit(key, self.inner.put_opts(key, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        key: &Key,
        options: PutMultipartOptions,
    ) -> StoreResult<Box<dyn MultipartUpload>> {
        let inner = self.timed(self.inner.put_multipart_opts(key, options)).await?;
        Ok(Box::new(Upload { hdfs: self.clone(), key: key.clone(), inner }))
    }

    async fn get_opts(&self, key: &Key, options: GetOptions) -> StoreResult<GetResult> {
        if options.head {
            return self.timed(self.inner.get_opts(key, options)).await;
        }
        fork::run(|| self.clone().read(key.clone(), options.clone())).await.map_err(errors::failed)?
    }

    fn delete_stream(&self, keys: BoxStream<'static, StoreResult<Key>>) -> BoxStream<'static, StoreResult<Key>> {
        self.clone().timed_stream(self.inner.delete_stream(keys))
    }

    fn list(&self, folder: Option<&Key>) -> BoxStream<'static, StoreResult<ObjectMeta>> {
        let files = self.clone().timed_stream(self.inner.list(folder));
        files.try_filter(|file| std::future::ready(!is_temporary(file))).boxed()
    }

    async fn list_with_delimiter(&self, folder: Option<&Key>) -> StoreResult<ListResult> {
        self.timed(self.inner.list_with_delimiter(folder)).await
    }

    async fn copy_opts(&self, _: &Key, _: &Key, _: CopyOptions) -> StoreResult<()> {
        Err(object_store::Error::NotImplemented { operation: "copy".into(), implementer: self.to_string() })
    }
}

#[derive(Debug)]
struct Upload {
    hdfs: Hdfs,
    key: Key,
    inner: Box<dyn MultipartUpload>,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        let (hdfs, sent) = (self.hdfs.clone(), self.inner.put_part(part));
        async move { hdfs.timed(sent).await }.boxed()
    }

    async fn complete(&mut self) -> StoreResult<PutResult> {
        self.hdfs.commit(&self.key, self.inner.complete()).await
    }

    async fn abort(&mut self) -> StoreResult<()> {
        self.hdfs.timed(self.inner.abort()).await
    }
}
