//! The files of a model, by its name on the Hugging Face Hub. All of them come from one commit.

use std::path::PathBuf;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::hub::{cache_folder, endpoint, is_offline};
use crate::cache::{Cache, Claim, Fingerprint, Fingerprinter};
use crate::storage::{Hub, StorageOptions};

const MAIN: &str = "main";
/// The two files of an entry in our cache. One without a copy says that the Hub has no such file.
const COPY: &str = "copy";
const REVISION: &str = "revision";

/// Whether `text` has the form `name` or `owner/name`.
pub(super) fn is_name(text: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    text.split('/').count() <= 2 && text.split('/').all(is_part) && !text.ends_with(".json")
}

/// A file's text, unless the model has no such file, and the commit of which that is true.
struct Download {
    text: Option<String>,
    revision: String,
}

/// Failing to keep a copy only costs another download.
fn keep(cache: &Cache, key: Fingerprint, download: &Download) -> Result<()> {
    let Claim::Build(draft) = cache.claim(key)? else { return Ok(()) };
    for (name, text) in [(COPY, download.text.as_ref()), (REVISION, Some(&download.revision))] {
        let Some(text) = text else { continue };
        let mut file = draft.create(name)?;
        file.append(text.as_bytes()).and_then(|()| file.finish())?;
    }
    draft.publish().map(drop)
}

#[derive(Clone)]
pub(super) struct Model {
    name: String,
    /// A commit, unless a plain mirror states none.
    revision: String,
}

impl Model {
    /// Gives `file`, and the model at that file's commit. The commit that Hugging Face's own libraries last fetched
    /// comes first, so that both use the same files.
    pub(super) fn open(name: &str, file: &str) -> Result<(String, Self)> {
        let newest = Self { name: name.to_owned(), revision: MAIN.to_owned() };
        let theirs = newest.their_folder().and_then(|folder| std::fs::read_to_string(folder.join("refs/main")).ok());
        let theirs = theirs.map(|commit| Self { name: name.to_owned(), revision: commit.trim().to_owned() });
        let Download { text, revision } = match theirs.and_then(|model| model.in_their_cache(file)) {
            Some(download) => download,
            None => newest.download(file)?,
        };
        Ok((text.ok_or_else(|| newest.missing(file, ""))?, Self { revision, ..newest }))
    }

    pub(super) fn read(&self, file: &str) -> Result<String> {
        let download = self.in_their_cache(file).map_or_else(|| self.download(file), Ok)?;
        download.text.ok_or_else(|| self.missing(file, ""))
    }

    /// Whether Hugging Face's own libraries have `file`, or have noted that the model lacks it.
    pub(super) fn is_known_to_them(&self, file: &str) -> bool {
        self.in_their_cache(file).is_some()
    }

    fn their_folder(&self) -> Option<PathBuf> {
        Some(cache_folder()?.join(format!("models--{}", self.name.replace('/', "--"))))
    }

    fn in_their_cache(&self, file: &str) -> Option<Download> {
        let folder = self.their_folder()?;
        let path = |part: &str| folder.join(part).join(&self.revision).join(file);
        let text = std::fs::read_to_string(path("snapshots")).ok();
        (text.is_some() || path(".no_exist").exists()).then(|| Download { text, revision: self.revision.clone() })
    }

    fn missing(&self, file: &str, why: &str) -> Error {
        let name = &self.name;
        let message =
            format!("{name:?} is no file, and the Hub has no {file} for it{why}; check the name, or set HF_TOKEN");
        Error::new(ErrorKind::NotFound, message)
    }

    /// From our cache, or else from the Hub.
    fn download(&self, file: &str) -> Result<Download> {
        let (name, revision) = (&self.name, &self.revision);
        let path = format!("{name}/resolve/{revision}/{file}");
        let cache = Cache::from_env()?;
        let key = Fingerprinter::new("download").bytes(format!("{}/{path}", endpoint())).finish();
        if let Ok(Some(entry)) = cache.find(key) {
            let read = |name: &str| std::fs::read_to_string(entry.folder().join(name)).ok();
            return Ok(Download { text: read(COPY), revision: read(REVISION).unwrap_or_else(|| revision.clone()) });
        }
        if is_offline() {
            let message =
                format!("{name:?} is no file, is not cached, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let failed = |error: Error| match error.kind() {
            ErrorKind::Io => {
                let cause = error.message().split(';').next().unwrap_or_default();
                let remedy = format!("try again, or give the path of a {}", super::FILE);
                Error::new(ErrorKind::Io, format!("cannot download {file} of {name:?}: {cause}; {remedy}"))
            }
            _ => error,
        };
        let hub = Hub::new(&StorageOptions::default())?;
        // The first file fixes the commit for the others.
        let commit = if file == super::FILE { hub.commit_of(&path).map_err(failed)? } else { None };
        let revision = commit.as_ref().unwrap_or(revision);
        let answer = hub.get(&format!("{name}/resolve/{revision}/{file}")).map_err(failed)?;
        let text = match answer.status() {
            404 if revision != MAIN && answer.header("x-error-code") == Some("RevisionNotFound") => {
                let remedy = format!("renew it with `hf download {name} {}`", super::FILE);
                let message =
                    format!("the cached copy of {name:?} is from a commit that the Hub has dropped; {remedy}");
                return Err(Error::new(ErrorKind::Io, message));
            }
            // Most models lack some of the files beside the tokenizer, and each process would ask for them again.
            404 if file != super::FILE => None,
            status @ 400..=404 => return Err(self.missing(file, &format!(" (HTTP {status})"))),
            _ => {
                let text = String::from_utf8(answer.body().map_err(failed)?.to_vec());
                Some(text.map_err(|_| Error::data(format!("{file} of {name:?} is not UTF-8; check HF_ENDPOINT")))?)
            }
        };
        let download = Download { text, revision: revision.clone() };
        // A proxy's own page is not the file.
        if !download.text.as_ref().is_some_and(|text| text.starts_with("<!") || text.starts_with("<html")) {
            let _ = keep(&cache, key, &download);
        }
        Ok(download)
    }
}
