//! The profiles of the AWS command line, which `object_store` does not read.

use std::collections::HashMap;
use std::process::{Command, Stdio};

use ini::{Ini, ParseOption};
use object_store::Certificate;
use object_store::aws::AmazonS3ConfigKey as Key;

use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::hub::{path_setting, setting};

/// Each with its name in a profile, and in what a program for credentials prints.
const KEYS: [(Key, &str, &str); 3] = [
    (Key::AccessKeyId, "aws_access_key_id", "AccessKeyId"),
    (Key::SecretAccessKey, "aws_secret_access_key", "SecretAccessKey"),
    (Key::Token, "aws_session_token", "SessionToken"),
];

/// A setting that is indented below another, such as `endpoint_url` below `s3 =`, is named `s3.endpoint_url`.
type Section = HashMap<String, String>;

/// The sections of a file, by their headings without quotes or extra spaces.
fn sections(variable: &str, file: &str) -> Result<HashMap<String, Section>> {
    let usual = || Some(dirs::home_dir()?.join(".aws").join(file));
    let Some(path) = path_setting(variable).or_else(usual).filter(|path| path.is_file()) else {
        return Ok(HashMap::new());
    };
    let text = std::fs::read_to_string(&path).in_file(&path)?;
    // The parser would take an indented comment for the start of the next name.
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let literally = ParseOption {
        enabled_quote: false,
        enabled_escape: false,
        enabled_preserve_key_leading_whitespace: true,
        ..ParseOption::default()
    };
    let unreadable =
        |_| Error::invalid("these AWS settings cannot be read; check them with aws configure list").in_file(&path);
    let all = Ini::load_from_str_opt(&lines.collect::<Vec<_>>().join("\n"), literally).map_err(unreadable)?;
    let mut sections = HashMap::new();
    for (heading, settings) in all.iter() {
        let mut section = Section::new();
        let mut parent: Option<(usize, String)> = None;
        for (key, value) in settings.iter() {
            let (indent, key) = (key.len() - key.trim_start().len(), key.trim().to_ascii_lowercase());
            if let Some((_, parent)) = parent.as_ref().filter(|(outer, _)| indent > *outer) {
                section.insert(format!("{parent}.{key}"), value.to_owned());
            } else if value.is_empty() {
                parent = Some((indent, key));
            } else {
                parent = None;
                section.insert(key, value.to_owned());
            }
        }
        let heading = heading.unwrap_or_default().replace(['"', '\''], "");
        let heading = heading.split_whitespace().collect::<Vec<_>>().join(" ");
        sections
            .insert(if heading == "default" && file == "config" { "profile default".into() } else { heading }, section);
    }
    Ok(sections)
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

pub(super) struct Profile {
    name: String,
    values: Section,
    /// S3's own, from the `[services]` section that the profile names.
    service_endpoint: Option<String>,
}

impl Profile {
    pub(super) fn read(named: Option<&str>) -> Result<Self> {
        let named =
            named.map(str::to_owned).or_else(|| setting("AWS_PROFILE")).or_else(|| setting("AWS_DEFAULT_PROFILE"));
        let name = named.unwrap_or_else(|| "default".to_owned());
        let mut config = sections("AWS_CONFIG_FILE", "config")?;
        let mut credentials = sections("AWS_SHARED_CREDENTIALS_FILE", "credentials")?;
        let found = [config.remove(&format!("profile {name}")), credentials.remove(&name)];
        if name != "default" && found.iter().all(Option::is_none) {
            return Err(Error::invalid(format!("there is no AWS profile {name:?}; see aws configure list-profiles")));
        }
        let values: Section = found.into_iter().flatten().flatten().collect();
        let services = values.get("services").map(|services| {
            let missing =
                format!("the AWS profile {name:?} needs a section [services {services}]; add it to the config");
            config.remove(&format!("services {services}")).ok_or_else(|| Error::invalid(missing))
        });
        let service_endpoint = services.transpose()?.and_then(|mut services| services.remove("s3.endpoint_url"));
        Ok(Self { name, values, service_endpoint })
    }

    /// Whether only an endpoint in the options counts.
    pub(super) fn ignores_endpoints(&self) -> bool {
        let stated = || self.values.get("ignore_configured_endpoint_urls").cloned();
        setting("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")
            .or_else(stated)
            .is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
    }

    /// The authorities that are trusted beside the system's.
    pub(super) fn certificates(&self) -> Result<Vec<Certificate>> {
        let stated = || self.values.get("ca_bundle").map(std::path::PathBuf::from);
        let Some(path) = path_setting("AWS_CA_BUNDLE").or_else(stated) else { return Ok(Vec::new()) };
        let all = std::fs::read(&path).ok().and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
        let unfit =
            || Error::invalid("this is no file of PEM certificates; check AWS_CA_BUNDLE or ca_bundle").in_file(&path);
        all.filter(|all| !all.is_empty()).ok_or_else(unfit)
    }

    /// The region and the endpoint, and the credentials if the caller `needs_keys`.
    pub(super) fn settings(&self, needs_keys: bool) -> Result<Vec<(Key, String)>> {
        let (name, all) = (self.name.as_str(), &self.values);
        let value = |key: Key, name: &str| Some((key, all.get(name)?.clone()));
        // The last two are where the endpoint plugin of the AWS command line keeps it.
        let general =
            ["endpoint_url", "s3.endpoint_url", "s3api.endpoint_url"].into_iter().find_map(|name| all.get(name));
        let endpoint = self.service_endpoint.as_ref().or(general).filter(|_| !self.ignores_endpoints());
        let endpoint = endpoint.map(|endpoint| (Key::Endpoint, endpoint.clone()));
        let mut settings: Vec<_> = [value(Key::DefaultRegion, "region"), endpoint].into_iter().flatten().collect();
        settings.extend(match all.get("credential_process") {
            _ if !needs_keys => Vec::new(),
            // Roles and single sign-on are left to the command that keeps their sessions.
            _ if ["role_arn", "sso_session", "sso_start_url"].iter().any(|key| all.contains_key(*key)) => {
                printed_by(Command::new("aws").args(["configure", "export-credentials", "--profile", name]), name)?
            }
            Some(program) if !all.contains_key(KEYS[0].1) => {
                printed_by(Command::new("sh").args(["-c", program]), name)?
            }
            _ => KEYS.iter().filter_map(|(key, name, _)| value(*key, name)).collect(),
        });
        Ok(settings)
    }
}
