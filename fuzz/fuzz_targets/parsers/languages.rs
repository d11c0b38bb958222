//! Inputs that are text: loader states, SQL, globs and saved plans. None may reach the network or another folder.

use std::fs;
use std::sync::{Arc, OnceLock};

use arrowfeed::arrow::array::{ArrayRef, BinaryArray, Int64Array, ListArray, StringArray};
use arrowfeed::arrow::datatypes::Float32Type;
use arrowfeed::host::plan_from_json;
use arrowfeed::{Batching, Dataset, Result};
use serde_json::Value;

use crate::{SCRATCH, faults, read};

/// These load a tokenizer, name a file or a URL, or could spell the field `path` in another way.
const FORBIDDEN: [&str; 10] =
    ["tokenize", "encode_text", "chat", "mask_tokens", "://", "external", "copy", "path", "struct", "\\"];
/// Operators that take files also open a struct's `path`, so these are planned but not run.
const TAKE_FILES: [&str; 5] = ["decode", "info", "mask", "noise", "reverb"];

fn has_any(text: &str, words: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    words.iter().any(|word| text.contains(word))
}

fn table() -> Result<&'static Dataset> {
    static TABLE: OnceLock<Dataset> = OnceLock::new();
    if let Some(table) = TABLE.get() {
        return Ok(table);
    }
    let sounds = (0..9).map(|row| Some((0..=row * 70).map(|at| Some((at % 7) as f32 / 7.0))));
    let table = Dataset::from_dict([
        ("id", Arc::new(Int64Array::from_iter_values(0..9)) as ArrayRef),
        ("text", Arc::new(StringArray::from(vec!["the café"; 9]))),
        ("file", Arc::new(BinaryArray::from_vec(vec![b""; 9]))),
        ("sound", Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(sounds))),
    ])?;
    Ok(TABLE.get_or_init(|| table))
}

/// The input's fields replace those of the loader's own state, which no mutation could guess.
pub fn state(way: u8, json: &str) -> Result<()> {
    _ = json.parse::<arrowfeed::State>();
    let Ok(Value::Object(changes)) = serde_json::from_str(json) else { return Ok(()) };
    let rows = table()?.select(["id", "sound"])?.shuffle(1)?;
    let rows = if way & 1 == 0 { rows } else { Dataset::mix([(&rows, 2.0), (&rows.limit(4)?, 1.0)], None)? };
    let loader = rows.batch(Batching::new(2))?.loader().rank(u64::from(way >> 1 & 1), 2 + u64::from(way >> 2 & 1));
    let loader = loader.build()?;
    let Ok(Value::Object(mut state)) = serde_json::from_str(&loader.state()?.to_string()) else { return Ok(()) };
    state.extend(changes);
    loader.load_state(&Value::Object(state).to_string().parse()?)?;
    for batch in loader.iter().chain(loader.iter().take(1)) {
        faults::check_arrays(batch?.arrow());
    }
    loader.state().map(drop)
}

pub fn sql(way: u8, text: &str) -> Result<()> {
    if has_any(text, &FORBIDDEN) {
        return Ok(());
    }
    let result = match way % 4 {
        0 => return Dataset::sql(text, [("t", table()?)]).map(drop),
        1 => return table()?.batch(3)?.map("result", text).map(drop),
        _ => table()?.map("result", text)?,
    };
    if has_any(text, &TAKE_FILES) { Ok(()) } else { read(&result).map(drop) }
}

/// A name without a slash can climb one folder at most, which is still the fuzzer's own.
pub fn glob(pattern: &str) -> Result<()> {
    if pattern.contains('/') {
        return Ok(());
    }
    let folder = SCRATCH.join("data/inner");
    fs::create_dir_all(&folder)?;
    for name in ["a-08.txt", "a-09.txt", "b-10.txt"] {
        fs::write(folder.join(name), name)?;
    }
    Dataset::open(folder.join(pattern)).map(drop)
}

fn mentions(value: &Value, words: &[&str]) -> bool {
    match value {
        Value::String(text) => has_any(text, words),
        Value::Array(items) => items.iter().any(|item| mentions(item, words)),
        Value::Object(fields) => fields.values().any(|field| mentions(field, words)),
        _ => false,
    }
}

pub fn plan(json: &[u8]) -> Result<()> {
    let Ok(document) = serde_json::from_slice::<Value>(json) else { return Ok(()) };
    // Printed again, it has no escapes in which a word could hide.
    let json = document.to_string();
    if json.contains("\"open\"") || mentions(&document, &FORBIDDEN) {
        return Ok(());
    }
    let dataset = plan_from_json(&json, None)?;
    if mentions(&document, &TAKE_FILES) {
        return Ok(());
    }
    dataset.iter()?.take(2).try_for_each(|batch| batch.map(|batch| faults::check_arrays(&batch)))
}
