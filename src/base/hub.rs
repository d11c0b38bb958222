//! Where the Hugging Face Hub is, and the user's token for it, as its own libraries find them.

use std::path::PathBuf;
use std::time::Duration;

use regex::{Captures, Regex};

pub(crate) fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A path in the environment, with `~` and `$NAME` expanded, since no shell reads a Dockerfile or a job's settings.
pub(crate) fn path_setting(name: &str) -> Option<PathBuf> {
    let text = setting(name)?;
    let value =
        |found: &Captures<'_>| std::env::var(found[1].trim_matches(['{', '}'])).unwrap_or_else(|_| found[0].to_owned());
    let path = PathBuf::from(Regex::new(r"\$(\w+|\{\w+\})").ok()?.replace_all(&text, value).into_owned());
    let at_home = path.strip_prefix("~").ok().and_then(|rest| Some(dirs::home_dir()?.join(rest)));
    Some(at_home.unwrap_or(path))
}

fn home() -> Option<PathBuf> {
    let caches = || path_setting("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
    path_setting("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

/// Where `huggingface_hub` keeps its downloads.
pub(crate) fn cache_folder() -> Option<PathBuf> {
    path_setting("HF_HUB_CACHE").or_else(|| path_setting("HUGGINGFACE_HUB_CACHE")).or_else(|| Some(home()?.join("hub")))
}

pub(crate) fn download_timeout() -> Option<Duration> {
    let seconds = setting("HF_HUB_DOWNLOAD_TIMEOUT")?.parse::<u32>().ok().filter(|&seconds| seconds > 0)?;
    Some(Duration::from_secs(seconds.into()))
}

pub(crate) fn endpoint() -> String {
    setting("HF_ENDPOINT").map_or("https://huggingface.co".into(), |stated| stated.trim_end_matches('/').to_owned())
}

fn is_on(name: &str) -> bool {
    setting(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

pub(crate) fn is_offline() -> bool {
    is_on(if setting("HF_HUB_OFFLINE").is_some() { "HF_HUB_OFFLINE" } else { "TRANSFORMERS_OFFLINE" })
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
    let cleaned = |token: String| Some(token.trim().to_owned()).filter(|token| !token.is_empty());
    let file = || path_setting("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")));
    let variable = setting("HF_TOKEN").or_else(|| setting("HUGGING_FACE_HUB_TOKEN"));
    variable.and_then(cleaned).or_else(|| cleaned(std::fs::read_to_string(file()?).ok()?))
}

/// The stored token, where it may be sent without being asked for.
pub(crate) fn implicit_token() -> Option<String> {
    stored_token().filter(|_| !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") && !is_in_the_clear(&endpoint()))
}
