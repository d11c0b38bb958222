//! A client for each kind of store. The user's options outrank the environment, which outranks a profile.

use std::str::FromStr;
use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key, resolve_bucket_region};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::http::HttpBuilder;
use object_store::{ClientConfigKey, ClientOptions, RetryConfig};

use super::connection::{MAX_CONNECT_TIME, bearer, choose_cryptography, has_login, refuse_token_in_the_clear};
use super::failure::{NO_CREDENTIALS, innermost};
use super::profile::Profile;
use super::retry::{RetryPolicy, RetryingClient};
use super::runtime::aside;
use super::store::{Client, Store, StoreKind};
use super::{google, hub};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::hub::setting;

/// The options that are read here, and not by `object_store`.
pub(super) const OURS: [&str; 2] = ["retries", "timeout"];

/// What `object_store` calls an option that has our name, or that of fsspec or of a store's own command. `None` if it
/// is read here.
fn translated(kind: StoreKind, name: &str) -> Option<&str> {
    Some(match (kind, name) {
        _ if OURS.contains(&name) => return None,
        (StoreKind::S3, "profile") | (StoreKind::Web | StoreKind::Hub, "token" | "anonymous" | "anon") => return None,
        (_, "anonymous" | "anon") => "skip_signature",
        (StoreKind::S3, "key") => "access_key_id",
        (StoreKind::S3, "secret") => "secret_access_key",
        (StoreKind::S3, "region_name") => "region",
        (StoreKind::S3, "requester_pays") => "request_payer",
        (StoreKind::Google, "endpoint_url") => "base_url",
        (StoreKind::Azure, "endpoint_url" | "blobendpoint") => "endpoint",
        (StoreKind::Azure, "azure_storage_account" | "accountname") => "account_name",
        (StoreKind::Azure, "azure_storage_key" | "accountkey") => "account_key",
        (StoreKind::Azure, "sharedaccesssignature") => "sas_token",
        _ => name,
    })
}

/// An Azure connection string, and Google's `token`, stand for other settings.
fn unpacked(kind: StoreKind, name: &str, value: &str) -> Vec<(String, String)> {
    let name = name.to_ascii_lowercase();
    if kind == StoreKind::Google && name == "token" {
        return google::token_setting(value.trim()).into_iter().collect();
    }
    if kind != StoreKind::Azure || !name.ends_with("connection_string") {
        return vec![(name, value.trim().to_owned())];
    }
    let all = value.split(';').filter_map(|pair| pair.split_once('='));
    let all = all.flat_map(|(name, value)| unpacked(kind, name.trim(), value));
    all.filter(|(name, _)| translated(kind, name) != Some(name)).collect()
}

fn stated<K: FromStr>(store: &Store) -> Result<Vec<(K, String)>> {
    let parse = |(name, value): (String, String)| {
        let unknown = |_| Error::invalid(format!("{name:?} in storage_options is no option of {}", store.name));
        Some(translated(store.kind, &name)?.parse().map(|key| (key, value)).map_err(unknown))
    };
    store.options.0.iter().flat_map(|(name, value)| unpacked(store.kind, name, value)).filter_map(parse).collect()
}

/// The environment, then the options. The parts of one identity must not be mixed with those of another.
fn settings<K: FromStr>(store: &Store, prefix: &str, is_identity: fn(&K) -> bool) -> Result<Vec<(K, String)>> {
    let options = stated::<K>(store)?;
    let has_identity = options.iter().any(|(key, _)| is_identity(key));
    let variables = environment(store.kind, prefix).filter(|(key, _)| !(has_identity && is_identity(key)));
    Ok(variables.chain(options).collect())
}

