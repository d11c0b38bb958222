//! What transformers changes in a `tokenizer.json` as it loads it, by the files beside it.

use serde_json::{Map, Value, json};

use super::shapes::{kind_of, members};
use crate::base::error::{Error, Result};

/// The named special tokens, in the order in which transformers adds them.
const NAMED_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
const FLAGS: [&str; 5] = ["single_word", "lstrip", "rstrip", "normalized", "special"];

/// Changes `file` as `config`, a `tokenizer_config.json`, says. Fails on what only transformers' own classes can do.
pub(super) fn apply(config: &Map<String, Value>, file: &mut Value) -> Result<()> {
    let setting = |key: &str| config.get(key).unwrap_or(&Value::Null);
    // The classes of no model in particular leave the pipeline as it is.
    let is_generic =
        ["PreTrainedTokenizerFast", "TokenizersBackend"].iter().any(|name| setting("tokenizer_class") == name);
    if !is_generic && kind_of(&file["normalizer"]) == "BertNormalizer" {
        let options = [
            ("do_lower_case", "lowercase"),
            ("strip_accents", "strip_accents"),
            ("tokenize_chinese_chars", "handle_chinese_chars"),
        ];
        for (key, option) in options.into_iter().filter(|(key, _)| setting(key).is_boolean()) {
            file["normalizer"][option] = setting(key).clone();
        }
    }
    let adds_space = setting("add_prefix_space").as_bool().filter(|_| !is_generic);
    if let Some(adds_space) = adds_space.filter(|_| kind_of(&file["pre_tokenizer"]) == "ByteLevel") {
        file["pre_tokenizer"]["add_prefix_space"] = adds_space.into();
    }
    if let Some(key) = unapplied(config, adds_space, file) {
        return Err(Error::invalid(format!(
            "{key} in tokenizer_config.json changes the ids in a way that only transformers can; \
             pass the object that AutoTokenizer loads, or the text of the tokenizer.json that it saves"
        )));
    }
    add_tokens(config, file);
    Ok(())
}

/// The first setting that `file` does not follow already.
fn unapplied(config: &Map<String, Value>, adds_space: Option<bool>, file: &Value) -> Option<&'static str> {
    let setting = |key: &str| config.get(key).unwrap_or(&Value::Null);
    let (frame, steps) = (file["post_processor"].to_string(), members(&file["pre_tokenizer"], "pretokenizers"));
    let marks_start = |step: &Value| step["prepend_scheme"] != "never" && step["add_prefix_space"] != false;
    let mut metaspaces = steps.iter().filter(|step| kind_of(step) == "Metaspace");
    let names_language =
        frame.split("<|").any(|rest| rest.split_once("|>").is_some_and(|(code, _)| matches!(code.len(), 2 | 3)));
    let has_tekken = steps.first().is_some_and(|step| step["pattern"]["Regex"] == bitcannon::regexes::TEKKEN);
    let problems = [
        ("add_prefix_space", adds_space.is_some_and(|adds| metaspaces.any(|step| marks_start(step) != adds))),
        ("src_lang", setting("src_lang").as_str().is_some_and(|language| !frame.contains(language))),
        ("language", setting("language").is_string() && !names_language),
        ("task", setting("task").as_str().is_some_and(|task| !frame.contains(&format!("<|{task}|>")))),
        ("predict_timestamps", setting("predict_timestamps") == true && frame.contains("<|notimestamps|>")),
        ("fix_mistral_regex", setting("fix_mistral_regex") == true && !has_tekken),
        ("fast_tokenizer_files", !setting("fast_tokenizer_files").is_null()),
    ];
    problems.into_iter().find(|(_, is_problem)| *is_problem).map(|(key, _)| key)
}

fn content_of(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

/// Numbered tokens come first, and overrule the file's flags. Named ones are added only if they are missing.
fn add_tokens(config: &Map<String, Value>, file: &mut Value) {
    let mut numbered: Vec<_> =
        config.get("added_tokens_decoder").and_then(Value::as_object).into_iter().flatten().collect();
    numbered.sort_by_key(|(id, _)| id.parse::<u64>().ok());
    let others = config.keys().map(String::as_str).filter(|key| key.ends_with("_token") && !NAMED_TOKENS.contains(key));
    let named = NAMED_TOKENS.into_iter().chain(others).filter_map(|key| config.get(key));
    let listed = ["extra_special_tokens", "additional_special_tokens"].into_iter().filter_map(|key| config.get(key));
    let listed = listed
        .flat_map(|all| all.as_array().into_iter().flatten().chain(all.as_object().into_iter().flat_map(Map::values)));
    let all =
        numbered.into_iter().map(|(_, token)| (token, false)).chain(named.chain(listed).map(|token| (token, true)));

    let mut added = file["added_tokens"].as_array().cloned().unwrap_or_default();
    let mut places: std::collections::HashMap<_, _> =
        added.iter().enumerate().filter_map(|(place, token)| Some((content_of(token)?.to_owned(), place))).collect();
    let vocabulary = &file["model"]["vocab"];
    let size = vocabulary.as_array().map(Vec::len).or(vocabulary.as_object().map(Map::len)).unwrap_or(0) as u64;
    let mut next_id = added.iter().filter_map(|token| Some(token["id"].as_u64()? + 1)).fold(size, u64::max);
    let mut changed = false;
    for (token, is_named) in all {
        let Some(content) = content_of(token).filter(|content| !content.is_empty()) else { continue };
        if is_named && places.contains_key(content) {
            continue;
        }
        let place = *places.entry(content.to_owned()).or_insert_with(|| {
            let scored = || Some(vocabulary.as_array()?.iter().position(|pair| pair[0] == content)? as u64);
            let id = vocabulary[content].as_u64().or_else(scored).unwrap_or(next_id);
            next_id = next_id.max(id + 1);
            added.push(json!({"id": id, "content": content}));
            added.len() - 1
        });
        let is_special = is_named || token["special"] == true;
        for flag in FLAGS {
            let value = match flag {
                "special" => is_special,
                _ => token[flag].as_bool().unwrap_or(flag == "normalized" && !is_special),
            };
            changed |= added[place][flag] != value;
            added[place][flag] = value.into();
        }
    }
    if changed {
        file["added_tokens"] = added.into();
    }
}
