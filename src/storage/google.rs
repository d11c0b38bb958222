//! The Google credentials that `object_store` does not read: gcsfs's `token`, and federated identities.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::base::error::{Error, ErrorKind, Result};

/// The option that a `token` stands for. gcsfs also puts there a way to log in, or a file of credentials.
pub(super) fn token_setting(token: &str) -> Option<(String, String)> {
    let (name, value) = match token {
        "anon" => ("skip_signature", "true"),
        "google_default" | "cache" | "cloud" | "browser" => return None,
        _ if token.starts_with('{') => ("service_account_key", token),
        _ if token.ends_with(".json") || Path::new(token).is_file() => ("application_credentials", token),
        _ => ("bearer_token", token),
    };
    Some((name.to_owned(), value.to_owned()))
}

/// An access token, if the application's default credentials are of a kind that only Google's own tools exchange.
pub(super) fn federated_token(stated: Option<&str>) -> Result<Option<String>> {
    let usual = || Some(dirs::home_dir()?.join(".config/gcloud/application_default_credentials.json"));
    let Some(path) = stated.map(PathBuf::from).or_else(usual) else { return Ok(None) };
    let file = std::fs::read(&path).ok().and_then(|json| serde_json::from_slice::<serde_json::Value>(&json).ok());
    let kind = file.as_ref().and_then(|file| file["type"].as_str()).unwrap_or_default();
    if !kind.starts_with("external_account") && kind != "impersonated_service_account" {
        return Ok(None);
    }
    let mut command = Command::new("gcloud");
    command.args(["auth", "application-default", "print-access-token"]).env("GOOGLE_APPLICATION_CREDENTIALS", &path);
    let output = command.stdin(Stdio::null()).output().ok().filter(|output| output.status.success());
    let token = output.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned());
    let message = "these federated credentials gave no token; check that `gcloud auth application-default \
                   print-access-token` runs, or pass an access token as token in storage_options";
    token.filter(|token| !token.is_empty()).map(Some).ok_or_else(|| Error::new(ErrorKind::Io, message).in_file(&path))
}
