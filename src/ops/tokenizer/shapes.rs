//! The shapes of tokenizer for which the fast engine gives the reference's ids.
//!
//! `tests/python/text/test_tokenizer_shapes.py` compares the two on each of them. Whatever is not named here, a key
//! as much as a component, goes to the reference.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use bitcannon::regexes;
use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers_classic::pre_tokenizers::byte_level::ByteLevel;
use tokenizers_classic::{NormalizedString, Normalizer, NormalizerWrapper};

/// The characters that the engines normalise or class differently, as they follow different versions of Unicode.
const UNSETTLED: [RangeInclusive<u32>; 24] = [
    0x61d..=0x61d,
    0x7fd..=0x7fd,
    0x897..=0x8d3,
    0x9fd..=0x9fe,
    0xa76..=0xa76,
    0xc3c..=0xc3c,
    0xc77..=0xc77,
    0xc84..=0xc84,
    0xd3b..=0xd3c,
    0xeba..=0xeba,
    0x166d..=0x166d,
    0x1715..=0x1715,
    0x1abf..=0x1aff,
    0x1b4e..=0x1b7f,
    0x1df6..=0x1dfa,
    0x2e43..=0x2e5d,
    0x32ff..=0x32ff,
    0xa7dd..=0xa7f4,
    0xa82c..=0xa82c,
    0xab69..=0xab6d,
    0x10000..=0x1d3ff,
    0x1d800..=0x1efff,
    0x1f16c..=0x1f16c,
    0x1fbf0..=0x1fbf9,
];

pub(super) fn has_unsettled_character(text: &str) -> bool {
    let is_unsettled = |point: u32| {
        let next = UNSETTLED.partition_point(|range| *range.end() < point);
        UNSETTLED.get(next).is_some_and(|range| range.contains(&point))
    };
    !text.is_ascii() && text.chars().map(u32::from).any(|point| point >= *UNSETTLED[0].start() && is_unsettled(point))
}

/// The keys that a component may have beside its type.
fn keys_of(kind: &str) -> Option<&'static str> {
    Some(match kind {
        "BPE" => {
            "vocab merges dropout unk_token continuing_subword_prefix end_of_word_suffix fuse_unk byte_fallback \
             ignore_merges"
        }
        "WordPiece" => "vocab unk_token continuing_subword_prefix max_input_chars_per_word",
        "Unigram" => "vocab unk_id byte_fallback",
        "WordLevel" => "vocab unk_token",
        "NFC" | "NFD" | "NFKC" | "NFKD" | "Lowercase" | "StripAccents" => "",
        "BertNormalizer" => "clean_text handle_chinese_chars strip_accents lowercase",
        "Prepend" => "prepend",
        "Replace" => "pattern content",
        "Precompiled" => "precompiled_charsmap",
        "ByteLevel" => "add_prefix_space trim_offsets use_regex",
        "Split" => "pattern behavior invert",
        "Digits" => "individual_digits",
        "Metaspace" => "replacement prepend_scheme split add_prefix_space str_rep",
        "BertPreTokenizer" | "Whitespace" | "WhitespaceSplit" => "",
        "BertProcessing" => "cls sep",
        "RobertaProcessing" => "cls sep trim_offsets add_prefix_space",
        "TemplateProcessing" => "single pair special_tokens",
        _ => return None,
    })
}

fn has_known_keys(component: &Value, kind: &str) -> bool {
    let (Some(known), Some(object)) = (keys_of(kind), component.as_object()) else { return false };
    object.keys().all(|key| key == "type" || known.split_whitespace().any(|name| name == key))
}

pub(super) fn kind_of(component: &Value) -> &str {
    component["type"].as_str().unwrap_or_default()
}

/// Older files leave a model's type out.
pub(super) fn model_kind(model: &Value) -> &str {
    match kind_of(model) {
        "" if model.get("merges").is_some() => "BPE",
        "" if model.get("continuing_subword_prefix").is_some() => "WordPiece",
        "" if model["vocab"].is_array() => "Unigram",
        "" => "WordLevel",
        stated => stated,
    }
}

