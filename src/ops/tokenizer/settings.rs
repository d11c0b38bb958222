//! What lies beside a `tokenizer.json`: its configuration, the chat templates, and the names of the special tokens.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::hub::Model;
use crate::base::error::{Error, ErrorKind, InFile, Result};

pub(in crate::ops) const TEMPLATE: &str = "chat_template";
const DEFAULT_TEMPLATE: &str = "chat_template.jinja";
const MORE_TEMPLATES: &str = "additional_chat_templates";
const SPLITS: &str = "split_special_tokens";
const TRUNCATION_SIDE: &str = "truncation_side";

/// The settings that change ids, and that a `tokenizer.json` cannot hold.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct IdSettings {
    /// Whether a special token that stands in a text is tokenised like any other text.
    pub(super) splits_special_tokens: bool,
    pub(super) truncates_left: bool,
}

impl IdSettings {
    /// With what `settings` states.
    pub(super) fn updated(self, settings: &Map<String, Value>) -> Self {
        Self {
            splits_special_tokens: settings.get(SPLITS).and_then(Value::as_bool).unwrap_or(self.splits_special_tokens),
            truncates_left: settings.get(TRUNCATION_SIDE).map_or(self.truncates_left, |side| side == "left"),
        }
    }

    pub(super) fn added_to(self, mut settings: Value) -> Value {
        settings[SPLITS] = self.splits_special_tokens.into();
        settings[TRUNCATION_SIDE] = if self.truncates_left { "left" } else { "right" }.into();
        settings
    }
}

#[derive(Clone)]
pub(super) enum Home {
    Folder(PathBuf),
    Hub(Model),
    Unknown,
}

impl Home {
    fn read(&self, file: &str) -> Result<Option<String>> {
        let text = match self {
            Self::Folder(folder) => std::fs::read_to_string(folder.join(file)).in_file(&folder.join(file)),
            Self::Hub(model) => model.read(file),
            Self::Unknown => return Ok(None),
        };
        match text {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => text.map(Some),
        }
    }

    fn object(&self, file: &str) -> Result<Map<String, Value>> {
        self.read(file)?.map_or(Ok(Map::new()), |json| parse(&json).in_file(file.as_ref()))
    }

    /// `tokenizer_config.json`, with the two files in which older releases of transformers kept the added tokens.
    pub(super) fn config(&self) -> Result<Map<String, Value>> {
        let mut config = self.object("tokenizer_config.json")?;
        if !config.contains_key("added_tokens_decoder") {
            config.extend(self.object("special_tokens_map.json")?);
            let named = Value::from(config.clone()).to_string();
            let numbered = self.object("added_tokens.json")?.into_iter().map(|(content, id)| {
                let is_special = named.contains(&Value::from(content.as_str()).to_string());
                (id.to_string(), json!({"content": content, "special": is_special}))
            });
            config.insert("added_tokens_decoder".into(), numbered.collect::<Map<_, _>>().into());
        }
        Ok(config)
    }

    /// The Hub is not asked for a listing, so only the template that is chosen without being named is found there.
    fn template_names(&self) -> Vec<String> {
        let folder = match self {
            Self::Folder(folder) => folder,
            // transformers fetches all of a model's templates together, and keeps no note of those that are missing.
            Self::Hub(model)
                if model.is_known_to_them(DEFAULT_TEMPLATE)
                    && !model.is_known_to_them(&format!("{MORE_TEMPLATES}/tool_use.jinja")) =>
            {
                return Vec::new();
            }
            _ => return vec!["tool_use".to_owned()],
        };
        let files = folder.join(MORE_TEMPLATES).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<_> =
            files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".jinja")?.to_owned())).collect();
        names.sort();
        names
    }

    /// Templates in files of their own outrank those in the configuration.
    pub(super) fn chat_settings(&self) -> Result<Value> {
        let mut settings = for_chats(self.config()?);
        if !settings.keys().any(|key| key.ends_with("_token")) {
            settings.extend(for_chats(self.object("special_tokens_map.json")?));
        }
        let more = self.template_names().into_iter().map(|name| (format!("{MORE_TEMPLATES}/{name}.jinja"), name));
        let mut templates = Map::new();
        for (file, name) in [(DEFAULT_TEMPLATE.to_owned(), "default".to_owned())].into_iter().chain(more) {
            templates.extend(self.read(&file)?.map(|text| (name, text.replace("\r\n", "\n").into())));
        }
        settings.extend((!templates.is_empty()).then(|| (TEMPLATE.to_owned(), templates.into())));
        Ok(settings.into())
    }
}

pub(super) fn parse(json: &str) -> Result<Map<String, Value>> {
    serde_json::from_str(json.trim_start_matches('\u{feff}'))
        .map_err(|error| Error::data(format!("the tokenizer's settings are not a JSON object: {error}")))
}

/// Keeps the template and the special tokens, each as its text.
pub(super) fn for_chats(all: Map<String, Value>) -> Map<String, Value> {
    let kept = all.into_iter().filter_map(|(key, value)| {
        let token =
            value.get("content").unwrap_or(&value).as_str().filter(|_| key.ends_with("_token")).map(Value::from);
        let value = if key == TEMPLATE && !value.is_null() { Some(value) } else { token };
        Some((key, value?))
    });
    kept.collect()
}
