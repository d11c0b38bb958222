//! From the layout that tokenizers 1.0 saves, version 2.0, to the earlier one, which both engines read.

use bitcannon::regexes;
use serde_json::{Map, Value, json};

use super::shapes::{deepseek_patterns, is_known_pattern, kind_of, members};
use crate::base::error::{Error, Result};

fn unreadable(part: &str) -> Error {
    Error::data(format!("{part} of this tokenizer cannot be read; give the model's original tokenizer.json"))
}

/// A normalizer or pre-tokenizer, with its patterns as plain text and its defaults spelt out.
fn respelt(component: &Value) -> Result<Value> {
    let Value::Object(fields) = component else {
        return component.as_array().map_or_else(|| Ok(component.clone()), |all| all.iter().map(respelt).collect());
    };
    if let Some(pattern) = component["Regex"]["pattern"].as_str() {
        let is_portable =
            is_known_pattern(pattern) || pattern == "[0-9]" || deepseek_patterns().iter().any(|known| known == pattern);
        if component["Regex"]["syntax"] != "oniguruma" && !is_portable {
            return Err(Error::data(format!(
                "the pattern {pattern:?} is in fancy_regex's syntax, which may mean something else here; \
                 make it with Regex(pattern, syntax=\"oniguruma\")"
            )));
        }
        return Ok(json!({"Regex": pattern}));
    }
    let mut whole = match kind_of(component) {
        "Split" => json!({"behavior": "Isolated", "invert": false}),
        "Digits" => json!({"individual_digits": false}),
        _ => json!({}),
    };
    for (key, value) in fields {
        whole[key] = respelt(value)?;
    }
    Ok(whole)
}

fn split(pattern: Value, behavior: &str) -> Value {
    json!({"type": "Split", "pattern": pattern, "behavior": behavior, "invert": false})
}

fn metaspace(replacement: &Value, prepend: &Value, splits: bool) -> Value {
    json!({"type": "Metaspace", "replacement": replacement, "prepend_scheme": prepend, "split": splits})
}

/// Version 2.0 has taken bytes and the marking of spaces out of the pre-tokenizer.
fn pre_tokenizer(file: &Value, is_byte_level: bool) -> Result<Value> {
    let mut steps: Vec<_> = members(&respelt(&file["pre_tokenizer"])?, "pretokenizers").into_iter().cloned().collect();
    let mut marking = &file["piece_normalizer"];
    if is_byte_level {
        let has_regex = steps.pop_if(|last| *last == split(json!({"Regex": regexes::GPT2}), "Isolated")).is_some();
        // After other steps, ByteLevel would put a space before each piece that they cut.
        let adds_space = kind_of(marking) == "PrefixSpace" && steps.is_empty();
        steps.push(
            json!({"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": true, "use_regex": has_regex}),
        );
        if adds_space {
            marking = &Value::Null;
        }
    }
    match kind_of(marking) {
        _ if marking.is_null() => {}
        "PrefixSpace" => steps.insert(0, metaspace(&" ".into(), &"always".into(), false)),
        "Metaspace" => {
            let splits = steps.first() == Some(&split(json!({"String": marking["replacement"]}), "MergedWithNext"));
            steps.splice(..usize::from(splits), [metaspace(&marking["replacement"], &marking["prepend"], splits)]);
            match marking["whitespace_match"].as_str() {
                Some("only_space") => {}
                Some("any_unicode") if splits && marking["prepend"] == "always" => {
                    steps.insert(0, json!({"type": "WhitespaceSplit"}));
                }
                _ => return Err(unreadable("the Metaspace")),
            }
        }
        _ => return Err(unreadable("the piece normalizer")),
    }
    Ok(if steps.is_empty() { Value::Null } else { json!({"type": "Sequence", "pretokenizers": steps}) })
}

/// Version 2.0 gives special tokens by their ids, where the earlier one names them in a table.
fn post_processor(frame: &Value) -> Value {
    if frame.is_null() {
        return Value::Null;
    }
    let mut table = Map::new();
    let [single, pair] = ["single", "pair"].map(|key| {
        let piece = |piece: &Value| {
            let type_id = piece["type_id"].as_u64().unwrap_or(0);
            let Some(ids) = piece["ids"].as_array() else {
                return json!({"Sequence": {"id": piece["seq"], "type_id": type_id}});
            };
            let (name, tokens) = (piece["ids"].to_string(), ids.iter().map(Value::to_string).collect::<Vec<_>>());
            table.insert(name.clone(), json!({"id": name, "ids": ids, "tokens": tokens}));
            json!({"SpecialToken": {"id": name, "type_id": type_id}})
        };
        frame[key].as_array().into_iter().flatten().map(piece).collect::<Value>()
    });
    json!({"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": table})
}

pub(super) fn from_version_2(mut file: Value) -> Result<Value> {
    let Value::Object(mut model) = file["model"].take() else { return Err(unreadable("the model")) };
    let is_byte_level = model.shift_remove("byte_level").is_some_and(|flag| flag == true);
    if model.get("type").is_some_and(|kind| kind == "WordPiece") {
        let longest = model.entry("max_input_chars_per_word").or_insert(Value::Null);
        *longest = longest.as_u64().unwrap_or(u32::MAX.into()).into();
    }
    let mut added = file["added_tokens"].as_array().cloned().unwrap_or_default();
    added.iter_mut().filter_map(Value::as_object_mut).for_each(|token| _ = token.shift_remove("control"));
    Ok(json!({
        "version": "1.0",
        "truncation": file["truncation"],
        "added_tokens": added,
        "normalizer": respelt(&file["normalizer"])?,
        "pre_tokenizer": pre_tokenizer(&file, is_byte_level)?,
        "post_processor": post_processor(&file["post_processor"]),
        "model": model,
    }))
}