/// A component, or those of its sequence under `key`.
pub(super) fn members<'a>(component: &'a Value, key: &str) -> Vec<&'a Value> {
    match component[key].as_array().filter(|_| kind_of(component) == "Sequence") {
        Some(all) => all.iter().collect(),
        None => Vec::from_iter(Some(component).filter(|part| !part.is_null())),
    }
}

fn normalizers(component: &Value) -> Vec<&Value> {
    match kind_of(component) {
        "Sequence" => component["normalizers"].as_array().into_iter().flatten().flat_map(normalizers).collect(),
        _ => members(component, "normalizers"),
    }
}

/// Whether a text with [an unsettled character](has_unsettled_character) must go to the reference.
pub(super) fn reads_unicode_tables(file: &Value) -> bool {
    let mut all = normalizers(&file["normalizer"]).into_iter().chain(members(&file["pre_tokenizer"], "pretokenizers"));
    all.any(|part| {
        matches!(kind_of(part), "NFC" | "NFD" | "NFKC" | "NFKD" | "BertNormalizer" | "BertPreTokenizer" | "Digits")
    })
}

/// Whether this is the pattern of GPT-2, Llama 3, Qwen 2 or 3.5, GPT-4o or Mistral. The engine takes some near misses
/// for those.
pub(super) fn is_known_pattern(pattern: &str) -> bool {
    [regexes::GPT2, regexes::CL100K, regexes::QWEN35, regexes::O200K, regexes::TEKKEN].contains(&pattern)
        || pattern == regexes::CL100K.replace("{1,3}", "")
}

pub(super) fn deepseek_patterns() -> [String; 3] {
    [regexes::DEEPSEEK_NUM.into(), regexes::DEEPSEEK_CJK.into(), regexes::DEEPSEEK_BIG.replace(r"\r\n", "\r\n")]
}

/// The pattern of a `Split` that isolates its matches.
fn isolated(split: &Value) -> Option<&str> {
    let isolates =
        matches!((split["behavior"].as_str()?, split["invert"].as_bool()?), ("Isolated", false) | ("Removed", true));
    split["pattern"]["Regex"].as_str().filter(|_| isolates)
}

fn is_proven_splitting(steps: &[&Value], is_normalized: bool) -> bool {
    let kinds: Vec<_> = steps.iter().map(|step| kind_of(step)).collect();
    match kinds[..] {
        [] | ["ByteLevel" | "BertPreTokenizer" | "Whitespace" | "WhitespaceSplit"] | ["Digits", "ByteLevel"] => true,
        ["Split", "ByteLevel"] => isolated(steps[0]).is_some_and(is_known_pattern) && steps[1]["use_regex"] == false,
        ["Split", "Split", "Split", "ByteLevel"] => {
            let matches = |(step, known): (&&Value, String)| step["invert"] == false && isolated(step) == Some(&known);
            steps.iter().zip(deepseek_patterns()).all(matches) && steps[3]["use_regex"] == false
        }
        // After a normalizer that removes the first characters, the engines disagree on which piece is first.
        ["Metaspace"] => steps[0]["replacement"] == "▁" && (steps[0]["prepend_scheme"] != "first" || !is_normalized),
        ["WhitespaceSplit", "Metaspace"] => steps[1]["replacement"] == "▁",
        // Gemma's.
        ["Split"] => {
            *steps[0]
                == json!({"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": false})
        }
        _ => false,
    }
}

fn are_distinct<T: Eq + std::hash::Hash>(mut all: impl Iterator<Item = T>) -> bool {
    let mut seen = HashSet::new();
    all.all(|item| seen.insert(item))
}

