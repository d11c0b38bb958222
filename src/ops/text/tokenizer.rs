//! Loading a tokenizer, on the fastest engine that accepts its file.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tokenizers::pipeline::{EncodeOptions, PipelineToken, PipelineTokenizer};

use super::hub;
use crate::base::error::{Error, InFile, Result, catching};
use crate::cache::{Fingerprint, Fingerprinter};

/// A Hugging Face tokenizer. Padding and truncation stored in its file are ignored. Cheap to clone.
#[derive(Clone)]
pub struct Tokenizer(Arc<Loaded>);

struct Loaded {
    json: String,
    fingerprint: Fingerprint,
    engine: Engine,
    /// How many special tokens go before and after a text.
    frame: (usize, usize),
}

enum Engine {
    Fast(PipelineTokenizer),
    /// Version 0.23, for the files that 1.0 refuses.
    Classic(Box<tokenizers_classic::Tokenizer>),
}

fn refused(reason: impl std::fmt::Display) -> Error {
    Error::data(format!("this is not a usable tokenizer.json: {reason}"))
}

impl Tokenizer {
    /// Loads a `tokenizer.json`, the one in a folder, or that of a model on the Hugging Face Hub.
    ///
    /// Fails if there is no such file or model, or if the file is not a tokenizer.
    pub fn load(path_or_name: impl AsRef<Path>) -> Result<Self> {
        let path = path_or_name.as_ref();
        let file = if path.is_dir() { path.join("tokenizer.json") } else { path.to_owned() };
        let json = match path.to_str().filter(|name| !path.exists() && hub::is_name(name)) {
            Some(name) => hub::fetch(name)?,
            None => std::fs::read_to_string(&file).in_file(&file)?,
        };
        Self::from_json(json).in_file(&file)
    }

    /// Loads the text of a `tokenizer.json`.
    pub fn from_json(json: impl Into<String>) -> Result<Self> {
        let json = json.into();
        let engine = catching(refused, || Engine::load(json.trim_start_matches('\u{feff}')))?;
        let frame = catching(refused, || engine.frame())?;
        Ok(Self(Arc::new(Loaded {
            fingerprint: Fingerprinter::new("tokenizer").bytes(&json).finish(),
            json,
            engine,
            frame,
        })))
    }

    /// The text that it was loaded from.
    pub fn to_json(&self) -> &str {
        &self.0.json
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        self.0.fingerprint
    }

    pub(super) fn frame(&self) -> (usize, usize) {
        self.0.frame
    }

    /// Replaces the contents of `ids`.
    pub(super) fn encode(&self, text: &str, special_tokens: bool, ids: &mut Vec<PipelineToken>) -> Result<()> {
        let panicked = |message| Error::data(format!("the tokenizer failed on this text: {message}"));
        catching(panicked, || self.0.engine.encode(text, special_tokens, ids))
    }

    pub(super) fn id_of(&self, token: &str) -> Option<u32> {
        match &self.0.engine {
            Engine::Classic(tokenizer) => tokenizer.token_to_id(token),
            Engine::Fast(tokenizer) => tokenizer.get_added_vocabulary().token_to_id(token).or_else(|| {
                let file: Value = serde_json::from_str(self.0.json.trim_start_matches('\u{feff}')).ok()?;
                match &file["model"]["vocab"] {
                    Value::Array(pieces) => pieces.iter().position(|piece| piece[0] == token).map(|id| id as u32),
                    ids => ids[token].as_u64().map(|id| id as u32),
                }
            }),
        }
    }
}

impl Engine {
    fn load(json: &str) -> Result<Self> {
        let mut file: Value = serde_json::from_str(json).map_err(refused)?;
        let settings = file.as_object_mut().ok_or_else(|| refused("it is not a JSON object"))?;
        // The engine's release candidate would ignore parts of this layout, and so could give wrong ids.
        if settings.get("version").is_some_and(|version| version == "2.0") {
            return Err(Error::data(
                "the layout that tokenizers 1.0 saves (version 2.0) cannot be read; give the model's Hub name, or its original tokenizer.json",
            ));
        }
        for ignored in ["padding", "truncation"] {
            settings.insert(ignored.into(), Value::Null);
        }
        // Dropout draws from a generator that no seed controls.
        if let Some(dropout) = settings.get_mut("model").and_then(|model| model.get_mut("dropout")) {
            *dropout = Value::Null;
        }
        let fast = catching(refused, || {
            tokenizers::canonicalize_value(&mut file).map_err(refused)?;
            tokenizers::from_json(&file.to_string()).map_err(refused)
        });
        fast.map(Self::Fast).or_else(|_| {
            let mut classic: tokenizers_classic::Tokenizer = json.parse().map_err(refused)?;
            classic.with_padding(None).with_truncation(None).map_err(refused)?;
            if let tokenizers_classic::ModelWrapper::BPE(model) = classic.get_model()
                && model.dropout.is_some()
            {
                let mut model = model.clone();
                model.dropout = None;
                classic.with_model(model);
            }
            Ok(Self::Classic(Box::new(classic)))
        })
    }

    fn encode(&self, text: &str, special_tokens: bool, ids: &mut Vec<PipelineToken>) -> Result<()> {
        ids.clear();
        let options = EncodeOptions { add_special_tokens: special_tokens, ..EncodeOptions::default() };
        let outcome = match self {
            Self::Fast(tokenizer) => tokenizer.encode_into(text, &options, ids),
            Self::Classic(tokenizer) => tokenizer
                .encode_fast(text, special_tokens)
                .map(|encoding| ids.extend(encoding.get_ids().iter().map(|&id| PipelineToken::from(id)))),
        };
        outcome.map_err(|error| Error::data(format!("the tokenizer failed on this text: {error}")))
    }

    /// Found by trying, as the two engines describe their templates differently.
    fn frame(&self) -> Result<(usize, usize)> {
        let (mut bare, mut framed) = (Vec::new(), Vec::new());
        let probe = if self.encode("a", false, &mut bare).is_ok() { "a" } else { "" };
        self.encode(probe, false, &mut bare)?;
        self.encode(probe, true, &mut framed)?;
        let added = framed.len().saturating_sub(bare.len());
        let before = (0..=added).find(|&before| framed[before..].starts_with(&bare)).unwrap_or(0);
        Ok((before, added - before))
    }
}
