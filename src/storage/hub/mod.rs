//! The client of the Hugging Face Hub, for datasets and tokenizers alike.
//!
//! The hf-hub crate would not do: it asks `/resolve/` again for every range and retries without reading `RateLimit`,
//! so a training run would end at the Hub's quota. It also lacks an offline switch, and always brings Xet.

mod repository;
mod transport;

use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use object_store::client::{HttpClient, HttpRequest, HttpRequestBody};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub(super) use self::repository::{Repository, candidates};
pub(super) use self::transport::transport;
use super::failure::{by_status, innermost};
use super::retry::{RetryPolicy, RetryingClient, is_transient_status};
use super::runtime::wait;
use super::store::StorageOptions;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::hub::endpoint;

/// The header in which the Hub states the commit of a file.
const COMMIT: &str = "x-repo-commit";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn bad_endpoint() -> Error {
    Error::invalid("HF_ENDPOINT must be a URL that starts with https:// or http://")
}

/// A whole answer of the Hub, with any status.
pub(crate) struct HubAnswer(http::Response<Bytes>);

impl HubAnswer {
    pub(crate) fn status(&self) -> u16 {
        self.0.status().as_u16()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.0.headers().get(name)?.to_str().ok()
    }

    /// The body, unless the status is a failure's. The Hub denies what is private and what is missing alike.
    pub(crate) fn body(&self) -> Result<&[u8]> {
        match self.status() {
            200..300 => Ok(&self.0.body()[..]),
            401..=404 => Err(Error::new(
                ErrorKind::NotFound,
                "the Hub has no such repository or revision; check it, or set HF_TOKEN",
            )),
            status => Err(by_status(status, None).error),
        }
    }
}

/// Fetches whole answers, with the user's token and with retries. It must not be kept across a fork.
pub(crate) struct Hub {
    endpoint: String,
    client: HttpClient,
    retry: Arc<RetryPolicy>,
}

impl Hub {
    pub(crate) fn new(options: &StorageOptions) -> Result<Self> {
        let (endpoint, retry) = (endpoint(), RetryPolicy::new("the Hugging Face Hub", options.retries()?));
        let inner = transport(&endpoint, options)?;
        let client = HttpClient::new(RetryingClient { inner, policy: Arc::clone(&retry), buffers: true });
        Ok(Self { endpoint, client, retry })
    }

    /// `path` follows the endpoint, and is escaped already.
    pub(crate) fn get(&self, path: &str) -> Result<HubAnswer> {
        self.send(Method::GET, path)
    }

    /// The commit that the file at `path` is from. Some mirrors state it only for a HEAD, and plain ones never do.
    pub(crate) fn commit_of(&self, path: &str) -> Result<Option<String>> {
        let answer = self.send(Method::HEAD, path)?;
        if is_transient_status(answer.0.status()) {
            answer.body()?;
        }
        let is_id = |id: &&str| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Ok(answer.header(COMMIT).filter(is_id).map(str::to_owned))
    }

    fn send(&self, method: Method, path: &str) -> Result<HubAnswer> {
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = method;
        *request.uri_mut() = format!("{}/{path}", self.endpoint).parse::<http::Uri>().map_err(|_| bad_endpoint())?;
        let client = self.client.clone();
        let answer = wait(async move {
            let unreachable = |error: object_store::client::HttpError| {
                let cause = innermost(&error);
                Error::new(ErrorKind::Io, format!("cannot reach the Hub ({cause}); check the network and HF_ENDPOINT"))
            };
            let (head, body) = client.execute(request).await.map_err(unreachable)?.into_parts();
            let body = if head.status.is_success() { body.bytes().await.map_err(unreachable)? } else { Bytes::new() };
            Ok(HubAnswer(http::Response::from_parts(head, body)))
        })?;
        self.retry.note_answer();
        Ok(answer)
    }
}
