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
use crate::base::hub::{endpoint, implicit_token, is_offline, stored_token};

pub(super) fn token(options: &StorageOptions) -> Option<String> {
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
fn get<T: DeserializeOwned>(client: &reqwest::Client, url: String, retries: usize) -> Result<(T, Option<String>)> {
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
        let mut tries = 0;
        loop {
            match once().await.map_err(failed) {
                Err(error) if error.kind() == ErrorKind::Io && tries < retries => tries += 1,
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(100 << tries.min(7))).await;
        }
    })?;
    let next = link.iter().flat_map(|links| links.split(',')).find(|link| link.contains("rel=\"next\""));
    let next = next.and_then(|link| Some(link.split_once('<')?.1.split_once('>')?.0.to_owned()));
    let unexpected = |_| Error::new(ErrorKind::Io, "the answer is not the Hub's; check HF_ENDPOINT");
    Ok((serde_json::from_slice(&body).map_err(unexpected)?, next))
}

/// The files of the repository that may match the rest of `url`, and that rest.
pub(super) fn candidates(storage: &Storage, url: &str) -> Result<(Vec<Arc<Object>>, String)> {
    if is_offline() {
        return Err(Error::new(
            ErrorKind::Io,
            "the Hub is needed to list the files, but HF_HUB_OFFLINE is set; unset it",
        ));
    }
    let rest = url.split_once("://").unwrap_or_default().1;
    let kind = ["datasets", "spaces"].into_iter().find(|kind| rest.split('/').next() == Some(kind));
    let mut parts = rest.splitn(3 + usize::from(kind.is_some()), '/').skip(kind.is_some().into());
    let (Some(owner), Some(named), path) = (parts.next(), parts.next(), parts.next().unwrap_or_default()) else {
        return Err(Error::invalid("a repository is named as in hf://datasets/owner/name/path"));
    };
    // The Hub's own branches, `refs/convert/parquet` and `refs/pr/1`, may be written with their slashes.
    let (named, path) = match path.splitn(3, '/').collect::<Vec<_>>()[..] {
        [group @ ("convert" | "pr"), branch, ref rest @ ..] if named.ends_with("@refs") => {
            (format!("{named}/{group}/{branch}"), rest.first().copied().unwrap_or_default())
        }
        _ => (named.to_owned(), path),
    };
    let (name, revision) = named.split_once('@').unwrap_or((&named, "main"));
    let (path, retries) = (path.trim_end_matches('/'), storage.options.retries()?);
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
    let client = reqwest::Client::builder()
        .default_headers(bearer(&hub, token(&storage.options))?)
        .read_timeout(storage.options.patience()?);
    let client = client.build().map_err(|error| Error::new(ErrorKind::Io, innermost(&error)))?;
    let commit = encoded(&get::<Revision>(&client, format!("{api}/revision/{revision}"), retries)?.0.sha);
    let root = format!("{hub}/{prefix}{repository}/resolve/{commit}");
    let store = storage.store(Kind::Hub, root, format!("hf://{prefix}{owner}/{named}"))?;
    let first_page = |folder: &str, is_recursive: bool| {
        let folder: String =
            folder.split('/').filter(|part| !part.is_empty()).map(|part| format!("/{}", encoded(part))).collect();
        get::<Vec<Item>>(&client, format!("{api}/tree/{commit}{folder}?recursive={is_recursive}"), retries)
    };
    let start = super::listing::literal_start(path);
    let parent = start.rsplit_once('/').map_or("", |(folder, _)| folder);
    let first = match first_page(if start == path { path } else { parent }, true) {
        // It may be a file, which is listed with its neighbours.
        Err(error) if start == path && error.kind() == ErrorKind::NotFound => first_page(parent, false)?,
        page => page?,
    };
    let (mut page, mut found) = (Some(first), Vec::new());
    while let Some((items, later)) = page {
        for item in items.into_iter().filter(|item| item.r#type == "file") {
            found.push(Object::new(&store, &item.path, item.size, Version::Pinned(item.oid), true)?);
        }
        // The token goes to the Hub alone.
        let next = later.and_then(|later| Some(format!("{hub}/api/{}", later.split_once("/api/")?.1)));
        page = next.map(|next| get(&client, next, retries)).transpose()?;
    }
    Ok((found, path.to_owned()))
}
