//! Repositories of the Hugging Face Hub: `hf://datasets/owner/name@revision/path`.
//!
//! The revision is fixed to its commit when it is listed, so a later push changes nothing.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::clients::{bearer, choose_cryptography};
use super::failure::{by_status, innermost};
use super::object::{Object, Version};
use super::runtime::wait;
use super::store::{Kind, Storage, StorageOptions};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::hub::{endpoint, stored_token};

const TRIES: u32 = 5;

pub(super) fn token(options: &StorageOptions) -> Option<String> {
    options.get("token").map(str::to_owned).or_else(stored_token)
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct Item {
    r#type: String,
    path: String,
    oid: String,
    #[serde(default)]
    size: u64,
}

/// The answer, and the URL of its next page.
fn get<T: DeserializeOwned>(client: &reqwest::Client, url: String) -> Result<(T, Option<String>)> {
    let client = client.clone();
    let (link, body) = wait(async move {
        let failed = |error: reqwest::Error| match error.status().map(|status| status.as_u16()) {
            Some(401..=404) => {
                Error::new(ErrorKind::NotFound, "the Hub has no such repository or path; check it, or set HF_TOKEN")
            }
            Some(status) => by_status(status, None).error,
            None => {
                Error::new(ErrorKind::Io, format!("cannot reach the Hub ({}); check the network", innermost(&error)))
            }
        };
        let once = async || {
            let response = client.get(&url).send().await?.error_for_status()?;
            Ok((
                response.headers().get("link").and_then(|link| link.to_str().ok()).map(str::to_owned),
                response.bytes().await?,
            ))
        };
        let mut tries = 1;
        loop {
            match once().await.map_err(failed) {
                Err(error) if error.kind() == ErrorKind::Io && tries < TRIES => tries += 1,
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(50 << tries)).await;
        }
    })?;
    let next = link.iter().flat_map(|links| links.split(',')).find(|link| link.contains("rel=\"next\""));
    let next = next.and_then(|link| Some(link.split_once('<')?.1.split_once('>')?.0.to_owned()));
    let unexpected = |_| Error::new(ErrorKind::Io, "the answer is not the Hub's; check HF_ENDPOINT");
    Ok((serde_json::from_slice(&body).map_err(unexpected)?, next))
}

/// The files of the repository that may match the rest of `url`, and that rest.
pub(super) fn candidates(storage: &Storage, url: &str) -> Result<(Vec<Arc<Object>>, String)> {
    let rest = url.split_once("://").unwrap_or_default().1;
    let kind = ["datasets", "spaces"].into_iter().find(|kind| rest.split('/').next() == Some(kind));
    let mut parts = rest.splitn(3 + usize::from(kind.is_some()), '/').skip(kind.is_some().into());
    let (Some(owner), Some(named), path) = (parts.next(), parts.next(), parts.next().unwrap_or_default()) else {
        return Err(Error::invalid("a repository is named as in hf://datasets/owner/name/path"));
    };
    let (name, revision) = named.split_once('@').unwrap_or((named, "main"));
    let encoded = |text: &str| {
        utf8_percent_encode(text, NON_ALPHANUMERIC)
            .to_string()
            .replace("%2D", "-")
            .replace("%2E", ".")
            .replace("%5F", "_")
    };
    let (hub, revision) = (endpoint(), encoded(&percent_decode_str(revision).decode_utf8_lossy()));
    let repository = format!("{}/{}", encoded(owner), encoded(name));
    let (api, prefix) = (
        format!("{hub}/api/{}/{repository}", kind.unwrap_or("models")),
        kind.map_or(String::new(), |kind| format!("{kind}/")),
    );
    choose_cryptography();
    let client =
        reqwest::Client::builder().default_headers(bearer(token(&storage.options))?).timeout(Duration::from_secs(60));
    let client = client.build().map_err(|error| Error::new(ErrorKind::Io, innermost(&error)))?;
    let commit = encoded(&get::<Revision>(&client, format!("{api}/revision/{revision}"))?.0.sha);
    let root = format!("{hub}/{prefix}{repository}/resolve/{commit}");
    let store = storage.store(Kind::Hub, root, format!("hf://{prefix}{owner}/{named}"))?;
    // The path may be a file, so its parent is listed.
    let folder =
        super::listing::literal_start(path.trim_end_matches('/')).rsplit_once('/').map_or("", |(folder, _)| folder);
    let folder: String =
        folder.split('/').filter(|part| !part.is_empty()).map(|part| format!("/{}", encoded(part))).collect();
    let (mut next, mut found) = (Some(format!("{api}/tree/{commit}{folder}?recursive=true")), Vec::new());
    while let Some(page) = next {
        let (items, later) = get::<Vec<Item>>(&client, page)?;
        for item in items.into_iter().filter(|item| item.r#type == "file") {
            found.push(Object::new(&store, &item.path, item.size, Version::Pinned(item.oid), true)?);
        }
        // The token goes to the Hub alone.
        next =
            later.map(|later| later.split_once("/api/").map_or(later.clone(), |(_, rest)| format!("{hub}/api/{rest}")));
        next = next.filter(|later| later.starts_with(&hub));
    }
    Ok((found, path.trim_end_matches('/').to_owned()))
}
