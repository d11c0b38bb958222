//! Where the Hugging Face Hub is, and the user's token for it, as its own libraries find them.

use std::path::PathBuf;

pub(crate) fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn home() -> Option<PathBuf> {
    let caches = || setting("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".cache")));
    setting("HF_HOME").map(PathBuf::from).or_else(|| Some(caches()?.join("huggingface")))
}

pub(crate) fn endpoint() -> String {
    setting("HF_ENDPOINT").map_or("https://huggingface.co".into(), |stated| stated.trim_end_matches('/').to_owned())
}

fn is_on(name: &str) -> bool {
    setting(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

pub(crate) fn is_offline() -> bool {
    is_on("HF_HUB_OFFLINE")
}

/// Whether a request to `url` crosses a network unencrypted.
pub(crate) fn is_in_the_clear(url: &str) -> bool {
    url::Url::parse(url).is_ok_and(|url| {
        let is_loopback = match url.host() {
            Some(url::Host::Ipv4(address)) => address.is_loopback(),
            Some(url::Host::Ipv6(address)) => address.is_loopback(),
            name => name == Some(url::Host::Domain("localhost")),
        };
        url.scheme() == "http" && !is_loopback
    })
}

pub(crate) fn stored_token() -> Option<String> {
    setting("HF_TOKEN").or_else(|| std::fs::read_to_string(home()?.join("token")).ok())
}

/// The stored token, where it may be sent without being asked for.
pub(crate) fn implicit_token() -> Option<String> {
    stored_token().filter(|_| !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") && !is_in_the_clear(&endpoint()))
}