/// Plain HTTP is allowed where the user has spelt it out. A request that is only signed gives no secret away there.
fn connections_to<K>(
    store: &Store,
    all: &[(K, String)],
    is_endpoint: fn(&K) -> bool,
    sends_token: bool,
) -> Result<ClientOptions> {
    if let Some((_, endpoint)) = all.iter().rfind(|(key, _)| is_endpoint(key))
        && (sends_token || has_login(endpoint))
    {
        refuse_token_in_the_clear(endpoint)?;
    }
    let mut is_plain = false;
    for (_, endpoint) in all.iter().filter(|(key, _)| is_endpoint(key)) {
        let is_fit =
            |url: &url::Url| ["http", "https"].contains(&url.scheme()) && endpoint.parse::<http::Uri>().is_ok();
        let unfit = || Error::invalid("the store's endpoint must be a URL that starts with https:// or http://");
        is_plain |= url::Url::parse(endpoint).ok().filter(is_fit).ok_or_else(unfit)?.scheme() == "http";
    }
    Ok(connections(store).with_allow_http(is_plain))
}

/// `object_store` would panic on these.
fn check_headers<K>(all: &[(K, String)], is_sent: fn(&K) -> bool) -> Result<()> {
    match all.iter().any(|(key, value)| is_sent(key) && !value.bytes().all(|byte| byte.is_ascii_graphic())) {
        true => Err(Error::invalid("a key, token or region has characters that a request cannot; check it")),
        false => Ok(()),
    }
}

/// Puts our retries around the client that `object_store` makes, or around `transport` if there is one.
#[derive(Debug)]
struct Connector {
    policy: Arc<RetryPolicy>,
    transport: Option<HttpClient>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let inner = self.transport.clone().map_or_else(|| ReqwestConnector::default().connect(options), Ok)?;
        Ok(HttpClient::new(RetryingClient { inner, policy: Arc::clone(&self.policy), buffers: false }))
    }
}

fn connector(store: &Store) -> Connector {
    Connector { policy: Arc::clone(&store.retry), transport: None }
}

fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

/// A transfer may take any time, for as long as it moves.
fn connections(store: &Store) -> ClientOptions {
    let options = ClientOptions::new().with_timeout_disabled().with_read_timeout(store.patience);
    options.with_connect_timeout(store.patience.min(MAX_CONNECT_TIME))
}

/// The environment, without what is not text, on which `std::env::vars` would panic.
pub(super) fn variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

/// In the order of their names, so that `AWS_REGION` outranks `AWS_DEFAULT_REGION`.
fn environment<K: FromStr>(kind: StoreKind, prefix: &str) -> impl Iterator<Item = (K, String)> {
    let mut found: Vec<_> = variables().filter(|(name, value)| name.starts_with(prefix) && !value.is_empty()).collect();
    found.sort();
    let found = found.into_iter().flat_map(move |(name, value)| unpacked(kind, &name, &value));
    found.filter_map(move |(name, value)| Some((translated(kind, &name)?.parse().ok()?, value)))
}

