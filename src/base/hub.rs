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

pub(crate) fn is_offline() -> bool {
    setting("HF_HUB_OFFLINE").is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

pub(crate) fn stored_token() -> Option<String> {
    setting("HF_TOKEN").or_else(|| std::fs::read_to_string(home()?.join("token")).ok())
}
