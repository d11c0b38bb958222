//! A client for each kind of store. The user's options outrank the environment, which outranks a profile.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key, resolve_bucket_region};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::http::HttpBuilder;
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, RetryConfig};

use super::failure::innermost;
use super::runtime::aside;
use super::store::{Client, Kind, Store};
use super::{hub, profile};
use crate::base::error::{Error, Result};

/// The options that are read here, and not by `object_store`.
const OURS: [&str; 3] = ["retries", "timeout", "profile"];
/// Our names, and those of fsspec.
const ALIASES: [(&str, &str); 6] = [
    ("anonymous", "skip_signature"),
    ("anon", "skip_signature"),
    ("key", "access_key_id"),
    ("secret", "secret_access_key"),
    ("region_name", "region"),
    ("requester_pays", "request_payer"),
];

/// rustls is built without a default.
#[allow(deprecated, reason = "the other provider adds minutes to every first build")]
pub(super) fn choose_cryptography() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

fn stated<K: FromStr>(store: &Store) -> Result<Vec<(K, String)>> {
    let is_ours = |name: &str| OURS.contains(&name) || (name == "token" && matches!(store.kind, Kind::Web | Kind::Hub));
    let all = store.options.0.iter().map(|(name, value)| (name.to_ascii_lowercase(), value));
    let parse = |(name, value): (String, &String)| {
        let known = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(&*name, |(_, known)| known);
        let unknown = |_| Error::invalid(format!("{name:?} in storage_options is no option of {}", store.name));
        Ok((known.parse().map_err(unknown)?, value.clone()))
    };
    all.filter(|(name, _)| !is_ours(name)).map(parse).collect()
}

fn retrying(store: &Store) -> RetryConfig {
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(10), base: 3.0 };
    RetryConfig { backoff, max_retries: store.retries, retry_timeout: Duration::from_secs(280) }
}

/// A transfer may take any time, for as long as it moves.
fn connections(store: &Store) -> ClientOptions {
    ClientOptions::new().with_timeout_disabled().with_read_timeout(store.patience).with_connect_timeout(store.patience)
}

fn environment<K: FromStr>(prefix: &str) -> impl Iterator<Item = (K, String)> {
    let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let own = all.filter(move |(name, value)| name.starts_with(prefix) && !value.is_empty());
    own.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)))
}

fn s3(store: &Store) -> Result<AmazonS3Builder> {
    let (options, mut variables) = (stated::<S3Key>(store)?, environment::<S3Key>("AWS_").collect::<Vec<_>>());
    let has = |settings: &[(S3Key, String)], key| settings.iter().any(|(own, value)| *own == key && value != "false");
    let (named, needs_none) = (store.options.get("profile"), has(&options, S3Key::SkipSignature));
    // The parts of one identity must not be mixed with those of another.
    if named.is_some() || has(&options, S3Key::AccessKeyId) {
        variables.retain(|(key, _)| !matches!(key, S3Key::AccessKeyId | S3Key::SecretAccessKey | S3Key::Token));
    }
    if has(&options, S3Key::Endpoint) {
        variables.retain(|(key, _)| *key != S3Key::S3Endpoint);
    }
    let needs_keys = !(needs_none || has(&options, S3Key::AccessKeyId) || has(&variables, S3Key::AccessKeyId));
    let all: Vec<_> = profile::settings(named, needs_keys)?.into_iter().chain(variables).chain(options).collect();
    let is_plain = all.iter().any(|(_, value)| value.starts_with("http://"));
    let start = AmazonS3Builder::new().with_client_options(connections(store).with_allow_http(is_plain));
    let builder = all.into_iter().fold(start, |builder, (key, value)| builder.with_config(key, value));
    Ok(builder.with_url(&store.root).with_retry(retrying(store)))
}

async fn with_region(builder: AmazonS3Builder, store: &Store) -> AmazonS3Builder {
    let says_where = [S3Key::Region, S3Key::DefaultRegion, S3Key::Endpoint, S3Key::S3Endpoint];
    if says_where.iter().any(|key| builder.get_config_value(key).is_some()) {
        return builder;
    }
    let bucket = store.root.split_once("://").unwrap_or_default().1;
    resolve_bucket_region(bucket, &connections(store)).await.into_iter().fold(builder, AmazonS3Builder::with_region)
}

fn google(store: &Store) -> Result<GoogleCloudStorageBuilder> {
    let start = GoogleCloudStorageBuilder::new().with_client_options(connections(store));
    let all = environment::<GoogleConfigKey>("GOOGLE_").chain(stated(store)?);
    let builder = all.fold(start, |builder, (key, value)| builder.with_config(key, value));
    Ok(builder.with_url(&store.root).with_retry(retrying(store)))
}

fn azure(store: &Store) -> Result<MicrosoftAzureBuilder> {
    let all: Vec<_> = environment::<AzureConfigKey>("AZURE_").chain(stated(store)?).collect();
    let is_plain = all.iter().any(|(_, value)| value.starts_with("http://"));
    let start = MicrosoftAzureBuilder::new().with_client_options(connections(store).with_allow_http(is_plain));
    let builder = all.into_iter().fold(start, |builder, (key, value)| builder.with_config(key, value));
    Ok(builder.with_url(&store.root).with_retry(retrying(store)))
}

pub(super) fn bearer(token: Option<String>) -> Result<HeaderMap> {
    let header = |token: String| {
        let unfit = |_| Error::invalid("the token has characters that a header cannot; check it");
        let mut value = HeaderValue::from_str(&format!("Bearer {}", token.trim())).map_err(unfit)?;
        value.set_sensitive(true);
        Ok((AUTHORIZATION, value))
    };
    token.into_iter().map(header).collect()
}

fn web(store: &Store) -> Result<HttpBuilder> {
    let token = if store.kind == Kind::Hub {
        hub::token(&store.options)
    } else {
        store.options.get("token").map(str::to_owned)
    };
    let options =
        connections(store).with_allow_http(store.root.starts_with("http://")).with_default_headers(bearer(token)?);
    let options =
        stated::<ClientConfigKey>(store)?.into_iter().fold(options, |all, (key, value)| all.with_config(key, value));
    Ok(HttpBuilder::new().with_url(&store.root).with_client_options(options).with_retry(retrying(store)))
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
    let own = Arc::clone(&store);
    match store.kind {
        Kind::S3 => {
            let builder = with_region(aside(move || s3(&own)).await??, &store).await;
            aside(|| finished(builder.build())).await?
        }
        Kind::Google => aside(move || finished(google(&own)?.build())).await?,
        Kind::Azure => aside(move || finished(azure(&own)?.build())).await?,
        Kind::Web | Kind::Hub => aside(move || finished(web(&own)?.build())).await?,
    }
}
