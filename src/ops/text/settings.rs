//! What lies beside a `tokenizer.json`: the chat template, and the names of the special tokens.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::hub;
use crate::base::error::{Error, ErrorKind, InFile, Result};

pub(super) const TEMPLATE: &str = "chat_template";

#[derive(Clone)]
pub(super) enum Home {
    Folder(PathBuf),
    Hub(String),
    Unknown,
}

impl Home {
    fn read(&self, file: &str) -> Result<Option<String>> {
        let text = match self {
            Self::Folder(folder) => std::fs::read_to_string(folder.join(file)).in_file(&folder.join(file)),
            Self::Hub(name) => hub::fetch(name, file),
            Self::Unknown => return Ok(None),
        };
        match text {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => text.map(Some),
        }
    }

    pub(super) fn settings(&self) -> Result<Value> {
        let of = |file| self.read(file)?.map_or(Ok(Map::new()), |json| parse(&json));
        let mut settings = of("tokenizer_config.json")?;
        // Asking the Hub for a file that is not there would cost a request in every process.
        if !(matches!(self, Self::Hub(_)) && settings.contains_key(TEMPLATE)) {
            settings.extend(
                self.read("chat_template.jinja")?
                    .map(|template| (TEMPLATE.to_owned(), template.replace("\r\n", "\n").into())),
            );
        }
        if !settings.keys().any(|key| key.ends_with("_token")) {
            settings.extend(of("special_tokens_map.json")?);
        }
        Ok(settings.into())
    }
}

/// Keeps the template and the special tokens, each as its text.
pub(super) fn parse(json: &str) -> Result<Map<String, Value>> {
    let all: Map<_, _> = serde_json::from_str(json.trim_start_matches('\u{feff}'))
        .map_err(|error| Error::data(format!("the tokenizer's settings are not a JSON object: {error}")))?;
    let kept = all.into_iter().filter_map(|(key, value): (String, Value)| {
        let token =
            value.get("content").unwrap_or(&value).as_str().filter(|_| key.ends_with("_token")).map(Value::from);
        let value = if key == TEMPLATE && !value.is_null() { Some(value) } else { token };
        Some((key, value?))
    });
    Ok(kept.collect())
}