fn are_proven_added_tokens(file: &Value, added: &[Value]) -> Option<bool> {
    let is_on = |token: &Value, flag: &str| token[flag] == true;
    let normalizer = Some(&file["normalizer"])
        .filter(|normalizer| !normalizer.is_null() && added.iter().any(|token| is_on(token, "normalized")));
    // Some of its variants borrow their text, which a parsed value cannot lend.
    let normalizer = normalizer.map(Value::to_string);
    let normalizer = normalizer
        .as_deref()
        .map(serde_json::Deserializer::from_str)
        .map(|mut json| NormalizerWrapper::deserialize(&mut json));
    let normalizer = normalizer.transpose().ok()?;
    let mut forms = Vec::new();
    for token in added {
        let mut form = NormalizedString::from(token["content"].as_str()?);
        if let Some(normalizer) = normalizer.as_ref().filter(|_| is_on(token, "normalized")) {
            if reads_unicode_tables(file) && has_unsettled_character(form.get()) {
                return Some(false);
            }
            normalizer.normalize(&mut form).ok()?;
        }
        forms.push((is_on(token, "normalized"), form.get().to_owned()));
    }
    let has_flag = |flag| added.iter().any(|token| is_on(token, flag));
    let starts_with_space = forms.iter().any(|(_, form)| form.starts_with(char::is_whitespace));
    let is_doubtful = has_flag("single_word") || (has_flag("rstrip") && starts_with_space);
    Some(
        !is_doubtful
            && are_distinct(added.iter().map(|token| token["content"].as_str()))
            && are_distinct(forms.iter())
            && forms.iter().all(|(_, form)| !form.is_empty()),
    )
}

/// A token that is not spelt in the byte alphabet must be an added one, and have no twin that is: the engine would
/// pick either.
fn is_proven_byte_vocabulary(model: &Value, added: &[Value]) -> Option<bool> {
    let (vocabulary, alphabet) = (model["vocab"].as_object()?, ByteLevel::alphabet());
    // The bytes that do not stand for themselves are numbered from U+0100.
    let is_own = |byte: u8| alphabet.contains(&char::from(byte));
    let spelt = |byte: u8| match is_own(byte) {
        true => Some(char::from(byte)),
        false => char::from_u32(256 + (0..byte).filter(|&earlier| !is_own(earlier)).count() as u32),
    };
    let twin = |token: &str| -> String {
        let respell = |mark: char| match alphabet.contains(&mark) {
            true => vec![mark],
            false => mark.to_string().bytes().filter_map(spelt).collect(),
        };
        token.chars().flat_map(respell).collect()
    };
    let is_harmless = |token: &String| {
        token.len() > 1
            && model["ignore_merges"] != true
            && added.iter().any(|entry| entry["content"] == **token)
            && !vocabulary.contains_key(&twin(token))
    };
    let mut raw = vocabulary.keys().filter(|token| !token.chars().all(|mark| alphabet.contains(&mark)));
    Some(model_kind(model) == "BPE" && model["byte_fallback"] != true && raw.all(is_harmless))
}

pub(super) fn is_proven(file: &Value) -> bool {
    let (model, normalizers) = (&file["model"], normalizers(&file["normalizer"]));
    let splitting = members(&file["pre_tokenizer"], "pretokenizers");
    let frames = members(&file["post_processor"], "processors");
    let added = file["added_tokens"].as_array().map_or(&[][..], Vec::as_slice);
    let is_plain = |normalizer: &&Value| match kind_of(normalizer) {
        "Replace" => normalizer["pattern"]["String"].as_str().is_some_and(|text| !text.is_empty()),
        other => other != "ByteLevel",
    };
    let has_distinct_tokens = match &model["vocab"] {
        Value::Array(scored) => are_distinct(scored.iter().map(|pair| pair[0].as_str())),
        Value::Object(numbered) => are_distinct(numbered.values().map(Value::as_u64)),
        _ => false,
    };
    has_known_keys(model, model_kind(model))
        && normalizers.iter().chain(&splitting).chain(&frames).all(|part| has_known_keys(part, kind_of(part)))
        && normalizers.iter().all(is_plain)
        && is_proven_splitting(&splitting, !normalizers.is_empty())
        && has_distinct_tokens
        && are_proven_added_tokens(file, added) == Some(true)
        && (splitting.iter().all(|step| kind_of(step) != "ByteLevel")
            || is_proven_byte_vocabulary(model, added) == Some(true))
}
