//! From URLs to stores, each with a client that is made when it is first needed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use object_store::ObjectStore;
use parking_lot::Mutex;

use super::clients;
use super::failure::Failure;
use crate::base::error::{Error, Result};
use crate::base::process::PerProcess;
use crate::cache::{BlockStore, Cache};

const SCHEMES: &str = "s3://, gs://, az://, abfss://, https://, http:// and hf://";
/// A denial is tried again this often, each time with credentials that are read afresh.
const RENEWALS: u32 = 2;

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
        self.0.iter().rfind(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    fn number(&self, name: &str, usual: f64) -> Result<f64> {
        let stated =
            self.get(name).map_or(Some(usual), |text| text.parse().ok().filter(|own| (0.0..=1e6).contains(own)));
        stated.ok_or_else(|| Error::invalid(format!("{name} in storage_options must be a number from 0 to a million")))
    }
}

pub(crate) fn is_url(source: &Path) -> bool {
    let scheme = source.to_str().and_then(|text| text.split_once("://")).map(|(scheme, _)| scheme);
    scheme.is_some_and(|scheme| !scheme.is_empty() && scheme.chars().all(|own| own.is_ascii_alphanumeric()))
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
    // Elsewhere, a question mark is a wildcard.
    whole
        .split_once('?')
        .filter(|(_, query)| is_web || query.contains('='))
        .map_or(&*whole, |(before, _)| before)
        .into()
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    S3,
    Google,
    Azure,
    Web,
    Hub,
}

pub(super) struct Store {
    id: u64,
    pub(super) kind: Kind,
    /// A bucket, or what the keys of a web server follow. It may hold secrets.
    pub(super) root: String,
    /// What the names of its objects start with.
    pub(super) name: String,
    pub(super) options: StorageOptions,
    pub(super) retries: usize,
    /// How long a connection may be silent.
    pub(super) patience: Duration,
    pub(super) blocks: Arc<BlockStore>,
}

pub(super) type Client = Arc<dyn ObjectStore>;
type Slot = Arc<tokio::sync::Mutex<Option<Client>>>;

/// A forked child must not use its parent's connections.
static CLIENTS: PerProcess<Mutex<HashMap<u64, Slot>>> = PerProcess::new(Mutex::default);

impl Store {
    /// A new one, if the present one is `stale`.
    async fn client(self: &Arc<Self>, stale: Option<Client>) -> Result<Client> {
        let slot = Arc::clone(CLIENTS.get().lock().entry(self.id).or_default());
        let mut slot = slot.lock().await;
        match slot.as_ref().filter(|own| !stale.as_ref().is_some_and(|stale| Arc::ptr_eq(own, stale))) {
            Some(client) => Ok(Arc::clone(client)),
            None => Ok(Arc::clone(slot.insert(clients::build(Arc::clone(self)).await?))),
        }
    }

    /// The client retries what the network or the server fails at. This renews credentials that have expired.
    pub(super) async fn ask<T, F>(self: &Arc<Self>, request: impl Fn(Client) -> F) -> Result<T, Failure>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let (mut stale, mut renewals) = (None, 0);
        loop {
            let client = self.client(stale).await?;
            match request(Arc::clone(&client)).await.map_err(Failure::from) {
                Err(failure) if failure.is_denial && renewals < RENEWALS => renewals += 1,
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(100) * renewals).await;
            stale = Some(client);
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
}

impl Storage {
    pub(crate) fn new(options: &StorageOptions) -> Result<Self> {
        let blocks = Arc::new(BlockStore::new(Cache::from_env()?));
        Ok(Self { options: options.clone(), blocks, stores: Mutex::default() })
    }

    pub(super) fn store(&self, kind: Kind, root: String, name: String) -> Result<Arc<Store>> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (retries, patience) = (self.options.number("retries", 6.0)?, self.options.number("timeout", 30.0)?);
        let mut stores = self.stores.lock();
        Ok(Arc::clone(stores.entry(root.clone()).or_insert_with(|| {
            Arc::new(Store {
                id: MADE.fetch_add(1, Ordering::Relaxed),
                kind,
                root,
                name,
                options: self.options.clone(),
                retries: retries as usize,
                patience: Duration::from_secs_f64(patience.max(0.001)),
                blocks: Arc::clone(&self.blocks),
            })
        })))
    }

    /// The store of a URL that is not the Hub's, and the rest of it.
    pub(super) fn locate(&self, url: &str) -> Result<(Arc<Store>, String)> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let kind = match &*scheme.to_ascii_lowercase() {
            "s3" | "s3a" => Kind::S3,
            "gs" | "gcs" => Kind::Google,
            "az" | "azure" | "abfs" | "abfss" => Kind::Azure,
            "http" | "https" => Kind::Web,
            _ => return Err(Error::invalid(format!("{scheme}:// is not known; a URL may start with {SCHEMES}"))),
        };
        if kind == Kind::Web {
            let mut root = url::Url::parse(url).map_err(|error| Error::invalid(format!("this is no URL: {error}")))?;
            let key =
                percent_encoding::percent_decode_str(root.path()).decode_utf8_lossy().trim_matches('/').to_owned();
            root.set_path("");
            return Ok((self.store(kind, root.to_string(), root.origin().ascii_serialization())?, key));
        }
        if shown(Path::new(url)) != Path::new(url) {
            return Err(Error::invalid("credentials and settings go in storage_options, not in the URL"));
        }
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let name = format!("{scheme}://{bucket}");
        let root = if kind == Kind::Google { format!("gs://{bucket}") } else { name.clone() };
        Ok((self.store(kind, root, name)?, key.trim_end_matches('/').to_owned()))
    }
}
