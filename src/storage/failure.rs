//! A store's failures in our words. Theirs are never passed on whole, as they quote URLs, keys and tokens.

use regex::Regex;

use crate::base::error::{Error, ErrorKind};

pub(super) const NO_CREDENTIALS: &str =
    "no credentials were found; set them, or for public data pass anonymous in storage_options";

pub(super) struct Failure {
    pub(super) error: Error,
    /// Whether fresh credentials might help.
    pub(super) is_denial: bool,
    /// Whether the server sends only whole objects.
    pub(super) lacks_ranges: bool,
    /// Whether asking again might help, and nobody has yet, as when a body breaks off.
    pub(super) is_transient: bool,
}

impl Failure {
    /// The message without its remedy.
    pub(super) fn cause(&self) -> &str {
        self.error.message().split(';').next().unwrap_or_default()
    }
}

/// Whether `text` has the URL at which a machine of AWS, Google or Azure is asked for its own credentials.
pub(super) fn asks_instance(text: &str) -> bool {
    let paths = ["/latest/api/token", "/latest/meta-data/iam/", "/computeMetadata/v1/"];
    paths.iter().any(|path| text.contains(path)) || (text.contains("?api-version=") && text.contains("&resource="))
}

fn found(pattern: &str, text: &str) -> Option<String> {
    Some(Regex::new(pattern).ok()?.captures(text)?.get(1)?.as_str().to_owned())
}

/// Without any URL or body.
pub(super) fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    let text =
        std::iter::successors(Some(error), |error| error.source()).last().map_or(String::new(), ToString::to_string);
    let words = text.split(['<', '{', '\n']).next().unwrap_or_default().split(' ');
    words.filter(|word| !word.contains("://")).collect::<Vec<_>>().join(" ")
}

pub(super) fn by_status(status: u16, code: Option<String>) -> Failure {
    let is_denial = matches!(status, 401 | 403) || code.as_ref().is_some_and(|code| code.contains("Token"));
    // The answer to a HEAD has no body to say that a token has expired.
    let may_have_expired = status == 400 && code.is_none();
    let answer = format!("HTTP {status}{}", code.map_or(String::new(), |code| format!(", {code}")));
    let (kind, message) = match status {
        404 => (ErrorKind::NotFound, format!("no such object or bucket ({answer}); check the URL")),
        _ if is_denial => (
            ErrorKind::Io,
            format!(
                "access was denied ({answer}); check the credentials, or for public data pass anonymous in storage_options"
            ),
        ),
        300..500 if !matches!(status, 408 | 429) => (
            ErrorKind::Io,
            format!("the request was refused ({answer}); check the region, the endpoint and the credentials"),
        ),
        _ => (
            ErrorKind::Io,
            format!("the store keeps failing ({answer}); try later, or raise retries in storage_options"),
        ),
    };
    let is_denial = is_denial || may_have_expired;
    Failure { is_denial, lacks_ranges: status == 416, ..Error::new(kind, message).into() }
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        if let Some((error, is_transient)) = super::hdfs::explain(&error) {
            return Self { is_transient, ..error.into() };
        }
        let text = error.to_string();
        if asks_instance(&text) {
            return Error::new(ErrorKind::Io, NO_CREDENTIALS).into();
        }
        let code = found(r"<Code>([A-Za-z]{1,64})</Code>", &text);
        if let Some(status) = found(r"status code: (\d{3})", &text).and_then(|status| status.parse().ok()) {
            return by_status(status, code);
        }
        let (cause, lacks_ranges) = (innermost(&error), matches!(error, object_store::Error::NotSupported { .. }));
        let message = match error {
            object_store::Error::NotFound { .. } => return by_status(404, code),
            _ if text.contains("redirect") => return by_status(301, code),
            _ if text.contains("Content-Length") => {
                "the server does not say how long the file is; download it first".to_owned()
            }
            _ => format!("the transfer keeps failing ({cause}); check the network and the endpoint"),
        };
        Self { lacks_ranges, is_transient: text.contains("response body"), ..Error::new(ErrorKind::Io, message).into() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, is_denial: false, lacks_ranges: false, is_transient: false }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}
