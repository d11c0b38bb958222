//! What every entry of the operators' registry must do: build, parse from SQL, plan, and load as it was saved.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::prelude::ident;

use super::parse;
use super::saved::{Loading, Saving};
use crate::cache::Fingerprint;
use crate::ops::options::{Kind, Setting, Settings};
use crate::ops::registry::{Entry, entries};
use crate::ops::text::Tokenizer;
use crate::ops::{kernel_of, tensor};

const TOKENIZER: &str = r#"{
    "version": "1.0", "truncation": null, "padding": null, "added_tokens": [], "normalizer": null,
    "pre_tokenizer": {"type": "Whitespace"}, "post_processor": null, "decoder": null,
    "model": {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "[MASK]": 2}, "unk_token": "?"}
}"#;
const TEMPLATE: &str = "{% for turn in messages %}{{ turn.role }} {{ turn.content }} {% endfor %}";

fn schema() -> SchemaRef {
    let tensor = |name, values, shape: &[usize]| {
        tensor::field(name, values, &shape.iter().copied().map(Some).collect::<Vec<_>>(), "").unwrap()
    };
    Arc::new(Schema::new(vec![
        Field::new("file", DataType::Binary, true),
        Field::new("text", DataType::Utf8, true),
        Field::new("number", DataType::Int64, true),
        Field::new("samples", DataType::new_list(DataType::Float32, true), true),
        tensor("pixels", DataType::UInt8, &[8, 8, 3]),
        tensor("frames", DataType::UInt8, &[2, 8, 8, 3]),
        tensor("boxes", DataType::Float32, &[2, 4]),
    ]))
}

/// SQL for a value of an entry's input or column.
fn column(entry: &str, parameter: &str) -> &'static str {
    match (entry, parameter) {
        ("image_random_iou_crop", _) => "image_decode(file, boxes => boxes)",
        ("audio_decibels" | "audio_log" | "audio_spec_augment", _) => "audio_mel(audio_decode(file, 16000))",
        ("audio_from_array", _) | (_, "values" | "impulse_response") => "samples",
        ("video_from_array", _) => "frames",
        ("image_from_array" | "volume_from_array", _) | (_, "images" | "volume") => "pixels",
        (_, "image") => "image_decode(file)",
        (_, "audio") => "audio_decode(file, 16000)",
        (_, "video") => "video_decode(file, 2)",
        (_, "labels") => "number",
        _ if entry.ends_with("_decode") || entry.ends_with("_info") => "file",
        _ => "text",
    }
}

/// Valid numbers for a required parameter.
fn numbers(entry: &str, parameter: &str) -> &'static [f64] {
    match (entry, parameter) {
        ("volume_transpose", _) => &[2.0, 0.0, 1.0],
        (_, "startpoints" | "endpoints") => &[0.0, 0.0, 7.0, 0.0, 7.0, 7.0, 0.0, 7.0],
        (_, "factor" | "mean" | "std") => &[0.5],
        (_, "rate") => &[8000.0],
        (_, "threshold") => &[128.0],
        (_, "axes") => &[1.0],
        _ => &[3.0],
    }
}

/// A call with what the entry requires, as SQL and as settings.
fn example(name: &str, entry: &Entry, tokenizer: &str) -> (String, Settings) {
    let mut written = Vec::new();
    let mut settings = Settings::default();
    for parameter in &entry.parameters {
        let is_required = parameter.to_json().get("default").is_none();
        let (sql, setting): (String, Setting) = match parameter.kind {
            _ if parameter.name == "template" => (format!("'{TEMPLATE}'"), TEMPLATE.into()),
            _ if !is_required => continue,
            Kind::Tokenizer => (format!("'{tokenizer}'"), Setting::tokenizer(&Tokenizer::load(tokenizer).unwrap())),
            Kind::Input | Kind::Column => {
                let sql = column(name, parameter.name);
                (sql.to_owned(), if sql.contains('(') { parse(sql, &schema()).unwrap() } else { ident(sql) }.into())
            }
            _ => {
                let numbers = numbers(name, parameter.name);
                (format!("{numbers:?}"), numbers.iter().copied().collect())
            }
        };
        written.push(if name == "length" { sql } else { format!("{} => {sql}", parameter.name) });
        settings.set(parameter.name, setting);
    }
    (format!("{name}({})", written.join(", ")), settings)
}

/// The kernel's name, its fingerprint and its number of arguments.
fn identity(expr: &Expr) -> (String, Fingerprint, usize) {
    let Expr::ScalarFunction(call) = expr else { panic!("{expr} is not a call") };
    let kernel = kernel_of(&call.func).unwrap();
    (kernel.name().to_owned(), kernel.fingerprint(), call.args.len())
}

fn saved_and_loaded(expr: &Expr) -> Expr {
    let mut saving = Saving::default();
    let places = saving.all(std::slice::from_ref(expr)).unwrap();
    let json = serde_json::to_string(&saving.finish()).unwrap();
    Loading::new(serde_json::from_str(&json).unwrap()).unwrap().all(&places).unwrap().remove(0)
}

#[test]
fn every_entry_builds_parses_plans_and_loads() {
    let folder = tempfile::tempdir().unwrap();
    let tokenizer = folder.path().join("words.json");
    std::fs::write(&tokenizer, TOKENIZER).unwrap();
    let columns = DFSchema::try_from(schema()).unwrap();
    let mut fingerprints = HashSet::new();
    for (name, entry) in entries() {
        let (sql, settings) = example(&name, &entry, tokenizer.to_str().unwrap());
        let built = entry.call(settings);
        // These need one image, and the boxes that a video lacks.
        if ["video_encode_jpeg", "video_encode_png", "video_random_iou_crop"].contains(&name.as_str()) {
            assert!(built.is_err(), "{sql}");
            continue;
        }
        let built = built.unwrap_or_else(|error| panic!("{sql}: {error}"));
        built.to_field(&columns).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let expected = identity(&built);
        assert_eq!(expected.0, name);
        assert_eq!(identity(&parse(&sql, &schema()).unwrap()), expected, "{sql}");
        assert_eq!(identity(&saved_and_loaded(&built)), expected, "{sql}");
        assert!(expected.1.is_lasting() && fingerprints.insert(expected.1), "{sql}");
    }
    assert!(fingerprints.len() > 100);
}
