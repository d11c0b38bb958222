//! Loading a `tokenizer.json` into the two engines: 1.0, which is fast, and 0.23, the reference, which has offsets.

use serde_json::{Map, Value, json};
use tokenizers::models::unigram::Unigram;
use tokenizers::pipeline::{Model, Normalizer, PieceNormalizer, PostProcessor};

use super::{layout, shapes};
use crate::base::error::{Error, Result, catching};

pub(super) struct Fast {
    pub(super) engine: tokenizers::Tokenizer,
    /// Whether texts with characters on which the engines differ must go to the reference.
    pub(super) reads_unicode_tables: bool,
}

pub(super) fn refused(reason: impl std::fmt::Display) -> Error {
    Error::data(format!("this is not a usable tokenizer.json: {reason}"))
}

/// The file in the layout that both engines read.
pub(super) fn parse(json: &str) -> Result<Value> {
    let file: Value = serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(refused)?;
    if !file["model"].is_object() {
        return Err(refused("it is not a JSON object with a model"));
    }
    if file["version"] == "2.0" { layout::from_version_2(file) } else { Ok(file) }
}

/// Leaves out what does not bear on the ids of one call.
fn for_encoding(mut file: Value) -> Value {
    for ignored in ["padding", "truncation", "decoder"] {
        file[ignored] = Value::Null;
    }
    if let Some(dropout) = file["model"].get_mut("dropout") {
        *dropout = Value::Null;
    }
    file
}

/// `None` unless the engine is proven equal to the reference on such a file, and takes it.
pub(super) fn fast(file: Value) -> Option<Fast> {
    let mut file = for_encoding(file);
    let reads_unicode_tables = shapes::reads_unicode_tables(&file);
    let engine = catching(refused, || {
        if !shapes::is_proven(&file) {
            return Err(refused("its shape is not proven"));
        }
        let unigram = (shapes::model_kind(&file["model"]) == "Unigram").then(|| take_unigram(&mut file)).transpose()?;
        tokenizers::canonicalize_value(&mut file).map_err(refused)?;
        let mut engine = tokenizers::from_json(&file.to_string()).map_err(refused)?;
        if let Some(unigram) = unigram {
            engine = with_model(&engine, Model::Unigram(unigram)).ok_or_else(|| refused("a part cannot be copied"))?;
        }
        // It finds out that it cannot split by a pattern only when it meets a text.
        engine.encode_into("a 1", &Default::default(), &mut Vec::new()).map_err(refused)?;
        Ok(engine)
    });
    Some(Fast { engine: engine.ok()?, reads_unicode_tables })
}

/// The engine's own reader rounds some scores otherwise than transformers does, which breaks ties otherwise. So the model
/// is built here, and a plain vocabulary of the same ids holds its place while the rest is read.
fn take_unigram(file: &mut Value) -> Result<Unigram> {
    let mut model = file["model"].take();
    let scored: Vec<(String, f64)> = serde_json::from_value(model["vocab"].take()).map_err(refused)?;
    let numbered: Map<_, _> =
        scored.iter().zip(0..).map(|((token, _), id): (_, u32)| (token.clone(), id.into())).collect();
    file["model"] =
        json!({"type": "WordLevel", "vocab": numbered, "unk_token": scored.first().map(|(token, _)| token)});
    Unigram::from(scored, model["unk_id"].as_u64().map(|id| id as u32), model["byte_fallback"] == true).map_err(refused)
}

fn with_model(engine: &tokenizers::Tokenizer, model: Model) -> Option<tokenizers::Tokenizer> {
    macro_rules! copied {
        ($value:expr, $kind:ident: $($variant:ident),*) => {
            match $value {
                $($kind::$variant(part) => Some($kind::$variant(part.to_owned())),)*
                _ => None,
            }
        };
    }
    let normalizer = |part: &Normalizer| copied!(part, Normalizer: Replace, Prepend, Lowercase, Bert, StripAccents, NFC, NFD, NFKC, NFKD, Precompiled);
    let marking = match engine.get_piece_normalizer() {
        Some(part) => Some(copied!(part, PieceNormalizer: Metaspace)?),
        None => None,
    };
    let frame = engine.get_post_processor();
    Some(tokenizers::Tokenizer::from_parts(
        engine.get_added_vocabulary().clone(),
        engine.get_normalizers().iter().map(normalizer).collect::<Option<_>>()?,
        marking,
        engine.get_pre_tokenizer().clone(),
        model,
        PostProcessor::new(frame.single().clone(), frame.pair().clone()).ok()?,
        None,
        Default::default(),
        None,
        None,
    ))
}

pub(super) fn reference(json: &str, splits_special_tokens: bool) -> Result<tokenizers_classic::Tokenizer> {
    catching(refused, || {
        let mut engine: tokenizers_classic::Tokenizer =
            for_encoding(parse(json)?).to_string().parse().map_err(refused)?;
        engine.set_encode_special_tokens(splits_special_tokens);
        Ok(engine)
    })
}
