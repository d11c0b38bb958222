//! A file of a model, by its name on the Hugging Face Hub.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::hub::{endpoint, home, implicit_token, is_offline, setting};
use crate::base::interrupt;
use crate::cache::{Cache, Claim, Fingerprint, Fingerprinter};

const COPY: &str = "copy";
const LARGEST: u64 = 1 << 30;

/// Whether `text` has the form `name` or `owner/name`.
pub(super) fn is_name(text: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    text.split('/').count() <= 2 && text.split('/').all(is_part) && !text.ends_with(".json")
}

/// The copy that Hugging Face's own libraries last fetched, so that both use the same file.
/// The inner `None` is their note that the model has no such file.
pub(super) fn from_their_cache(name: &str, file: &str) -> Option<Option<String>> {
    let hub = setting("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(home()?.join("hub")))?;
    let model = hub.join(format!("models--{}", name.replace('/', "--")));
    let commit = std::fs::read_to_string(model.join("refs/main")).ok()?;
    let copy = std::fs::read_to_string(model.join("snapshots").join(commit.trim()).join(file)).ok();
    (copy.is_some() || model.join(".no_exist").join(commit.trim()).join(file).exists()).then_some(copy)
}

/// Failing to keep a copy only costs another download. An entry without one says that the Hub has no such file.
fn keep(cache: &Cache, key: Fingerprint, text: Option<&str>) -> Result<()> {
    let Claim::Build(draft) = cache.claim(key)? else { return Ok(()) };
    if let Some(text) = text {
        let mut copy = draft.create(COPY)?;
        copy.append(text.as_bytes()).and_then(|()| copy.finish())?;
    }
    draft.publish().map(drop)
}

pub(super) fn fetch(name: &str, file: &str) -> Result<String> {
    let missing = |why: &str| {
        let message =
            format!("{name:?} is no file, and the Hub has no {file} for it{why}; check the name, or set HF_TOKEN");
        Error::new(ErrorKind::NotFound, message)
    };
    let url = format!("{}/{name}/resolve/main/{file}", endpoint());
    let (cache, key) = (Cache::from_env()?, Fingerprinter::new("download").bytes(&url).finish());
    let from_our_cache = || Some(std::fs::read_to_string(cache.find(key).ok()??.folder().join(COPY)).ok());
    if let Some(known) = from_their_cache(name, file).or_else(from_our_cache) {
        return known.ok_or_else(|| missing(""));
    }
    if is_offline() {
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("{name:?} is no file, is not cached, and HF_HUB_OFFLINE is set"),
        ));
    }
    // On a thread of its own, so that the caller hears Ctrl-C.
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || sender.send(download(&url)).is_ok())?;
    let json = interrupt::receive(&receiver)?.ok_or_else(|| Error::internal("the download was lost"))?;
    let json = json.map_err(|error| match error {
        ureq::Error::StatusCode(status @ 400..=404) => {
            // Most models lack some of the files beside the tokenizer, and each process would ask for them again.
            if status == 404 && file != super::FILE {
                let _ = keep(&cache, key, None);
            }
            missing(&format!(" (HTTP {status})"))
        }
        _ => {
            Error::new(ErrorKind::Io, format!("cannot download {name:?} ({error}); give the path of a {file} instead"))
        }
    })?;
    // A proxy's own page is not the file.
    if !json.starts_with("<!") && !json.starts_with("<html") {
        let _ = keep(&cache, key, Some(&json));
    }
    Ok(json)
}

#[allow(deprecated, reason = "the other provider adds minutes to every first build")]
fn download(url: &str) -> Result<String, ureq::Error> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_global(Some(Duration::from_secs(600)));
    let mut request = config.build().new_agent().get(url);
    if let Some(token) = implicit_token() {
        request = request.header("Authorization", format!("Bearer {}", token.trim()));
    }
    request.call()?.body_mut().with_config().limit(LARGEST).read_to_string()
}
