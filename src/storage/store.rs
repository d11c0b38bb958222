//! From URLs to stores, each with a client that is made when it is first needed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use object_store::ObjectStore;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use url::Url;

use super::clients;
use super::failure::Failure;
use super::hub::Repository;
use super::retry::RetryPolicy;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::process::PerProcess;
use crate::cache::{BlockStore, Cache};

const SCHEMES: &str = "s3://, gs://, az://, abfss://, hdfs://, https://, http:// and hf://";
/// A denial is tried again this often, each time with credentials that are read afresh.
const RENEWALS: u32 = 2;
/// The wait for an answer includes the sending of the request, which in a write may be many megabytes.
const WRITING_TIMEOUT: &str = "240";
/// The parameters of a signed URL, which say who may read and not what is read.
const SIGNATURE: &str = "signature expires policy key-pair-id awsaccesskeyid googleaccessid token access_token \
                         sig se st sp sv sr spr sip si ss srt skoid sktid skt ske sks skv";

/// The user's settings. They hold secrets, so they print as nothing.
#[derive(Clone, Default)]
pub(crate) struct StorageOptions(pub(crate) Vec<(String, String)>);

impl std::fmt::Debug for StorageOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl StorageOptions {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub(super) fn retries(&self) -> Result<Option<usize>> {
        Ok(self.number("retries")?.map(|retries| retries as usize))
    }

    pub(super) fn patience(&self) -> Result<Duration> {
        Ok(Duration::from_secs_f64(self.number("timeout")?.unwrap_or(30.0).max(0.001)))
    }

    fn number(&self, name: &str) -> Result<Option<f64>> {
        let unfit = || Error::invalid(format!("{name} in storage_options must be a number from 0 to a million"));
        let parse =
            |text: &str| text.parse::<f64>().ok().filter(|seconds| (0.0..=1e6).contains(seconds)).ok_or_else(unfit);
        self.get(name).map(parse).transpose()
    }
}

pub(crate) fn is_url(source: &Path) -> bool {
    let scheme = source.to_str().and_then(|text| text.split_once("://")).map(|(scheme, _)| scheme);
    scheme.is_some_and(|scheme| !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric()))
}

/// A source for messages and keys: without a password or a query, which may be a signature.
pub(crate) fn shown(source: &Path) -> PathBuf {
    let Some((scheme, rest)) = source.to_str().and_then(|text| text.split_once("://")) else {
        return source.to_owned();
    };
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let is_web = scheme.to_ascii_lowercase().starts_with("http");
    let host = host.rsplit_once('@').filter(|(user, _)| is_web || user.contains(':')).map_or(host, |(_, host)| host);
    let whole = format!("{scheme}://{host}{path}");
    // Elsewhere, a question mark is a wildcard, unless a parameter follows it.
    let is_query = |rest: &str| rest.split_once('=').is_some_and(|(name, _)| !name.is_empty() && !name.contains('/'));
    let query = whole.match_indices('?').find(|(at, _)| is_web || is_query(&whole[at + 1..]));
    whole[..query.map_or(whole.len(), |(at, _)| at)].into()
}

