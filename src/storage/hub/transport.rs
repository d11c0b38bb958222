//! Requests to the Hub: who gets the token, and the redirects that lead to a file's bytes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::header::{HeaderMap, LOCATION, RANGE};
use object_store::client::{HttpClient, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService};
use parking_lot::Mutex;
use url::{Origin, Url};

use super::{COMMIT, bad_endpoint};
use crate::base::error::{Error, Result};
use crate::base::hub::{download_timeout, implicit_token, stored_token};
use crate::storage::connection::{MAX_CONNECT_TIME, bearer, choose_cryptography};
use crate::storage::store::StorageOptions;

const MAX_HOPS: usize = 10;
/// A signed URL takes a kilobyte or two.
const MAX_KEPT_REDIRECTS: usize = 20_000;

fn token(options: &StorageOptions) -> Option<String> {
    let is_anonymous = ["anonymous", "anon"].iter().any(|name| options.get(name) == Some("true"));
    // As in `huggingface_hub`, a flag says whether to use the stored one.
    match options.get("token") {
        _ if is_anonymous => None,
        Some("false") => None,
        None => implicit_token(),
        Some("true") => stored_token(),
        Some(token) => Some(token.to_owned()),
    }
}

/// `object_store` would make one that follows redirects out of our sight.
fn http_client(hub: &Url, options: &StorageOptions, timeout: Duration) -> reqwest::Result<reqwest::Client> {
    choose_cryptography();
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .https_only(hub.scheme() == "https")
        .http1_only()
        .no_gzip()
        .no_brotli()
        .no_zstd()
        .no_deflate()
        .user_agent(options.get("user_agent").unwrap_or(concat!("arrowfeed/", env!("CARGO_PKG_VERSION"))))
        .tls_danger_accept_invalid_certs(options.get("allow_invalid_certificates") == Some("true"))
        .connect_timeout(timeout.min(MAX_CONNECT_TIME))
        .read_timeout(timeout);
    if let Some(proxy) = options.get("proxy_url") {
        let excluded = options.get("proxy_excludes").and_then(reqwest::NoProxy::from_string);
        builder = builder.proxy(reqwest::Proxy::all(proxy)?.no_proxy(excluded));
    }
    if let Some(certificate) = options.get("proxy_ca_certificate") {
        builder = builder.tls_certs_merge([reqwest::Certificate::from_pem(certificate.as_bytes())?]);
    }
    builder.build()
}

/// A client for the Hub that `url` is on. It does not retry.
pub(in crate::storage) fn transport(url: &str, options: &StorageOptions) -> Result<HttpClient> {
    let hub = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(bad_endpoint)?;
    let timeout = match download_timeout() {
        Some(timeout) if options.get("timeout").is_none() => timeout,
        _ => options.patience()?,
    };
    let unfit = |_: reqwest::Error| Error::invalid("the proxy or TLS settings will not do; check storage_options");
    let client = http_client(&hub, options, timeout).map_err(unfit)?;
    let mut credentials = bearer(url, token(options))?;
    // reqwest turns a login in a mirror's URL into a header.
    credentials.extend(client.get(hub.clone()).build().map_err(unfit)?.headers().clone());
    let (client, origin) = (HttpClient::new(client), hub.origin());
    Ok(HttpClient::new(Transport { client, origin, credentials, timeout, redirects: Mutex::default() }))
}

/// Where a file's bytes were last found. It is locked while the Hub is asked, so that ranges do not all ask at once.
type Redirect = Arc<tokio::sync::Mutex<Option<Url>>>;

#[derive(Debug)]
struct Transport {
    client: HttpClient,
    origin: Origin,
    /// Sent to `origin` alone.
    credentials: HeaderMap,
    timeout: Duration,
    /// Each request to `/resolve/` counts against a quota, and those to where it leads do not.
    redirects: Mutex<HashMap<Url, Redirect>>,
}

fn broken(reason: &'static str) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, std::io::Error::other(reason))
}

impl Transport {
    /// The answer at the end of the redirects from `url`, and its address. With `hides_range` the Hub is not told the
    /// range, and so cannot sign its redirect for that one alone.
    async fn follow(
        &self,
        request: &HttpRequest,
        mut url: Url,
        hides_range: bool,
    ) -> Result<(HttpResponse, Url), HttpError> {
        let mut commit: Option<http::HeaderValue> = None;
        for _ in 0..MAX_HOPS {
            let mut hop = request.clone();
            *hop.uri_mut() = url.as_str().parse::<http::Uri>().map_err(|_| broken("a redirect leads to no URL"))?;
            if url.origin() == self.origin {
                hop.headers_mut().extend(self.credentials.clone());
                if hides_range {
                    hop.headers_mut().remove(RANGE);
                }
            }
            let mut response = self.client.execute(hop).await?;
            commit = commit.or_else(|| response.headers().get(COMMIT).cloned());
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let Some(next) = location.and_then(|location| url.join(location.to_str().ok()?).ok()) else {
                if let Some(commit) = commit {
                    response.headers_mut().insert(COMMIT, commit);
                }
                return Ok((response, url));
            };
            url = next;
        }
        Err(broken("too many redirects"))
    }

    fn redirect_of(&self, file: &Url) -> Redirect {
        let mut redirects = self.redirects.lock();
        if redirects.len() > MAX_KEPT_REDIRECTS {
            redirects.clear();
        }
        Arc::clone(redirects.entry(file.clone()).or_default())
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let url = Url::parse(&request.uri().to_string()).map_err(|_| broken("this is no URL"))?;
        if !request.headers().contains_key(RANGE) {
            return Ok(self.follow(&request, url, false).await?.0);
        }
        let redirect = self.redirect_of(&url);
        let mut expired: Option<Url> = None;
        loop {
            let turn = tokio::time::timeout(self.timeout, redirect.lock()).await;
            let mut kept = turn.map_err(|error| HttpError::new(HttpErrorKind::Timeout, error))?;
            let Some(target) = (*kept).clone().filter(|target| Some(target) != expired.as_ref()) else {
                let hides_range = expired.as_ref().is_some_and(|expired| expired.origin() != self.origin);
                let (response, target) = self.follow(&request, url, hides_range).await?;
                *kept = response.status().is_success().then_some(target);
                return Ok(response);
            };
            drop(kept);
            let response = self.follow(&request, target.clone(), false).await?.0;
            if !matches!(response.status().as_u16(), 400..=404 | 410) {
                return Ok(response);
            }
            expired = Some(target);
        }
    }
}
