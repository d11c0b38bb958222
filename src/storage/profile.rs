//! The profiles of the AWS command line, which `object_store` does not read.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use ini::{Ini, ParseOption};
use object_store::aws::AmazonS3ConfigKey as Key;

use crate::base::error::{Error, ErrorKind, Result};

/// Each with its name in a profile, and in what a program for credentials prints.
const KEYS: [(Key, &str, &str); 3] = [
    (Key::AccessKeyId, "aws_access_key_id", "AccessKeyId"),
    (Key::SecretAccessKey, "aws_secret_access_key", "SecretAccessKey"),
    (Key::Token, "aws_session_token", "SessionToken"),
];

fn section(variable: &str, file: &str, name: &str) -> Result<Option<HashMap<String, String>>> {
    let usual = || Some(dirs::home_dir()?.join(".aws").join(file));
    let Some(path) = std::env::var_os(variable).map(PathBuf::from).or_else(usual).filter(|path| path.is_file()) else {
        return Ok(None);
    };
    let literally = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
    let unreadable =
        |_| Error::invalid("these AWS settings cannot be read; check them with aws configure list").in_file(&path);
    let all = Ini::load_from_file_opt(&path, literally).map_err(unreadable)?;
    Ok(all
        .section(Some(name))
        .map(|own| own.iter().map(|(key, value)| (key.to_ascii_lowercase(), value.to_owned())).collect()))
}

fn printed_by(command: &mut Command, profile: &str) -> Result<Vec<(Key, String)>> {
    let output = command.stdin(Stdio::null()).output().ok().filter(|output| output.status.success());
    let json = output.and_then(|output| serde_json::from_slice::<serde_json::Value>(&output.stdout).ok());
    let keys: Vec<_> =
        KEYS.iter().filter_map(|(key, _, name)| Some((*key, json.as_ref()?[name].as_str()?.to_owned()))).collect();
    let remedy = "log in again, and check that the aws command or the credential_process runs";
    match keys.len() {
        2.. => Ok(keys),
        _ => Err(Error::new(ErrorKind::Io, format!("the AWS profile {profile:?} gave no credentials; {remedy}"))),
    }
}

/// What the profile says of the region and the endpoint, and of the credentials if it `needs_keys`.
pub(super) fn settings(named: Option<&str>, needs_keys: bool) -> Result<Vec<(Key, String)>> {
    let named = named.map(str::to_owned).or_else(|| std::env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty()));
    let name = named.as_deref().unwrap_or("default");
    let heading = if name == "default" { name.to_owned() } else { format!("profile {name}") };
    let found =
        [section("AWS_CONFIG_FILE", "config", &heading)?, section("AWS_SHARED_CREDENTIALS_FILE", "credentials", name)?];
    if name != "default" && found.iter().all(Option::is_none) {
        return Err(Error::invalid(format!("there is no AWS profile {name:?}; see aws configure list-profiles")));
    }
    let all: HashMap<_, _> = found.into_iter().flatten().flatten().collect();
    let value = |key: Key, name: &str| Some((key, all.get(name)?.clone()));
    let mut settings: Vec<_> =
        [value(Key::DefaultRegion, "region"), value(Key::Endpoint, "endpoint_url")].into_iter().flatten().collect();
    settings.extend(match all.get("credential_process") {
        _ if !needs_keys => Vec::new(),
        // Roles and single sign-on are left to the command that keeps their sessions.
        _ if ["role_arn", "sso_session", "sso_start_url"].iter().any(|key| all.contains_key(*key)) => {
            printed_by(Command::new("aws").args(["configure", "export-credentials", "--profile", name]), name)?
        }
        Some(program) if !all.contains_key(KEYS[0].1) => printed_by(Command::new("sh").args(["-c", program]), name)?,
        _ => KEYS.iter().filter_map(|(key, name, _)| value(*key, name)).collect(),
    });
    Ok(settings)
}
