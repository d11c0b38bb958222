//! What every HTTP client needs: TLS, timeouts, and the rule that no secret travels unencrypted.

use std::time::Duration;

use http::header::{AUTHORIZATION, HeaderMap, HeaderValue};

use crate::base::error::{Error, Result};
use crate::base::hub::is_in_the_clear;

pub(super) const MAX_CONNECT_TIME: Duration = Duration::from_secs(30);

/// rustls is built without a default.
#[allow(deprecated, reason = "the other provider adds minutes to every first build")]
pub(super) fn choose_cryptography() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// A token may stand as the user's name.
pub(super) fn has_login(url: &str) -> bool {
    url::Url::parse(url).is_ok_and(|url| url.password().is_some() || !url.username().is_empty())
}

pub(super) fn refuse_token_in_the_clear(url: &str) -> Result<()> {
    match is_in_the_clear(url) {
        true => Err(Error::invalid(
            "a token or a password would cross the network unencrypted; use https://, or a tunnel to localhost",
        )),
        false => Ok(()),
    }
}

/// The header that gives `token` to the server at `url`.
pub(super) fn bearer(url: &str, token: Option<String>) -> Result<HeaderMap> {
    if token.is_some() || has_login(url) {
        refuse_token_in_the_clear(url)?;
    }
    let header = |token: String| {
        let unfit = |_| Error::invalid("the token has characters that a header cannot; check it");
        let mut value = HeaderValue::from_str(&format!("Bearer {}", token.trim())).map_err(unfit)?;
        value.set_sensitive(true);
        Ok((AUTHORIZATION, value))
    };
    token.into_iter().map(header).collect()
}