fn s3(store: &Store) -> Result<(AmazonS3Builder, ClientOptions)> {
    let (options, mut variables) = (stated::<S3Key>(store)?, environment(StoreKind::S3, "AWS_").collect::<Vec<_>>());
    let has = |settings: &[(S3Key, String)], key| settings.iter().any(|(name, value)| *name == key && value != "false");
    let named = store.options.get("profile");
    let needs_none = has(&options, S3Key::SkipSignature) || has(&variables, S3Key::SkipSignature);
    // The parts of one identity must not be mixed with those of another.
    if named.is_some() || has(&options, S3Key::AccessKeyId) {
        variables.retain(|(key, _)| !matches!(key, S3Key::AccessKeyId | S3Key::SecretAccessKey | S3Key::Token));
    }
    if has(&options, S3Key::Endpoint) {
        variables.retain(|(key, _)| *key != S3Key::S3Endpoint);
    }
    let needs_keys = !(needs_none || has(&options, S3Key::AccessKeyId) || has(&variables, S3Key::AccessKeyId));
    let profile = Profile::read(named)?;
    if profile.ignores_endpoints() {
        variables.retain(|(key, _)| !matches!(key, S3Key::Endpoint | S3Key::S3Endpoint));
    }
    let all: Vec<_> = profile.settings(needs_keys)?.into_iter().chain(variables).chain(options).collect();
    check_headers(&all, |key| matches!(key, S3Key::AccessKeyId | S3Key::Token | S3Key::Region | S3Key::DefaultRegion))?;
    let sources = [
        S3Key::AccessKeyId,
        S3Key::WebIdentityTokenFile,
        S3Key::ContainerCredentialsRelativeUri,
        S3Key::ContainerCredentialsFullUri,
    ];
    let may_ask_instance = !setting("AWS_EC2_METADATA_DISABLED").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    if needs_keys && !may_ask_instance && !sources.into_iter().any(|key| has(&all, key)) {
        return Err(Error::new(ErrorKind::Io, NO_CREDENTIALS));
    }
    // The keys of a role come with a token.
    let sends_token = !needs_none && (has(&all, S3Key::Token) || !has(&all, S3Key::AccessKeyId));
    let connections =
        connections_to(store, &all, |key| matches!(key, S3Key::Endpoint | S3Key::S3Endpoint), sends_token)?;
    let connections = profile.certificates()?.into_iter().fold(connections, ClientOptions::with_root_certificate);
    let builder = all.into_iter().fold(
        AmazonS3Builder::new().with_client_options(connections.clone()),
        |builder, (key, value)| {
            // Of several default regions the builder would keep the first, which ranks lowest.
            builder.with_config(if key == S3Key::DefaultRegion { S3Key::Region } else { key }, value)
        },
    );
    Ok((builder.with_url(&store.root).with_retry(no_retries()).with_http_connector(connector(store)), connections))
}

async fn with_region(builder: AmazonS3Builder, connections: &ClientOptions, store: &Store) -> AmazonS3Builder {
    let says_where = [S3Key::Region, S3Key::Endpoint, S3Key::S3Endpoint];
    if says_where.iter().any(|key| builder.get_config_value(key).is_some()) {
        return builder;
    }
    let bucket = store.root.split_once("://").unwrap_or_default().1;
    if store.region.get().is_none()
        && let Ok(region) = resolve_bucket_region(bucket, connections).await
    {
        store.region.get_or_init(|| region);
    }
    match store.region.get() {
        Some(region) => builder.with_region(region),
        None => builder,
    }
}

fn last<'a, K: PartialEq>(all: &'a [(K, String)], wanted: &K) -> Option<&'a str> {
    all.iter().rfind(|(key, _)| key == wanted).map(|(_, value)| value.as_str())
}

fn google(store: &Store) -> Result<GoogleCloudStorageBuilder> {
    use GoogleConfigKey::{ApplicationCredentials, BaseUrl, BearerToken, ServiceAccount, ServiceAccountKey};
    let mut all = settings(store, "GOOGLE_", |key| {
        matches!(key, ServiceAccount | ServiceAccountKey | ApplicationCredentials | BearerToken)
    })?;
    let sends_token = !all.iter().any(|(key, value)| *key == GoogleConfigKey::SkipSignature && value != "false");
    if !sends_token {
        // Without a token, the default credentials would be read although they are not used.
        all.push((BearerToken, String::new()));
    } else if !all.iter().any(|(key, _)| matches!(key, ServiceAccount | ServiceAccountKey | BearerToken)) {
        let token = google::federated_token(last(&all, &ApplicationCredentials))?;
        all.extend(token.map(|token| (BearerToken, token)));
    }
    check_headers(&all, |key| *key == BearerToken)?;
    let connections = connections_to(store, &all, |key| *key == BaseUrl, sends_token)?;
    let start = GoogleCloudStorageBuilder::new().with_client_options(connections);
    let builder = all.into_iter().fold(start, |builder, (key, value)| builder.with_config(key, value));
    Ok(builder.with_url(&store.root).with_retry(no_retries()).with_http_connector(connector(store)))
}

