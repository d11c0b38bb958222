//! A tokenizer, on the fastest engine that can do what is asked.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use tokenizers::pipeline::{EncodeOptions, PipelineToken};

use super::engines::{self, Fast, refused};
use super::hub;
use super::settings::{self, Home};
use crate::base::error::{Error, InFile, Result, catching};
use crate::cache::{Fingerprint, Fingerprinter};

const FILE: &str = "tokenizer.json";

/// A Hugging Face tokenizer. Padding and truncation stored in its file are ignored. Cheap to clone.
#[derive(Clone)]
pub struct Tokenizer {
    loaded: Arc<Loaded>,
    home: Home,
    settings: Arc<OnceLock<Value>>,
    /// How many special tokens go before and after a text.
    frame: (usize, usize),
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer")
            .field("fingerprint", &format_args!("{}", self.loaded.fingerprint))
            .finish_non_exhaustive()
    }
}

struct Loaded {
    json: String,
    fingerprint: Fingerprint,
    added_tokens: Vec<String>,
    fast: Option<Fast>,
    classic: OnceLock<tokenizers_classic::Tokenizer>,
}

pub(super) fn failed(reason: impl std::fmt::Display) -> Error {
    Error::data(format!("the tokenizer failed on this text: {reason}"))
}

impl Tokenizer {
    /// Loads a `tokenizer.json`, the one in a folder, or that of a model on the Hugging Face Hub.
    ///
    /// Fails if there is no such file or model, or if the file is not a tokenizer.
    pub fn load(path_or_name: impl AsRef<Path>) -> Result<Self> {
        let path = path_or_name.as_ref();
        let file = if path.is_dir() { path.join(FILE) } else { path.to_owned() };
        let (json, home) = match path.to_str().filter(|name| !path.exists() && hub::is_name(name)) {
            Some(name) => (hub::fetch(name, FILE)?, Home::Hub(name.to_owned())),
            None => (
                std::fs::read_to_string(&file).in_file(&file)?,
                Home::Folder(std::path::absolute(&file)?.with_file_name("")),
            ),
        };
        Ok(Self { home, ..Self::from_json(json).in_file(&file)? })
    }

    /// Loads the text of a `tokenizer.json`.
    pub fn from_json(json: impl Into<String>) -> Result<Self> {
        let json = json.into();
        let file = engines::parse(json.trim_start_matches('\u{feff}'))?;
        let added = file["added_tokens"].as_array().into_iter().flatten().filter_map(|token| token["content"].as_str());
        let added_tokens = added.filter(|token| !token.trim().is_empty()).map(str::to_owned).collect();
        let fingerprint = Fingerprinter::new("tokenizer").bytes(&json).finish();
        let loaded =
            Arc::new(Loaded { json, fingerprint, added_tokens, fast: engines::fast(file), classic: OnceLock::new() });
        let unframed = Self { loaded, home: Home::Unknown, settings: Arc::default(), frame: (0, 0) };
        if !unframed.is_fast() {
            unframed.classic()?;
        }
        Ok(Self { frame: catching(refused, || unframed.find_frame())?, ..unframed })
    }

    /// The text that it was loaded from.
    #[doc(hidden)]
    pub fn to_json(&self) -> &str {
        &self.loaded.json
    }

    /// Takes the chat template and the named special tokens from the text of a `tokenizer_config.json`.
    #[doc(hidden)]
    pub fn with_settings(&self, json: &str) -> Result<Self> {
        Ok(Self { settings: Arc::new(Value::from(settings::parse(json)?).into()), ..self.clone() })
    }

    /// The chat template and the named special tokens, as JSON. They are read from beside the file on first use.
    #[doc(hidden)]
    pub fn settings_json(&self) -> Result<String> {
        self.settings().map(Value::to_string)
    }

    /// [`settings_json`](Self::settings_json), if those have been read or given.
    pub(crate) fn settings_in_use(&self) -> Option<String> {
        self.settings.get().map(Value::to_string)
    }

    pub(super) fn settings(&self) -> Result<&Value> {
        self.settings.get().map_or_else(|| self.home.settings().map(|found| self.settings.get_or_init(|| found)), Ok)
    }

    /// No lock is held while it loads, so that a fork meanwhile leaves nothing stuck.
    pub(super) fn classic(&self) -> Result<&tokenizers_classic::Tokenizer> {
        let Loaded { classic, json, .. } = &*self.loaded;
        classic.get().map_or_else(
            || engines::classic(json.trim_start_matches('\u{feff}')).map(|engine| classic.get_or_init(|| engine)),
            Ok,
        )
    }

    pub(super) fn is_fast(&self) -> bool {
        self.loaded.fast.is_some()
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        self.loaded.fingerprint
    }

    pub(super) fn frame(&self) -> (usize, usize) {
        self.frame
    }

    pub(super) fn added_tokens(&self) -> &[String] {
        &self.loaded.added_tokens
    }

    /// Replaces the contents of `ids`.
    pub(super) fn encode(&self, text: &str, special_tokens: bool, ids: &mut Vec<PipelineToken>) -> Result<()> {
        catching(failed, || {
            ids.clear();
            if let Some(Fast { engine, first_stand_in }) = &self.loaded.fast {
                let options = EncodeOptions { add_special_tokens: special_tokens, ..EncodeOptions::default() };
                engine.encode_into(text, &options, ids).map_err(failed)?;
                if *first_stand_in == u32::MAX || ids.iter().all(|token| token.id() < *first_stand_in) {
                    return Ok(());
                }
            }
            let encoding = self.classic()?.encode_fast(text, special_tokens).map_err(failed)?;
            *ids = encoding.get_ids().iter().map(|&id| PipelineToken::from(id)).collect();
            Ok(())
        })
    }

    pub(super) fn id_of(&self, token: &str) -> Option<u32> {
        let added = self.loaded.fast.as_ref().and_then(|fast| fast.engine.get_added_vocabulary().token_to_id(token));
        added.or_else(|| self.classic().ok()?.token_to_id(token))
    }

    /// Found by trying, as the two engines describe their templates differently.
    fn find_frame(&self) -> Result<(usize, usize)> {
        let (mut bare, mut framed) = (Vec::new(), Vec::new());
        let probe = if self.encode("a", false, &mut bare).is_ok() { "a" } else { "" };
        self.encode(probe, false, &mut bare)?;
        self.encode(probe, true, &mut framed)?;
        let added = framed.len().saturating_sub(bare.len());
        let before = (0..=added).find(|&before| framed[before..].starts_with(&bare)).unwrap_or(0);
        Ok((before, added - before))
    }
}
