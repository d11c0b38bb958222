//! Which of a plan's sources get the storage options that the caller gives. The plan may be someone else's.

use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::storage::{is_url, shown};

/// The options that hold no secret, and so may go with any request.
const HARMLESS: [&str; 15] = [
    "account_name",
    "allow_http",
    "anon",
    "anonymous",
    "aws_endpoint",
    "aws_endpoint_url",
    "aws_region",
    "endpoint",
    "endpoint_url",
    "profile",
    "region",
    "region_name",
    "requester_pays",
    "retries",
    "timeout",
];

/// Storage options, and the hosts that their credentials are for.
#[derive(Clone, Copy)]
pub(in crate::dataset) struct Credentials<'a> {
    pub(in crate::dataset) options: &'a [(String, String)],
    pub(in crate::dataset) hosts: &'a [String],
}

/// Such as `s3://bucket` or `https://example.org:8443`. A web URL is parsed as the client will parse it.
fn host_of(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    Some(match &*scheme.to_ascii_lowercase() {
        "http" | "https" => url::Url::parse(url).ok()?.origin().ascii_serialization(),
        "hf" => "hf://".to_owned(),
        scheme => format!("{scheme}://{}", rest.split('/').next()?),
    })
}

impl Credentials<'_> {
    /// The caller has named the host, or the endpoint to which all requests for buckets go.
    fn is_meant_for(self, url: &Path) -> bool {
        let Some(host) = host_of(&url.to_string_lossy()) else { return false };
        let is_bucket = !host.starts_with("http") && host != "hf://";
        (is_bucket && self.options.iter().any(|(name, _)| name.eq_ignore_ascii_case("endpoint_url")))
            || self.hosts.iter().any(|named| host_of(named).is_some_and(|named| named == host))
    }

    /// The options for one `open`. `saved_names` are those of the options that it was first given.
    pub(super) fn options_for(self, sources: &[PathBuf], saved_names: &[String]) -> Result<Vec<(String, String)>> {
        if let Some(host) = self.hosts.iter().find(|host| host_of(host).is_none()) {
            let host = shown(Path::new(host));
            return Err(Error::invalid(format!("{host:?} is no host; write it as s3://bucket or https://example.org")));
        }
        let urls = || sources.iter().filter(|source| is_url(source));
        let has_secret = self.options.iter().any(|(name, _)| !HARMLESS.contains(&&*name.to_ascii_lowercase()));
        match urls().find(|url| has_secret && !self.is_meant_for(url)) {
            None if urls().next().is_some() => Ok(self.options.to_vec()),
            Some(url) if !saved_names.is_empty() || self.hosts.is_empty() => {
                let host = host_of(&shown(url).to_string_lossy()).unwrap_or_default();
                Err(Error::invalid(format!(
                    "the plan reads from {host}, and your storage_options go only to hosts that you name; \
                     if they are meant for it, pass hosts=[{host:?}]"
                )))
            }
            _ => Ok(Vec::new()),
        }
    }
}