/// The endpoint that a connection string implies for `account` outside Azure's public cloud.
fn suffixed_endpoint(store: &Store, account: &str) -> Option<String> {
    let stated = store.options.0.iter().rfind(|(name, _)| name.to_ascii_lowercase().ends_with("connection_string"));
    let text = stated.map(|(_, text)| text.clone()).or_else(|| setting("AZURE_STORAGE_CONNECTION_STRING"))?;
    let field = |wanted: &str| {
        let mut fields = text.split(';').filter_map(|field| field.split_once('='));
        fields.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
    };
    let suffix = field("EndpointSuffix").filter(|suffix| *suffix != "core.windows.net")?;
    let protocol = field("DefaultEndpointsProtocol").unwrap_or("https");
    (field("AccountName")? == account).then(|| format!("{protocol}://{account}.blob.{suffix}"))
}

fn azure(store: &Store) -> Result<MicrosoftAzureBuilder> {
    use AzureConfigKey::{
        AccessKey, AccountName, ClientSecret, Endpoint, FederatedTokenFile, SasKey, Token, UseAzureCli,
    };
    let mut all = settings(store, "AZURE_", |key| {
        matches!(key, AccessKey | SasKey | Token | ClientSecret | FederatedTokenFile | UseAzureCli)
    })?;
    check_headers(&all, |key| matches!(key, Token | AccountName))?;
    // These rank lowest, so they go first.
    let endpoint = last(&all, &AccountName).and_then(|account| suffixed_endpoint(store, account));
    for (key, value) in [(Endpoint, endpoint), (AzureConfigKey::MsiEndpoint, setting("IDENTITY_ENDPOINT"))] {
        if let Some(value) = value {
            all.insert(0, (key, value));
        }
    }
    let has = |wanted| all.iter().any(|(key, value)| *key == wanted && value != "false");
    let sends_token = !has(AzureConfigKey::SkipSignature) && (has(Token) || !has(AccessKey));
    let connections = connections_to(store, &all, |key| *key == Endpoint, sends_token)?;
    let start = MicrosoftAzureBuilder::new().with_client_options(connections);
    let builder = all.into_iter().fold(start, |builder, (key, value)| builder.with_config(key, value));
    Ok(builder.with_url(&store.root).with_retry(no_retries()).with_http_connector(connector(store)))
}

fn web(store: &Store) -> Result<HttpBuilder> {
    let (mut options, mut connector) = (connections(store), connector(store));
    if store.kind == StoreKind::Hub {
        connector.transport = Some(hub::transport(&store.root, &store.options)?);
    } else {
        let headers = bearer(&store.root, store.options.get("token").map(str::to_owned))?;
        options = options.with_allow_http(store.root.starts_with("http://")).with_default_headers(headers);
    }
    let options =
        stated::<ClientConfigKey>(store)?.into_iter().fold(options, |all, (key, value)| all.with_config(key, value));
    let builder = HttpBuilder::new().with_url(&store.root).with_client_options(options);
    Ok(builder.with_retry(no_retries()).with_http_connector(connector))
}

fn finished(built: object_store::Result<impl object_store::ObjectStore>) -> Result<Client> {
    let unfit = |error: object_store::Error| {
        // A value that cannot be parsed is quoted.
        let cause = innermost(&error).split('"').step_by(2).collect::<Vec<_>>().join("…");
        Error::invalid(format!("the store's settings will not do ({cause}); check storage_options and the environment"))
    };
    built.map(|client| Arc::new(client) as Client).map_err(unfit)
}

/// Making one reads files and certificates, and may run the user's program for credentials.
pub(super) async fn build(store: Arc<Store>) -> Result<Client> {
    choose_cryptography();
    let shared = Arc::clone(&store);
    match store.kind {
        StoreKind::S3 => {
            let (builder, connections) = aside(move || s3(&shared)).await??;
            let builder = with_region(builder, &connections, &store).await;
            aside(|| finished(builder.build())).await?
        }
        StoreKind::Google => aside(move || finished(google(&shared)?.build())).await?,
        StoreKind::Azure => aside(move || finished(azure(&shared)?.build())).await?,
        StoreKind::Hdfs => aside(move || super::hdfs::client(&shared)).await?,
        StoreKind::Web | StoreKind::Hub => aside(move || finished(web(&shared)?.build())).await?,
    }
}
