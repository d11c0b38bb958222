//! Loading a `tokenizer.json` into the two engines: 1.0, which is fast, and 0.23, which takes every file and has offsets.

use serde_json::Value;
use tokenizers::pipeline::PipelineTokenizer;
use tokenizers_classic::pre_tokenizers::byte_level::ByteLevel;

use crate::base::error::{Error, Result, catching};

pub(super) struct Fast {
    pub(super) engine: PipelineTokenizer,
    /// Ids from here on stand for bytes that the vocabulary lacks. A text with one needs the other engine.
    pub(super) first_stand_in: u32,
}

pub(super) fn refused(reason: impl std::fmt::Display) -> Error {
    Error::data(format!("this is not a usable tokenizer.json: {reason}"))
}

pub(super) fn parse(json: &str) -> Result<Value> {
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
    Ok(file)
}

/// `None` if the engine refuses the file.
pub(super) fn fast(mut file: Value) -> Option<Fast> {
    if has_raw_bytes(&file) == Some(true) {
        return None;
    }
    let first_stand_in = add_missing_bytes(&mut file).unwrap_or(u32::MAX);
    let engine = catching(refused, || {
        tokenizers::canonicalize_value(&mut file).map_err(refused)?;
        let engine: PipelineTokenizer = tokenizers::from_json(&file.to_string()).map_err(refused)?;
        // It finds out that it cannot split by a pattern only when it meets a text.
        engine.encode_into("a 1", &Default::default(), &mut Vec::new()).map_err(refused)?;
        Ok(engine)
    });
    Some(Fast { engine: engine.ok()?, first_stand_in })
}

fn is_byte_level(file: &Value) -> bool {
    file["pre_tokenizer"].to_string().contains("\"ByteLevel\"")
}

/// A byte-level vocabulary may hold a raw newline beside its usual spelling, and the fast engine would pick that one.
fn has_raw_bytes(file: &Value) -> Option<bool> {
    let (alphabet, added) = (ByteLevel::alphabet(), file["added_tokens"].as_array()?);
    let mut raw =
        file["model"]["vocab"].as_object()?.keys().filter(|token| !token.chars().all(|mark| alphabet.contains(&mark)));
    Some(is_byte_level(file) && raw.any(|token| !added.iter().any(|own| own["content"] == **token)))
}

/// The fast engine wants a token for every byte, and SmolLM2's vocabulary, for one, leaves out some rare ones.
fn add_missing_bytes(file: &mut Value) -> Option<u32> {
    let vocabulary = file["model"]["vocab"].as_object()?;
    // Added tokens that are numbered after the vocabulary would be moved by a longer one.
    let holds_added = file["added_tokens"]
        .as_array()?
        .iter()
        .all(|token| token["content"].as_str().is_some_and(|text| vocabulary.contains_key(text)));
    let first = vocabulary.values().filter_map(Value::as_u64).max()? + 1;
    let missing: Vec<_> =
        ByteLevel::alphabet().into_iter().map(String::from).filter(|byte| !vocabulary.contains_key(byte)).collect();
    (holds_added && !missing.is_empty() && is_byte_level(file)).then_some(())?;
    file["model"]["vocab"].as_object_mut()?.extend(missing.into_iter().zip((first..).map(Value::from)));
    u32::try_from(first).ok()
}

pub(super) fn classic(json: &str) -> Result<tokenizers_classic::Tokenizer> {
    catching(refused, || {
        let mut classic: tokenizers_classic::Tokenizer = json.parse().map_err(refused)?;
        classic.with_padding(None).with_truncation(None).map_err(refused)?;
        if let tokenizers_classic::ModelWrapper::BPE(model) = classic.get_model()
            && model.dropout.is_some()
        {
            let mut model = model.clone();
            model.dropout = None;
            classic.with_model(model);
        }
        Ok(classic)
    })
}