/// Splits off the end of the path that the client would spell as it is spelt here. `%2F` and `%2B` must stay escaped.
fn split_web_path(mut url: Url) -> (Url, String) {
    let (path, mut key) = (url.path().to_owned(), Vec::new());
    let mut start = path.as_str();
    while let Some((before, part)) = start.rsplit_once('/') {
        let decoded = percent_decode_str(part).decode_utf8_lossy();
        url.set_path("");
        let _ = url.path_segments_mut().map(|mut all| _ = all.push(&decoded));
        if url.path()[1..] != *part || part.is_empty() || decoded.contains(|c: char| c == '/' || c.is_control()) {
            break;
        }
        key.insert(0, decoded);
        start = before;
    }
    url.set_path(start);
    (url, key.join("/"))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StoreKind {
    S3,
    Google,
    Azure,
    Hdfs,
    Web,
    Hub,
}

pub(super) struct Store {
    id: u64,
    pub(super) kind: StoreKind,
    /// A bucket, or what the keys of a web server follow. It may hold secrets.
    pub(super) root: String,
    /// What the names of its objects start with.
    pub(super) name: String,
    pub(super) options: StorageOptions,
    pub(super) retry: Arc<RetryPolicy>,
    /// How long a connection may be silent.
    pub(super) patience: Duration,
    /// What AWS said of the bucket, as a client that is made during an outage could not ask.
    pub(super) region: OnceLock<String>,
    pub(super) blocks: Arc<BlockStore>,
}

pub(super) type Client = Arc<dyn ObjectStore>;
type ClientSlot = Arc<tokio::sync::Mutex<Option<Client>>>;

/// A forked child must not use its parent's connections.
static CLIENTS: PerProcess<Mutex<HashMap<u64, ClientSlot>>> = PerProcess::new(Mutex::default);

impl Store {
    /// What a web URL's query says about the content. A signature is left out, as it is secret and new each time.
    pub(super) fn selectors(&self) -> Vec<(String, String)> {
        let signs = |name: String| {
            name.starts_with("x-amz-") || name.starts_with("x-goog-") || SIGNATURE.split(' ').any(|known| known == name)
        };
        let url =
            (self.kind == StoreKind::Web && self.root.contains('?')).then(|| Url::parse(&self.root).ok()).flatten();
        let pairs = url.iter().flat_map(|url| url.query_pairs().into_owned());
        pairs.filter(|(name, _)| !signs(name.to_ascii_lowercase())).collect()
    }

    /// A new one, if the present one is `stale`.
    async fn client(self: &Arc<Self>, stale: Option<Client>) -> Result<Client> {
        let slot = Arc::clone(CLIENTS.get().lock().entry(self.id).or_default());
        let mut slot = slot.lock().await;
        match slot.as_ref().filter(|held| !stale.as_ref().is_some_and(|stale| Arc::ptr_eq(held, stale))) {
            Some(client) => Ok(Arc::clone(client)),
            None => Ok(Arc::clone(slot.insert(clients::build(Arc::clone(self)).await?))),
        }
    }

    /// An HTTP client retries what the network or the server fails at. This renews credentials that have expired, and
    /// asks again after the failures that a client leaves, such as a listing that breaks off.
    pub(super) async fn ask<T, F>(self: &Arc<Self>, request: impl Fn(Client) -> F) -> Result<T, Failure>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let (mut stale, mut renewals, mut attempts) = (None, 0, self.retry.attempts());
        loop {
            let client = self.client(stale.take()).await?;
            let failure = match request(Arc::clone(&client)).await {
                Ok(answer) => {
                    self.retry.note_answer();
                    return Ok(answer);
                }
                Err(error) => Failure::from(error),
            };
            if failure.error.kind() == ErrorKind::NotFound {
                self.retry.note_answer();
            }
            if failure.is_denial && renewals < RENEWALS {
                (stale, renewals) = (Some(client), renewals + 1);
                tokio::time::sleep(Duration::from_millis(100) * renewals).await;
            } else if !(failure.is_transient && attempts.pause(failure.cause(), None).await) {
                return Err(Failure { is_transient: false, ..failure });
            } else if self.kind == StoreKind::Hdfs {
                // Its client would stay with a NameNode that has fallen silent.
                stale = Some(client);
            }
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        CLIENTS.get().lock().remove(&self.id);
    }
}

/// The stores of one call that opens or writes.
pub(crate) struct Storage {
    pub(super) options: StorageOptions,
    blocks: Arc<BlockStore>,
    stores: Mutex<HashMap<String, Arc<Store>>>,
    pub(super) repositories: Mutex<HashMap<String, Repository>>,
}

impl Storage {
    pub(crate) fn new(options: &StorageOptions) -> Result<Self> {
        let blocks = Arc::new(BlockStore::new(Cache::from_env()?));
        Ok(Self { options: options.clone(), blocks, stores: Mutex::default(), repositories: Mutex::default() })
    }

    pub(crate) fn for_writing(options: &StorageOptions) -> Result<Self> {
        let usual = ("timeout".to_owned(), WRITING_TIMEOUT.to_owned());
        Self::new(&StorageOptions([&[usual], &options.0[..]].concat()))
    }

    pub(super) fn store(&self, kind: StoreKind, root: String, name: String) -> Result<Arc<Store>> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (retries, patience) = (self.options.retries()?, self.options.patience()?);
        let mut stores = self.stores.lock();
        Ok(Arc::clone(stores.entry(format!("{name} {root}")).or_insert_with(|| {
            Arc::new(Store {
                id: MADE.fetch_add(1, Ordering::Relaxed),
                kind,
                root,
                retry: RetryPolicy::new(&name, retries),
                name,
                options: self.options.clone(),
                patience,
                region: OnceLock::new(),
                blocks: Arc::clone(&self.blocks),
            })
        })))
    }

    /// The store of a URL that is not the Hub's, and the rest of it.
    pub(super) fn locate(&self, url: &str) -> Result<(Arc<Store>, String)> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let kind = match &*scheme.to_ascii_lowercase() {
            "s3" | "s3a" => StoreKind::S3,
            "gs" | "gcs" => StoreKind::Google,
            "az" | "azure" | "abfs" | "abfss" => StoreKind::Azure,
            "hdfs" | "viewfs" => StoreKind::Hdfs,
            "http" | "https" => StoreKind::Web,
            _ => return Err(Error::invalid(format!("{scheme}:// is not known; a URL may start with {SCHEMES}"))),
        };
        // The first request would fail too, but a writer makes it only after much work.
        if kind == StoreKind::Hdfs && cfg!(not(feature = "hdfs")) {
            return Err(Error::needs_feature("hdfs", &format!("{scheme}://")));
        }
        if cfg!(not(feature = "cloud")) {
            return Err(Error::needs_feature("cloud", &format!("{scheme}://")));
        }
        if kind == StoreKind::Web {
            let url = Url::parse(url).map_err(|error| Error::invalid(format!("this is no URL: {error}")))?;
            let (root, key) = split_web_path(url);
            let start = percent_decode_str(root.path().trim_end_matches('/')).decode_utf8_lossy();
            let name = format!("{}{start}", root.origin().ascii_serialization());
            return Ok((self.store(kind, root.to_string(), name)?, key));
        }
        if shown(Path::new(url)) != Path::new(url) {
            return Err(Error::invalid("credentials and settings go in storage_options, not in the URL"));
        }
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        // HDFS has a host and a port, a name service, or nothing for the default file system.
        let marks = if kind == StoreKind::Hdfs { "-._@:[]" } else { "-._@" };
        if (bucket.is_empty() && kind != StoreKind::Hdfs)
            || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        {
            return Err(Error::invalid(format!("this names no bucket; write it as {scheme}://bucket/path")));
        }
        let name = format!("{scheme}://{bucket}");
        let root = match kind {
            StoreKind::Google => format!("gs://{bucket}"),
            StoreKind::Hdfs => format!("{}://{bucket}", scheme.to_ascii_lowercase()),
            _ => name.clone(),
        };
        Ok((self.store(kind, root, name)?, key.trim_end_matches('/').to_owned()))
    }
}
